"""The coordinator keeps ranks honest. Here the ranks are loaders of one process."""

import logging
import shutil
import threading
from contextlib import ExitStack
from itertools import islice

import pytest

from shardfeed.errors import ConflictError
from tests.support.cluster import wait_until


def ids(loader, steps=None):
    return [int(number) for batch in islice(loader, steps) for number in batch.ids[batch.valid]]


@pytest.fixture
def ranks(numbers, name):
    """Makes one rank's loader in this test's job."""
    return lambda rank, batch_size=4, world_size=2, view=numbers, **options: view.loader(
        batch_size, rank=rank, world_size=world_size, job=name, epoch=0, **options
    )


@pytest.fixture
def launched(monkeypatch, numbers, name):
    """Makes a loader that detects its rank, in a launch of this test's own."""

    def make(rank, view=numbers, batch_size=4, epoch=0, world=2, **options):
        for variable, value in {"RANK": rank, "WORLD_SIZE": world, "TORCHELASTIC_RUN_ID": name}.items():
            monkeypatch.setenv(variable, str(value))
        loader = view.loader(batch_size, epoch=epoch, **options)
        loader.peek()
        return loader

    return make


def test_a_rank_with_other_settings_is_refused_with_the_field_and_both_values(ranks, numbers):
    with ranks(0, seed=5) as first:
        ids(first, 1)
        with pytest.raises(ConflictError, match="seed is 6 on rank 1 and 5 in the job"):
            ids(ranks(1, seed=6))
        with pytest.raises(ConflictError, match=r"batch_size is 8 on rank 1 and 4 .*view is .*50 samples.*101 samples"):
            ids(ranks(1, 8, view=numbers[:50], seed=5))
        first.set_epoch(0)
        assert sorted(ids(first) + ids(ranks(1, seed=5))) == list(range(101))


def test_ranks_must_read_one_dataset_but_may_all_restart_on_a_copy(cluster, ranks, numbers, numbers_file, name):
    with cluster.connect() as feed:
        copy = feed.register(shutil.copytree(numbers_file, numbers_file.with_name("copy")))
        assert copy.fingerprint == numbers.fingerprint
        with ranks(0, seed=None) as first:
            epoch = iter(first)
            seen, state = ids(epoch, 3), first.state_dict()
            with pytest.raises(ConflictError, match=r"dataset's id is \w+ on rank 1 and \w+ in the job"):
                ids(ranks(1, view=copy, seed=None))
            seen += ids(epoch)
        with ranks(0, view=copy, seed=None) as first, ranks(1, view=copy, seed=None) as second:
            assert ids(first) == seen
            assert sorted(seen + ids(second)) == list(range(101))
        with ranks(0, seed=None) as resumed:
            resumed.load_state_dict(state)
            assert ids(resumed) == seen[12:]


def test_a_name_is_free_for_other_settings_once_its_ranks_have_left(ranks):
    with ranks(0) as loader:
        ids(loader, 1)
    assert sorted(ids(ranks(0, world_size=1, seed=3))) == list(range(101))


def test_a_drawn_seed_is_shared_by_ranks_that_never_meet(ranks, numbers, caplog):
    with caplog.at_level(logging.INFO, "shardfeed"), ranks(0, seed=None) as loader:
        first = ids(loader)
    with ranks(1, seed=None) as loader:
        assert sorted(first + ids(loader)) == list(range(101))
    assert "rank 0 of 2 (given), seed " in caplog.text
    assert ids(numbers.loader(4, seed=None, epoch=0)) != ids(numbers.loader(4, seed=None, epoch=0))


def test_a_drawn_seed_is_refused_for_ranks_that_form_no_job(numbers):
    with pytest.raises(ValueError, match=r"seed=None.*no launcher"):
        ids(numbers.loader(4, rank=0, world_size=2, seed=None))


