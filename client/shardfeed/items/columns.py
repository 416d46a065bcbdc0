"""Turns items into the values of their fields, many at a time where they are alike."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from shardfeed.arrays import Array
from shardfeed.items import leaves
from shardfeed.items.alike import pack_all, stacked
from shardfeed.items.form import FRAME, WHOLE
from shardfeed.items.packed import ABSENT, PACKED, Misfit, Path, pack
from shardfeed.v1.dataset_pb2 import Field

_ADVICE = "Make __getitem__ give one form, or pass collate_fn and no transform, which takes items of any form"


class _Place(NamedTuple):
    path: Path
    name: str
    kind: Field.Kind
    packed: bool
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    given_as: str


class Splitter:
    """Takes apart items that have these `places`. `wanted` has the fields to give, by the names to give them."""

    def __init__(self, places: Sequence[tuple[Path, Field]], wanted: Mapping[str, str]) -> None:
        known = {
            it.name: _Place(
                path, it.name, it.kind, it.given_as == PACKED, np.dtype(it.dtype or "u1"), tuple(it.shape), it.given_as
            )
            for path, it in places
        }
        self._holes = {path: field.name for path, field in places}
        for name in (WHOLE, FRAME):
            known[name] = _Place((), name, Field.BYTES, True, np.dtype(np.uint8), (), "")
        self._places = {name: known[own] for name, own in wanted.items()}
        self._keys: dict[Path, set[Any]] = {}
        for path in self._holes if set(wanted.values()) != {WHOLE} else ():
            for depth in range(len(path)):
                self._keys.setdefault(path[:depth], set()).add(path[depth])

    def one(self, item: Any) -> dict[str, Any]:
        """An array, text or bytes for each field. An array may share the item's memory."""
        for path, keys in self._keys.items():
            found = _at(item, path)
            if isinstance(found, (tuple, list, dict, Mapping)):
                own = range(len(found)) if isinstance(found, (tuple, list)) else found.keys()
                if keys.issuperset(own):
                    continue
                had = f"has {[key for key in own if key not in keys]}, which the first items lack"
            else:
                had = f"is {_described(found)}, but the first items have a container there"
            raise Misfit(f"{_named(path)} {had}. {_ADVICE}")
        return {name: self._value(it, _at(item, it.path)) for name, it in self._places.items()}

    def many(self, items: Sequence[Any]) -> dict[str, Any]:
        """For each field, one array with a row for each item, or else a list of the values."""
        try:
            if all(set(map(len, _all_at(items, path))) == {len(keys)} for path, keys in self._keys.items()):
                return {name: self._column(it, _all_at(items, it.path)) for name, it in self._places.items()}
        except (LookupError, TypeError):
            pass
        rows = list(map(self.one, items))
        return {name: [row[name] for row in rows] for name in self._places}

    def _column(self, place: _Place, values: list[Any]) -> Array | list[Any]:
        if place.packed and place.name != FRAME:
            return pack_all(values)
        block = stacked(values) if place.kind == Field.ARRAY else None
        if block is not None and (block.dtype, block.ndim - 1) == (place.dtype, len(place.shape)):
            return block
        return [self._value(place, value) for value in values]

    def _value(self, place: _Place, value: Any) -> Array | str | bytes:
        if place.packed:
            return pack(None if value is ABSENT else value, self._holes if place.name == FRAME else None)
        if place.kind == Field.ARRAY:
            if (array := _fitted(place, value)) is not None:
                return array
            expected = f"{place.given_as or 'array'} of {place.dtype} in {len(place.shape)} dimensions"
        elif isinstance(value, str if place.kind == Field.TEXT else bytes):
            return value
        else:
            expected = "str" if place.kind == Field.TEXT else "bytes"
        raise Misfit(f"{_named(place.path)} is {_described(value)}, but in the first items it is {expected}. {_ADVICE}")


def _fitted(place: _Place, value: Any) -> Array | None:
    if value is ABSENT:  # as the boxes of an image with no objects may be
        return _nothing(place) if place.shape and not place.given_as.startswith(leaves.PIL) else None
    if leaves.is_image(value) and leaves.PIL + value.mode != place.given_as:
        return None
    try:
        array = leaves.to_array(value)
    except (TypeError, ValueError):
        return None
    if not array.size and place.shape:
        return array.astype(place.dtype) if array.ndim == len(place.shape) else _nothing(place)
    if array.ndim != len(place.shape):
        return None
    if array.dtype == place.dtype:
        return array
    whole_floats = isinstance(value, int | list) and array.dtype.kind == "i" and place.dtype.kind == "f"
    return array.astype(place.dtype) if whole_floats or np.can_cast(array.dtype, place.dtype, "equiv") else None


def _nothing(place: _Place) -> Array:
    return np.empty([max(size, 0) for size in (0, *place.shape[1:])], place.dtype)


def _at(item: Any, path: Path) -> Any:
    for key in path:
        if isinstance(item, (tuple, list)):
            item = item[key] if isinstance(key, int) and key < len(item) else ABSENT
        elif isinstance(item, (dict, Mapping)):
            item = item.get(key, ABSENT)
        else:
            return ABSENT
    return item


def _all_at(items: Sequence[Any], path: Path) -> list[Any]:
    values = list(items)
    for key in path:
        if not all(issubclass(each, Mapping | tuple | list) for each in set(map(type, values))):
            raise TypeError
        values = list(map(operator.itemgetter(key), values))
    return values


def _named(path: Path) -> str:
    return "item" + "".join(f"[{key!r}]" for key in path)


def _described(value: Any) -> str:
    if value is ABSENT or value is None:
        return "missing" if value is ABSENT else "None"
    kind = leaves.kind_of(value)
    if kind is None or leaves.is_image(value):
        return kind or type(value).__name__
    return f"{kind or 'array'} of {value.dtype} in {value.ndim} dimensions"
