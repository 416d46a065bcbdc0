"""Makes batches of the rows that were fetched for some steps, by padding or by packing. It reads nothing."""

from __future__ import annotations

from itertools import pairwise, starmap
from typing import Any, NamedTuple

import numpy as np

from shardfeed.arrays import Ints
from shardfeed.batch import Batch, Padded
from shardfeed.cluster.slots import SlotPool
from shardfeed.collate.columns import JoinedColumn
from shardfeed.collate.packing import pack
from shardfeed.hashing import call_seeds
from shardfeed.order.options import Order
from shardfeed.order.steps import Steps
from shardfeed.transport.fetcher import Fetched

_PACKED_TOKENS = 1 << 19  # at a time: enough to share the cost of calling NumPy, and few enough to stay in the cache


class Budget(NamedTuple):
    """`max_tokens`, and the field that it counts."""

    field: str
    tokens: int


def padded_batches(
    steps: Steps, fetched: Fetched, pool: SlotPool, budget: Budget | None, seeded: bool = False
) -> list[Batch]:
    """A batch for each step, with a row for each entry. Large arrays take their memory from `pool`."""
    spans = [slice(*span) for span in pairwise(steps.bounds.tolist())]
    values: dict[str, list[Any]] = {}
    shapes: dict[str, Ints] = {}
    padded: dict[str, Padded] = {}
    for number, column in enumerate(fetched.columns):
        name, pad, joined = column.name, column.pad, JoinedColumn(fetched, number)
        if not column.is_array:
            items = joined.objects()
            values[name] = [items[span] for span in spans]
            continue
        values[name], shapes[name] = joined.padded(steps.bounds, pool), joined.shapes
        axes = pad.axes(joined.shapes.shape[1], joined.channels_last)
        if joined.channels_last:
            values[name] = [array.transpose(0, 3, 1, 2) for array in values[name]]
            shapes[name], axes = joined.shapes[:, (2, 0, 1)], (1, 2)
        padded[name] = Padded(axes, pad.left)
        if pad.filler is not None and not steps.valid.all():
            for array, span in zip(values[name], spans, strict=True):
                array[~steps.valid[span]] = pad.filler
    for index in _over_budget(steps, values, budget):
        spans[index] = slice(spans[index].start, spans[index].start + 1)
        for each in values.values():
            each[index] = each[index][:1]
    # Copies, so that a batch that is kept or changed has nothing to do with the plan's arrays.
    positions, valid = steps.positions.copy(), steps.valid.copy()
    seeds = call_seeds(steps.seeds, 0) if seeded else None
    return [
        Batch(
            {name: each[index] for name, each in values.items()},
            fetched.ids[span],
            positions[span],
            valid[span],
            {name: each[span] for name, each in shapes.items()},
            padded,
            None if fetched.sources is None else fetched.sources[span],
            steps.epoch,
            steps.first_step + index,
            None if seeds is None else seeds[span],
        )
        for index, span in enumerate(spans)
    ]


def packed_batches(steps: Steps, fetched: Fetched, order: Order) -> list[Batch]:
    """A batch for each step, whose pieces are laid out in rows of `order.pack`."""
    assert steps.pieces is not None and order.pack
    columns = {}
    for number, column in enumerate(fetched.columns):
        joined = JoinedColumn(fetched, number)
        columns[column.name] = joined.end_to_end().astype(column.pad.dtype(joined.dtype), copy=False)
    edges = np.concatenate([[0], steps.pieces.length.cumsum()])[steps.bounds].tolist()
    pad_values = {column.name: column.pad.value for column in fetched.columns}
    batches = []
    at_once = max(1, _PACKED_TOKENS // (order.pack * (order.batch_size or 1)))
    for start in range(0, len(steps), at_once):
        some = steps[start : start + at_once]
        values = {name: column[edges[start] : edges[start + len(some)]] for name, column in columns.items()}
        packed = pack(some, values, order, pad_values)
        for index, rows in enumerate(starmap(slice, pairwise(packed.bounds.tolist())), start):
            entries = slice(*steps.bounds[index : index + 2])
            batches.append(
                Batch(
                    {name: array[rows] for name, array in packed.fields.items()},
                    fetched.ids[entries],
                    steps.positions[entries].copy(),
                    packed.valid[rows],
                    dict.fromkeys(packed.fields, packed.lengths[rows, None]),
                    dict.fromkeys(packed.fields, Padded((0,), left=False)),
                    None if fetched.sources is None else fetched.sources[entries],
                    steps.epoch,
                    steps.first_step + index,
                )
            )
    return batches


def _over_budget(steps: Steps, values: dict[str, list[Any]], budget: Budget | None) -> list[int]:
    """The steps of nothing but filler that pass the budget, since it is longer than the rows that were planned."""
    if budget is None or steps.valid.all():
        return []
    has_sample = np.logical_or.reduceat(steps.valid, steps.bounds[:-1])
    arrays = enumerate(values.get(budget.field, []))
    return [index for index, rows in arrays if not has_sample[index] and len(rows) * len(rows[0]) > budget.tokens]
