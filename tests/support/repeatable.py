"""Checks the promise made of a user's code: the same values however they are read, and those of calling it by hand."""

import random
import sys
from collections.abc import Callable
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.testing import assert_array_equal

from tests.support.cluster import ProcessCluster

OFFLINE = {"NO_ALBUMENTATIONS_UPDATE": "1", "HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1"}
# More than a loader reads ahead, so that some are made after the worker has been killed.
EPOCHS = 6


class Case(NamedTuple):
    """`data` has 8 samples. `by_hand(position, seed)` gives some fields of one, as batches hold them, unpadded."""

    data: Any
    options: dict
    by_hand: Callable[[int, int], dict]


@contextmanager
def code_cluster(folder, roots):
    """One worker that takes code, with one process for it, since importing torch takes seconds."""
    with ProcessCluster(folder, roots) as cluster:
        cluster.start(workers=0).add_worker("--allow-code", "--threads", 1, environment=OFFLINE)
        yield cluster


def seed_all(seed):
    """As the manual says to."""
    random.seed(seed)
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)


def samples(batches):
    """Each sample's seed and unpadded fields, by epoch and position."""
    found = {}
    for batch in batches:
        for row in np.flatnonzero(batch.valid).tolist():
            fields = {
                name: np.asarray(values)[(row, *map(slice, batch.shapes[name][row]))].copy()
                if name in batch.shapes
                else values[row]
                for name, values in batch.items()
            }
            found[batch.epoch, int(batch.positions[row])] = int(batch.seeds[row]), fields
    return found


def assert_same(found, expected, what):
    assert found.keys() == expected.keys(), what
    for place, (seed, fields) in expected.items():
        assert found[place][0] == seed, what
        for name, value in fields.items():
            assert_array_equal(found[place][1][name], value, f"{what}: {name} at {place}", strict=True)


def check_repeatable(cluster, cases):
    """`cases` maps names to a Case each. They share one death of the cluster's first worker, which is started again."""
    with ExitStack() as stack:

        def loader(case, batch_size=4, **options):
            return stack.enter_context(case.data.loader(batch_size, seed=5, epoch=0, **case.options, **options))

        expected = {}
        for name, case in cases.items():
            with loader(case) as shared:
                expected[name] = whole = samples(batch for _ in range(EPOCHS) for batch in shared)
            assert len(whole) == EPOCHS * len(case.data)
            by_hand = {}
            for (epoch, position), (seed, _) in whole.items():
                seed_all(seed)
                fields = {key: np.asarray(value) for key, value in case.by_hand(position, seed).items()}
                by_hand[epoch, position] = seed, fields
            assert_same(whole, by_hand, f"{name}, by hand")
            assert any(
                not np.array_equal(value, whole[1, position][1][field])
                for position in range(len(case.data))
                for field, value in whole[0, position][1].items()
            ), f"{name} is the same in two epochs"

            first = {place: sample for place, sample in whole.items() if place[0] == 0}
            with loader(case, transport="grpc") as streamed:
                assert_same(samples(streamed), first, f"{name}, by gRPC")
            with loader(case) as before:
                batches, state = [next(iter(before))], before.state_dict()
            ranks = [loader(case, 2, rank=rank, world_size=2) for rank in range(2)]
            for rank in ranks:
                rank.load_state_dict(state)
            batches += [batch for step in zip(*ranks, strict=True) for batch in step]
            assert_same(samples(batches), first, f"{name}, resumed on two ranks")
            for rank in ranks:
                rank.close()

        streams = {name: loader(case).stream() for name, case in cases.items()}
        taken = {name: [next(stream)] for name, stream in streams.items()}
        cluster.workers[0].kill()
        cluster.workers[0].start()
        for name, stream in streams.items():
            taken[name] += [next(stream) for _ in range(EPOCHS * len(cases[name].data) // 4 - 1)]
            assert_same(samples(taken[name]), expected[name], f"{name}, with a killed worker")
