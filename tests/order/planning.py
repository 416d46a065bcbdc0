"""Views without data, and plans read out as plain lists."""

import json
from typing import NamedTuple

import numpy as np
from hypothesis import HealthCheck, settings

from shardfeed.hashing import epoch_seed
from shardfeed.order import checkpoint
from shardfeed.order.options import Order
from shardfeed.order.plan import Plan
from shardfeed.order.steps import Cursor
from shardfeed.v1.dataset_pb2 import Dataset, Field
from shardfeed.views.whole import Whole


def seeded(examples):
    return settings(
        max_examples=examples, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
    )


def sequence(name, dtype="int32", shape=(-1,)):
    return Field(name=name, dtype=dtype, shape=shape)


def view_of(size, *fields):
    fields = fields or (sequence("tokens"), Field(name="label", dtype="int64"))
    return Whole(Dataset(id="d", count=size, fields=fields, fingerprint=f"of {size}"))


def plan_of(data, batch_size=None, world_size=1, **options):
    """`data` is a number of samples, or their lengths."""
    lengths = None if isinstance(data, int) else np.asarray(data)
    view = view_of(data if lengths is None else len(lengths))
    return Plan(view, Order(batch_size, world_size, **options), lambda field, positions: lengths[positions])


def token_lengths(count):
    """The lengths of the tokens workload."""
    return np.random.RandomState(0).lognormal(np.log(200), 0.7, count).clip(8, 1024).astype(np.int64)


def blocks(plan, cursor=0, rank=0):
    cursor = Cursor(cursor) if isinstance(cursor, int) else cursor
    return plan.steps(cursor, rank, epoch_seed(plan.order.seed, cursor.epoch))


def count(plan, epoch=0):
    return plan.count(epoch, epoch_seed(plan.order.seed, epoch))


def dropped(plan, epoch=0):
    return plan.dropped(epoch, epoch_seed(plan.order.seed, epoch))


class Batch(NamedTuple):
    step: int
    rows: list  # positions or, under packing, lists of (position, start, length, separator)
    valid: list
    seeds: list
    after: Cursor

    @property
    def real(self):
        return [row for row, valid in zip(self.rows, self.valid, strict=True) if valid]


def batches(plan, cursor=0, rank=0):
    return [_batch(block[i : i + 1]) for block in blocks(plan, cursor, rank) for i in range(len(block))]


def _batch(step):
    rows, valid, seeds = step.positions.tolist(), step.valid.tolist(), step.seeds[step.valid].tolist()
    if pieces := step.pieces:
        entries = list(zip(rows, pieces.start.tolist(), pieces.length.tolist(), pieces.separator.tolist(), strict=True))
        rows = []
        for entry, column in zip(entries, pieces.column, strict=True):
            rows += [] if column else [[]]
            assert column == sum(length + separator for _, _, length, separator in rows[-1])
            rows[-1].append(entry)
        valid = step.valid[pieces.column == 0].tolist()
    return Batch(step.first_step, rows, valid, seeds, step.cursor(0))


def rows(plan, cursor=0, rank=0):
    return [batch.rows for batch in batches(plan, cursor, rank)]


def by_step(plan, cursor=0):
    """Per step, every rank's batch. It fails unless the ranks make equal steps, agree on states, and have rows."""
    steps = list(zip(*(batches(plan, cursor, rank) for rank in range(plan.order.world_size)), strict=True))
    for step in steps:
        assert len({(batch.step, batch.after) for batch in step}) == 1
        assert all(batch.rows for batch in step)
    return steps


def joined(steps):
    """Per step, the rows of all ranks without filler."""
    return [[row for batch in step for row in batch.real] for step in steps]


def flat(lists):
    return [item for items in lists for item in items]


def delivered(plan, cursor=0):
    return flat(joined(by_step(plan, cursor)))


def positions(plan, epoch=0):
    return np.concatenate([block.positions for block in blocks(plan, epoch)])


def carried(cursor, source, target):
    """The cursor after a trip through a checkpoint file."""
    state = json.loads(json.dumps(checkpoint.dump(source.view, source.order, cursor)))
    return checkpoint.load(state, target.view, target.order)[0]
