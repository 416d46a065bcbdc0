"""The one loop that copies rows. It runs without the GIL and knows only addresses."""

from __future__ import annotations

import mmap
from typing import Any

import numba
import numpy as np

from shardfeed.arrays import Array, Ints

_memcpy = numba.types.ExternalFunction("memcpy", numba.intp(numba.intp, numba.intp, numba.intp))
_memset = numba.types.ExternalFunction("memset", numba.intp(numba.intp, numba.int32, numba.intp))
_madvise = numba.types.ExternalFunction("madvise", numba.int32(numba.intp, numba.intp, numba.int32))

_PAGE = mmap.PAGESIZE
_WILL_NEED = mmap.MADV_WILLNEED
_PATTERN_BYTES = 4096
_INTS = numba.types.Array(numba.int64, 1, "A", readonly=True)


def address_of(array: Array) -> int:
    address: int = array.__array_interface__["data"][0]
    return address


def gather(sources: Ints, sizes: Ints, target: int, room: Ints, fill: Array, left: bool) -> None:
    """Gives row i the next room[i] bytes from `target` on: sizes[i] from sources[i], and `fill` after or before them.

    The caller keeps all that memory mapped, and sees to it that room[i] >= sizes[i].
    """
    pattern = np.full(_PATTERN_BYTES // fill.itemsize, fill) if fill.tobytes().strip(b"\0") else None
    _gather(sources, sizes, target, room, 0 if pattern is None else address_of(pattern), left)


@numba.njit(numba.void(_INTS, _INTS, numba.intp, _INTS, numba.intp, numba.boolean), nogil=True, cache=True)  # type: ignore[untyped-decorator]
def _gather(sources: Any, sizes: Any, target: int, room: Any, pattern: int, left: bool) -> None:
    for row in range(len(sources)):
        size = sizes[row]
        gap = room[row] - size
        _memcpy(target + gap if left else target, sources[row], size)
        if gap:
            start = target if left else target + size
            if pattern:
                for done in range(0, gap, _PATTERN_BYTES):
                    _memcpy(start + done, pattern, min(_PATTERN_BYTES, gap - done))
            else:
                _memset(start, 0, gap)
        target += room[row]


@numba.njit(numba.void(_INTS, _INTS), nogil=True, cache=True)  # type: ignore[untyped-decorator]
def announce(sources: Any, sizes: Any) -> None:
    """Has the kernel start reading these stretches of mapped files, all at once."""
    for row in range(len(sources)):
        start = sources[row] // _PAGE * _PAGE
        _madvise(start, sources[row] + sizes[row] - start, _WILL_NEED)