@pytest.mark.parametrize("culprit_first", [True, False])
def test_a_look_on_one_rank_is_caught_however_short_the_job(ranks, culprit_first):
    with ranks(0) as culprit, ranks(1) as other:
        next(iter(culprit))
        early, late = (culprit, other) if culprit_first else (other, culprit)
        ids(early)
        with pytest.raises(ConflictError, match=r"^rank 0 of job .* abandoned epoch 0 at step 1"):
            ids(late)


def test_a_look_on_one_rank_is_caught_in_mid_epoch(ranks, cluster, name):
    with ranks(0, 1) as culprit, ranks(1, 1) as other:
        next(iter(culprit))
        epochs = iter(culprit), iter(other)
        for epoch in epochs:
            ids(epoch, 5)
        wait_until(lambda: cluster.get(f"/v1/jobs/{name}")["conflict"])
        for epoch in epochs:
            with pytest.raises(ConflictError, match="rank 0"):
                for _ in islice(epoch, 40):
                    threading.Event().wait(0.25)


def test_a_look_through_a_loader_of_its_own_is_caught(launched):
    with launched(0, seed=41) as glance:
        next(iter(glance))
    with launched(1, seed=41) as other, launched(0, seed=41, epoch=None, timeout=5) as culprit:
        ids(other)
        with pytest.raises(ConflictError, match=r"^rank 0 of job .* abandoned epoch 0 at step 1"):
            ids(culprit)


def state_at(view, epoch, steps):
    with view.loader(8, rank=0, world_size=1, epoch=epoch) as loader:
        ids(loader, steps)
        return loader.state_dict()


@pytest.mark.parametrize(("epoch", "step"), [(0, 5), (1, 0), (3, 12)])
def test_a_checkpoint_that_only_one_rank_loads_is_caught(ranks, numbers, epoch, step):
    with ranks(0) as loaded, ranks(1) as fresh:
        loaded.load_state_dict(state_at(numbers, epoch, step))
        fresh.peek()
        ids(loaded)
        places = f"^rank 0 of job .* at step {step} of epoch {epoch} and rank 1 at step 0 of epoch 0"
        with pytest.raises(ConflictError, match=places):
            ids(fresh)


@pytest.mark.parametrize("named", [True, False])
def test_a_look_through_a_loader_that_stays_open_is_caught(launched, name, named):
    options = {"seed": 50 + named, "job": name if named else None, "epoch": None, "timeout": 5}
    with launched(0, **options) as glance, launched(1, **options) as other:
        next(iter(glance))
        with launched(0, **options) as culprit:
            ids(other)
            with pytest.raises(ConflictError, match=r"^rank 0 .* of epoch 1 and rank 1 at step 0 of epoch 0"):
                ids(culprit)


def test_a_rank_with_one_loader_more_is_still_compared_with_the_others(launched, numbers):
    launched(0).close()
    with launched(1) as fresh, launched(0, timeout=5) as loaded:
        loaded.load_state_dict(state_at(numbers, 2, 3))
        ids(fresh)
        with pytest.raises(ConflictError, match="at step 3 of epoch 2 and rank 1 at step 0 of epoch 0"):
            ids(loaded)


def test_a_look_by_all_ranks_does_not_hide_a_checkpoint_that_only_one_loads(ranks, numbers):
    for rank in (0, 1):
        with ranks(rank) as loader:
            ids(loader, 1)
    with ranks(0) as loaded, ranks(1) as fresh:
        loaded.load_state_dict(state_at(numbers, 3, 2))
        fresh.peek()
        ids(loaded)
        with pytest.raises(ConflictError, match="at step 2 of epoch 3 and rank 1 at step 0 of epoch 0"):
            ids(fresh)


def test_a_rank_may_run_ahead_to_a_loader_that_the_others_have_only_opened(launched):
    with ExitStack() as stack:
        pairs = [[stack.enter_context(launched(rank, epoch=at, world=3)) for at in (9, 0)] for rank in (0, 1)]
        for loader in (pairs[0][1], pairs[0][0], pairs[1][1]):
            assert len(ids(loader)) > 30


