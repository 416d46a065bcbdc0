"""Turns what stands between the quotes of JSON strings into UTF-8, without the GIL."""

from __future__ import annotations

from typing import Any

import numba
import numpy as np

from shardfeed_services.worker.index.byte_search import copy_until, step

_BACKSLASH, _U = b"\\u"
_MEANINGS = np.frombuffer(bytes.maketrans(b"bfnrt", b"\b\f\n\r\t"), np.uint8)
_REPLACEMENT = 0xFFFD


@step
def _hex(data: Any, at: int) -> int:
    code = 0
    for digit in range(at, at + 4):
        code = code << 4 | (data[digit] & 15) + 9 * (data[digit] >> 6 & 1)
    return code & 0xFFFF


@numba.njit(nogil=True, cache=True)  # type: ignore[untyped-decorator]
def unescape(data: Any, starts: Any, ends: Any, escaped: Any) -> Any:
    """These stretches of `data` end to end, and their bounds. Those that are not `escaped` are only copied.

    Half of a surrogate pair becomes U+FFFD. Any bytes are safe: no stretch grows, and none is read past its end.
    """
    total = 0
    for row in range(len(starts)):
        total += ends[row] - starts[row]
    text, bounds = np.empty(total, np.uint8), np.empty(len(starts) + 1, np.int64)
    size = bounds[0] = 0
    for row in range(len(starts)):
        at, end = starts[row], ends[row]
        while at < end:
            count = copy_until(data, at, end, _BACKSLASH, 0, text, size)
            at, size = at + count, size + count
            if at < end and not escaped[row]:
                text[size] = _BACKSLASH
                at, size = at + 1, size + 1
                continue
            if at + 2 > end:
                break
            if data[at + 1] != _U or at + 6 > end:
                text[size] = _MEANINGS[data[at + 1]]
                at, size = at + 2, size + 1
                continue
            code = _hex(data, at + 2)
            at += 6
            paired = code >> 10 == 0x36 and at + 6 <= end and data[at] == _BACKSLASH and data[at + 1] == _U
            if paired and _hex(data, at + 2) >> 10 == 0x37:
                code = 0x10000 + ((code & 0x3FF) << 10 | _hex(data, at + 2) & 0x3FF)
                at += 6
            elif code >> 11 == 0x1B:
                code = _REPLACEMENT
            more = int(code >= 0x80) + int(code >= 0x800) + int(code >= 0x10000)
            text[size] = (0xFF80 >> more & 0xFF) | code >> 6 * more if more else code
            for place in range(1, more + 1):
                text[size + place] = 0x80 | code >> 6 * (more - place) & 0x3F
            size += more + 1
        bounds[row + 1] = size
    return text[:size], bounds
