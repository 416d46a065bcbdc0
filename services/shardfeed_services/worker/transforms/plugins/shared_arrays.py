"""Memory in which a worker and a plugin's process pass arrays. They take turns, and each adds after the other's end."""

from __future__ import annotations

import mmap
import os
import sys
import tempfile
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Ticket: TypeAlias = tuple[tuple[int, ...], str, int]
"""An array's shape, dtype and offset."""

_ALIGNMENT = 64
_FIRST_BYTES = 1 << 20


class SharedArrays:
    """It owns the descriptor `fd`, or else makes one. It grows as needed."""

    def __init__(self, fd: int | None = None) -> None:
        self.fd = _nameless_file() if fd is None else fd
        self.end = 0
        self._memory: Any = b""

    def put(self, array: NDArray[Any]) -> Ticket:
        """Copies an array in, in C order."""
        ticket = array.shape, array.dtype.newbyteorder("=").str, self.end
        self.reach(self.end + -(-array.nbytes // _ALIGNMENT) * _ALIGNMENT)
        self.view(ticket)[...] = array
        return ticket

    def view(self, ticket: Ticket) -> NDArray[Any]:
        """It is valid until the end is set back."""
        shape, dtype, offset = ticket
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


def _nameless_file() -> int:
    if sys.platform == "linux":
        return os.memfd_create("plugin-arrays")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())
