"""Pickles a user's callable with what a worker needs to run it as the sender would."""

from __future__ import annotations

import functools
import io
import linecache
import operator
import pickle
import random
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from types import CodeType, FunctionType
from typing import Any, NamedTuple

import cloudpickle  # type: ignore[import-untyped]
import numpy as np

from shardfeed.errors import LimitError
from shardfeed.transforms.modules import Reach, Setting, goes_by_name, is_importable

type Reducer = Callable[[Any], Any]
"""Says how to rebuild an object, as `__reduce__` would, or gives NotImplemented."""

_CACHED = type(functools.cache(abs))
_MOST_GENERATORS = 256


class Pickled(NamedTuple):
    """`data` is three pickles that share their objects: the settings, the callable, and its own generators."""

    data: bytes
    sources: dict[str, str]
    """The text of the files whose code is in it."""
    settings: list[Setting]


def dump(function: Any, reduce: Reducer | None, check_size: Callable[[int], None]) -> Pickled:
    """A value of a module that cannot be pickled, such as a lock, is left to the worker's import."""
    reach = Reach()

    def travels(value: Any) -> bool:
        try:
            _Pickler(reach, reduce, check_size).dump(value)
        except Exception:
            return False
        return True

    def pickled(settings: list[Setting]) -> Pickled:
        pickler = _Pickler(reach, reduce, check_size)
        pickler.dump(settings)
        pickler.dump(function)
        if len(generators := pickler.generators.copy()) > _MOST_GENERATORS:
            raise LimitError(
                f"the code holds {len(generators):,} random generators, and each would be seeded for every sample; "
                f"expected at most {_MOST_GENERATORS}. Keep one, or keep seeds and make a generator from each"
            )
        pickler.dump(generators)
        return Pickled(pickler.file.getvalue(), pickler.sources, settings)

    alone = pickled([])
    settings = reach.settings(travels)
    return pickled(settings) if settings else alone


def load(data: bytes, apply: Callable[[list[Setting]], None]) -> tuple[Any, list[Any]]:
    """The callable and its generators. The settings are applied first, since unpickling may run the user's code."""
    unpickler = pickle.Unpickler(io.BytesIO(data))
    apply(unpickler.load())
    return unpickler.load(), unpickler.load()


class _File(io.BytesIO):
    def __init__(self, check_size: Callable[[int], None]) -> None:
        self._check_size = check_size

    def write(self, data: Any) -> int:
        self._check_size(self.tell() + memoryview(data).nbytes)
        return super().write(data)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, reach: Reach, reduce: Reducer | None, check_size: Callable[[int], None]) -> None:
        self.file = _File(check_size)
        super().__init__(self.file)
        self.sources: dict[str, str] = {}
        self.generators: list[Any] = []
        self._reach, self._reduce = reach, reduce
        self._seeded_otherwise: set[int] = set()
        self._kinds: tuple[type, ...] = (random.Random, np.random.Generator, np.random.RandomState)
        # `from random import randint` holds a global generator. A copy of that would be a private one.
        self._global = {
            id(random.random.__self__): ("random", "random.__self__"),  # type: ignore[attr-defined]
            id(np.random.mtrand._rand): ("numpy.random", "mtrand._rand"),
        }
        if torch := sys.modules.get("torch"):
            self._global[id(torch.default_generator)] = ("torch", "default_generator")
            self._kinds += (torch.Generator,)

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if id(value) in self._global:
            return _global, self._global[id(value)]
        self._reach.meet(value)
        if issubclass(kind, self._kinds) and id(value) not in self._seeded_otherwise:
            self.generators.append(value)
        elif hasattr(kind, "set_random_state") and "albumentations" in sys.modules:
            library = sys.modules["albumentations"]
            if isinstance(value, library.BaseCompose | library.BasicTransform):
                own = ("random_generator", "py_random")
                self._seeded_otherwise.update(id(getattr(value, name, None)) for name in own)
        if kind is CodeType:
            return self._reduce_code(value)
        if kind is _CACHED and goes_by_name(value):  # what the worker's has cached may be of other settings
            self._reach.follow(value)
            return _with_new_cache, (value.__module__, value.__qualname__)
        if kind is _CACHED and not is_importable(value):
            return _cached, (value.__wrapped__, value.cache_parameters())
        if self._reduce and (reduced := self._reduce(value)) is not NotImplemented:
            return reduced
        if kind is FunctionType:
            with _readable_annotations(value):
                return super().reducer_override(value)
        return super().reducer_override(value)

    def _reduce_code(self, code: CodeType) -> Any:
        """cloudpickle would drop its file's name, which tracebacks need."""
        if code.co_filename not in self.sources:
            self.sources[code.co_filename] = "".join(linecache.getlines(code.co_filename))
        return _code, (code.co_filename, self.dispatch_table[CodeType](code)[1])


@contextmanager
def _readable_annotations(function: Any) -> Iterator[None]:
    """Annotations are evaluated when cloudpickle reads them, and may name what only a type checker imports."""
    try:
        readable = function.__annotations__ is not None
    except Exception:
        readable = False
    if readable:
        yield
        return
    annotate, function.__annotations__ = function.__annotate__, {}
    try:
        yield
    finally:
        function.__annotate__ = annotate


def _global(module: str, attribute: str) -> Any:
    return operator.attrgetter(attribute)(import_module(module))


def _code(file: str, arguments: tuple[Any, ...]) -> CodeType:
    return CodeType(*arguments).replace(co_filename=file)


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _with_new_cache(module: str, attribute: str) -> Any:
    cached = _global(module, attribute)
    return _cached(cached.__wrapped__, cached.cache_parameters())
