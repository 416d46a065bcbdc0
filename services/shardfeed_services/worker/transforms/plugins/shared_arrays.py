"""Memory in which a worker and a plugin's process pass arrays. They take turns, and each adds after the other's end."""

from __future__ import annotations

import math
import mmap
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Ticket = tuple[tuple[int, ...], str, int]
"""An array's shape, dtype and offset."""

_ALIGNMENT = 64
_FIRST_BYTES = 1 << 20
_LONG_BYTES = 4096


class Packed:
    """The values of `count` rows, end to end. `shapes` has a line for each, or one for all."""

    def __init__(self, data: NDArray[Any], shapes: NDArray[np.int64], count: int) -> None:
        self.data, self.shapes, self.count = data, shapes, count
        self.sizes: NDArray[np.int64] = np.broadcast_to(shapes.prod(1), count)
        if shapes.min(initial=0) < 0 or self.sizes.sum() != data.size:
            raise ValueError(f"{data.size} values do not fill the shapes of their {count} rows")

    def rows(self) -> list[NDArray[Any]]:
        """A view of each row."""
        shapes = self.shapes.tolist() * (self.count if len(self.shapes) == 1 else 1)
        places = zip(self.sizes.cumsum().tolist(), shapes, strict=True)
        return [self.data[end - math.prod(shape) : end].reshape(shape) for end, shape in places]


class SharedArrays:
    """It owns the descriptor `fd`. It grows as needed."""

    def __init__(self, fd: int) -> None:
        self.fd = fd
        self.end = 0
        self._memory: Any = b""

    def put(self, array: NDArray[Any]) -> Ticket:
        """Copies an array in, in C order."""
        ticket = array.shape, array.dtype.newbyteorder("=").str, self.align()
        self.reach(self.end + array.nbytes)
        self.view(ticket)[...] = array
        return ticket

    def append(self, array: NDArray[Any]) -> None:
        """Copies an array in straight after the last, with no gap."""
        start = self.end
        self.reach(start + array.nbytes)
        np.ndarray(array.shape, array.dtype, self._memory, start)[...] = array

    def align(self) -> int:
        """Moves the end to where an array may start, and gives it."""
        self.reach(-(-self.end // _ALIGNMENT) * _ALIGNMENT)
        return self.end

    def put_bytes(self, pieces: Sequence[bytes], dtype: np.dtype[Any]) -> Ticket:
        """Copies these in as one flat array."""
        start, size = self.align(), sum(map(len, pieces))
        self.reach(start + size)
        self._memory.seek(start)
        for piece in pieces if size > _LONG_BYTES * len(pieces) else [b"".join(pieces)]:
            self._memory.write(piece)
        return (size // dtype.itemsize,), dtype.str, start

    def put_rows(self, rows: Packed | list[NDArray[Any]]) -> tuple[Ticket, Ticket] | list[Ticket]:
        return (self.put(rows.data), self.put(rows.shapes)) if isinstance(rows, Packed) else list(map(self.put, rows))

    def rows(self, tickets: tuple[Ticket, Ticket] | list[Ticket], count: int) -> NDArray[Any] | list[NDArray[Any]]:
        """Views of what `put_rows` has put. Rows that were packed and are all alike come as one array."""
        if isinstance(tickets, list):
            return list(map(self.view, tickets))
        data, shapes = map(self.view, tickets)
        return data.reshape(count, *shapes[0]) if len(shapes) == 1 else Packed(data, shapes, count).rows()

    def view(self, ticket: Ticket) -> NDArray[Any]:
        """It is valid until the end is set back."""
        shape, dtype, offset = ticket
        if np.dtype(dtype).hasobject:
            raise ValueError(f"a process gave an array of {dtype}, expected numbers")
        return np.ndarray(shape, dtype, self._memory, offset)

    def reach(self, end: int) -> None:
        """Sets the end."""
        self.end = end
        if end >= len(self._memory):
            size = max(_FIRST_BYTES, 1 << end.bit_length(), os.fstat(self.fd).st_size)
            os.ftruncate(self.fd, size)
            self._memory = mmap.mmap(self.fd, size)

    def close(self) -> None:
        self._memory = b""
        os.close(self.fd)
