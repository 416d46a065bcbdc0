"""Turns samples that come as dicts of plain values into fields, working out the schema on the way."""

from __future__ import annotations

import functools
import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from shardfeed.errors import LimitError
from shardfeed.schema.nulls import NULL
from shardfeed.v1 import dataset_pb2 as pb
from shardfeed_services.worker.index.images import is_image
from shardfeed_services.worker.index.writer import MAX_DIMENSIONS, MAX_FIELDS, FieldWriter, IndexWriter

_MAX_DEPTH = 8
_MISSING = "the sample has no such field"


class Located(NamedTuple):
    """A value that lies in a file as it is. Only an ARRAY has a dtype and a shape."""

    file: int
    offset: int
    size: int
    kind: pb.Field.Kind = pb.Field.BYTES
    dtype: str = ""
    shape: tuple[int, ...] = ()


class Bad(NamedTuple):
    """A value that could not be read."""

    cause: str


class Records:
    """Writes one dict for each sample. The schema is complete when the `with` block ends.

        with Records(out) as records:
            records.add({"image": jpeg_bytes, "label": 3}, key="cat")

    | Value                              | Field                                               |
    |------------------------------------|-----------------------------------------------------|
    | bytes                              | IMAGE if at least half are image files, else BYTES  |
    | str                                | TEXT                                                |
    | bool, int, float                   | bool, int64, float64; ints among floats are float64 |
    | NumPy value, even list of numbers  | ARRAY, with -1 where shapes differ                  |
    | dict                               | a field for each item, named "outer.inner"          |
    | any other list                     | TEXT, as JSON                                       |
    | `Located`                          | as it says, and read in place                       |
    | None                               | a null                                              |
    | `Bad`, or no such item             | a bad sample; a field with no good value is dropped |

    A field takes its type from its first value. A later one that it cannot hold exactly is a bad sample.
    """

    def __init__(self, out: IndexWriter) -> None:
        self.count = 0
        self._out = out
        self._fields: dict[str, _Inferred] = {}

    def add(self, record: Mapping[Any, Any], key: str | bytes | None = None) -> None:
        """Appends a sample."""
        for name, value in _flatten(record, "", _MAX_DEPTH):
            if name not in self._fields:
                if len(self._fields) == MAX_FIELDS:
                    raise LimitError(f"{self._out.source} has more than the limit of {MAX_FIELDS} fields")
                self._fields[name] = _Inferred(name, self._out)
            field = self._fields[name]
            if field.count <= self.count:
                field.fill(self.count)
                field.add(value)
        self._end(key)

    def bad(self, cause: str, key: str | bytes | None = None) -> None:
        """Appends a sample of which nothing could be read."""
        for field in self._fields.values():
            field.fill(self.count)
            field.add(Bad(cause))
        self._end(key)

    def close(self) -> None:
        """Completes the fields."""
        for field in self._fields.values():
            field.close(self.count)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if kind is None:
            self.close()

    def _end(self, key: str | bytes | None) -> None:
        if key is not None:
            self._out.key(key)
        self.count += 1


