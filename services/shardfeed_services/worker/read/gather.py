"""The one loop that copies rows. It runs without the GIL and knows only addresses."""

from __future__ import annotations

from typing import Any

import numba
import numba.extending
import numpy as np
from llvmlite import ir

from shardfeed.arrays import Array
from shardfeed_services.worker.index.byte_search import prefetch

_memcpy = numba.types.ExternalFunction("memcpy", numba.intp(numba.intp, numba.intp, numba.intp))
_memset = numba.types.ExternalFunction("memset", numba.intp(numba.intp, numba.int32, numba.intp))

_PATTERN_BYTES = 4096
_LINE = 64
# Past the cache, rows of 150 KB went a third faster, and rows of 3 KB no faster.
_STREAMED_ROW_BYTES = 16 << 10
_STREAMED_BYTES = 4 << 20
_AHEAD = 4
_AHEAD_BYTES = 1024
_INTS = numba.types.Array(numba.int64, 1, "A", readonly=True)


def pattern_of(value: Array) -> Array | None:
    """What `gather` pads with: None for zeros."""
    return np.full(_PATTERN_BYTES // value.itemsize, value) if value.tobytes().strip(b"\0") else None


@numba.extending.intrinsic  # type: ignore[untyped-decorator]
def _stream_line(_: Any, target: Any, source: Any) -> Any:
    """Copies 64 bytes to an aligned place, past the processor's cache."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        to, origin = (builder.inttoptr(each, ir.VectorType(ir.IntType(64), 8).as_pointer()) for each in arguments)
        store = builder.store(builder.load(origin, align=1), to, align=_LINE)
        store.set_metadata("nontemporal", builder.module.add_metadata([ir.IntType(32)(1)]))
        return context.get_dummy_value()

    return numba.void(numba.intp, numba.intp), generate


@numba.extending.intrinsic  # type: ignore[untyped-decorator]
def _fence(_: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.fence("seq_cst")
        return context.get_dummy_value()

    return numba.void(), generate


@numba.njit(nogil=True, inline="always")  # type: ignore[untyped-decorator]
def _stream(target: int, source: int, size: int) -> None:
    """An ordinary store first reads its line from memory. Where nothing would stay in the cache, that is waste."""
    head = -target % _LINE
    tail = head + (size - head) // _LINE * _LINE
    _memcpy(target, source, head)
    for at in range(head, tail, _LINE):
        prefetch(source + at + _AHEAD_BYTES)
        _stream_line(target + at, source + at)
    _memcpy(target + tail, source + tail, size - tail)


@numba.njit(nogil=True, inline="always")  # type: ignore[untyped-decorator]
def _fill(target: int, size: int, pattern: int) -> None:
    if pattern:
        for done in range(0, size, _PATTERN_BYTES):
            _memcpy(target + done, pattern, min(_PATTERN_BYTES, size - done))
    elif size > 0:
        _memset(target, 0, size)


@numba.njit(numba.void(_INTS, _INTS, _INTS, numba.boolean, *[numba.intp] * 5), nogil=True, cache=True)  # type: ignore[untyped-decorator]
def gather(
    sources: Any, sizes: Any, ends: Any, left: bool, pattern: int, first: int, low: int, high: int, base: int
) -> None:
    """Writes bytes low:high of a block, in which byte i has the address base + i. `first` is the row that has `low`.

    Row i ends at ends[i]. It has sizes[i] bytes from sources[i], and padding after them or, if `left`, before.
    The caller keeps all that memory mapped, and sees to it that every row has room.
    """
    for row in range(first, len(sources)):
        start, end = ends[row - 1] if row else 0, ends[row]
        if start >= high:
            break
        if row + _AHEAD < len(sources):
            # Short rows at random places cost a wait for memory each, unless several are on their way at once.
            for line in range(0, min(sizes[row + _AHEAD], _AHEAD_BYTES), _LINE):
                prefetch(sources[row + _AHEAD] + line)
        values = end - sizes[row] if left else start
        begin, stop = max(values, low), min(values + sizes[row], high)
        if stop - begin >= _STREAMED_ROW_BYTES and high - low >= _STREAMED_BYTES:
            _stream(base + begin, sources[row] + begin - values, stop - begin)
        elif stop > begin:
            _memcpy(base + begin, sources[row] + begin - values, stop - begin)
        begin = max(start if left else values + sizes[row], low)
        _fill(base + begin, min(values if left else end, high) - begin, pattern)
    _fence()
