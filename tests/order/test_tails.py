"""Steps, tails and slices."""

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from tests.order.planning import batches, by_step, count, delivered, dropped, flat, joined, plan_of, rows, seeded

LAST_BATCH = st.sampled_from(["partial", "fill", "drop"])


def table(size, batch_size, ranks, **options):
    return [
        [batch.rows for batch in step] for step in by_step(plan_of(size, batch_size, ranks, shuffle=False, **options))
    ]


def test_rank_r_takes_the_rth_run_and_lower_ranks_take_the_extras():
    assert table(10, 2, 3) == [[[0, 1], [2, 3], [4, 5]], [[6, 7], [8], [9]]]


def test_the_last_two_steps_share_when_the_last_could_not_give_each_rank_a_sample():
    assert table(7, 2, 3) == [[[0, 1], [2], [3]], [[4], [5], [6]]]
    assert table(7, 2, 3, last_batch="fill") == [[[0, 1], [2, 2], [3, 3]], [[4, 4], [5, 5], [6, 6]]]


def test_a_rank_with_nothing_repeats_the_epochs_last_sample():
    assert table(5, 1, 3) == [[[0], [1], [2]], [[3], [4], [4]]]
    assert table(2, 2, 3, last_batch="fill") == [[[0, 0], [1, 1], [1, 1]]]
    assert batches(plan_of(2, 2, 3), rank=2)[0].valid == [False]


def test_a_slice_that_would_be_a_step_short_moves_its_last_sample_or_else_takes_filler():
    assert table(9, 2, 2, partition="sticky") == [[[0, 1], [4, 5]], [[2], [6, 7]], [[3], [8]]]
    plan = plan_of(5, 1, 2, shuffle=False, partition="sticky")
    assert [(batch.rows, batch.valid) for batch in batches(plan)] == [([0], [True]), ([1], [True]), ([1], [False])]


@seeded(150)
@given(st.integers(1, 70), st.integers(1, 6), st.integers(1, 7), LAST_BATCH)
def test_an_epoch_is_delivered_exactly_once_in_equal_steps(size, batch_size, ranks, last_batch):
    whole = batch_size * ranks
    assume(last_batch != "drop" or size >= whole)
    plan = plan_of(size, batch_size, ranks, last_batch=last_batch)
    steps, stream = by_step(plan), delivered(plan_of(size, size))
    kept = size // whole * whole if last_batch == "drop" else size
    assert sorted(stream) == list(range(size))
    assert flat(joined(steps)) == stream[:kept]
    assert dropped(plan) == size - kept
    assert len(steps) == count(plan) == -(-kept // whole)
    for step in steps:
        real = [len(batch.real) for batch in step]
        assert real == sorted(real, reverse=True) and real[0] - real[-1] <= 1 and real[0] <= batch_size
        assert real[-1] or batch_size == 1 or size < ranks
        for batch in step:
            width = max(len(batch.real), 1) if last_batch == "partial" else batch_size
            assert batch.rows == batch.real + (batch.real or stream)[-1:] * (width - len(batch.real))


@seeded(30)
@given(st.integers(36, 200), st.sampled_from([True, "blocks"]), st.sampled_from([None, 0.7]))
def test_steps_and_seeds_are_the_same_at_any_world_size(size, shuffle, epoch_size):
    runs = [by_step(plan_of(size, 12 // r, r, shuffle=shuffle, epoch_size=epoch_size), 1) for r in (1, 2, 3, 4, 6, 12)]
    seeds = [flat(batch.seeds for batch in flat(run)) for run in runs]
    assert all(joined(run)[:-2] == joined(runs[0])[:-2] for run in runs)
    assert all(one == seeds[0] for one in seeds)


@seeded(80)
@given(st.integers(1, 40), st.integers(1, 4), st.integers(1, 3), LAST_BATCH, st.integers(0, 30), st.integers(0, 5))
def test_wrap_reads_whole_steps_from_the_stream(size, batch_size, ranks, last_batch, extra, epoch):
    whole = batch_size * ranks
    length = whole + extra
    plan = plan_of(size, batch_size, ranks, last_batch=last_batch, wrap=True, epoch_size=length)
    start = epoch * -(-length // whole) * whole
    stop = start + (length if last_batch == "partial" else length // whole * whole)
    if last_batch == "fill":
        start, stop = (-(-number * length // whole) * whole for number in (epoch, epoch + 1))
        assert all(all(batch.valid) for batch in flat(by_step(plan, epoch)))
    assert delivered(plan, epoch) == delivered(plan_of(size, stop, epoch_size=stop))[start:]
    assert count(plan, epoch) == len(rows(plan, epoch))


@seeded(120)
@given(st.integers(1, 60), st.integers(1, 5), st.integers(1, 6), LAST_BATCH, st.booleans(), st.integers(0, 7))
def test_each_rank_reads_its_slice_in_equal_steps(size, batch_size, ranks, last_batch, rotate, epoch):
    assume(size // ranks >= (batch_size if last_batch == "drop" else 1))
    plan = plan_of(size, batch_size, ranks, last_batch=last_batch, partition="rotate" if rotate else "sticky")
    steps = by_step(plan, epoch)
    expected = size // ranks // batch_size if last_batch == "drop" else -(-size // (ranks * batch_size))
    assert len(steps) == count(plan, epoch) == expected
    assert len(set(flat(joined(steps)))) == len(flat(joined(steps))) == size - dropped(plan, epoch)
    for rank in range(ranks):
        number = (rank + epoch * rotate) % ranks
        for batch in (step[rank] for step in steps):
            assert all(number * size // ranks <= row < (number + 1) * size // ranks for row in batch.rows)
            assert batch.real or batch_size == 1
            assert len(batch.rows) == batch_size or (last_batch == "partial" and len(batch.rows) < batch_size)


def test_slices_are_shuffled_apart_from_each_other_and_anew_each_epoch():
    plan = plan_of(60, 30, 2, partition="sticky")
    orders = {tuple(row % 30 for row in rows(plan, epoch, rank)[0]) for epoch in range(2) for rank in range(2)}
    assert len(orders) == 4


@pytest.mark.parametrize("partition", ["sticky", "rotate"])
def test_with_short_epochs_each_slice_is_its_own_stream(partition):
    plan = plan_of(31, 3, 3, partition=partition, epoch_size=10)
    epochs = [flat(rows(plan, epoch, (2 - epoch * (partition == "rotate")) % 3)) for epoch in range(11)]
    assert {len(epoch) for epoch in epochs} == {4}
    assert all(sorted(flat(epochs)[start : start + 11]) == list(range(20, 31)) for start in range(0, 44, 11))
