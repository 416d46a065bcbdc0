"""Shards, and who gets them: pure functions."""

from collections import Counter
from itertools import accumulate, pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardfeed.v1.dataset_pb2 import Field, Source
from shardfeed_services.coordinator.placement.assignment import assign
from shardfeed_services.coordinator.registration.sharding import cut_shards

SIZES = [100] * 120
ALL = frozenset(range(120))


def sharing(count):
    return {f"w{number}": ALL for number in range(count)}


def owners(*cells):
    return [route.workers[0] for cell in cells for route in cell.routes]


def moves(before, after):
    return sum(a != b for a, b in zip(owners(*before), owners(*after), strict=True))


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.tuples(st.sampled_from([0, 1, 3, 50, 999, 10**7]), st.integers(0, 1)), min_size=1, max_size=60))
def test_shards_cover_every_id_once_and_never_span_different_holders(sources):
    shards = cut_shards([Source(count=count) for count, _ in sources], [holder for _, holder in sources])
    edges = [0, *accumulate(count for count, _ in sources)]
    assert [0, *(shard.end for shard in shards)] == [*(shard.start for shard in shards), edges[-1]]
    for shard in shards:
        spans = zip(pairwise(edges), sources, strict=True)
        assert len({holder for (a, b), (_, holder) in spans if max(a, shard.start) < min(b, shard.end)}) == 1


def test_many_small_files_make_one_shard_and_a_huge_dataset_has_a_bounded_number():
    assert len(cut_shards([Source(count=1)] * 12_000, [0] * 12_000)) == 120
    huge = [Source(count=10**6 if n % 2 else 1, fields=[Field(total_bytes=1 << 40)]) for n in range(1024)]
    assert 512 <= len(cut_shards(huge, [0] * 1024)) <= 1024


@pytest.mark.parametrize("workers", [1, 2, 3, 5, 7, 11])
def test_one_big_source_is_spread_evenly_over_all_workers(workers):
    shards = cut_shards([Source(count=1_000_003)], [0])
    (cell,) = assign([shard.end - shard.start for shard in shards], sharing(workers), (), "data")
    counts = Counter(owners(cell))
    assert len(counts) == workers
    assert max(counts.values()) - min(counts.values()) <= 1


@pytest.mark.parametrize("workers", range(1, 11))
def test_a_worker_that_comes_or_goes_moves_only_its_own_share(workers):
    before = assign(SIZES, sharing(1), (), "data")
    before = assign(SIZES, sharing(workers), (), "data", before)
    joined = assign(SIZES, sharing(workers + 1), (), "data", before)
    share = owners(*joined).count(f"w{workers}")
    assert moves(before, joined) == share == 120 // (workers + 1)
    assert moves(joined, assign(SIZES, sharing(workers), (), "data", joined)) == share
    assert assign(SIZES, sharing(workers + 1), (), "data", joined) == joined


def test_overlapping_holders_end_up_with_equal_loads():
    readable = {"a": frozenset(range(80)), "b": frozenset(range(40, 120)), "c": ALL - frozenset(range(40, 80))}
    (cell,) = assign(SIZES, readable, (), "data")
    assert all(shard in readable[name] for shard, route in enumerate(cell.routes) for name in route.workers)
    assert all(39 <= count <= 41 for count in Counter(owners(cell)).values())


def test_a_worker_with_files_of_its_own_gets_less_of_the_shared_ones():
    (cell,) = assign(SIZES, {"a": ALL, "b": frozenset(range(60))}, (), "data")
    assert owners(cell) == ["b"] * 60 + ["a"] * 60
    assert cell.routes[100].reason == "a is the only worker that can read it"


def test_a_drained_worker_keeps_only_what_nobody_else_can_read_and_is_otherwise_asked_last():
    (cell,) = assign([1] * 3, {"a": frozenset({0, 1}), "b": frozenset({0})}, {"a"}, "data")
    assert [route.workers for route in cell.routes] == [("b", "a"), ("a",), ()]
    assert "drained" in cell.routes[1].reason
    assert cell.routes[2].reason == "no live worker can read it"


def test_64_workers_form_cells_of_8_that_each_cover_all_shards_with_few_fallbacks():
    cells = assign(SIZES, sharing(64), (), "data")
    members = [{name for route in cell.routes for name in route.workers} for cell in cells]
    assert [len(names) for names in members] == [8] * 8
    assert len(set().union(*members)) == 64
    assert {len(set(route.workers)) for cell in cells for route in cell.routes} == {4}
    assert {count for cell in cells for count in Counter(owners(cell)).values()} == {15}


def test_losing_one_of_64_workers_moves_only_its_shards():
    before = assign(SIZES, sharing(64), (), "data")
    assert moves(before, assign(SIZES, sharing(63), (), "data", before)) == 15


def test_the_order_in_which_workers_are_given_does_not_matter():
    assert assign(SIZES, sharing(20), (), "data") == assign(SIZES, dict(reversed(sharing(20).items())), (), "data")
