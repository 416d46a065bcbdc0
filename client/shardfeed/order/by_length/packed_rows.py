"""Packed rows, and how a stream of them becomes steps.

Rows do not depend on the batch size or the world size. A step takes the next ones wherever they were planned, so a
window leaves no short step behind and large jobs pack as tightly as small ones.
"""

from __future__ import annotations

from collections.abc import Generator, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from shardfeed.arrays import Bools, Ints
from shardfeed.order.cuts import Cuts, bounds_of, cut, deal, runs
from shardfeed.order.epoch import Epoch
from shardfeed.order.options import Order
from shardfeed.order.steps import Cursor, Pieces, Steps, Totals


class PackedRows(NamedTuple):
    """Consecutive rows of an epoch. The first three arrays are per row, and the rest per piece, row after row."""

    counts: Ints
    offsets: Ints  # with `skips`, the cursor from which this row is the next
    skips: Ints
    positions: Ints
    places: Ints
    starts: Ints
    lengths: Ints
    columns: Ints
    separators: Bools


def row_steps(
    order: Order, epoch: Epoch, chunks: Iterator[PackedRows], cursor: Cursor, rank: int
) -> Generator[Steps, None, Totals]:
    """Deals out the rows that follow `cursor`. A sample counts as dropped if any part of it is."""
    size, step = order.global_size, cursor.step
    held: list[PackedRows] = []
    count = 0
    for chunk in chunks:
        held.append(chunk)
        count += len(chunk.counts)
        # More than a step is held back, since the last two may have to share their rows.
        if (whole := (count - 1) // size - 1) > 0:
            rows = _join(held)
            yield _steps(order, epoch, rows, Cuts(0, size, whole), step, rank)
            held, count, step = [_after(rows, whole * size)], count - whole * size, step + whole
    cuts = cut(order, 0, count)
    if not step + cuts.steps:
        raise ValueError(
            f"epoch {epoch.number} packs into {count} rows, which make no step of {size} under "
            f"last_batch={order.last_batch!r}; lower batch_size or pack, or give it more tokens"
        )
    if not count:
        return Totals(step)
    rows = _join(held)
    if cuts.steps:
        yield _steps(order, epoch, rows, cuts, step, rank)
    dropped = len(np.unique(_after(rows, cuts.whole * size).places)) if order.last_batch == "drop" else 0
    return Totals(step + cuts.steps, dropped)


def _join(chunks: Sequence[PackedRows]) -> PackedRows:
    return PackedRows._make(np.concatenate(arrays) for arrays in zip(*chunks, strict=True))


def _after(rows: PackedRows, count: int) -> PackedRows:
    pieces = rows.counts[:count].sum()
    return PackedRows._make(array[count if number < 3 else pieces :] for number, array in enumerate(rows))


def _steps(order: Order, epoch: Epoch, rows: PackedRows, cuts: Cuts, first_step: int, rank: int) -> Steps:
    edges = cuts.edges(0, cuts.steps)
    own, valid, row_bounds = deal(order, edges, rank, order.world_size)
    counts = rows.counts[own]
    entries, entry_bounds = runs(bounds_of(rows.counts)[own], counts)
    pieces = Pieces(rows.starts[entries], rows.lengths[entries], rows.columns[entries], rows.separators[entries])
    return Steps(
        epoch.number,
        epoch.seed,
        first_step,
        rows.positions[entries],
        rows.places[entries],
        np.repeat(valid, counts),
        entry_bounds[row_bounds],
        np.append(rows.offsets, epoch.length)[edges[1:]],
        np.append(rows.skips, 0)[edges[1:]],
        pieces,
    )
