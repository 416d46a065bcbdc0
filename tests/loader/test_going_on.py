"""A new loader counts its epochs from 0, and its samples go on from where the Feed's last one stopped."""

import json
from itertools import islice

import pytest

import shardfeed
from shardfeed.transforms import RandomCrop
from shardfeed.v1 import jobs_pb2, worker_pb2
from shardfeed.v1.jobs_pb2_grpc import JobsStub
from shardfeed_services.worker.read.batch_stream import Streams
from tests.support.corpus import digest


@pytest.fixture
def data(feed, corpus):
    return feed.register(corpus.datums(40)[0], name=corpus.path().parent.name)


def ids(batches, steps=None):
    return [int(number) for batch in islice(batches, steps) for number in batch.ids]


def test_a_sweep_trains_each_time_and_is_told_once_how_to_repeat(data, caplog):
    runs = []
    for size in 20, 20, 8:
        loader = data.loader(size)
        batches = [batch for _ in range(loader.epoch, 3) for batch in loader]
        assert [batch.epoch for batch in batches] == sorted([0, 1, 2] * (40 // size))
        runs += ids(batches)
    assert runs == ids(data.loader(40, epoch=0).stream(), 9)
    assert caplog.text.count("pass epoch=0") == 1


def test_rebuilt_short_epochs_see_everything_whatever_comes_between(data):
    seen = []
    for size, steps in (2, None), (3, 2), (7, None), (4, 1), (1, None):
        seen += ids(data.loader(size, epoch_size=0.25), steps)
        ids(data.loader(40, shuffle=False))
    assert seen == ids(data.loader(40, epoch=0))


def test_a_validation_loader_that_was_left_early_is_read_whole_by_the_next(data, caplog):
    assert ids(data.loader(4, shuffle=False), 2) == list(range(8))
    assert ids(data.loader(4, shuffle=False)) == list(range(40))
    assert "epoch=0" not in caplog.text


def test_two_made_together_agree_and_other_seeds_ranks_and_feeds_start_anew(data, feed):
    start = ids(data.loader(5))
    first, second = data.loader(5), data.loader(8)
    assert ids(first) == ids(second) != start
    for options in {"seed": 1}, {"rank": 0, "world_size": 2}:
        assert ids(data.loader(5, **options)) == ids(data.loader(5, epoch=0, **options))
    with shardfeed.connect(feed.address, feed.token) as other:
        assert ids(other.dataset(data.name).loader(5)) == start


def test_set_epoch_drops_the_offset_until_the_loader_has_begun(data):
    start = ids(data.loader(5))
    told, begun = data.loader(5), data.loader(5)
    told.peek()
    told.set_epoch(0)
    assert ids(told) == start
    own = ids(begun)
    begun.set_epoch(0)
    assert ids(begun) == own != start


def test_a_state_carries_the_offset_to_a_feed_that_remembers_nothing(data, feed):
    options = {"transform": {"image": [RandomCrop(5)]}, "epoch_size": 12}
    ids(data.loader(5, **options), 1)
    loader = data.loader(4, **options)
    states, expected = [loader.state_dict()], []
    for batch in islice(loader.stream(), 9):
        expected.append((batch.epoch, digest(batch)))
        states.append(json.loads(json.dumps(loader.state_dict())))
    with shardfeed.connect(feed.address, feed.token) as other:
        for done in 0, 2, 3, 4:
            resumed, found = other.dataset(data.name).loader(4, **options), []
            assert len(resumed) == 3
            resumed.load_state_dict(states[done])
            for epoch in range(resumed.epoch, 3):
                resumed.set_epoch(epoch)
                found += [(batch.epoch, digest(batch)) for batch in resumed]
            assert found == expected[done:]


@pytest.mark.parametrize("named", [False, True])
def test_the_record_and_a_stream_name_the_samples_by_the_loaders_own_numbers(data, feed, named):
    def ask(method, request):
        return feed.cluster.connection.call(JobsStub, method, request)

    def check(loader):
        batches = list(loader)
        job, epoch = loader.job, batches[0].epoch
        steps = [ask("GetStep", jobs_pb2.StepRequest(job=job, epoch=epoch, step=step)) for step in range(3)]
        assert [number for step in steps for number in step.ranks[0].ids] == ids(batches)
        endings, request = [], worker_pb2.BatchesRequest(job=job, epoch=epoch)
        streamed = list(Streams(feed.cluster).batches(request, lambda _: None, lambda end: not endings.append(end)))
        endings[-1]()
        assert [(each.epoch, each.ids.data) for each in streamed] == [(epoch, each.ids.tobytes()) for each in batches]
        loader.close()
        assert ask("GetEpoch", jobs_pb2.EpochRef(job=job, epoch=epoch)).delivered == 12

    def make():
        return data.loader(4, epoch_size=12, job=data.name if named else None)

    with make() as first:
        ids(first, 1)
        state = first.state_dict() | {"step": 0, "offset": 0, "epoch": 5}
    check(make())
    moved = make()
    len(moved)
    moved.load_state_dict(state)
    check(moved)
