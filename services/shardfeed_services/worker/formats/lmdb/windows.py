"""Reads the same few bytes of many records at once.

Nothing is mapped: a file that shrinks during the scan gives an error here, where a map would give SIGBUS.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from shardfeed.arrays import Array, Ints
from shardfeed_services.worker.index.writer import OpenFile

_MAX_ROWS = 16_384
_MAX_BYTES = 4 << 20
_GAP = 4096  # Windows this close share a read: the disk would fetch what lies between them anyway.


def read_windows(file: OpenFile, offsets: Ints, width: int) -> Array:
    """Rows x `width` bytes, from each of `offsets`, with zeros past the file's end. Pass one of `blocks` at a time."""
    if not len(offsets):
        return np.empty((0, width), np.uint8)
    order = np.argsort(offsets, kind="stable")
    starts = np.minimum(offsets[order], file.size)
    first = np.concatenate(([True], np.diff(starts) > width + _GAP))
    lows = starts[first]
    sizes = np.minimum(starts[np.roll(first, -1)] + width, file.size) - lows
    data = b"".join([*map(file.read, lows.tolist(), sizes.tolist()), bytes(width)])
    places = np.empty_like(starts)
    places[order] = starts + (sizes.cumsum() - sizes - lows)[first.cumsum() - 1]
    return windows_of(np.frombuffer(data, np.uint8), places, width)


def windows_of(data: Array, offsets: Ints, width: int) -> Array:
    """Rows x `width` bytes of `data`, from each of `offsets`."""
    return sliding_window_view(data, width)[offsets]


def blocks(count: int, width: int = 1) -> Iterator[slice]:
    """Cuts `count` rows of `width` bytes into blocks that take bounded memory."""
    rows = min(_MAX_ROWS, max(1, _MAX_BYTES // max(width, 1)))
    return (slice(start, start + rows) for start in range(0, count, rows))


def runs(values: Array) -> Iterator[slice]:
    """The stretches of equal neighbours."""
    edges = [0, *(np.flatnonzero(values[1:] != values[:-1]) + 1).tolist(), len(values)]
    return map(slice, edges, edges[1:] if len(values) else [])
