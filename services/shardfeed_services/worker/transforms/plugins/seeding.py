"""The generators of a process that runs sent functions. Only libraries that are loaded are seeded."""

from __future__ import annotations

import functools
import pickle
import random
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, NamedTuple

import numpy as np

_STRIDE = 0x9E3779B9  # between the seeds of a function's own generators. torch heeds only 32 bits.


class _Generator(NamedTuple):
    seed: Callable[[int], object]
    state: Callable[[], object]


class Generators:
    """Make one, before any of a user's code is loaded. `seed` is that of the call in progress."""

    private: ClassVar[list[Any]] = []
    """Those that were pickled with the function that runs."""

    def __init__(self) -> None:
        self.seed = 0
        self.calls = 0
        """Counts calls, so that each can be told from the last."""
        self._used: set[str] = set()
        self._albumentations = False
        state = np.random.get_state
        self._generators = {
            "random": _Generator(random.seed, random.getstate),
            "numpy": _Generator(np.random.seed, lambda: [np.asarray(part).tobytes() for part in state()]),
        }
        self._notice("random", random, "getstate")
        self._notice("numpy", np.random, "get_state")

    def refresh(self) -> bool:
        """Takes in libraries that have been imported since the last time, and says whether there were any."""
        before = len(self._generators), self._albumentations
        if "torch" not in self._generators and (torch := sys.modules.get("torch")):
            # torch.manual_seed does the same on the CPU, and spends a hundred times as long on other devices.
            own = torch.default_generator
            self._generators["torch"] = _Generator(own.manual_seed, lambda: own.get_state().numpy().tobytes())
            for module in (torch, torch.random):
                self._notice("torch", module, "get_rng_state")
                self._notice("torch", module, "initial_seed")
        if not self._albumentations and (library := sys.modules.get("albumentations")):
            self._albumentations = True
            self._seed_albumentations(library)
        return before != (len(self._generators), self._albumentations)

    def seeders(self, names: Collection[str] | None) -> list[Callable[[int], object]]:
        """What seeds these generators, or all."""
        return [each.seed for name, each in self._all().items() if names is None or name in names]

    @contextmanager
    def watching(self, seeded: Collection[str] | None, seed: int) -> Iterator[set[str]]:
        """Gives a set that afterwards names the generators which were used in the block, and are not `seeded`."""
        watched = {name: each for name, each in self._all().items() if seeded is not None and name not in seeded}
        for each in watched.values():
            each.seed(seed)
        before = {name: each.state() for name, each in watched.items()}
        self._used.clear()
        used: set[str] = set()
        yield used
        if seeded is not None:
            used |= {name for name, each in watched.items() if each.state() != before[name]}
            used |= self._used - set(seeded)

    def _all(self) -> dict[str, _Generator]:
        if not (private := self.private):
            return self._generators

        def seed(seed: int) -> None:
            for number, generator in enumerate(private, 1):
                _seed(generator, (seed + number * _STRIDE) % 2**32)

        return self._generators | {"private": _Generator(seed, lambda: list(map(_state, private)))}

    def _notice(self, name: str, module: Any, attribute: str) -> None:
        """Code that reads a generator's state depends on its seed, even if it leaves the state as it was."""
        original = getattr(module, attribute)

        @functools.wraps(original)
        def noticed(*arguments: Any, **options: Any) -> Any:
            self._used.add(name)
            return original(*arguments, **options)

        setattr(module, attribute, noticed)

    def _seed_albumentations(self, library: Any) -> None:
        """Each pipeline has generators of its own, and may be kept anywhere, so it is seeded when it is first called.

        Its own set_random_seed would give every step the same draws, so that two flips always came together.
        """
        depth, call, seeded = 0, -1, list[Any]()

        def seeding(original: Callable[..., Any]) -> Callable[..., Any]:
            @functools.wraps(original)
            def run(pipeline: Any, /, *arguments: Any, **data: Any) -> Any:
                nonlocal depth, call
                if not depth:
                    self._used.add("albumentations")
                    if call != self.calls:
                        call, seeded[:] = self.calls, []
                    if not any(pipeline is each for each in seeded):
                        seed = self.seed + (len(seeded) << 32)
                        pipeline.set_random_state(np.random.default_rng(seed), random.Random(seed))
                        seeded.append(pipeline)
                depth += 1
                try:
                    return original(pipeline, *arguments, **data)
                finally:
                    depth -= 1

            return run

        # Older versions draw from the global generators.
        waiting = [base for base in (library.BaseCompose, library.BasicTransform) if hasattr(base, "set_random_state")]
        classes = set()
        while waiting:
            classes.add(each := waiting.pop())
            waiting += each.__subclasses__()
        for each in classes:
            if "__call__" in vars(each):
                each.__call__ = seeding(each.__call__)


def _seed(generator: Any, seed: int) -> None:
    """Leaves it as a new one with this seed would be."""
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = type(generator.bit_generator)(seed).state
    elif isinstance(generator, np.random.RandomState) and type(generator._bit_generator) is not np.random.MT19937:
        generator.set_state(type(generator._bit_generator)(seed).state)  # type: ignore[arg-type]
    elif isinstance(generator, random.Random | np.random.RandomState):
        generator.seed(seed)
    else:
        generator.manual_seed(seed)


def _state(generator: Any) -> object:
    if isinstance(generator, np.random.Generator):
        return pickle.dumps(generator.bit_generator.state)
    if isinstance(generator, np.random.RandomState):
        return pickle.dumps(generator.get_state(legacy=False))
    return generator.getstate() if isinstance(generator, random.Random) else generator.get_state().numpy().tobytes()
