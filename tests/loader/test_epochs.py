"""Which epoch an iterator gives, and resuming."""

import itertools
import json

import numpy as np
import pytest

import shardfeed
from shardfeed.transforms import RandomCrop
from tests.support.corpus import digest


@pytest.fixture
def data(feed, corpus):
    return feed.register(corpus.datums(23)[0])


def places(batches):
    return [(batch.epoch, batch.step) for batch in batches]


def test_the_first_next_begins_an_epoch_and_nothing_else_does(data):
    loader = data.loader(5)
    iter(loader)
    peeked = loader.peek()
    assert (loader.epoch, len(loader)) == (0, 5)
    assert digest(next(iter(loader))) == digest(peeked)
    assert (loader.epoch, loader.state_dict()["step"]) == (0, 1)
    assert places(loader) == [(1, step) for step in range(5)]
    assert (loader.epoch, loader.state_dict()["step"]) == (2, 0)
    loader.sampler.set_epoch(0)
    assert digest(next(iter(loader))) == digest(peeked)


def test_taking_exactly_len_batches_moves_on_as_exhausting_does(data):
    loader = data.loader(5)
    taken = [digest(batch) for _ in range(3) for batch in itertools.islice(loader, len(loader))]
    assert taken == [digest(batch) for batch in itertools.islice(data.loader(5, epoch=0).stream(), 15)]


def test_an_overtaken_iterator_raises(data):
    loader = data.loader(5)
    old = iter(loader)
    next(old)
    next(iter(loader))
    with pytest.raises(shardfeed.ConflictError, match="peek"):
        next(old)


def test_resume_from_every_step_equals_the_run_that_was_not_stopped(data):
    options = {"transform": {"image": [RandomCrop(5)]}, "epoch": 0}
    loader = data.loader(5, **options)
    states, digests = [loader.state_dict()], []
    for batch in itertools.islice(loader.stream(), 15):
        digests.append(digest(batch))
        states.append(json.loads(json.dumps(loader.state_dict())))
    for done, state in enumerate(states[:11]):
        resumed = data.loader(5, transport="grpc", **options)
        resumed.load_state_dict(state)
        resumed.set_epoch(state["epoch"])
        assert len(resumed) == 5
        assert [digest(batch) for batch in itertools.islice(resumed.stream(), 15 - done)] == digests[done:]


def test_a_state_follows_a_copy_of_the_data_to_another_cluster_and_size(feed, corpus):
    path = corpus.datums(50)[0]
    loader = feed.register(path).loader(4, seed=None)
    seen = [i for batch in itertools.islice(loader, 3) for i in batch.ids]
    state = loader.state_dict()
    copy = corpus.path()
    copy.write_bytes((path / "data.mdb").read_bytes())
    with shardfeed.local() as other:
        data = other.register(copy)
        for rank in range(3):
            resumed = data.loader(5, seed=None, rank=rank, world_size=3, job="resumed")
            resumed.load_state_dict(state)
            seen += [i for batch in resumed for i in batch.ids]
    assert sorted(seen) == list(range(50))
    assert resumed.state_dict()["epoch"] == 1  # with no server


def test_a_state_with_another_seed_is_refused_with_both_values(data):
    with pytest.raises(shardfeed.ConflictError, match="seed was 3 and is now 4"):
        data.loader(5, seed=4).load_state_dict(data.loader(5, seed=3).state_dict())


def test_map_keeps_len_and_resume(data):
    mapped = data.loader(5).map(lambda batch: batch.ids).map(list)
    first = next(iter(mapped))
    resumed = data.loader(5).map(lambda batch: list(batch.ids))
    resumed.load_state_dict(mapped.state_dict())
    assert len(mapped) == 5
    assert sorted(itertools.chain(first, *resumed)) == list(range(23))


@pytest.mark.parametrize(
    ("last_batch", "wrap", "expected"),
    [
        ("partial", False, [[7], [1, 2]]),
        ("fill", False, [[7, 7], [1, 2]]),
        ("drop", False, [[5, 6], [1, 2]]),
        ("partial", True, [[7], [2, 3]]),
        ("fill", True, [[7, 1], [2, 3]]),
        ("drop", True, [[5, 6], [2, 3]]),
    ],
)
def test_the_last_batch_and_the_next(feed, tmp_path, last_batch, wrap, expected):
    np.save(tmp_path / "seven.npy", np.arange(1, 8))
    loader = feed.register(tmp_path / "seven.npy").loader(2, shuffle=False, last_batch=last_batch, wrap=wrap, epoch=0)
    assert [list(loader)[-1]["value"].tolist(), next(iter(loader))["value"].tolist()] == expected
