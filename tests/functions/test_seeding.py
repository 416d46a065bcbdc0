import os
import random
import time

import numpy as np
import pytest

from shardfeed import transforms as T
from tests.functions.test_stages import batch_of
from tests.support.repeatable import seed_all


@pytest.fixture
def numbers(feed, corpus):
    return feed.register(corpus.table(n=range(600)))


def drawing():
    """Functions that travel by value. Each draws only late in the data, when quick rows are no longer all seeded."""
    uniform, rand = random.uniform, np.random.rand

    def peek():
        state = random.getstate()
        drawn = random.random()
        random.setstate(state)
        return drawn

    return {
        "random": lambda: random.gauss(0, 1),
        "numpy": lambda: np.random.normal(),
        "imported by name": lambda: uniform(0, 1) + rand(),
        "state put back": peek,
        "state read": lambda: float(np.random.get_state()[1][0]),
    }


@pytest.mark.parametrize("name", drawing())
@pytest.mark.parametrize("bulk", [False, True])
def test_a_quick_function_that_draws_now_and_then_gets_each_samples_seed(numbers, name, bulk):
    draw = drawing()[name]

    class Sometimes:
        def __call__(self, sample):
            return {"x": draw() if sample["n"] > 500 and sample["n"] % 7 == 0 else 0.0}

    if bulk:
        Sometimes.many = lambda self, columns: {"x": [self({"n": n})["x"] for n in columns["n"]]}
    batch = batch_of(numbers, transform=T.Map(Sometimes()))
    for n, (seed, found) in enumerate(zip(batch.seeds.tolist(), batch["x"], strict=True)):
        if n > 490:
            seed_all(seed)
            assert found == Sometimes()({"n": n})["x"]


def test_a_bulk_method_that_gives_other_values_is_not_used(numbers):
    class Wrong:
        def __call__(self, sample):
            return {"x": sample["n"] * 2}

        def many(self, columns):
            return {"x": columns["n"] * 2 + 1}

    assert batch_of(numbers, transform=T.Map(Wrong()))["x"].tolist() == list(range(0, 1200, 2))


@pytest.mark.parametrize("source", ["clock", "system", "counter"])
def test_a_function_that_does_not_repeat_is_refused_unless_that_is_allowed(numbers, source):
    draw = {
        "clock": time.perf_counter,
        "system": lambda: os.urandom(8),
        "counter": iter(range(10**6)).__next__,
    }[source]
    stage = T.Map(lambda _: {"x": draw()})
    with pytest.raises(ValueError, match=r"'x' of sample 0 differs between two runs.*deterministic=False"):
        numbers.loader(4, transform=stage)
    assert len(batch_of(numbers, 4, transform=stage, deterministic=False)["x"]) == 4
