"""`collate_fn`: takes a batch apart into unpadded samples, in the form that their dataset gave them."""

from __future__ import annotations

import random
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from shardfeed.arrays import Ints
from shardfeed.batch import Batch
from shardfeed.hashing import derive
from shardfeed.items import leaves
from shardfeed.items.alike import unpack_all
from shardfeed.items.form import FRAME, WHOLE, with_field
from shardfeed.items.packed import ABSENT, unpack
from shardfeed.order.options import Order
from shardfeed.views.base import Branch, View

_CHANGE_FIELDS = ("fields", "transform", "decode", "dtype", "framework")
_PADDING = ("pad_value", "pad_to", "pad_multiple", "pad_side")


class Samples(list[Any]):
    """What `collate_fn` gets. Its `ids`, `valid`, `seeds` and the rest are as in a `Batch`."""

    def __init__(self, samples: Iterable[Any], batch: Batch, rows: Ints) -> None:
        super().__init__(samples)
        self.ids, self.positions, self.valid = batch.ids[rows], batch.positions[rows], batch.valid[rows]
        self.sources = None if batch.sources is None else batch.sources[rows]
        self.seeds = None if batch.seeds is None else batch.seeds[rows]
        self.epoch, self.step = batch.epoch, batch.step


class Unbatcher:
    """`view` and `options` are what to read, in place of those given."""

    def __init__(self, view: View, order: Order, options: Mapping[str, Any]) -> None:
        if order.pack:
            raise ValueError("collate_fn gets whole samples, so it cannot go with pack; use loader.map(function)")
        if padding := [name for name in _PADDING if name in options]:
            raise ValueError(f"collate_fn gets unpadded samples, so {padding[0]} would do nothing; leave one out")
        if str(options.get("device", "cpu")) != "cpu":
            raise ValueError(
                f"collate_fn gets its samples on the host, so it cannot go with device={options['device']!r}; "
                "move its result to the device"
            )
        self.view, self.options = view, dict(options)
        self._fields = view.fields
        self._keep_filler = order.last_batch == "fill"
        self._frame = ""
        if all(map(_gives_items, view.branches)):
            chosen = options.get("fields")
            self._frame = FRAME if any(options.get(name) is not None for name in _CHANGE_FIELDS) else WHOLE
            if self._frame == WHOLE:
                self.options["fields"] = [WHOLE]
            elif chosen is not None:
                self.options["fields"] = [*([chosen] if isinstance(chosen, str) else chosen), FRAME]
            self.view = with_field(view, self._frame)

    def __call__(self, batch: Batch) -> Samples:
        rows = np.arange(len(batch.valid))
        if not self._keep_filler:  # every rank takes every step, so one row stays
            rows = rows[batch.valid] if batch.valid.any() else rows[:1]
        if self._frame == WHOLE:
            return Samples(unpack_all(list(map(batch[WHOLE].__getitem__, rows.tolist()))), batch, rows)
        return Samples((self._sample(batch, row) for row in rows.tolist()), batch, rows)

    def _sample(self, batch: Batch, row: int) -> Any:
        values = {name: _unpadded(batch, name, row) for name in batch if name != FRAME}
        if not self._frame:
            return {name: self._as_given(name, value) for name, value in values.items()}
        sides = next((value.shape[-2:] for name, value in values.items() if self._is_picture(name, value)), None)

        def fill(name: str, details: dict[str, Any]) -> Any:
            if "canvas_size" in details and sides and self.options.get("transform"):
                details["canvas_size"] = tuple(sides)
            return self._as_given(name, values[name], details) if name in values else ABSENT

        item = unpack(batch[FRAME][row], fill)
        if not (added := {name: value for name, value in values.items() if name not in self._fields}):
            return item
        if isinstance(item, dict):
            return item | added
        return (*item, *added.values()) if isinstance(item, tuple | list) else (item, *added.values())

    def _is_picture(self, name: str, value: Any) -> bool:
        given_as = self._fields[name].given_as if name in self._fields else ""
        named = given_as.startswith(leaves.PIL) or given_as == leaves.TV_TENSOR + "Image"
        return named or (given_as in (leaves.TENSOR, leaves.ARRAY) and getattr(value, "ndim", 0) == 3)

    def _as_given(self, name: str, value: Any, details: dict[str, Any] | None = None) -> Any:
        given_as = self._fields[name].given_as if name in self._fields else leaves.ARRAY
        if not given_as or not isinstance(value, np.ndarray | np.generic):
            return value
        value = np.asarray(value)
        if given_as.startswith(leaves.PIL):
            if value.ndim == 3 and value.dtype == np.uint8 and value.strides[0] == 1 < len(value) <= 4:
                value = value.transpose(1, 2, 0)  # it lies in memory as PIL has it, so no transform made it a tensor
            elif value.ndim != 2:
                given_as = leaves.TENSOR if leaves.has_torch() else leaves.ARRAY
        return leaves.from_array(value, given_as, details)


class Collator:
    """Calls a `collate_fn` with the global generators seeded for the step, and leaves the trainer's as they were."""

    def __init__(self, function: Callable[[list[Any]], Any], unbatcher: Unbatcher, seed: Callable[[], int]) -> None:
        if not callable(function):
            raise TypeError(f"collate_fn is {function!r}; expected a function of a list of samples")
        self._function, self._unbatcher, self._seed = function, unbatcher, seed

    def __call__(self, batch: Batch) -> Any:
        samples = self._unbatcher(batch)
        seed = derive("collate", self._seed(), batch.epoch, batch.step, int(batch.positions[0])) % 2**32
        generators: list[tuple[Any, Any, Any]] = [
            (random.getstate(), random.setstate, random.seed),
            (np.random.get_state(legacy=False), np.random.set_state, np.random.seed),
        ]
        if leaves.has_torch():
            own = sys.modules["torch"].default_generator
            generators.append((own.get_state(), own.set_state, own.manual_seed))
        try:
            for _, _, set_seed in generators:
                set_seed(seed)
            return self._function(samples)
        finally:
            for state, restore, _ in generators:
                restore(state)


def _unpadded(batch: Batch, name: str, row: int) -> Any:
    value = batch[name][row]
    if name not in batch.shapes or not batch.shapes[name].shape[1]:
        return value
    value = value[tuple(map(slice, batch.shapes[name][row].tolist()))]
    return value.copy("K") if isinstance(value, np.ndarray) and not value.flags.forc else value


def _gives_items(branch: Branch) -> bool:
    """Whether its fields are those of one dataset object, under their own names."""
    [first, *others] = branch.datasets
    return first.HasField("items") and not others and all(name == own for name, (_, own) in branch.fields.items())
