"""Joins the parts of one column into each step's padded array."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from shardfeed.arrays import Array, Ints
from shardfeed.cluster.slots import SlotPool
from shardfeed.errors import DataError, LimitError
from shardfeed.items.packed import unpack
from shardfeed.schema import image_lists
from shardfeed.transforms.normalize import ONE_DEPTH
from shardfeed.transforms.padding import Pad
from shardfeed.transport.fetcher import Fetched
from shardfeed.transport.parts import Part
from shardfeed.v1.dataset_pb2 import Field

MAX_BATCH_BYTES = 16 << 30
# Arrays below this size get memory of their own, so that keeping a batch's labels does not keep its images.
_SMALL_BYTES = 128 << 10
# NumPy copies by index through a temporary array. For runs this long, a Python loop of plain copies is faster.
_LONG_RUN_BYTES = 32 << 10


class JoinedColumn:
    """One column of fetched rows. DataError if any of them is bad.

    Unless its dtype is known ahead, a step's is the one that holds its own rows, whatever else was fetched with them.
    """

    def __init__(self, fetched: Fetched, number: int) -> None:
        if fetched.bad:
            raise DataError(next(iter(fetched.bad.values())))
        self._column, self._ids = fetched.columns[number], fetched.ids
        self._parts = parts = fetched.parts
        self._blocks = [part.reply.blocks[number] for part in parts]
        name, dtype, count = self._column.name, self._column.dtype, len(fetched.ids)
        first = self._blocks[0]
        ndims = {len(block.shape) for block in self._blocks}
        if len(ndims) > 1 and self._column.is_array:
            raise DataError(f"{name!r} has samples in {sorted(ndims)} dimensions; those in one batch must be alike")
        self.dtype = np.dtype(dtype or first.dtype)
        self._row_dtypes: Array | None = None
        if not dtype and any(block.row_dtypes or block.dtype != first.dtype for block in self._blocks):
            self.dtype = np.result_type(*{block.dtype for block in self._blocks})
            self._row_dtypes = np.empty(count, object)
            for part, block in zip(parts, self._blocks, strict=True):
                self._row_dtypes[part.places] = list(block.row_dtypes) or block.dtype
        self.channels_last = first.channels_last
        self._uniform = all(block.shape == first.shape for block in self._blocks) and not first.shapes
        self.shapes: Ints = np.ones((count, max(ndims)), np.int64)
        """Each row's dimensions, as stored. Where text or bytes have a null, it is 0 x 0, and a value 1 x its size."""
        if self._uniform:
            self.shapes[:] = tuple(first.shape)
        else:
            for part, block in zip(parts, self._blocks, strict=True):
                given = np.frombuffer(block.shapes, np.int64).reshape(len(part.places), -1) if block.shapes else None
                self.shapes[part.places, -len(block.shape) :] = tuple(block.shape) if given is None else given

    def items(self) -> list[bytes]:
        """Each row's bytes."""
        return self._in_order([view[start:end].tobytes() for view, spans in self._spans() for start, end in spans])

    def _spans(self) -> Iterator[tuple[memoryview, Iterator[tuple[int, int]]]]:
        """Each part's bytes, and where each of its rows starts and ends there."""
        for _, values, starts, sizes in self._runs(np.dtype(np.uint8)):
            yield values.data, pairwise([*starts.tolist(), int(sizes.sum())])

    def _in_order[T](self, rows: list[T]) -> list[T]:
        """Puts rows that come part after part in their places."""
        places = np.concatenate([part.places for part in self._parts])
        if (np.diff(places) > 0).all():
            return rows
        return [rows[each] for each in places.argsort().tolist()]

    def objects(self) -> list[Any]:
        """Each row of a column that holds no arrays, as a batch has it: text, bytes, a list of images, or None."""
        column = self._column
        values: list[Any] = self._texts() if column.kind == Field.TEXT else self.items()
        if column.is_packed:
            return list(map(unpack, values))
        if column.is_json:
            values = [None if value == "null" else value for value in values]
        if self.shapes.shape[1] == 2:
            for row in np.flatnonzero(self.shapes[:, 0] == 0).tolist():
                values[row] = None
        if column.kind == Field.IMAGES:
            values = [None if value is None else image_lists.unpack(value) for value in values]
        if column.decoded:
            values = [images and list(map(image_lists.unpack_pixels, images)) for images in values]
        return values

    def _texts(self) -> list[str]:
        """Each row's text. Keys, whose column has no name, may be file names in any encoding."""
        name = self._column.name
        errors = "strict" if name else "surrogateescape"
        try:
            return self._in_order(
                [str(view[start:end], "utf-8", errors) for view, spans in self._spans() for start, end in spans]
            )
        except UnicodeDecodeError as error:
            sample = self._ids[self.items().index(bytes(error.object))]
            raise DataError(f"{name!r} of sample {sample} is not UTF-8 text: {error}") from None

    def end_to_end(self) -> Array:
        """The rows with no gaps, along their first dimension."""
        sizes = self.shapes.prod(1)
        out = np.empty(int(sizes.sum()), self.dtype)
        self._scatter(out, sizes.cumsum() - sizes)
        return out.reshape(-1, *self.shapes[0, 1:])

    def padded(self, bounds: Ints, pool: SlotPool) -> list[Array]:
        """For each step, a writable array of rows bounds[i]:bounds[i + 1]."""
        block, counts, pad = self._blocks[0], np.diff(bounds), self._column.pad
        dtype = pad.dtype(self.dtype)
        if block.widths:
            shapes = [[width, *block.shape[1:]] for width in block.widths]
        elif self._uniform and not pad.fixes_size:
            shapes = [list(block.shape)] * len(counts)
        else:
            shapes = pad.step_shapes(self.shapes, bounds, self.channels_last).tolist()
        sizes = [math.prod(shape) for shape in shapes]
        ends = np.cumsum([count * size for count, size in zip(counts.tolist(), sizes, strict=True)], dtype=object)
        if ends[-1] * dtype.itemsize > MAX_BATCH_BYTES:
            raise LimitError(
                f"{pad.name!r} pads to {ends[-1] * dtype.itemsize:,} bytes, and the limit is {MAX_BATCH_BYTES:,}; "
                "use a smaller batch size or pad_to, or bucket_by"
            )
        edges = [0, *ends]
        complete = bool(block.widths) or (self._uniform and all(shape == block.shape for shape in shapes))
        if complete and len(self._parts) == 1 and block.dtype == dtype.name:
            flat = self._parts[0].data[block.offset : block.offset + edges[-1] * dtype.itemsize].view(dtype)
            if not flat.flags.writeable or flat.nbytes < _SMALL_BYTES:
                given, flat = flat, _allocate(pool, len(flat), dtype)
                flat.view(np.uint8)[:] = given.view(np.uint8)
        else:
            flat = _allocate(pool, edges[-1], dtype)
            if not complete:
                _fill(flat, pad.value)
            self._lay_out(flat, np.array(shapes, np.int64).repeat(counts, 0), pad.left)
        arrays = [
            flat[start:end].reshape(count, *shape)
            for (start, end), count, shape in zip(pairwise(edges), counts.tolist(), shapes, strict=True)
        ]
        if self._row_dtypes is not None:
            steps = np.split(self._row_dtypes, bounds[1:-1])
            return [array.astype(_common(set(own), pad)) for array, own in zip(arrays, steps, strict=True)]
        return [array.copy() for array in arrays] if pool.crowded else arrays

    def _lay_out(self, flat: Array, room: Ints, left: bool) -> None:
        """Copies each row into its own stretch of `flat`, whose shape is that row of `room`."""
        sizes = room.prod(1)
        starts = sizes.cumsum() - sizes
        if (self.shapes[:, 1:] == room[:, 1:]).all():
            self._scatter(flat, starts + sizes - self.shapes.prod(1) if left else starts)
            return
        for part, values, offsets, lengths in self._runs(flat.dtype):
            for row, offset, length in zip(part.places.tolist(), offsets.tolist(), lengths.tolist(), strict=True):
                shape, out = self.shapes[row].tolist(), flat[starts[row] :][: sizes[row]].reshape(room[row])
                corner = (slice(have - n, have) if left else slice(n) for n, have in zip(shape, out.shape, strict=True))
                out[tuple(corner)] = values[offset : offset + length].reshape(shape)

    def _scatter(self, flat: Array, starts: Ints) -> None:
        width = flat.itemsize
        for part, values, offsets, sizes in self._runs(flat.dtype):
            copy_runs(
                values.view(np.uint8), offsets * width, flat.view(np.uint8), starts[part.places] * width, sizes * width
            )

    def _runs(self, dtype: np.dtype[Any]) -> list[tuple[Part, Array, Ints, Ints]]:
        """Each part, its values as `dtype`, and the start and size of each of its rows there."""
        runs = []
        for part, block in zip(self._parts, self._blocks, strict=True):
            sizes = self.shapes[part.places].prod(1)
            ends = sizes.cumsum()
            values = np.frombuffer(part.data, block.dtype, ends[-1], block.offset)
            runs.append((part, values.astype(dtype, copy=False), ends - sizes, sizes))
        return runs


