"""A dataset object as a function that is sent to the workers: from a sample's number to its fields."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from shardfeed.items.columns import Splitter
from shardfeed.items.packed import unpack
from shardfeed.v1.transform_pb2 import Function


class Getter:
    """It is sent once, before its fields are known. Each read then says which of them it wants."""

    def __init__(self, dataset: Any, splitter: Splitter | None = None) -> None:
        self._dataset = dataset
        self._splitter = splitter or Splitter((), {})

    def __reduce__(self) -> tuple[Any, ...]:
        return Getter, (self._dataset,)

    def making(self, function: Function) -> Getter:
        """The function that gives the fields that a read asks for, from the same object."""
        places = list(zip(map(unpack, function.items.paths), function.items.fields, strict=True))
        wanted = dict(zip((output.name for output in function.outputs), function.item_fields, strict=True))
        return Getter(self._dataset, Splitter(places, wanted))

    def __call__(self, sample: Mapping[str, Any]) -> dict[str, Any]:
        [number] = sample.values()
        return self._splitter.one(self._dataset[int(number)])

    def many(self, samples: Mapping[str, Any]) -> dict[str, Any]:
        """The same for a column of numbers."""
        [column] = samples.values()
        numbers, together = column.tolist(), getattr(self._dataset, "__getitems__", None)
        items = together(numbers) if together else map(self._dataset.__getitem__, numbers)
        return self._splitter.many(list(items))

    def each(self, numbers: Iterable[int]) -> dict[str, Any]:
        """As `many`, but it takes each number just before it makes that item, so that the caller can seed it."""
        return self._splitter.many(list(map(self._dataset.__getitem__, numbers)))
