"""Buckets, budgets and the planning of packed rows."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardfeed.order.options import Order
from shardfeed.order.plan import Plan
from tests.order.planning import (
    blocks,
    by_step,
    count,
    delivered,
    dropped,
    flat,
    joined,
    plan_of,
    positions,
    rows,
    seeded,
    sequence,
    token_lengths,
    view_of,
)

LENGTHS = st.lists(st.integers(0, 20), min_size=1, max_size=80).filter(any)
MODES = [
    {"batch_size": 64, "bucket_by": "tokens"},
    {"max_tokens": 16_384},
    {"max_tokens": 16_384, "bucket_by": "tokens"},
    {"batch_size": 8, "pack": 2048, "pack_separator": 0, "pack_overlap": True},
    {"batch_size": 8, "pack": 2048, "pack_mode": "best_fit"},
]
TOKENS = token_lengths(500_000)


def padding(plan, ranks=(0,)):
    real = padded = 0
    for block in (block for rank in ranks for block in blocks(plan, rank=rank)):
        lengths = TOKENS[block.positions]
        real += lengths[block.valid].sum()
        padded += np.maximum.reduceat(lengths, block.bounds[:-1]) @ np.diff(block.bounds)
    return 1 - real / padded


def test_buckets_cut_padding_from_75_percent_to_under_5():
    assert padding(plan_of(TOKENS, 256)) == pytest.approx(0.75, abs=0.01)
    assert padding(plan_of(TOKENS, 256, bucket_by="tokens")) < 0.05
    assert padding(plan_of(TOKENS, 4096, bucket_by="tokens")) < 0.05
    assert padding(plan_of(TOKENS, 32, 512, bucket_by="tokens"), ranks=(0, 255, 511)) < 0.05
    assert padding(plan_of(TOKENS, max_tokens=65_536, bucket_by="tokens")) < 0.05
    assert padding(plan_of(TOKENS, None, 512, max_tokens=8192, bucket_by="tokens"), ranks=(0, 511)) < 0.05


@pytest.mark.parametrize("size", [{"batch_size": 8}, {"max_tokens": 2048}])
def test_similar_lengths_share_a_step_on_all_ranks_and_steps_come_in_random_order(size):
    plan = plan_of(TOKENS[:12_800], world_size=4, bucket_by="tokens", **size)
    steps = joined(by_step(plan))
    assert np.median([np.ptp(TOKENS[step]) for step in steps]) <= 2
    longest = np.array([TOKENS[step].max() for step in steps])
    assert abs(np.corrcoef(longest, np.arange(len(steps)))[0, 1]) < 0.2
    assert abs(np.corrcoef(longest[1:], longest[:-1])[0, 1]) < 0.2
    assert set(map(frozenset, steps)) != set(map(frozenset, joined(by_step(plan, 1))))


@seeded(50)
@given(LENGTHS, st.integers(1, 4), st.integers(1, 4), st.sampled_from(["partial", "fill", "drop"]))
def test_buckets_change_neither_an_epochs_samples_nor_its_tail(lengths, batch_size, ranks, last_batch):
    lengths = lengths + [3] * batch_size * ranks
    plain, bucketed = (
        by_step(plan_of(lengths, batch_size, ranks, last_batch=last_batch, bucket_by=field))
        for field in (None, "tokens")
    )
    assert sorted(flat(joined(bucketed))) == sorted(flat(joined(plain)))
    assert [batch.valid for batch in flat(bucketed)] == [batch.valid for batch in flat(plain)]


@seeded(100)
@given(LENGTHS, st.integers(24, 100), st.integers(1, 5), st.sampled_from([None, "tokens"]), st.sampled_from([1, 8]))
def test_every_batch_keeps_to_its_budget_padding_included(lengths, budget, ranks, bucket_by, multiple):
    plan = plan_of(lengths, None, ranks, max_tokens=budget, bucket_by=bucket_by, length_multiple=multiple)
    steps = by_step(plan)
    assert sorted(flat(joined(steps))) == list(range(len(lengths)))
    assert len(steps) == count(
        plan_of(lengths, None, ranks, max_tokens=budget, bucket_by=bucket_by, length_multiple=multiple)
    )
    for batch in flat(steps):
        assert len(batch.rows) * -(-max(lengths[row] for row in batch.rows) // multiple) * multiple <= budget
    alone = plan_of(lengths, max_tokens=budget * ranks, bucket_by=bucket_by, length_multiple=multiple)
    assert joined(steps) == rows(alone)


def test_a_budget_without_buckets_keeps_the_streams_order_and_evens_out_the_last_step():
    assert rows(plan_of([2, 2, 2, 2, 8, 4, 4], max_tokens=8, shuffle=False)) == [[0, 1, 2, 3], [4], [5, 6]]
    assert rows(plan_of([2] * 5, max_tokens=8, shuffle=False)) == [[0, 1, 2], [3, 4]]


def test_batches_use_most_of_their_budget():
    plan = plan_of(TOKENS, max_tokens=16_384, bucket_by="tokens")
    assert TOKENS.sum() / (count(plan) * 16_384) > 0.8


@seeded(150)
@given(LENGTHS, st.integers(2, 25), st.integers(1, 3), st.integers(1, 3), st.booleans(), st.booleans())
def test_concatenated_rows_are_the_stream_of_tokens_cut_evenly(lengths, width, batch_size, ranks, separate, overlap):
    stream = flat(
        [(sample, token) for token in range(lengths[sample])] + ["end"] * (separate and lengths[sample] > 0)
        for sample in delivered(plan_of(len(lengths), 7))
    )
    expected = [stream[start : start + width] for start in range(0, max(len(stream) - overlap, 1), width - overlap)]
    plan = plan_of(lengths, batch_size, ranks, pack=width, pack_overlap=overlap, pack_separator=0 if separate else None)
    assert count(plan) == -(-len(expected) // (batch_size * ranks))
    assert expected == [
        flat([(sample, start + i) for i in range(length)] + ["end"] * end for sample, start, length, end in row)
        for row in delivered(plan)
    ]


@seeded(100)
@given(LENGTHS, st.integers(21, 50), st.integers(1, 3), st.integers(1, 3), st.booleans())
def test_best_fit_keeps_each_sample_whole_and_packs_as_first_fit_decreasing(
    lengths, width, batch_size, ranks, separate
):
    plan = plan_of(lengths, batch_size, ranks, pack=width, pack_mode="best_fit", pack_separator=0 if separate else None)
    packed = delivered(plan)
    assert sorted(flat(packed)) == [(sample, 0, length, separate) for sample, length in enumerate(lengths) if length]
    bins = []
    for size in sorted((length + separate for length in lengths if length), reverse=True):
        fitting = [one for one in bins if sum(one) + size <= width]
        if fitting:
            fitting[0].append(size)
        else:
            bins.append([size])
    assert sorted([length + end for _, _, length, end in row] for row in packed) == sorted(bins)


@pytest.mark.parametrize("separator", [None, 0])
@pytest.mark.parametrize(("batch_size", "ranks"), [(8, 1), (8, 1024)])
def test_best_fit_rows_are_over_99_percent_full_at_any_world_size(batch_size, ranks, separator):
    plan = plan_of(TOKENS, batch_size, ranks, pack=2048, pack_mode="best_fit", pack_separator=separator)
    own = [block[i : i + 1].pieces for block in blocks(plan, rank=ranks - 1) for i in range(len(block))]
    heights = [(pieces.column == 0).sum() for pieces in own]
    assert set(heights[:-2]) == {batch_size}
    assert sum(pieces.length.sum() + pieces.separator.sum() for pieces in own) / (sum(heights) * 2048) > 0.99


def test_packed_tails_follow_last_batch():
    def plan(last_batch):
        return plan_of([4] * 7, 2, 3, pack=4, shuffle=False, last_batch=last_batch)

    assert [[len(batch.real) for batch in step] for step in by_step(plan("partial"))] == [[2, 1, 1], [1, 1, 1]]
    assert [batch.valid for batch in by_step(plan("fill"))[1]] == [[True, False]] * 3
    assert (count(plan("drop")), dropped(plan("drop"))) == (1, 1)
    with pytest.raises(ValueError, match="packs into 7 rows, which make no step of 8"):
        count(plan_of([4] * 7, 8, pack=4, last_batch="drop"))


@pytest.mark.parametrize("mode", MODES, ids=str)
def test_many_windows_deliver_everything_once_and_resume_at_their_seams(mode):
    lengths = TOKENS[:200_003]
    plan = plan_of(lengths, world_size=2, **mode)
    ranks = [list(blocks(plan, rank=rank)) for rank in range(2)]
    seen = np.zeros(len(lengths))
    for block in flat(ranks):
        taken = lengths[block.positions] if block.pieces is None else block.pieces.length
        if mode.get("pack_overlap"):
            taken = taken - ((block.pieces.column == 0) & (taken > 0))
        seen += np.bincount(block.positions, taken * block.valid, len(lengths))
    seen[ranks[0][0].positions[0]] += bool(mode.get("pack_overlap"))
    assert np.array_equal(seen, lengths)
    assert len(ranks[1]) >= 3
    assert sum(map(len, ranks[0])) == sum(map(len, ranks[1])) == count(plan_of(lengths, world_size=2, **mode))
    everything = np.concatenate([block.positions for block in ranks[1]])
    for number, index in [(0, len(ranks[1][0]) - 1), (1, 0), (1, 1), (1, len(ranks[1][1]) - 2)]:
        done = sum(len(block.positions) for block in ranks[1][:number]) + ranks[1][number].bounds[index + 1]
        rest = blocks(plan, ranks[1][number].cursor(index), rank=1)
        assert np.array_equal(np.concatenate([block.positions for block in rest]), everything[done:])


@pytest.mark.parametrize("mode", MODES, ids=str)
def test_a_start_or_a_resume_among_ten_million_samples_measures_one_window(mode):
    asked = []

    def lengths(field, wanted):
        asked.append(len(wanted))
        return TOKENS[wanted % len(TOKENS)]

    plan = Plan(view_of(10**7), Order(world_size=8, **{"batch_size": None} | mode), lengths)
    reader = blocks(plan)
    next(reader)
    assert len(asked) == 1 and asked[0] <= 65_536
    cursor = [next(reader) for _ in range(3)][-1].cursor(5)
    asked.clear()
    next(blocks(plan, cursor))
    assert len(asked) == 1 and asked[0] <= 65_536


def test_a_thousand_ranks_bucket_a_bounded_window_with_little_padding():
    asked = []

    def lengths(field, wanted):
        asked.append(len(wanted))
        return TOKENS[wanted % len(TOKENS)]

    plan = Plan(view_of(10**7), Order(128, 1024, bucket_by="tokens"), lengths)
    own = TOKENS[next(blocks(plan, rank=0)).positions % len(TOKENS)].reshape(-1, 128)
    assert asked == [2**20]
    assert own.mean() / own.max(axis=1).mean() > 0.95


@pytest.mark.parametrize("mode", [{"pack_mode": "best_fit"}, {"pack_overlap": True}])
def test_whole_windows_of_empty_samples_are_passed_over(mode):
    lengths = np.zeros(300_000, np.int64)
    lengths[[70_000, 140_000]] = 3, 4
    packed = delivered(plan_of(lengths, 1, pack=8, shuffle=False, **mode))
    assert flat(packed) == [(70_000, 0, 3, False), (140_000, 0, 4, False)]


def test_an_epoch_that_was_read_is_not_planned_again_for_its_totals():
    asked = []
    order = Order(4, pack=512, last_batch="drop")
    plan = Plan(view_of(1000), order, lambda field, wanted: asked.append(field) or TOKENS[wanted])
    assert len(rows(plan)) == count(plan) and dropped(plan) > 0
    assert asked == ["tokens"]


def test_samples_of_one_length_need_no_measuring_even_when_they_are_huge():
    plan = Plan(view_of(1000, sequence("tokens", shape=[10**9])), Order(4, pack=1000), None)
    assert next(blocks(plan)).pieces.start[:3].tolist() == [0, 1000, 2000]


@seeded(60)
@given(st.integers(1, 9), st.integers(1, 7), st.integers(2, 9), st.booleans(), st.sampled_from([None, 0]))
def test_concatenated_samples_of_one_length_are_counted_without_planning(size, length, width, overlap, separator):
    order = Order(2, pack=width, pack_overlap=overlap, pack_separator=separator)
    view = view_of(size, sequence("tokens", shape=[length]))
    assert count(Plan(view, order, None)) == len(rows(Plan(view, order, None)))
    assert count(Plan(view_of(10**12, sequence("tokens", shape=[8])), Order(5, pack=16), None)) == 10**11


@pytest.mark.parametrize("mode", [{"max_tokens": 8}, {"batch_size": 1, "pack": 8, "pack_mode": "best_fit"}])
def test_a_sample_that_cannot_fit_is_named_unless_it_is_truncated(mode):
    with pytest.raises(ValueError, match=r"position 1 has length 9.*Truncate"):
        rows(plan_of([3, 9, 4], **mode))
    assert sorted(positions(plan_of([3, 9, 4], max_length=8, **mode))) == [0, 1, 2]


@pytest.mark.parametrize("mode", MODES, ids=str)
def test_a_bad_sample_keeps_its_place_so_that_reading_reports_it(mode):
    assert sorted(positions(plan_of([3, -1, 4], **mode))) == [0, 1, 2]