def _common(names: set[str], pad: Pad) -> np.dtype[Any]:
    """The dtype of a step whose rows have these. DataError if their values cannot be on one scale."""
    floats = {"float" in name for name in names}
    if len(floats) > 1 or (pad.one_dtype and len(names) > 1 and floats == {False}):
        advice = ONE_DEPTH if pad.one_dtype else 'end its transform with ToDtype("float32", scale=True), or the like'
        raise DataError(f"{pad.name!r} has samples of {' and '.join(sorted(names))}, whose ranges differ; {advice}")
    return pad.dtype(np.result_type(*names))


def copy_runs(source: Array, starts: Ints, target: Array, places: Ints, sizes: Ints) -> None:
    """target[places[i]:][:sizes[i]] = source[starts[i]:][:sizes[i]], for byte arrays and runs that lie end to end."""
    total = int(starts[-1] + sizes[-1])
    if not total:
        return
    if (places - starts == places[0]).all():
        target[places[0] :][:total] = source[:total]
    elif total >= _LONG_RUN_BYTES * len(sizes):
        for start, place, size in zip(starts.tolist(), places.tolist(), sizes.tolist(), strict=True):
            target[place : place + size] = source[start : start + size]
    elif (sizes == sizes[0]).all():
        _windows(target, int(sizes[0]))[places] = source[:total].view(f"V{sizes[0]}")
    else:
        # NumPy copies only items of one size at a time. Any run is covered by two whose size is a power of two.
        powers = np.frexp(sizes)[1]
        for power in np.flatnonzero(np.bincount(powers)[1:]).tolist():
            runs = np.flatnonzero(powers == power + 1)
            shifts = np.outer((0, 1), sizes[runs] - (1 << power))
            _windows(target, 1 << power)[places[runs] + shifts] = _windows(source, 1 << power)[starts[runs] + shifts]


def _windows(data: Array, size: int) -> Array:
    """Item i is data[i:i + size]."""
    return np.ndarray((len(data) - size + 1,), f"V{size}", data, strides=(1,))


def _allocate(pool: SlotPool, count: int, dtype: np.dtype[Any]) -> Array:
    size = count * dtype.itemsize
    return np.empty(count, dtype) if size < _SMALL_BYTES else pool.lease(size)[:size].view(dtype)


def _fill(flat: Array, value: float) -> None:
    (flat if value else flat.view(np.uint8)).fill(value)
