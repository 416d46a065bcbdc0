"""What DALI 2.4.0 returned with a batch size of 2 and no shuffle. `wrap` is its pad_last_batch=False."""

import pytest

from tests.order.planning import count, plan_of, rows

# samples, partition, last_batch, wrap, batches[rank][epoch][step]
TRACES = [
    (
        7,
        "global",
        "fill",
        True,
        [[[[0, 1], [2, 3], [4, 5], [6, 0]], [[1, 2], [3, 4], [5, 6]], [[0, 1], [2, 3], [4, 5], [6, 0]]]],
    ),
    (
        7,
        "global",
        "fill",
        False,
        [[[[0, 1], [2, 3], [4, 5], [6, 6]], [[0, 1], [2, 3], [4, 5], [6, 6]], [[0, 1], [2, 3], [4, 5], [6, 6]]]],
    ),
    (
        7,
        "global",
        "partial",
        True,
        [[[[0, 1], [2, 3], [4, 5], [6]], [[1, 2], [3, 4], [5, 6], [0]], [[2, 3], [4, 5], [6, 0], [1]]]],
    ),
    (
        7,
        "global",
        "partial",
        False,
        [[[[0, 1], [2, 3], [4, 5], [6]], [[0, 1], [2, 3], [4, 5], [6]], [[0, 1], [2, 3], [4, 5], [6]]]],
    ),
    (7, "global", "drop", True, [[[[0, 1], [2, 3], [4, 5]], [[1, 2], [3, 4], [5, 6]], [[2, 3], [4, 5], [6, 0]]]]),
    (7, "global", "drop", False, [[[[0, 1], [2, 3], [4, 5]], [[0, 1], [2, 3], [4, 5]], [[0, 1], [2, 3], [4, 5]]]]),
    (
        10,
        "rotate",
        "fill",
        False,
        [
            [[[0, 1], [2, 2]], [[3, 4], [5, 5]], [[6, 7], [8, 9]], [[0, 1], [2, 2]]],
            [[[3, 4], [5, 5]], [[6, 7], [8, 9]], [[0, 1], [2, 2]], [[3, 4], [5, 5]]],
            [[[6, 7], [8, 9]], [[0, 1], [2, 2]], [[3, 4], [5, 5]], [[6, 7], [8, 9]]],
        ],
    ),
    (
        10,
        "rotate",
        "partial",
        False,
        [
            [[[0, 1], [2]], [[3, 4], [5]], [[6, 7], [8, 9]], [[0, 1], [2]]],
            [[[3, 4], [5]], [[6, 7], [8, 9]], [[0, 1], [2]], [[3, 4], [5]]],
            [[[6, 7], [8, 9]], [[0, 1], [2]], [[3, 4], [5]], [[6, 7], [8, 9]]],
        ],
    ),
    (
        10,
        "rotate",
        "drop",
        False,
        [
            [[[0, 1]], [[3, 4]], [[6, 7]], [[0, 1]]],
            [[[3, 4]], [[6, 7]], [[0, 1]], [[3, 4]]],
            [[[6, 7]], [[0, 1]], [[3, 4]], [[6, 7]]],
        ],
    ),
    (
        10,
        "sticky",
        "fill",
        False,
        [
            [[[0, 1], [2, 2]], [[0, 1], [2, 2]], [[0, 1], [2, 2]], [[0, 1], [2, 2]]],
            [[[3, 4], [5, 5]], [[3, 4], [5, 5]], [[3, 4], [5, 5]], [[3, 4], [5, 5]]],
            [[[6, 7], [8, 9]], [[6, 7], [8, 9]], [[6, 7], [8, 9]], [[6, 7], [8, 9]]],
        ],
    ),
    (
        10,
        "sticky",
        "partial",
        False,
        [
            [[[0, 1], [2]], [[0, 1], [2]], [[0, 1], [2]], [[0, 1], [2]]],
            [[[3, 4], [5]], [[3, 4], [5]], [[3, 4], [5]], [[3, 4], [5]]],
            [[[6, 7], [8, 9]], [[6, 7], [8, 9]], [[6, 7], [8, 9]], [[6, 7], [8, 9]]],
        ],
    ),
    (
        10,
        "sticky",
        "drop",
        False,
        [
            [[[0, 1]], [[0, 1]], [[0, 1]], [[0, 1]]],
            [[[3, 4]], [[3, 4]], [[3, 4]], [[3, 4]]],
            [[[6, 7]], [[6, 7]], [[6, 7]], [[6, 7]]],
        ],
    ),
]


@pytest.mark.parametrize(("size", "partition", "last_batch", "wrap", "expected"), TRACES)
def test_batches_match_dali(size, partition, last_batch, wrap, expected):
    plan = plan_of(size, 2, len(expected), shuffle=False, partition=partition, last_batch=last_batch, wrap=wrap)
    for rank, epochs in enumerate(expected):
        assert [rows(plan, epoch, rank) for epoch in range(len(epochs))] == epochs
        assert [count(plan, epoch) for epoch in range(len(epochs))] == [len(steps) for steps in epochs]
