"""Turns what stands between the quotes of JSON strings or CSV cells into UTF-8, without the GIL."""

from __future__ import annotations

from typing import Any

import numba
import numpy as np

from shardfeed.arrays import Array, Ints
from shardfeed.v1.dataset_pb2 import Field
from shardfeed_services.worker.index.byte_search import copy_until, pointer_to, prefetch, step
from shardfeed_services.worker.storage.addresses import address_of

PLAIN, JSON, CSV = range(3)
"""How a value is escaped. With CSV, one that holds quotes may start with its opening quote, and then has them twice."""

_BACKSLASH, _U, _QUOTE = b'\\u"'
_MEANINGS = np.frombuffer(bytes.maketrans(b"bfnrt", b"\b\f\n\r\t"), np.uint8)
_REPLACEMENT = 0xFFFD
_AHEAD, _AHEAD_BYTES, _LINE = 2, 2048, 64


def escapes_of(field: Field) -> int:
    """Those of a source's field."""
    return PLAIN if not field.escaped else CSV if field.quoted else JSON


@step
def _hex(data: Any, at: int) -> int:
    code = 0
    for digit in range(at, at + 4):
        code = code << 4 | (data[digit] & 15) + 9 * (data[digit] >> 6 & 1)
    return code & 0xFFFF


def unescape(data: Array, starts: Ints, ends: Ints, escapes: Array) -> tuple[Array, Ints]:
    """These stretches of the contiguous `data` end to end, and their bounds. `escapes` has a byte for each."""
    text, bounds = unescape_at(address_of(data) + starts, ends - starts, escapes)
    return text, bounds


@numba.njit(nogil=True, cache=True)  # type: ignore[untyped-decorator]
def unescape_at(addresses: Any, sizes: Any, escapes: Any) -> Any:
    """`unescape`, for stretches anywhere in memory, which the caller keeps mapped.

    Half of a surrogate pair becomes U+FFFD. Any bytes are safe, even if they change meanwhile: no stretch grows, and
    none is read past its end.
    """
    total = 0
    for row in range(len(sizes)):
        total += sizes[row]
    text, bounds = np.empty(total, np.uint8), np.empty(len(sizes) + 1, np.int64)
    size = bounds[0] = 0
    for row in range(len(sizes)):
        if row + _AHEAD < len(sizes):
            for line in range(0, min(sizes[row + _AHEAD], _AHEAD_BYTES), _LINE):
                prefetch(addresses[row + _AHEAD] + line)
        data, at, end = numba.carray(pointer_to(addresses[row]), sizes[row]), 0, sizes[row]
        is_json, doubled = escapes[row] == JSON, int(escapes[row] == CSV and at < end and data[at] == _QUOTE)
        at += doubled
        while at < end:
            count = copy_until(data, at, end, _BACKSLASH if is_json else _QUOTE, 0, text, size)
            at, size = at + count, size + count
            if at < end and not is_json:
                text[size] = _QUOTE
                at, size = at + 1 + doubled, size + 1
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