def test_ranks_that_rebuild_their_loaders_may_run_epochs_apart(numbers, name):
    def rebuilt(rank):
        return numbers.loader(4, rank=rank, world_size=2, job=name, seed=52)

    for _ in range(2):
        for rank in (0, 0, 1):
            with rebuilt(rank) as loader:
                ids(loader)
    with rebuilt(0) as ahead, rebuilt(1) as behind:
        ahead.peek(), behind.peek()
        assert [(each.epoch, each.state_dict()["earlier_epochs"]) for each in (ahead, behind)] == [(0, 4), (0, 2)]
        assert len(ids(ahead) + ids(behind)) == 101


@pytest.mark.parametrize("lead", [0, 1])
def test_ranks_that_stopped_a_short_epoch_at_different_steps_cannot_go_on_from_there(numbers, name, lead):
    def both():
        return [numbers.loader(2, rank=rank, world_size=2, job=name, epoch_size=40) for rank in (0, 1)]

    first, second = both()
    with first, second:
        seen = ids(first, 5) + ids(second, 5 + lead)
    first, second = both()
    with first, second:
        second.peek()
        seen += ids(first)
        if lead:
            with pytest.raises(ConflictError, match="4 samples apart"):
                ids(second)
        else:
            assert len({*seen, *ids(second)}) == 60


def test_ranks_may_look_before_they_all_load_a_checkpoint(ranks, numbers):
    with ranks(0) as first, ranks(1) as second:
        ids(first, 2), second.peek()
        for loader in (first, second):
            loader.load_state_dict(state_at(numbers, 0, 5))
        assert len(set(ids(first) + ids(second))) == 61


def test_ranks_that_break_together_or_go_back_train_on(ranks):
    with ranks(0) as first, ranks(1) as second, ranks(1) as replica:
        next(iter(first))
        for epoch in range(6):
            for loader in (first, second, replica):
                loader.set_epoch(epoch)
            if epoch % 2:
                ids(first, 5), ids(second, 6), ids(replica, 6)
            else:
                own, copy = ids(second), ids(replica)
                assert own == copy
                assert sorted(ids(first) + own) == list(range(101))


def test_a_detected_rank_that_finishes_alone_is_told_how_to_read_everything(launched, numbers):
    with launched(0, timeout=2) as loader, pytest.raises(ConflictError, match=r"alone.*rank=0, world_size=1"):
        ids(loader)
    assert len(ids(numbers.loader(4, rank=0, world_size=1))) == 101
    assert len(ids(numbers.loader(4, rank=0, world_size=2, seed=1))) == 51


def test_a_rank_that_starts_late_is_waited_for(launched, cluster):
    with launched(0, seed=77) as early:
        seen = []
        thread = threading.Thread(target=lambda: seen.extend(ids(early)))
        thread.start()
        (job,) = (job["name"] for job in cluster.get("/v1/jobs")["items"] if job["seed"] == 77)
        wait_until(lambda: any(rank["finished"] for rank in cluster.get(f"/v1/jobs/{job}/epochs/0")["ranks"]))
        with launched(1, seed=77) as late:
            rest = ids(late)
        thread.join()
    assert sorted(seen + rest) == list(range(101))


def test_a_loader_that_one_rank_only_peeks_at_does_not_leave_it_alone(launched):
    launched(0).close()
    with launched(1) as second, launched(0, timeout=2) as first:
        assert sorted(ids(first) + ids(second)) == list(range(101))


def test_loaders_of_one_launch_do_not_disturb_each_other(launched, numbers):
    train, val = numbers.split([80, 21])
    loaders = {0: [launched(0, train), launched(0, val, 2, shuffle=False)]}
    ids(train.loader(7, rank=0, world_size=1), 1)
    loaders[0].append(launched(0, train, 9, seed=1))
    loaders[1] = [launched(1, train), launched(1, val, 2, shuffle=False), launched(1, train, 9, seed=1)]
    assert [len(set(ids(a) + ids(b))) for a, b in zip(*loaders.values(), strict=True)] == [80, 21, 80]
