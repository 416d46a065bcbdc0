import json

import numpy as np
import pytest
from hypothesis import given, reject
from hypothesis import strategies as st

from shardfeed.errors import ConflictError
from shardfeed.hashing import epoch_seed
from shardfeed.order import checkpoint
from shardfeed.order.options import Order
from shardfeed.order.steps import Cursor
from tests.order.planning import batches, by_step, carried, delivered, flat, joined, plan_of, seeded, view_of

MODES = [
    {},
    {"shuffle": "blocks"},
    {"shuffle": "once", "wrap": True},
    {"epoch_size": 0.6},
    {"epoch_size": 0.6, "wrap": True},
    {"epoch_size": 0.6, "sampling": "fresh"},
    {"epoch_size": 0.6, "sampling": "fixed"},
    {"partition": "sticky"},
    {"partition": "rotate", "epoch_size": 0.6},
    {"weights": True},
    {"bucket_by": "tokens"},
    {"bucket_by": "tokens", "wrap": True},
    {"max_tokens": 24},
    {"max_tokens": 24, "bucket_by": "tokens"},
    {"pack": 10},
    {"pack": 10, "pack_overlap": True, "pack_separator": 0},
    {"pack": 14, "pack_mode": "best_fit", "pack_separator": 0},
]


def lengths_of(size):
    return np.random.RandomState(size).randint(1, 13, size)


@pytest.mark.parametrize("mode", MODES, ids=str)
@seeded(8)
@given(st.integers(5, 40), st.integers(1, 4), st.integers(1, 3), st.sampled_from(["partial", "fill", "drop"]))
def test_a_resume_from_every_step_equals_the_run_that_was_not_stopped(mode, size, batch_size, ranks, last_batch):
    options = mode | ({"weights": lengths_of(size)} if "weights" in mode else {})
    options |= {} if "max_tokens" in mode else {"batch_size": batch_size, "last_batch": last_batch}
    try:
        plan = plan_of(lengths_of(size), world_size=ranks, **options)
        steps, following = by_step(plan, 1), batches(plan, 2)
    except ValueError as error:
        if "step of" not in str(error):
            raise
        reject()
    for done, step in enumerate(steps, 1):
        resumed = plan_of(lengths_of(size), world_size=ranks, **options)
        cursor = carried(step[0].after, plan, resumed)
        assert (cursor.epoch, cursor.step) == (1, done)
        assert cursor == plan.seek(1, done, epoch_seed(0, 1))
        assert by_step(resumed, cursor) == steps[done:]
        assert batches(resumed, cursor.epoch + 1) == following


@seeded(80)
@given(st.integers(1, 90), st.lists(st.tuples(st.integers(1, 5), st.integers(1, 4), st.integers(1, 4)), min_size=2))
def test_a_run_that_is_resized_again_and_again_delivers_the_same_stream(size, legs):
    plan, cursor, seen, seeds, numbers = plan_of(size, 1), Cursor(3), [], [], []
    expected = batches(plan, 3)
    for batch_size, ranks, stop in [*legs, (3, 2, None)]:
        plan, previous = plan_of(size, batch_size, ranks), plan
        cursor = carried(cursor, previous, plan)
        for step in by_step(plan, cursor)[:stop]:
            seen += flat(batch.real for batch in step)
            seeds += flat(batch.seeds for batch in step)
            numbers.append(step[0].step)
            cursor = step[0].after
    assert seen == flat(batch.rows for batch in expected)
    assert seeds == flat(batch.seeds for batch in expected)
    assert numbers == list(range(len(numbers)))


