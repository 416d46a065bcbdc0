"""The rows of one column of a request: where they lie in memory, and how they are laid out in the reply."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from shardfeed.arrays import Array, Ints
from shardfeed.errors import DataError
from shardfeed.limits import BLOCK_ALIGNMENT
from shardfeed.transforms.padding import Pad
from shardfeed.v1.worker_pb2 import Block
from shardfeed_services.worker.read.gather import gather, pattern_of
from shardfeed_services.worker.storage.addresses import address_of
from shardfeed_services.worker.transforms.plugins.shared_arrays import Packed


@dataclass
class LocatedRows:
    """Row i is sizes[i] bytes at addresses[i]. `owner` keeps them there. `shapes` has one row if all are alike."""

    addresses: Ints
    sizes: Ints
    shapes: Ints
    dtype: np.dtype[Any]
    owner: object
    channels_last: bool = False
    row_dtypes: Sequence[str] = ()

    @classmethod
    def of_arrays(cls, name: str, arrays: Sequence[Array], channels_last: bool) -> LocatedRows:
        """From C-contiguous arrays."""
        if len(ndims := {array.ndim for array in arrays}) > 1:
            raise DataError(f"{name!r} has samples in {sorted(ndims)} dimensions; those in one batch must be alike")
        dtypes = {array.dtype for array in arrays}
        dtype, own = np.result_type(*dtypes), [array.dtype.name for array in arrays] if len(dtypes) > 1 else []
        if own:
            arrays = [array.astype(dtype, copy=False) for array in arrays]
        addresses = np.array([address_of(array) for array in arrays], np.int64)
        shapes = np.array([array.shape for array in arrays], np.int64)
        return cls(addresses, shapes.prod(1) * dtype.itemsize, shapes, dtype, arrays, channels_last, own)

    @classmethod
    def of_packed(cls, pieces: Sequence[Packed], channels_last: bool) -> LocatedRows:
        """The rows of each in turn. They have one dtype and one number of dimensions."""
        dtype, shapes = pieces[0].data.dtype, pieces[0].shapes
        sizes = [piece.sizes * dtype.itemsize for piece in pieces]
        addresses = [address_of(piece.data) + size.cumsum() - size for piece, size in zip(pieces, sizes, strict=True)]
        if len(shapes) > 1 or not all(np.array_equal(piece.shapes, shapes) for piece in pieces):
            shapes = np.concatenate([np.broadcast_to(it.shapes, (it.count, shapes.shape[1])) for it in pieces])
        return cls(np.concatenate(addresses), np.concatenate(sizes), shapes, dtype, pieces, channels_last)

    @classmethod
    def of_bytes(cls, items: Sequence[bytes]) -> LocatedRows:
        data = np.frombuffer(b"".join(items), np.uint8)
        sizes = np.fromiter(map(len, items), np.int64, len(items))
        return cls(address_of(data) + sizes.cumsum() - sizes, sizes, sizes[:, None], data.dtype, data)

    @classmethod
    def of_scalars(cls, values: Ints) -> LocatedRows:
        values = np.ascontiguousarray(values)
        addresses = address_of(values) + np.arange(len(values)) * values.itemsize
        return cls(addresses, np.full(len(values), values.itemsize), np.empty((1, 0), np.int64), values.dtype, values)

    def take(self, rows: Ints) -> LocatedRows:
        shapes = self.shapes[rows] if len(self.shapes) > 1 else self.shapes
        return replace(self, addresses=self.addresses[rows], sizes=self.sizes[rows], shapes=shapes)

    def packed(self) -> Packed:
        """A copy of the rows, of which there is at least one."""
        ends = self.sizes.cumsum()
        data = np.empty(ends[-1], np.uint8)
        gather(self.addresses, self.sizes, ends, False, 0, 0, 0, len(data), address_of(data))
        return Packed(data.view(self.dtype), self.shapes, len(ends))


class BlockLayout:
    """One column's block. With `pad` and the `bounds` of steps, it is padded if its first dimension is all it takes."""

    def __init__(self, rows: LocatedRows, start: int, pad: Pad | None, bounds: Ints | None) -> None:
        self._rows = rows
        self._start, offset = start, -(-start // BLOCK_ALIGNMENT) * BLOCK_ALIGNMENT
        room = rows.sizes
        self._pattern = None
        self._left = False
        shapes = rows.shapes
        varies = (shapes != shapes[0]).any(0) if len(shapes) > 1 else np.zeros(shapes.shape[1], np.bool_)
        self.block = Block(dtype=rows.dtype.name, offset=offset, channels_last=rows.channels_last)
        self.block.row_dtypes.extend(rows.row_dtypes)
        if pad and bounds is not None and len(varies) and (varies[0] or pad.fixes_size) and not varies[1:].any():
            shapes = np.broadcast_to(shapes, (len(rows.sizes), len(varies)))
            padded = pad.step_shapes(shapes, bounds, rows.channels_last)
            if (padded[:, 1:] == shapes[0, 1:]).all() and pad.dtype(rows.dtype) == rows.dtype:
                varies[0] = True
                self.block.widths.extend(padded[:, 0].tolist())
                room = (padded.prod(1) * rows.dtype.itemsize).repeat(np.diff(bounds))
                self._pattern, self._left = pattern_of(np.array(pad.value, rows.dtype)), pad.left
        self.block.shape.extend(np.where(varies, -1, shapes[0]).tolist())
        if varies.any():
            self.block.shapes = shapes.tobytes()
        self._ends = room.cumsum()
        # Summed as floats, which cannot wrap around. They are exact far beyond any size that is allowed.
        self.end = offset + int(room.sum(dtype=np.float64))

    def write(self, low: int, high: int, address: int) -> None:
        """Writes whatever it has of bytes low:high of the data, at `address` for `low`. Stretches start aligned."""
        rows, offset = self._rows, self.block.offset
        if low <= self._start < high:  # never send what memory held before
            ctypes.memset(address + self._start - low, 0, offset - self._start)
        base, low, high = address - low + offset, max(low - offset, 0), min(high, self.end) - offset
        if low < high:
            pattern = 0 if self._pattern is None else address_of(self._pattern)
            first = self._ends.searchsorted(low, "right") if low else 0
            gather(rows.addresses, rows.sizes, self._ends, self._left, pattern, first, low, high, base)
