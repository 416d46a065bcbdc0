"""Shuffles, short epochs, weights and mixes."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from shardfeed.order.options import Order
from shardfeed.order.plan import Plan
from shardfeed.order.steps import Cursor
from shardfeed.views.mixing import Mix
from tests.order.planning import batches, blocks, count, delivered, flat, plan_of, positions, view_of


def epochs(plan, number):
    return [positions(plan, epoch).tolist() for epoch in range(number)]


@pytest.mark.parametrize("size", [40, 1000, 70_001])
@pytest.mark.parametrize(("shuffle", "orders"), [(True, 3), ("blocks", 3), ("once", 1), (False, 1)])
def test_each_shuffle_gives_every_sample_once_an_epoch(size, shuffle, orders):
    seen = epochs(plan_of(size, 16, shuffle=shuffle), 3)
    assert all(sorted(epoch) == list(range(size)) for epoch in seen)
    assert len(set(map(tuple, seen))) == orders
    assert (seen[0] == list(range(size))) == (shuffle is False)


def test_seed_one_in_epoch_zero_is_not_seed_zero_in_epoch_one():
    assert (positions(plan_of(1000, 8, seed=1), 0) == positions(plan_of(1000, 8, seed=0), 1)).mean() < 0.02


def test_a_whole_epoch_follows_the_seed_that_was_issued():
    def order(job_seed, issued):
        return next(plan_of(100, 8, seed=job_seed).steps(Cursor(3), 0, issued)).positions.tolist()

    assert order(0, 11) == order(1, 11) != order(0, 12)


def test_blocks_read_a_few_long_runs_at_a_time_from_all_over_the_view():
    window = positions(plan_of(1_000_003, 256, shuffle="blocks"))[16_384:32_768]
    assert (np.diff(np.sort(window)) > 1).sum() <= 64
    assert np.ptp(window[:256]) > 800_000
    assert (np.abs(np.diff(window)) == 1).mean() < 0.01


@pytest.mark.parametrize(("size", "given", "expected"), [(100, 0.07, 7), (10, 0.11, 2), (10, 1.0, 10), (10, 1, 1)])
def test_an_int_counts_and_a_float_is_an_exact_decimal_fraction_rounded_up(size, given, expected):
    assert len(positions(plan_of(size, 3, epoch_size=given))) == expected


@pytest.mark.parametrize("shuffle", [True, False, "once", "blocks"])
@pytest.mark.parametrize("length", [70, 300, 450])
def test_continued_epochs_are_consecutive_stretches_of_the_whole_epochs(shuffle, length):
    short = flat(epochs(plan_of(300, 8, epoch_size=length, shuffle=shuffle), 10))
    assert short == flat(epochs(plan_of(300, 8, shuffle=shuffle), 15))[: len(short)]


def test_twenty_epochs_of_five_percent_see_everything_or_64_percent():
    def seen(sampling):
        return len(set(flat(epochs(plan_of(20_000, 64, epoch_size=0.05, sampling=sampling), 20)))) / 20_000

    assert seen("continue") == 1
    assert seen("fresh") == pytest.approx(1 - 0.95**20, abs=0.01)


def test_a_fresh_epoch_is_the_start_of_a_new_pass():
    assert epochs(plan_of(500, 8, epoch_size=30, sampling="fresh"), 4) == [e[:30] for e in epochs(plan_of(500, 8), 4)]


def test_a_fixed_subset_is_random_and_reshuffled():
    seen = epochs(plan_of(1000, 8, epoch_size=50, sampling="fixed"), 3)
    assert len(set(map(tuple, seen))) == 3
    assert len(set(flat(seen))) == len(set(seen[0])) == 50
    assert np.ptp(seen[0]) > 800
    assert set(positions(plan_of(1000, 8, epoch_size=50, sampling="fixed", seed=1))) != set(seen[0])


def test_only_an_epoch_that_spans_two_passes_repeats_a_sample():
    repeating = {e for e, seen in enumerate(epochs(plan_of(100, 8, epoch_size=40), 20)) if len(set(seen)) < 40}
    assert repeating and repeating <= {2, 7, 12, 17}


def test_transform_seeds_differ_between_places_and_epochs_even_without_a_shuffle():
    for partition in ("global", "sticky"):
        plan = plan_of(50, 4, 3, shuffle=False, partition=partition)
        seeds = flat(batch.seeds for epoch in range(2) for rank in range(3) for batch in batches(plan, epoch, rank))
        assert len(set(seeds)) == len(seeds) == 100


def test_weights_draw_with_replacement_in_proportion():
    plan = plan_of(5, 100, weights=[0, 1, 3, 0, 6], epoch_size=100_000)
    shares = np.bincount(positions(plan), minlength=5) / 100_000
    assert shares == pytest.approx([0, 0.1, 0.3, 0, 0.6], abs=0.005)
    assert shares[0] == shares[3] == 0


@pytest.mark.parametrize("scale", [1, 1e-300, 1e300])
def test_weights_balance_classes_anew_each_epoch(scale):
    rare = np.arange(20_000) < 200
    first, second = epochs(plan_of(20_000, 64, weights=np.where(rare, 99, 1) * scale), 2)
    assert len(first) == 20_000 and first != second
    assert rare[first].mean() == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize("options", [{}, {"shuffle": "blocks"}, {"epoch_size": 70}])
def test_a_mix_keeps_its_proportions_while_each_source_makes_its_own_passes(options):
    view = Mix([view_of(90), view_of(7)], [90, 30])
    drawn = np.array(flat(epochs(Plan(view, Order(8, **options), None), 6)))
    found = view.resolve(drawn)
    assert set(np.diff(found[1].rows)) == {4}
    for source, size in zip(found, (90, 7), strict=True):
        passes = source.ids[0][: len(source.rows) // size * size].reshape(-1, size)
        assert (np.sort(passes) == np.arange(size)).all()
        assert passes[0].tolist() != passes[1].tolist()


@pytest.mark.parametrize("shuffle", [False, "once"])
def test_a_mix_that_is_not_reshuffled_repeats_its_epoch(shuffle):
    first, second = epochs(Plan(Mix([view_of(90), view_of(7)], [90, 30]), Order(8, shuffle=shuffle), None), 2)
    assert first == second


@pytest.mark.parametrize(
    "options", [{}, {"shuffle": "blocks"}, {"partition": "rotate"}, {"epoch_size": 0.5, "sampling": "fixed"}]
)
def test_a_billion_samples_take_constant_memory_at_any_step(options):
    tracemalloc.start()
    try:
        plan = plan_of(10**9, 32, 1000, **options)
        block = next(blocks(plan, plan.seek(10**6, count(plan) - 2000, 0), rank=999))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * 2**20
    assert len(set(block.positions)) == 32 * len(block)


def test_threads_share_a_plan():
    def make():
        return plan_of(np.arange(400) % 13 + 1, 2, 2, pack=16)

    shared = make()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda epoch: (count(shared, epoch), delivered(shared, epoch)), range(20)))
    assert results == [(count(make(), epoch), delivered(make(), epoch)) for epoch in range(20)]