@pytest.mark.parametrize(
    "mode", [mode for mode in MODES if {"wrap", "bucket_by", "max_tokens", "pack"} & set(mode)], ids=str
)
@pytest.mark.parametrize("size", [49, 61, 75])
def test_at_the_same_global_size_a_resume_on_other_ranks_gives_the_same_steps(mode, size):
    def plan_at(ranks):
        sizes = {"max_tokens": 144 // ranks} if "max_tokens" in mode else {"batch_size": 12 // ranks}
        return plan_of(lengths_of(size), world_size=ranks, **mode | sizes)

    first, second, third = plan_at(4), plan_at(3), plan_at(6)
    steps = by_step(first)
    for done, step in enumerate(steps, 1):
        middle = by_step(second, carried(step[0].after, first, second))[:1]
        rest = joined(middle + (by_step(third, carried(middle[0][0].after, second, third)) if middle else []))
        assert flat(rest) == flat(joined(steps[done:]))
        assert rest[:-2] == joined(steps[done:-2]) and len(rest) == len(steps) - done


def test_drop_counts_from_where_a_resized_run_went_on():
    before, after = plan_of(20, 3, last_batch="drop"), plan_of(20, 4, last_batch="drop")
    cursor = carried(batches(before)[0].after, before, after)
    assert (len(delivered(after, cursor)), after.dropped(0, epoch_seed(0, 0), cursor)) == (16, 1)


def test_a_state_is_small_even_with_weights():
    assert len(json.dumps(checkpoint.dump(view_of(10**5), Order(8, weights=np.ones(10**5)), Cursor(1, 2, 16)))) < 700


def test_a_state_of_version_one_still_loads():
    state = json.loads(
        """{"version": 1, "view": "of 10", "epoch": 2, "step": 1, "offset": 4, "skip": 0, "order": {"batch_size": 2,
        "world_size": 2, "shuffle": true, "seed": 7, "partition": "global", "last_batch": "partial", "wrap": false,
        "epoch_size": null, "sampling": "continue", "weights": null, "bucket_by": null, "max_tokens": null,
        "pack": null, "pack_mode": null, "pack_separator": null, "pack_overlap": false, "max_length": null,
        "length_multiple": 1}}"""
    )
    assert checkpoint.load(state, view_of(10), Order(3, seed=7)) == (Cursor(2, 1, 4), 7, (0, 0))
    assert checkpoint.load(state, view_of(10), Order(3, seed=None, max_length=5))[1] == 7


@pytest.mark.parametrize(
    ("saved", "current", "message"),
    [
        ({"seed": 1}, {"seed": 2}, "seed was 1 and is now 2"),
        ({}, {"shuffle": "once"}, "shuffle was True and is now 'once'"),
        ({}, {"last_batch": "drop"}, "last_batch was 'partial' and is now 'drop'"),
        ({}, {"partition": "sticky"}, "partition was 'global' and is now 'sticky'"),
        ({"epoch_size": 1}, {"epoch_size": 1.0}, "epoch_size was 1 and is now '1.0 of the view'"),
        ({"weights": np.ones(50)}, {"weights": np.arange(50)}, "weights was '[0-9a-f]+' and is now '[0-9a-f]+'"),
        ({"partition": "sticky"}, {"partition": "sticky", "world_size": 2}, "world_size was 1 and is now 2"),
        ({"wrap": True}, {"wrap": True, "world_size": 2}, "global batch .* was 4 and is now 8"),
        ({"bucket_by": "tokens"}, {"bucket_by": "tokens", "batch_size": 2}, "global batch .* was 4 and is now 2"),
        ({"pack": 8}, {"pack": 8, "batch_size": 2}, "global batch .* was 4 and is now 2"),
        ({"pack": 8}, {"pack": 8, "max_length": 4}, "max_length was None and is now 4"),
        ({"batch_size": None, "max_tokens": 8}, {"batch_size": None, "max_tokens": 9}, "budget .* was 8 and is now 9"),
    ],
)
def test_a_difference_that_affects_order_is_refused_with_both_values(saved, current, message):
    state = checkpoint.dump(view_of(50), Order(**{"batch_size": 4} | saved), Cursor(0))
    with pytest.raises(ConflictError, match=message):
        checkpoint.load(state, view_of(50), Order(**{"batch_size": 4} | current))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"view": "other"}, ConflictError, "other.*of 50"),
        ({"version": 3}, ConflictError, "version 3.*version 2"),
        ({"version": 2}, ValueError, "lacks.*earlier_epochs"),
        ({"version": 2, "earlier_epochs": -1, "moved_places": -1}, ValueError, "earlier_epochs is -1"),
        ({"step": -1}, ValueError, "step is -1"),
        ({"offset": "3"}, ValueError, "offset is '3'"),
        ({"order": {}}, ValueError, "order is {}"),
    ],
)
def test_a_foreign_or_damaged_state_is_refused(change, error, message):
    with pytest.raises(error, match=message):
        checkpoint.load(checkpoint.dump(view_of(50), Order(4), Cursor(0)) | change, view_of(50), Order(4))


def test_a_point_outside_the_epoch_is_refused():
    with pytest.raises(ValueError, match="step is 4; expected 0 to 3"):
        plan_of(10, 4).seek(0, 4, 0)
    with pytest.raises(ValueError, match="position 11"):
        batches(plan_of(10, 4), Cursor(0, 1, 11))
    with pytest.raises(ValueError, match="rank is 2; expected 0 to 1"):
        batches(plan_of(10, 4, 2), rank=2)
    with pytest.raises(ValueError, match="epoch is -1"):
        plan_of(10, 4).count(-1, 0)
