import itertools
import math
from collections import Counter

import numpy as np
import pytest

from shardfeed.hashing import MULTIPLIERS, derive, epoch_seed, mix
from shardfeed.permutation import permute
from tests.order.planning import blocks, plan_of, positions


def assert_even(counts):
    """Chi-square, within about 4.5 standard deviations on either side (Wilson and Hilferty's approximation)."""
    counts = np.asarray(counts).ravel()
    freedom = len(counts) - 1
    statistic = ((counts - counts.mean()) ** 2).sum() / counts.mean()
    score = ((statistic / freedom) ** (1 / 3) - 1 + 2 / (9 * freedom)) / math.sqrt(2 / (9 * freedom))
    assert abs(score) < 4.5


def test_mix_is_splitmix64():
    assert mix(1234567, [1, 2, 3]).tolist() == [6457827717110365317, 3203168211198807973, 9817491932198370423]


def test_different_parts_derive_different_keys():
    lists = [(), (1,), ("1",), (1, 2), (12,), (2, 1), ("a", "b"), ("ab",), ("a", "b", ""), (-1,), (2**64 - 1,)]
    assert len({derive(*parts) for parts in lists}) == len(lists)


def test_no_two_seeds_and_epochs_share_an_epoch_seed():
    assert len({epoch_seed(seed, epoch) for seed in range(30) for epoch in range(30)}) == 900


def position_of(item, size, key):
    """Runs the network backwards in Python's integers, which cannot overflow. Tiny ranges do not use it."""
    bits = size.bit_length() // 2
    width, height = 1 << bits, -(-size >> bits)
    first, second = map(int, MULTIPLIERS[:2])
    rounds = list(enumerate(mix(key, np.arange(1, 9)).tolist()))
    while True:
        row, column = divmod(item, width)
        for number, round_key in reversed(rounds):
            noise = ((row if number % 2 else column) + round_key) * first % 2**64
            noise = (noise ^ noise >> 32) * second % 2**64 >> 32
            if number % 2:
                column = (column - noise) % width
            else:
                row = (row - (noise * height >> 32)) % height
        if (item := row * width + column) < size:
            return item


def test_every_size_gives_a_permutation():
    for size in [*range(1, 600), 1023, 1024, 1025, 65_535, 65_537, 100_003]:
        items = permute(size, size, np.arange(size))
        assert np.array_equal(np.sort(items), np.arange(size))


@pytest.mark.parametrize("size", [10**9, 2**32 + 1, 2**53 + 1, 2**63 - 1])
def test_huge_sizes_are_exact(size):
    asked = np.concatenate((np.arange(5000), size - 1 - np.arange(5000)))
    items = permute(size, 2**64 - 1, asked)
    assert items.min() >= 0 and items.max() < size
    assert [position_of(item, size, 2**64 - 1) for item in items.tolist()] == asked.tolist()
    assert_even(np.bincount(items // (size // 20 + 1)))


@pytest.mark.parametrize("size", [5, 300])
def test_a_key_for_each_position_equals_one_key_at_a_time(size):
    keys, asked = mix(0, np.arange(900) // 7), np.arange(900) % size
    expected = [permute(size, int(key), np.array([one]))[0] for key, one in zip(keys, asked, strict=True)]
    assert permute(size, keys, asked).tolist() == expected


@pytest.mark.parametrize("position", [-1, 1000])
def test_a_position_outside_the_range_is_refused(position):
    with pytest.raises(ValueError, match="expected 0 to 999"):
        permute(1000, 0, np.array([position]))


@pytest.mark.parametrize("size", [2, 3, 4, 5, 6])
def test_all_orders_of_a_few_samples_are_equally_likely(size):
    passes = positions(plan_of(size, 1024, epoch_size=size * 20_000)).reshape(-1, size)
    seen = Counter(map(tuple, passes.tolist()))
    assert_even([seen[order] for order in itertools.permutations(range(size))])


@pytest.mark.parametrize("size", [257, 300, 512])
def test_the_smallest_networks_are_even_in_single_positions_and_pairs(size):
    keys = np.arange(100_000, dtype=np.uint64)
    first, second, below = (permute(size, keys, np.full(len(keys), position)) for position in (0, 1, 32))
    assert_even(np.bincount(first))
    assert_even(np.bincount((second - first) % size)[1:])
    assert_even(np.bincount((below - first) % size)[1:])


def test_the_first_batch_of_sorted_data_mixes_classes_as_numpy_does():
    size, per_class, generator = 50_000, 500, np.random.RandomState(0)
    plan = plan_of(size, 128, epoch_size=128, sampling="fresh")
    ours = [len(set(next(blocks(plan, epoch)).positions // per_class)) for epoch in range(300)]
    theirs = [len(set(generator.permutation(size)[:128] // per_class)) for _ in range(300)]
    assert np.mean(ours) == pytest.approx(np.mean(theirs), abs=1)
    assert np.std(ours) == pytest.approx(np.std(theirs), rel=0.25)


def test_neighbours_in_an_epoch_are_unrelated():
    order = positions(plan_of(200_003, 256)) * 20 // 200_003
    assert_even(np.bincount(order[:-1:2] * 20 + order[1::2]))
