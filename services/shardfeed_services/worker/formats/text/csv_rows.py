"""Cuts delimited text into rows and cells, without the GIL.

pyarrow counts no lines, takes a quote after a space for text, and lets an open quote swallow the rows that follow.
"""

from __future__ import annotations

from typing import Any

import numba
import numpy as np

from shardfeed_services.worker.index.byte_search import find

SOUND, RAGGED, MISQUOTED = range(3)
LINE, VERDICT, CELLS = range(3)

_QUOTE, _SPACE, _CR, _LF = b'" \r\n'


@numba.njit(nogil=True, cache=True)  # type: ignore[untyped-decorator]
def split(data: Any, last: bool, delimiter: int, quoted: bool, width: int) -> Any:
    """Finds the whole rows at the start of `data`, less blank ones, spaces round quotes and empty cells past `width`.

    Gives the start and end of each cell of the SOUND rows, as `unescape` takes them; each row's line, verdict and
    count of cells; and the bytes and lines that were used. A MISQUOTED row ends with its first line.
    """
    end, breaks, at = len(data), 0, 0
    while at <= end:
        at, breaks = find(data, at, end, _LF, _CR, 0) + 1, breaks + 1
    spans = np.empty((min(breaks * width, end + 1 + width), 2), np.int64)
    rows = np.empty((breaks, 3), np.int64)
    used = size = count = lines = 0
    while used < end:
        at, cells, filled, verdict = used, 0, 0, SOUND
        while True:
            cells += 1
            start = first = at
            while first < end and data[first] == _SPACE:
                first += 1
            if quoted and first < end and data[first] == _QUOTE:
                at, pairs = first, 0
                while at < end and data[at] == _QUOTE:
                    at, pairs = find(data, at + 1, end, _QUOTE, _QUOTE, 0) + 1, pairs + 1
                start, stop, is_open, at = first + (pairs == 1), at - 1, at > end, min(at, end)
                filled = cells if at > first + 2 or width == 1 else filled  # pandas writes a lone null as ""
                while at < end and data[at] == _SPACE:
                    at += 1
                if is_open or (at < end and data[at] != delimiter and data[at] != _LF and data[at] != _CR):
                    verdict = MISQUOTED
            else:
                while at < end and data[at] != delimiter and data[at] != _LF and data[at] != _CR:
                    at = find(data, at + 1, end, delimiter, _LF, _CR + 1)
                stop = at
                filled = cells if at > first else filled
            if cells <= width:
                spans[size + cells - 1, 0], spans[size + cells - 1, 1] = start, stop
            if verdict or at == end or data[at] != delimiter:
                break
            at += 1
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
                size += width
        at = min(at + 1 + (at + 1 < end and data[at] == _CR and data[at + 1] == _LF), end)
        place = find(data, used, at, _LF, _CR, 0)
        while place < at:
            lines += data[place] == _LF or place + 1 == end or data[place + 1] != _LF
            place = find(data, place + 1, at, _LF, _CR, 0)
        used = at
    return spans[:size], rows[:count], used, lines
