"""Packing that keeps samples whole.

A row takes the longest sample left, then the longest that still fits, and so on. That is worked out on the histogram of
a window's lengths, for many equal rows at a time, so its cost follows the distinct lengths and not the samples.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterator

import numpy as np

from shardfeed.arrays import Ints
from shardfeed.order.by_length.packed_rows import PackedRows
from shardfeed.order.by_length.windows import windows
from shardfeed.order.cuts import bounds_of, runs
from shardfeed.order.epoch import Epoch
from shardfeed.order.options import Order
from shardfeed.order.steps import Cursor

_WINDOW = 2**16


def best_fit_rows(order: Order, epoch: Epoch, measure: Callable[[Ints], Ints], cursor: Cursor) -> Iterator[PackedRows]:
    """The rows after `cursor`, a window at a time, shuffled within it."""
    width, separator, skip = order.pack or 0, int(order.pack_separator is not None), cursor.skip
    for window in windows(epoch, measure, _WINDOW, cursor.offset):
        window.check_fits(width - separator, f"pack={width}", "raise pack, pass pack_mode='concatenate'")
        samples = window.longest_first()[: np.count_nonzero(window.lengths)]
        if not len(samples):
            continue
        rows, columns, slots = _place(window.lengths[samples] + separator, width)
        counts = np.bincount(rows)
        if skip >= len(counts):
            raise ValueError(f"the state is {skip} rows into a window that has {len(counts)}; it is not this order's")
        bounds = bounds_of(counts)
        by_row = np.empty_like(samples)
        by_row[bounds[rows] + slots] = np.arange(len(samples))
        turns = epoch.shuffled(len(counts), window.start)[skip:]
        entries = by_row[runs(bounds[turns], counts[turns])[0]]
        chosen = samples[entries]
        yield PackedRows(
            counts[turns],
            np.full(len(turns), window.start),
            np.arange(skip, len(counts)),
            window.positions[chosen],
            window.start + chosen,
            np.zeros_like(chosen),
            window.lengths[chosen],
            columns[entries],
            np.full(len(chosen), bool(separator)),
        )
        skip = 0


def _place(sizes: Ints, width: int) -> tuple[Ints, Ints, Ints]:
    """For each of these falling sizes: its row, its column, and how many samples precede it in the row."""
    groups = np.array(_groups(sizes, width), np.int64).reshape(-1, 6)
    size, copies, column, slot, row, repeats = groups[(-groups[:, 0]).argsort(kind="stable")].T
    counts = copies * repeats
    repeat, copy = np.divmod(runs(np.zeros_like(size), counts)[0], np.repeat(copies, counts))
    return np.repeat(row, counts) + repeat, np.repeat(column, counts) + copy * sizes, np.repeat(slot, counts) + copy


def _groups(sizes: Ints, width: int) -> list[int]:
    """Flattened (size, copies side by side, first column, first slot, first row, equal rows)."""
    distinct, counts = (array.tolist() for array in np.unique(sizes, return_counts=True))
    groups: list[int] = []
    row = 0
    while distinct:
        pattern = []
        room, slot, repeats, index = width, 0, len(sizes), len(distinct)
        while (index := bisect_right(distinct, room, 0, index) - 1) >= 0:
            size, count = distinct[index], counts[index]
            copies = min(count, room // size)
            pattern.append((index, size, copies, width - room, slot))
            room, slot, repeats = room - size * copies, slot + copies, min(repeats, count // copies)
        for index, size, copies, column, slot in pattern:
            groups += size, copies, column, slot, row, repeats
            counts[index] -= copies * repeats
            if not counts[index]:
                del distinct[index], counts[index]
        row += repeats
    return groups
