from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardfeed.views.mixing import Mix
from shardfeed.views.splitting import Rule, equal_shares, folds, shares_of, split
from shardfeed.views.subsets import cut, select
from tests.views.made_up import ids, whole

quick = settings(derandomize=True, deadline=None, max_examples=40)


def sides(view, sizes, **rule):
    return split(view, shares_of(sizes, len(view)), Rule(**rule))


def keys(samples):
    return np.array([f"photo-{sample}.jpg" for sample in samples], object)


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ({}, [[10, 0, 7, 4, 11, 9, 1, 6], [5, 8, 3, 2]]),
        ({"seed": 1}, [[8, 4, 9, 10, 7, 11, 0, 3], [5, 1, 2, 6]]),
        ({"keys": keys(range(12))}, [[0, 2, 3, 4, 5, 6, 7, 8, 9, 10], [1, 11]]),
        ({"strata": np.arange(12) % 3}, [[0, 5, 6, 7, 8, 9, 10, 11], [1, 2, 3, 4]]),
        ({"groups": np.arange(12) // 2}, [[0, 1, 2, 3, 8, 9, 10, 11], [4, 5, 6, 7]]),
    ],
)
def test_sides_stay_the_same_across_releases(rule, expected):
    assert [ids(side) for side in sides(whole(12), [0.7, 0.3], **rule)] == expected


def test_nested_sides_stay_the_same_across_releases():
    assert ids(sides(sides(whole(12), [8, 4])[0], [5, 3])[1]) == [4, 11, 0]


@pytest.mark.parametrize(
    ("total", "sizes", "expected"),
    [
        (100, [0.29, 0.71], [29, 71]),
        (9, [1 / 3] * 3, [3, 3, 3]),
        (10, [1 - 0.9, 0.9], [1, 9]),
        (10, np.array([0.7, 0.3], np.float32), [7, 3]),
        (7, [0.5, 0.25, 0.25], [3, 2, 2]),
        (7, [1, 6, 0], [1, 6, 0]),
    ],
)
def test_fractions_cut_at_the_floor_of_their_running_sum(total, sizes, expected):
    assert [len(side) for side in sides(whole(total), sizes)] == expected


@quick
@given(st.lists(st.integers(1, 40), min_size=1, max_size=5), st.integers(0, 9), st.integers(1, 12))
def test_sides_are_exact_disjoint_and_cover_the_view(counts, seed, classes):
    total = sum(counts)
    labels = np.random.default_rng(seed).integers(classes, size=total)
    plain, stratified = (
        [ids(side) for side in sides(whole(total), counts, seed=seed, strata=strata)] for strata in (None, labels)
    )
    for found in (plain, stratified):
        assert [len(side) for side in found] == counts
        assert sorted(sample for side in found for sample in side) == list(range(total))
    for side in stratified:
        shares = np.bincount(labels, minlength=classes) * len(side) / total
        assert np.abs(np.bincount(labels[side], minlength=classes) - shares).max() < (2 if len(counts) > 2 else 1)


@quick
@given(st.lists(st.integers(1, 50), min_size=3, max_size=12), st.integers(0, 9), st.booleans())
def test_groups_stay_whole_and_no_side_is_empty(sizes, seed, stratified):
    groups = np.random.default_rng(seed).permutation(np.repeat(np.arange(len(sizes)), sizes))
    strata = np.arange(len(groups)) % 2 if stratified else None
    found = [ids(side) for side in sides(whole(len(groups)), [1 / 3] * 3, seed=seed, groups=groups, strata=strata)]
    assert all(found)
    assert sum(map(len, found)) == len(groups)
    assert sorted(group for side in found for group in set(groups[side])) == list(range(len(sizes)))


def test_grouped_sides_are_also_stratified():
    groups = np.arange(1000) // 5
    labels = (groups < 20).astype(int)
    _, held_out = sides(whole(1000), [0.8, 0.2], groups=groups, strata=labels)
    assert Counter(labels[ids(held_out)]) == {0: 180, 1: 20}


def test_by_key_no_sample_changes_sides_as_the_dataset_grows_even_in_a_nested_split():
    def three_ways(numbers):
        rest, test = sides(whole(len(numbers)), [0.8, 0.2], keys=keys(numbers))
        train, val = sides(rest, [0.5, 0.5], keys=keys(numbers[ids(rest)]))
        return [set(numbers[ids(side)]) for side in (train, val, test)]

    before, after = three_ways(np.arange(0, 4000, 2)), three_ways(np.arange(4000))
    assert all(old <= new for old, new in zip(before, after, strict=True))
    assert [len(side) for side in after] == pytest.approx([1600, 1600, 800], abs=100)


def test_datasets_of_one_length_split_alike():
    assert ids(sides(whole(50, "images"), [40, 10])[1]) == ids(sides(whole(50, "masks"), [40, 10])[1])


def test_a_trillion_samples_split_with_no_table():
    train, val = sides(cut(whole(10**12 + 1), slice(1, None)), [0.999, 0.001])
    assert (len(train), len(val)) == (999 * 10**9, 10**9)
    assert len(set(ids(train, range(500)) + ids(val, range(500)))) == 1000


@pytest.mark.parametrize("rule", [{}, {"strata": np.arange(23) % 2}, {"groups": np.arange(23) // 3}])
def test_folds_hold_each_sample_out_once(rule):
    pairs = folds(whole(23), equal_shares(5, 23), Rule(**rule))
    assert sorted(sample for _, held_out in pairs for sample in ids(held_out)) == list(range(23))
    assert all(sorted(ids(train) + ids(held_out)) == list(range(23)) for train, held_out in pairs)


def test_only_a_view_that_really_repeats_samples_is_refused():
    data = whole(10)
    head, tail = cut(data, slice(6)), cut(data, slice(6, None))
    for view in (select(data, np.array([3, 1, 3])), Mix([head, tail], [6, 5]), Mix([head, data], [6, 10])):
        with pytest.raises(ValueError, match="more than once"):
            sides(view, [0.5, 0.5])
    for view in (select(data, np.arange(10)[::-1]), Mix([head, tail], [6, 4])):
        assert sorted(sample for side in sides(view, [0.5, 0.5]) for sample in ids(side)) == list(range(10))


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ([0.8, 0.1], "sum to 0.9"),
        ([8, 1], "sum to 9, but the view has 10"),
        ([1.5, -0.5], "none negative"),
        ([float("nan")], "none negative"),
        (0.9, "a list"),
        ([], "a list"),
    ],
)
def test_wrong_sizes_are_refused(sizes, message):
    with pytest.raises(ValueError, match=message):
        shares_of(sizes, 10)


def test_too_few_groups_are_refused():
    with pytest.raises(ValueError, match="2 groups, too few for 3"):
        sides(whole(12), [4, 4, 4], groups=np.arange(12) % 2)
