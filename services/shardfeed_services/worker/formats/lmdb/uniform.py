"""Writes parsed values a column at a time, which is far quicker than `Records`, while all have the same form."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from shardfeed.arrays import Ints
from shardfeed.v1 import dataset_pb2 as pb
from shardfeed_services.worker.index.images import is_image
from shardfeed_services.worker.index.writer import MAX_DIMENSIONS, IndexWriter

WORTH_LOCATING = 64
"""A smaller blob is stored."""

_SCALARS = {int: "int64", float: "float64", bool: "bool"}


class NotUniformError(Exception):
    """The values need `Records`. What has been written must be dropped."""


def find(value: bytes, part: bytes) -> int:
    """Where `part` lies in `value`, or -1. A search for all of it would first have to study all of it."""
    start = value.find(part[:16])
    return start if start < 0 or value.startswith(part, start) else value.find(part, start)


class Uniform:
    """Gives exactly the fields and values that `scan_parsed` would through `Records`, or raises NotUniformError."""

    def __init__(self, file: int, out: IndexWriter) -> None:
        self._file, self._out = file, out
        self._names: list[Any] = []
        self._forms: dict[str, tuple[Any, ...]] = {}
        self._images: dict[str, int] = {}

    def add(self, records: list[dict[Any, Any]], values: list[bytes], offsets: Ints) -> None:
        """Appends the records that were parsed from `values`, which lie at `offsets`."""
        self._names = names = self._names or list(records[0])
        if not names or set(map(len, records)) != {len(names)} or not all(_is_plain_name(name) for name in names):
            raise NotUniformError
        for name in names:
            column: list[Any] = [record.get(name) for record in records]
            kinds = set(map(type, column))
            if len(kinds) > 1:
                raise NotUniformError
            kind = kinds.pop()
            if kind is bytes:
                self._declare(name, pb.Field.BYTES)
                self._images[name] = self._images.get(name, 0) + sum(map(is_image, column))
                self._place(name, column, None, values, offsets)
            elif kind is str:
                self._declare(name, pb.Field.TEXT)
                self._out.fields[name].store(column)
            elif kind in _SCALARS:
                array = np.array(column)
                if array.dtype != _SCALARS[kind]:
                    raise NotUniformError
                self._declare(name, pb.Field.ARRAY, _SCALARS[kind])
                self._out.fields[name].store(array)
            else:
                self._add_arrays(name, column, values, offsets)

    def close(self) -> None:
        for name, images in self._images.items():
            if 2 * images >= self._out.fields[name].count:
                self._out.fields[name].field.kind = pb.Field.IMAGE

    def _add_arrays(self, name: str, column: Sequence[Any], values: list[bytes], offsets: Ints) -> None:
        listed = type(column[0]) in (list, tuple)
        if listed and all(each and type(each[0]) in _SCALARS for each in column):
            try:
                column = [np.asarray(each) for each in column]
            except (ValueError, OverflowError):
                raise NotUniformError from None
        if not isinstance(column[0], np.ndarray | np.generic) or len({(it.dtype, it.ndim) for it in column}) > 1:
            raise NotUniformError
        dtype, rank = column[0].dtype, column[0].ndim
        if dtype.kind not in "biuf" or dtype != dtype.newbyteorder("<") or rank > MAX_DIMENSIONS:
            raise NotUniformError
        self._declare(name, pb.Field.ARRAY, dtype.name, rank)
        shapes = np.array([each.shape for each in column], np.int64).reshape(len(column), rank)
        self._place(name, [each.tobytes() for each in column], shapes, [] if listed else values, offsets)

    def _declare(self, name: str, kind: pb.Field.Kind, dtype: str = "", rank: int = 0) -> None:
        if name not in self._forms:
            self._forms[name] = kind, dtype, rank
            self._out.field(pb.Field(name=name, kind=kind, dtype=dtype, shape=[-1] * rank))
        elif self._forms[name] != (kind, dtype, rank):
            raise NotUniformError

    def _place(self, name: str, parts: list[Any], shapes: Ints | None, values: list[bytes], offsets: Ints) -> None:
        """Locates the parts that are worth it and that lie in their values, and stores the others."""
        writer, sizes = self._out.fields[name], np.fromiter(map(len, parts), np.int64, len(parts))
        starts = np.full(len(parts), -1)
        if values:
            pairs = zip(values, parts, strict=True)
            starts[:] = [find(value, part) if len(part) >= WORTH_LOCATING else -1 for value, part in pairs]
        if starts.min() >= 0:
            writer.locate(self._file, offsets + starts, sizes, shapes)
        else:
            data, bounds = np.frombuffer(b"".join(parts), np.uint8), np.r_[0, sizes.cumsum()]
            places = np.where(starts < 0, -1, offsets + starts)
            writer.scatter(data, bounds, np.zeros(len(parts), np.bool_), self._file, places, shapes)


def _is_plain_name(name: Any) -> bool:
    return type(name) is str and name.isascii()
