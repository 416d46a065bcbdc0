"""The order is a stored format. If one of these fails, checkpoints in the field would resume on other samples."""

import hashlib

import numpy as np
import pytest

from shardfeed.hashing import derive, epoch_seed
from shardfeed.permutation import permute
from tests.order.planning import blocks, plan_of, rows

PERMUTATIONS = [
    (10, [5, 2, 7, 3, 9, 4, 0, 1, 8, 6]),
    (256, [172, 216, 218, 81, 252, 146, 55, 106, 234, 60]),
    (257, [65, 184, 166, 127, 200, 67, 161, 205, 47, 199]),
    (1000, [17, 226, 897, 318, 347, 634, 365, 382, 463, 221]),
    (1000000000, [50664785, 122557512, 104353962, 348495214]),
    (4611686018427387905, [2144462325700248487, 1495930931366737295, 3780805376370925212, 716906006438601115]),
]
PLANS = [
    ({}, [[4, 0], [10, 12], [6], [7]], "821dc0416950d2fb"),
    ({"shuffle": False}, [[2, 3], [6, 7], [10], [12]], "bf09a3a382452e6f"),
    ({"shuffle": "once"}, [[2, 8], [7, 10], [0], [11]], "b492160071a5f47c"),
    ({"shuffle": "blocks"}, [[6, 5], [4, 2], [11], [9]], "104114d204668ca1"),
    ({"last_batch": "fill"}, [[4, 0], [10, 12], [6, 6], [7, 7]], "ad935cb806d15ca5"),
    ({"last_batch": "fill", "wrap": True}, [[11, 10], [8, 6], [8, 7]], "9587fe04384d949f"),
    ({"last_batch": "drop", "wrap": True}, [[11, 10], [8, 6], [8, 7]], "6c86a546d5bdd133"),
    ({"epoch_size": 0.6}, [[0, 6], [3, 4]], "cd28d9b889dfadef"),
    ({"epoch_size": 0.6, "sampling": "fresh"}, [[4, 0], [10, 12]], "9ee12cdb29210536"),
    ({"epoch_size": 0.6, "sampling": "fixed"}, [[1, 5], [0, 12]], "c522e50ddd22d27c"),
    ({"partition": "sticky"}, [[7, 11], [10, 12], [8, 9], [6]], "0dfd8512eea63729"),
    ({"partition": "rotate"}, [[3, 4], [2, 0], [1], [5]], "bc0cb404fa3c4c66"),
    ({"partition": "rotate", "epoch_size": 0.6}, [[5, 4], [3, 4]], "8422ba78e005347d"),
    ({"weights": [1, 2, 3, 1, 2, 3, 1, 2, 3, 1, 2, 3, 9]}, [[3, 2], [11, 12], [5], [7]], "38ab336ab6cff46c"),
    ({"bucket_by": "tokens"}, [[1, 8], [10, 0], [2], [7]], "ff0caa14d137d4c4"),
    ({"batch_size": None, "max_tokens": 14}, [[4, 0], [10, 12], [6], [7]], "290e103b3dd82e85"),
    ({"batch_size": None, "max_tokens": 14, "bucket_by": "tokens"}, [[1, 8], [0, 7], [2, 9]], "161d4bf93e4aaf69"),
    (
        {"pack": 9},
        [
            [[(2, 3, 1), (11, 0, 7), (10, 0, 1)], [(10, 1, 1), (12, 0, 5), (1, 0, 3)]],
            [[(6, 0, 3), (9, 0, 4), (7, 0, 1)]],
        ],
        "cd4e4f643a37967a",
    ),
    (
        {"pack": 12, "pack_separator": 0, "pack_overlap": True},
        [
            [[(2, 3, 1), (11, 0, 7), (10, 0, 2)], [(10, 1, 1), (12, 0, 5), (1, 0, 4)]],
            [[(6, 0, 3), (9, 0, 4), (7, 0, 1)]],
        ],
        "b8113ce5fdb55f26",
    ),
    (
        {"pack": 9, "pack_mode": "best_fit"},
        [[[(4, 0, 7), (3, 0, 2)], [(12, 0, 5), (9, 0, 4)]], [[(11, 0, 7), (10, 0, 2)]]],
        "d97887985494037b",
    ),
]


def small(options):
    """Rank 1 of 2 in epoch 1 of 13 samples. Packed rows are given as (position, start, length)."""
    plan = plan_of(np.arange(13) * 5 % 7 + 1, **{"batch_size": 2, "world_size": 2, "seed": 3} | options)
    steps = rows(plan, 1, rank=1)
    return [[[piece[:3] for piece in row] for row in step] for step in steps] if "pack" in options else steps


def large(options):
    """A digest of all that rank 1 of 3 gets in epoch 2 of 150,001 samples, which is several windows."""
    lengths = np.arange(150_001) ** 2 % 1009 % 500 + 1
    options = {"batch_size": 8, "world_size": 3, "seed": 3} | options
    options |= {"weights": lengths / 7} if "weights" in options else {}
    options |= {name: options[name] * 100 for name in ("pack", "max_tokens") if name in options}
    columns = []
    for block in blocks(plan_of(lengths, **options), 2, rank=1):
        layout = (block.pieces.start, block.pieces.length, block.pieces.column) if block.pieces else ()
        columns.append((block.positions, block.seeds, block.valid, np.diff(block.bounds), block.offsets, *layout))
    numbers = b"".join(np.concatenate(column).astype("<u8").tobytes() for column in zip(*columns, strict=True))
    return hashlib.sha256(numbers).hexdigest()[:16]


def test_keys_and_seeds_never_change():
    assert derive(7, "pass") == 5393004222905768895
    assert [epoch_seed(0, 0), epoch_seed(0, 1), epoch_seed(1, 0)] == [
        293497499476414315,
        11443746040648916651,
        2077965503374585319,
    ]


@pytest.mark.parametrize(("size", "expected"), PERMUTATIONS)
def test_permutations_never_change(size, expected):
    assert permute(size, 42, np.arange(len(expected))).tolist() == expected


@pytest.mark.parametrize(("options", "steps", "digest"), PLANS, ids=[str(plan[0]) for plan in PLANS])
def test_plans_never_change(options, steps, digest):
    assert small(options) == steps
    assert large(options) == digest
