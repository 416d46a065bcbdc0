"""Cuts delimited text into rows for pyarrow to parse, without the GIL.

pyarrow counts no lines, takes a quote after a space for text, and lets an open quote swallow the rows that follow.
"""

from __future__ import annotations

from typing import Any

import numba
import numpy as np

from shardfeed_services.worker.index.byte_search import copy_until, find

SOUND, RAGGED, MISQUOTED = range(3)
LINE, VERDICT, CELLS = range(3)

_QUOTE, _SPACE, _CR, _LF = b'" \r\n'


@numba.njit(nogil=True, cache=True)  # type: ignore[untyped-decorator]
def tidy(data: Any, last: bool, delimiter: int, quoted: bool, width: int) -> Any:
    """Copies the whole rows at the start of `data`, less blank ones, spaces round quotes and empty cells past `width`.

    Gives the copy, in which each SOUND row ends with a line feed and the others are left out; each row's line, verdict
    and count of cells; and the bytes and lines that were used. A MISQUOTED row ends with its first line.
    """
    end, breaks, at = len(data), 0, 0
    while at <= end:
        at, breaks = find(data, at, end, _LF, _CR, 0) + 1, breaks + 1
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
                while at < end and (is_open or data[at] == _QUOTE):
                    if data[at] == _QUOTE:
                        copy[to], is_open, run = _QUOTE, not is_open, 1
                    else:
                        run = copy_until(data, at, end, _QUOTE, 0, copy, to)
                    at, to = at + run, to + run
                filled = cells if at > first + 2 else filled
                while at < end and data[at] == _SPACE:
                    at += 1
                if is_open or (at < end and data[at] != delimiter and data[at] != _LF and data[at] != _CR):
                    verdict = MISQUOTED
            else:
                while at < end and data[at] != delimiter and data[at] != _LF and data[at] != _CR:
                    copy[to] = data[at]
                    run = 1 + copy_until(data, at + 1, end, delimiter, _CR + 1, copy, to + 1)
                    at, to = at + run, to + run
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
        place = find(data, used, at, _LF, _CR, 0)
        while place < at:
            lines += data[place] == _LF or place + 1 == end or data[place + 1] != _LF
            place = find(data, place + 1, at, _LF, _CR, 0)
        used = at
    return copy[:size], rows[:count], used, lines
