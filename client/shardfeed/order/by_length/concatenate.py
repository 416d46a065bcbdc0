"""Packing that lays samples end to end and cuts wherever a row ends. It resumes from any token."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from shardfeed.arrays import Ints
from shardfeed.order.by_length.packed_rows import PackedRows
from shardfeed.order.by_length.windows import windows
from shardfeed.order.cuts import runs
from shardfeed.order.epoch import Epoch
from shardfeed.order.options import Order
from shardfeed.order.steps import Cursor

# These bound the work between two blocks. They do not affect the rows.
_SAMPLES_AT_ONCE = 2**15
_ROWS_AT_ONCE = 2**14


def concatenated_count(order: Order, samples: int, length: int) -> int:
    """The rows that samples of one length make, with no planning."""
    tokens = samples * (length + (order.pack_separator is not None))
    return -(-max(tokens - order.pack_overlap, 1) // ((order.pack or 0) - order.pack_overlap))


def concatenated_rows(
    order: Order, epoch: Epoch, measure: Callable[[Ints], Ints], cursor: Cursor
) -> Iterator[PackedRows]:
    """The rows after `cursor`. Only the epoch's last one can be short."""
    width, overlap, separator = order.pack or 0, int(order.pack_overlap), int(order.pack_separator is not None)
    stride = width - overlap
    # The samples in hand, and the token among theirs at which the next row starts.
    positions = places = sizes = np.empty(0, np.int64)
    token, begun = cursor.skip, bool(cursor.step)
    for window in windows(epoch, measure, _SAMPLES_AT_ONCE, cursor.offset):
        kept = np.flatnonzero(window.lengths)
        positions = np.concatenate((positions, window.positions[kept]))
        places = np.concatenate((places, window.start + kept))
        sizes = np.concatenate((sizes, window.lengths[kept] + separator))
        ends = sizes.cumsum()
        total = int(sizes.sum())
        # A row starts before `limit`: it is whole or, at the epoch's end, has a token that no earlier row has.
        limit = total - width + 1 if window.stop < epoch.length else total - (overlap if begun or total > 1 else 0)
        while token < limit:
            lefts = np.arange(token, min(limit, token + _ROWS_AT_ONCE * stride), stride)
            rights = np.minimum(lefts + width, total)
            firsts = ends.searchsorted(lefts, side="right")
            counts = ends.searchsorted(rights) - firsts + 1
            samples, bounds = runs(firsts, counts)
            left, end = np.repeat(lefts, counts), ends[samples]
            origin = end - sizes[samples]
            begin, stop = np.maximum(origin, left), np.minimum(end, left + width)
            starts, separators = begin - origin, (stop == end) & bool(separator)
            yield PackedRows(
                counts,
                places[firsts],
                starts[bounds[:-1]],
                positions[samples],
                places[samples],
                starts,
                stop - begin - separators,
                begin - left,
                separators,
            )
            token, begun = token + len(lefts) * stride, True
        used = ends.searchsorted(token, side="right")
        token -= int(sizes[:used].sum())
        positions, places, sizes = positions[used:], places[used:], sizes[used:]