class _Inferred:
    """One field. Values that tell nothing of its type wait, in runs, for the first that does."""

    def __init__(self, name: str, out: IndexWriter) -> None:
        self.count = 0
        self._name = name
        self._out = out
        self._writer: FieldWriter | None = None
        self._waiting: list[tuple[Bad | None, int]] = []  # None stands for an empty list
        self._type = (pb.Field.BYTES, "", 0)
        self._images = 0
        self._located = False

    def fill(self, count: int) -> None:
        if count > self.count:
            self._add_blank(Bad(_MISSING), count - self.count)

    def add(self, value: Any) -> None:
        if isinstance(value, Bad):
            self._add_blank(value, 1)
        elif isinstance(value, list | tuple) and not value:
            self._add_blank(None, 1)
        elif isinstance(plain := _plain(value), Bad):
            self._add_blank(plain, 1)
        else:
            self._add_typed(plain)
            self.count += 1

    def close(self, count: int) -> None:
        self.fill(count)
        if self._writer is None and any(blank is None for blank, _ in self._waiting):
            self._declare((pb.Field.ARRAY, "int64", 1))
        if self._writer is None and any(blank == Bad(NULL) for blank, _ in self._waiting):
            self._out.null_fields.append(self._name)
        elif self._writer is None:
            self._out.note(f"the field {self._name!r} is left out, since no sample has a value that can be served")
        elif self._images and 2 * self._images >= self._writer.count - self._writer.bad_count:
            self._writer.field.kind = pb.Field.IMAGE

    def _declare(self, type_: tuple[pb.Field.Kind, str, int]) -> FieldWriter:
        kind, dtype, rank = self._type = type_
        self._writer = self._out.field(pb.Field(name=self._name, kind=kind, dtype=dtype, shape=[-1] * rank))
        for blank, count in self._waiting:
            self._write_blank(self._writer, blank, count)
        return self._writer

    def _add_blank(self, blank: Bad | None, count: int) -> None:
        self.count += count
        if self._writer is not None:
            self._write_blank(self._writer, blank, count)
        elif self._waiting and self._waiting[-1][0] == blank:
            self._waiting[-1] = (blank, self._waiting[-1][1] + count)
        else:
            self._waiting.append((blank, count))

    def _write_blank(self, writer: FieldWriter, blank: Bad | None, count: int) -> None:
        kind, _, rank = self._type
        if blank is None and (rank or kind == pb.Field.TEXT):
            for _ in range(count):
                writer.store_one(np.empty((0,) * rank) if rank else "[]")
        else:
            writer.bad(blank.cause if blank else "it is an empty list", count)

    def _add_typed(self, value: Any) -> None:
        type_, is_picture = _type_of(value)
        writer = self._writer or self._declare(type_)
        if type_ != self._type and isinstance(value, np.ndarray) and (type_[0], type_[2]) == self._type[::2]:
            if self._type[1] == "int64" and value.dtype.kind == "f" and not self._located:
                writer.to_float()
                self._type = (pb.Field.ARRAY, "float64", value.ndim)
            if _holds(self._type[1], value):
                type_ = self._type
        if type_ != self._type:
            writer.bad(f"it is {_describe(type_)}, but in earlier samples {_describe(self._type)}")
            return
        self._images += is_picture
        if isinstance(value, Located):
            self._located = True
            writer.locate_one(value.file, value.offset, value.size, value.shape)
        else:
            writer.store_one(value)


def _flatten(record: Mapping[Any, Any], prefix: str, depth: int) -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        raw = key if isinstance(key, bytes) else str(key).encode(errors="backslashreplace")
        name = prefix + raw.decode(errors="backslashreplace")
        if isinstance(value, dict):
            if depth:
                yield from _flatten(value, f"{name}.", depth - 1)
            else:
                yield name, Bad(f"it is nested more than {_MAX_DEPTH} deep")
        else:
            yield name, Bad(NULL) if value is None else value


def _plain(value: Any) -> Any:
    """The value as bytes, str, an array of numbers, `Located` or `Bad`."""
    if isinstance(value, bytes | str | Located):
        return value
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    try:
        if _starts_with_number(value):
            array = np.asarray(value)
            if array.dtype.kind in "biufc" and array.ndim <= MAX_DIMENSIONS:
                return array
    except (ValueError, OverflowError):
        pass  # an uneven list, which JSON can hold
    try:
        return json.dumps(value, ensure_ascii=False, default=_listed)
    except (TypeError, ValueError, RecursionError):
        return Bad(f"it is a {type(value).__name__} that is neither an array nor JSON")


def _starts_with_number(value: Any) -> bool:
    for _ in range(MAX_DIMENSIONS):
        if isinstance(value, list | tuple) and value:
            value = value[0]
    return isinstance(value, int | float | complex | np.ndarray | np.generic)


def _listed(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise TypeError


def _type_of(value: Any) -> tuple[tuple[pb.Field.Kind, str, int], bool]:
    """Its kind, dtype and rank, with images counted as bytes; and whether it is an image."""
    if isinstance(value, np.ndarray):
        return (pb.Field.ARRAY, _name_of(value.dtype), value.ndim), False
    if isinstance(value, str):
        return (pb.Field.TEXT, "", 0), False
    if isinstance(value, bytes):
        return (pb.Field.BYTES, "", 0), is_image(value)
    if value.kind == pb.Field.IMAGE:
        return (pb.Field.BYTES, "", 0), True
    return (value.kind, value.dtype and _name_of(value.dtype), len(value.shape)), False


@functools.lru_cache(256)
def _name_of(dtype: str | np.dtype[Any]) -> str:
    """NumPy works it out anew each time, in Python."""
    return str(np.dtype(dtype).name)


def _holds(dtype: str, value: Any) -> bool:
    if value.dtype.kind == "c":
        return bool(np.can_cast(value.dtype, dtype))
    with np.errstate(all="ignore"):
        return bool(np.array_equal(value.astype(dtype), value, equal_nan=True))


def _describe(type_: tuple[pb.Field.Kind, str, int]) -> str:
    kind, dtype, rank = type_
    return f"{dtype} in {rank} dimensions" if kind == pb.Field.ARRAY else pb.Field.Kind.Name(kind).lower()
