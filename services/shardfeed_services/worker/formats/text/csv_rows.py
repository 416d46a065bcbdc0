"""Cuts delimited text into rows for pyarrow to parse, without the GIL.

pyarrow counts no lines, takes a quote after a space for text, and lets an open quote swallow the rows that follow.
"""

from __future__ import annotations

from typing import Any

import numba
import numpy as np

SOUND, RAGGED, MISQUOTED = range(3)
LINE, VERDICT, CELLS = range(3)

_QUOTE, _SPACE, _CR, _LF = b'" \r\n'


@numba.njit(nogil=True, cache=True)  # type: ignore[untyped-decorator]
def tidy(data: Any, last: bool, delimiter: int, quoted: bool, width: int) -> Any:
    """Copies the whole rows at the start of `data`, less blank ones, spaces round quotes and empty cells past `width`.

    Gives the copy, in which each SOUND row ends with a line feed and the others are left out; each row's line, verdict
    and count of cells; and the bytes and lines that were used. A MISQUOTED row ends with its first line.
    """
    end, breaks = len(data), 1
    for at in range(end):
        breaks += (data[at] == _LF) | (data[at] == _CR)
    copy, rows = np.empty(end + 1, np.uint8), np.empty((breaks, 3), np.int64)
    used = size = count = lines = 0
    while used < end:
        at, to, kept, cells, filled, verdict = used, size, size, 0, 0, SOUND
        while True:
            cells += 1
            first = at
            while first < end and data[first] == _SPACE:
                first += 1
            if quoted and first < end and data[first] == _QUOTE:
                at, is_open = first, False
                while at < end and (is_open or data[np.uint64(at)] == _QUOTE):
                    is_open ^= data[np.uint64(at)] == _QUOTE
                    copy[np.uint64(to)] = data[np.uint64(at)]
                    at, to = at + 1, to + 1
                filled = cells if at > first + 2 else filled
                while at < end and data[at] == _SPACE:
                    at += 1
                if is_open or (at < end and data[at] != delimiter and data[at] != _LF and data[at] != _CR):
                    verdict = MISQUOTED
            else:
                while at < end:
                    byte = data[np.uint64(at)]  # unsigned, so that numba does not test it for being negative
                    if (byte == delimiter) | (byte == _LF) | (byte == _CR):
                        break
                    copy[np.uint64(to)] = byte
                    at, to = at + 1, to + 1
                filled = cells if at > first else filled
            kept = to if cells <= width else kept
            if verdict or at == end or data[at] != delimiter:
                break
            copy[to] = delimiter
            at, to = at + 1, to + 1
        if at == end and not last:
            break
        if verdict:
            at = used
            while at < end and data[at] != _LF and data[at] != _CR:
                at += 1
        if at + 1 >= end and not last:  # a line feed may follow
            break
        if filled or verdict:
            verdict = verdict or (RAGGED if cells < width or filled > width else SOUND)
            rows[count, LINE], rows[count, VERDICT], rows[count, CELLS] = lines, verdict, cells
            count += 1
            if not verdict:
                copy[kept], size = _LF, kept + 1
        at = min(at + 1 + (at + 1 < end and data[at] == _CR and data[at + 1] == _LF), end)
        for place in range(used, at):
            byte = data[np.uint64(place)]
            if byte <= _CR:
                lines += byte == _LF or (byte == _CR and (place + 1 == end or data[place + 1] != _LF))
        used = at
    return copy[:size], rows[:count], used, lines
