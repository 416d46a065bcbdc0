"""Whatever happens to a worker in mid-epoch, the batches are those of an undisturbed run."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import shardfeed
from tests.faults.rig import OPTIONS
from tests.support.cluster import wait_until
from tests.support.corpus import digest
from tests.worker.calling import Caller, merged


def test_a_killed_worker_is_passed_over_and_used_again_once_it_is_back(rig):
    first, second = rig.workers
    with rig.trainers() as trainers:
        first.kill()
        trainers.advance()
        assert any(trainers.failovers())
        first.start()
        trainers.advance_until(lambda: rig.served(first), "the worker to be used again")
        second.kill()
        trainers.advance()


def test_a_frozen_worker_is_passed_over_and_spoils_no_batch_when_it_wakes(rig, gate):
    """It is frozen in the middle of requests, and wakes to write into their slots."""
    path, images, _ = rig.corpus.datums(1200, (3, 64, 64))
    sleeper = rig.workers[0]
    with ThreadPoolExecutor() as pool, rig.connect() as feed, rig.trainers() as trainers:
        data = feed.register(path)
        gate.close(sleeper)
        # A batch of neighbours lies in one shard, so it stays in the slot that its worker wrote it to.
        loader = data.loader(16, shuffle=False, transform={"image": [gate.operation]})
        reading = pool.submit(list, loader)
        gate.wait_for_request()
        served = rig.served(sleeper)
        sleeper.freeze()
        gate.open()
        trainers.advance()
        kept = reading.result() + list(itertools.islice(data.loader(64), 12))
        assert loader.stats().failovers and any(trainers.failovers())
        sleeper.thaw()
        wait_until(lambda: rig.served(sleeper) > served, "the worker to end its old requests")
        trainers.advance()
        for batch in kept:
            np.testing.assert_array_equal(batch["image"], images[batch.ids])


def test_a_worker_that_answers_pings_but_no_reads_is_passed_over(rig, gate):
    with rig.trainers(transform=gate.transform) as trainers:
        gate.close(rig.workers[0])
        trainers.advance()
        assert all(trainers.failovers())


def test_a_busy_worker_is_not_taken_for_dead(rig, gate):
    with ThreadPoolExecutor() as pool, rig.connect() as feed:
        loader = feed.dataset("tokens").loader(**OPTIONS, transform=gate.transform)
        gate.close()
        first = pool.submit(next, batches := iter(loader))
        gate.wait_for_request()
        time.sleep(6)  # longer than a frozen one is given, and than its lease
        assert {worker["state"] for worker in rig.get("/v1/workers")["items"]} == {"live"}
        gate.open()
        assert list(map(digest, [first.result(), *itertools.islice(batches, 3)])) == rig.expected[:4]
        assert loader.stats().failovers == 0


def test_sigterm_lets_reads_end_and_the_others_take_over(rig, gate):
    leaver = rig.workers[0]
    with rig.trainers() as trainers, Caller(rig) as caller:
        gate.close()
        reading = caller.start(caller.request([5], operations=[gate.message]))
        gate.wait_for_request()
        leaver.terminate()
        wait_until(lambda: rig.get(f"/v1/workers/{leaver.name}")["state"] == "left", "the worker to say that it goes")
        gate.open()
        assert merged(reading).data == rig.rows[5].tobytes()
        trainers.advance()
        assert leaver.wait() == 0
        trainers.advance()


def test_an_added_worker_gets_work_and_a_drained_one_gets_none(rig):
    with rig.trainers() as trainers, rig.extra_worker() as added:
        trainers.advance_until(lambda: rig.served(added), "the new worker to be used")
        rig.send("POST", f"/v1/workers/{added.name}/drain")

        def idle():
            before = rig.served(added)
            trainers.advance()
            return rig.served(added) == before

        wait_until(idle, "the drained worker to be left alone")


def test_with_no_worker_left_a_trainer_waits_until_its_timeout_and_names_the_files(rig):
    with ThreadPoolExecutor() as pool, rig.trainers() as patient, rig.connect() as feed:
        hasty = feed.dataset("tokens").loader(**OPTIONS, timeout=2)
        len(hasty)
        for worker in rig.workers:
            worker.kill()
        waiting, began = pool.submit(patient.advance), time.monotonic()
        with pytest.raises(shardfeed.UnavailableError, match=rf"shard \d+ of dataset 'tokens' .* in {rig.path}/data"):
            list(hasty)
        assert time.monotonic() - began >= 2 and not waiting.done()
        rig.mend()
        waiting.result()
