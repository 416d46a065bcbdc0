"""Takes one field's values from a scanner, sample after sample."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import xxhash
from numpy.typing import ArrayLike

from shardfeed.arrays import Array, Bools, Ints
from shardfeed.errors import DataError
from shardfeed.schema.nulls import NULL
from shardfeed.v1 import dataset_pb2 as pb
from shardfeed_services.worker.index.blobs import as_bytes
from shardfeed_services.worker.index.columns import ColumnWriter, Manifest, Run, StringsWriter, Tables
from shardfeed_services.worker.index.inputs import Inputs

BAD = -1
"""The size of a sample that has no value."""


class FieldWriter:
    """Appends samples to one field. Calls of all kinds may be mixed; by the end, all fields must be equally long.

    | The values                  | One sample   | Many samples       |
    |-----------------------------|--------------|--------------------|
    | lie in a file as they are   | `locate_one` | `locate`, `stride` |
    | have to be stored beside it | `store_one`  | `store`            |
    | are missing or damaged      | `bad`        | `bad`              |

    A null is `bad(NULL)`. Whether it is served depends on the type that all sources agree on. `scatter` takes a block
    in which located, stored and null samples alternate.

    Located ARRAY values must be little-endian and in C order; store any others. `field` may be edited until the scan
    ends, to set `classes` or to change between IMAGE and BYTES.
    """

    def __init__(self, field: pb.Field, tables: Tables, inputs: Inputs) -> None:
        self.field = field
        self.count = 0
        self.bad_count = 0
        self.null_count = 0
        self._cause: str | None = None
        self._tables = tables
        self._inputs = inputs
        self._subject = f"{inputs.source}: the field {field.name!r}"
        self._dtype = np.dtype(field.dtype).newbyteorder("<") if field.kind == pb.Field.ARRAY else None
        self._declared = tuple(field.shape)
        self._seen: tuple[int, ...] | None = None  # the shape so far, with -1 where samples have differed
        self._total = 0
        self._values = tables.new_blob()
        self._values_file = inputs.own(self._values)
        self._files, self._offsets, self._sizes, self._bad_rows = (ColumnWriter(tables) for _ in range(4))
        self._dims = [ColumnWriter(tables) for _ in self._declared]
        self._causes = StringsWriter(tables)
        self._text_bytes = 0
        self._text_hashes: list[xxhash.xxh3_128] = []

    def locate_one(self, file: int, offset: int, size: int | None = None, shape: Sequence[int] | None = None) -> None:
        """One sample lies at `offset` in the file of this number. See `locate` for `size` and `shape`."""
        size, dims = self._measure(size, shape)
        self._inputs.check(file, offset, size)
        self._add_one(file, offset, size, dims)

    def locate(
        self, files: ArrayLike, offsets: ArrayLike, sizes: ArrayLike | None = None, shapes: ArrayLike | None = None
    ) -> None:
        """Samples lie at `offsets`. `files`, `sizes` (in bytes) and `shapes` are one for all, or one for each.

        An ARRAY needs no `sizes` if it has `shapes`, no `shapes` if `sizes` settle its one -1, and neither if its
        declared shape has no -1. A sample that ends past its file is a DataError.
        """
        starts = np.asarray(offsets, np.int64)
        if not len(starts):
            return
        lengths, dims = self._measure_many(len(starts), sizes, shapes)
        numbers = np.broadcast_to(np.asarray(files, np.int64), starts.shape)
        self._inputs.check_many(numbers, starts, lengths)
        self._add_many(numbers, starts, lengths, dims)

    def stride(
        self,
        file: int,
        offset: int,
        count: int,
        size: int | None = None,
        shape: Sequence[int] | None = None,
        step: int | None = None,
    ) -> None:
        """`count` equal samples start at `offset`, `step` bytes apart (by default, end to end). It takes no room."""
        if count > 0:
            size, dims = self._measure(size, shape)
            step = size if step is None else int(step)
            self._inputs.check(file, int(offset), size)
            self._inputs.check(file, int(offset) + (int(count) - 1) * step, size)
            self._add_equal(file, Run(int(count), int(offset), step), size, dims)

    def store_one(self, value: Any) -> None:
        """Keeps one value: bytes or str, or for an ARRAY anything that NumPy casts to its dtype."""
        if self._dtype is None:
            data = _encode(value)
            dims: tuple[int, ...] = ()
        else:
            array = np.asarray(value, self._dtype)
            data, dims = array.tobytes(), self._measure(None, array.shape)[1]
        self._add_one(self._values_file, self._keep(data), len(data), dims)

    def store(self, values: Any, sizes: ArrayLike | None = None, shapes: ArrayLike | None = None) -> None:
        """Keeps many values. ARRAY values are cast to the field's dtype.

        Alone, `values` is an array with a row for each sample, or a list of what `store_one` takes. With `sizes` (in
        bytes as stored) or `shapes`, one for each sample, it is a flat array or a buffer of all values end to end.
        """
        if sizes is not None or shapes is not None:
            count = len(np.asarray(shapes if sizes is None else sizes))
            if count:
                lengths, dims = self._measure_many(count, sizes, shapes)
                is_buffer = isinstance(values, bytes | bytearray | memoryview) or self._dtype is None
                self._store_flat(np.frombuffer(values, np.uint8) if is_buffer else self._cast(values), lengths, dims)
        elif self._dtype is None:
            strings = [_encode(value) for value in values]
            self.store(b"".join(strings), np.fromiter(map(len, strings), np.int64, len(strings)))
        elif -1 in self._declared and not (isinstance(values, np.ndarray) and values.dtype != object):
            for value in values:
                self.store_one(value)
        elif len(array := self._cast(values)):
            size, shape = self._measure(None, array.shape[1:])
            self._add_equal(self._values_file, Run(len(array), self._keep(as_bytes(array)), size), size, shape)

    def bad(self, cause: str, count: int = 1) -> None:
        """The next `count` samples have no value. Reading one is an error that gives its file, its key and `cause`."""
        if count > 0:
            self._count_bad(cause, self.count, count)
            for column, value in zip(self._columns, (self._values_file, 0, BAD, *[0] * len(self._dims)), strict=True):
                if count == 1:
                    column.add(value)
                else:
                    column.extend(Run(count, value, 0))
            self.count += count

    def scatter(
        self, data: Array, bounds: Ints, nulls: Bools, file: int, offsets: Ints, shapes: Ints | None = None
    ) -> None:
        """Sample i is null, or else bytes bounds[i]:bounds[i + 1] of `data`, which are stored if offsets[i] is -1.

        Otherwise the same bytes lie at that offset in `file`.
        """
        spans, good = np.diff(bounds), ~nulls
        stored = good & (offsets < 0)
        located, kept = good & ~stored, spans * stored
        dims = np.zeros((len(nulls), len(self._dims)), np.int64)
        if good.any():
            dims[good] = self._measure_many(int(good.sum()), spans[good], None if shapes is None else shapes[good])[1]
        if located.any():
            self._inputs.check_many(np.full(located.sum(), file), offsets[located], spans[located])
        data = data[bounds[0] : bounds[-1]]
        if kept.sum() < len(data):
            data = data[stored.repeat(spans)] if kept.any() else data[:0]
        offsets = np.where(located, offsets, kept.cumsum() - kept + self._keep(as_bytes(data)))
        if nulls.any():
            self._count_bad(NULL, self.count + int(nulls.argmax()), int(nulls.sum()))
        self._add_many(np.where(located, file, self._values_file), offsets, np.where(nulls, BAD, spans), dims)

    def hash_text(self, text: Array, sizes: Ints) -> None:
        """Takes the next values as they are served, for the fingerprint. It must be given all of them, or none."""
        self._text_hashes = self._text_hashes or [xxhash.xxh3_128(), xxhash.xxh3_128()]
        for digest, data in zip(self._text_hashes, (sizes.astype("<i8"), text), strict=True):
            digest.update(as_bytes(data))
        self._text_bytes += len(text)

    def to_float(self) -> None:
        """Turns an int64 field, all of whose values are stored, into a float64 one."""
        integers, self._values = self._values, self._tables.new_blob()
        self._inputs.owned[~self._values_file] = self._values
        for data in integers.drain():
            self._values.write(as_bytes(np.frombuffer(data, "<i8").astype("<f8")))
        self._dtype, self.field.dtype = np.dtype("<f8"), "float64"

    def discard(self) -> None:
        """Takes its stored values out of the index. Nothing more may be appended."""
        self._inputs.owned_bytes -= self._values.size
        self._inputs.owned[~self._values_file] = self._tables.new_blob()

    def finish(self) -> Manifest:
        """Stores its columns, and completes `field`: a dimension that never varied is no longer -1."""
        self.field.total_bytes, self.field.bad_count = self._total, self.bad_count
        self.field.null_count = self.null_count
        self.field.shape[:] = self._declared if self._seen is None else self._seen
        text = {"text": [self._text_bytes, b"".join(each.digest() for each in self._text_hashes)]}
        return (text if self._text_hashes else {}) | {
            "values": self._values_file,
            "columns": [column.finish() for column in self._columns],
            "bad_rows": self._bad_rows.finish(),
            "causes": self._causes.finish(),
        }

    @property
    def _columns(self) -> list[ColumnWriter]:
        return [self._files, self._offsets, self._sizes, *self._dims]

    def _count_bad(self, cause: str, first: int, count: int) -> None:
        """A cause holds for every bad sample up to the next cause."""
        if cause != self._cause:
            self._cause = cause
            self._bad_rows.add(first)
            self._causes.add(cause.encode(errors="backslashreplace"))
        self.bad_count += count
        self.null_count += count * (cause == NULL)

    def _cast(self, values: Any) -> Array:
        return np.asarray(values, self._dtype)

    def _keep(self, data: bytes | memoryview) -> int:
        self._inputs.grow(len(data))
        self._values.write(data)
        return self._values.size - len(data)

    def _store_flat(self, flat: Array, sizes: Ints, dims: Ints) -> None:
        if flat.nbytes != sizes.sum() or sizes.min() < 0:
            raise DataError(f"{self._subject} has {flat.nbytes} bytes for values that take {sizes.sum()}")
        offsets = sizes.cumsum() - sizes + self._keep(as_bytes(flat))
        self._add_many(np.full(len(sizes), self._values_file), offsets, sizes, dims)

    def _measure(self, size: int | None, shape: Sequence[int] | None) -> tuple[int, tuple[int, ...]]:
        """One sample's size and shape, from whichever was given."""
        if self._dtype is None:
            if size is None:
                raise TypeError(f"{self._subject} is no ARRAY, so its samples need a size")
            return int(size), ()
        declared = self._declared
        if shape is not None:
            dims = tuple(map(int, shape))
        elif size is not None and declared.count(-1) == 1:
            length = int(size) // (-math.prod(declared) * self._dtype.itemsize or 1)
            dims = tuple(length if each == -1 else each for each in declared)
        else:
            dims = declared
        needed = math.prod(dims) * self._dtype.itemsize
        fits = len(dims) == len(declared) and all(a >= 0 and b in (-1, a) for a, b in zip(dims, declared, strict=True))
        if not fits or size not in (None, needed):
            found = f"the shape {dims}" if size is None else f"{size} bytes"
            raise DataError(
                f"{self._subject} has a sample of {found}, which is not {self._dtype.name} of the shape "
                f"{dims if fits else declared}; check the data, and any dtype and shape that were given"
            )
        return needed, dims

    def _measure_many(self, count: int, sizes: ArrayLike | None, shapes: ArrayLike | None) -> tuple[Ints, Ints]:
        """`_measure`, for many."""
        given = None if sizes is None else np.broadcast_to(np.asarray(sizes, np.int64), count)
        if self._dtype is None:
            return np.broadcast_to(self._measure(None, None)[0] if given is None else given, count), np.empty(
                (count, 0), np.int64
            )
        declared = np.array(self._declared, np.int64)
        dims = np.asarray(declared if shapes is None else shapes, np.int64)
        if shapes is None and given is not None and self._declared.count(-1) == 1:
            lengths = given // (-math.prod(self._declared) * self._dtype.itemsize or 1)
            dims = np.where(declared == -1, lengths[:, None], declared)
        dims = np.broadcast_to(dims, (count, len(declared)))
        needed = dims.prod(axis=1) * self._dtype.itemsize
        wrong = ((dims < 0) | ((declared != -1) & (dims != declared))).any(axis=1)
        wrong |= dims.prod(axis=1, dtype=np.float64) > 2.0**56
        if given is not None:
            wrong |= given != needed
        if wrong.any():
            row = int(wrong.argmax())
            self._measure(int((needed if given is None else given)[row]), dims[row].tolist())
            raise DataError(f"{self._subject} has a sample of the impossible shape {tuple(dims[row].tolist())}")
        return needed, dims

    def _see(self, dims: tuple[int, ...]) -> None:
        if dims != self._seen:
            seen = dims if self._seen is None else self._seen
            self._seen = tuple(a if a == b else -1 for a, b in zip(dims, seen, strict=True))

    def _add_one(self, file: int, offset: int, size: int, dims: tuple[int, ...]) -> None:
        self._files.add(file)
        self._offsets.add(offset)
        self._sizes.add(size)
        if dims:
            self._see(dims)
            for column, value in zip(self._dims, dims, strict=True):
                column.add(value)
        self._total += size
        self.count += 1

    def _add_equal(self, file: int, offsets: Run, size: int, dims: tuple[int, ...]) -> None:
        self._offsets.extend(offsets)
        for column, value in zip((self._files, self._sizes, *self._dims), (file, size, *dims), strict=True):
            column.extend(Run(offsets.rows, int(value), 0))
        self._see(dims)
        self._total += size * offsets.rows
        self.count += offsets.rows

    def _add_many(self, files: Ints, offsets: Ints, sizes: Ints, dims: Ints) -> None:
        for column, values in zip(self._columns, (files, offsets, sizes, *dims.T), strict=True):
            column.extend(values)
        self.count += len(offsets)
        if sizes.min() < 0:
            dims, sizes = dims[sizes >= 0], sizes[sizes >= 0]
        if len(sizes):
            self._see(tuple(dims.min(axis=0).tolist()))
            self._see(tuple(dims.max(axis=0).tolist()))
            self._total += int(sizes.sum())


def _encode(value: str | bytes | bytearray | memoryview) -> bytes:
    return value.encode(errors="backslashreplace") if isinstance(value, str) else bytes(value)
