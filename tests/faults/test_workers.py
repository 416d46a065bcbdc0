"""Whatever happens to a worker in mid-epoch, the batches are those of an undisturbed run."""

import gc
import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import psutil
import pytest

import shardfeed
from shardfeed.cluster.connection import Connection
from shardfeed.cluster.routes import Peer
from shardfeed.transport import failover
from shardfeed.v1.worker_pb2 import ReadRequest
from shardfeed.v1.worker_pb2_grpc import WorkerStub
from shardfeed_services.runtime.grpc_server import grpc_server
from shardfeed_services.runtime.settings import Security
from tests.faults.rig import OPTIONS, STEPS
from tests.read.calling import Caller, merged
from tests.support.cluster import wait_until
from tests.support.corpus import digest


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
    """It is frozen with a request all but done, and wakes to write into that request's slot."""
    path, images, _ = rig.corpus.datums(8, (3, 224, 224))  # large enough to be handed over in their slots
    sleeper = rig.workers[0]
    with ThreadPoolExecutor() as pool, rig.connect() as feed, rig.trainers() as trainers:
        data = feed.register(path)

        def read_from_each_worker():
            for sample in (0, 1):
                assert (data.get([sample], transform={"image": [gate.operation]})["image"] == images[sample]).all()

        read_from_each_worker()  # so that the sleeper has mapped the slot
        gate.close(sleeper)
        reading = pool.submit(read_from_each_worker)
        gate.wait_for_request()
        sleeper.freeze()
        gate.open()
        trainers.advance()
        reading.result()
        kept = [data.get([sample]) for sample in range(2, 8)]
        assert any(trainers.failovers())
        sleeper.thaw()
        with Caller(rig) as caller:  # it queues behind the old request
            caller.read(caller.request([5] * 8, operations=[gate.message]))
        trainers.advance()
        for batch in kept:
            np.testing.assert_array_equal(batch["image"], images[batch.ids])


def test_a_worker_that_answers_pings_but_no_reads_is_passed_over(rig, gate):
    with rig.trainers(transform=gate.transform) as trainers:
        gate.close(rig.workers[0])
        trainers.advance_until(lambda: all(trainers.failovers()), "each trainer to meet the stuck worker")
        trainers.advance()


@pytest.mark.parametrize("number", [0, 1])  # either may be the one whose answer is awaited first
def test_a_stuck_worker_gets_no_other_blamed_whose_answer_waited_behind_its_own(rig, gate, monkeypatch, number):
    def rest(peer, seconds, rest=Peer.rest):
        blamed.append(peer.address)
        rest(peer, seconds)

    blamed, stuck = [], rig.workers[number]
    with rig.connect() as feed:
        data, options = feed.dataset("tokens"), {"transform": gate.transform, "transport": "grpc"}
        expected = digest(data.get(positions := np.arange(0, 4000, 160), **options))
        monkeypatch.setattr(failover, "_FIRST_PATIENCE_SECONDS", 0)
        monkeypatch.setattr(Peer, "rest", rest)
        gate.close(stuck)
        assert digest(data.get(positions, **options)) == expected
    assert blamed == [stuck.address]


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


@pytest.mark.parametrize("order", [{"bucket_by": "value"}, {"pack": 64}, {"batch_size": None, "max_tokens": 512}])
def test_a_loader_that_plans_by_lengths_keeps_to_its_timeout_too(rig, order):
    with rig.connect() as feed, ThreadPoolExecutor() as pool:
        loader = feed.dataset("tokens").loader(**OPTIONS | order, timeout=1)
        for worker in rig.workers:
            worker.freeze()
        try:
            with pytest.raises(shardfeed.UnavailableError, match="timeout=1 s"):
                pool.submit(next, iter(loader)).result(60)
        finally:
            feed.close()


def test_a_drained_worker_is_the_last_resort_even_with_no_coordinator(rig):
    drained, other = rig.workers
    rig.send("POST", f"/v1/workers/{drained.name}/drain")
    try:
        with rig.trainers(timeout=30) as trainers:
            for process in (*rig.coordinators, other):
                process.kill()
            trainers.advance()
    finally:
        rig.coordinators[0].restart()
        rig.send("DELETE", f"/v1/workers/{drained.name}/drain")


def test_another_clusters_server_on_a_dead_workers_port_is_passed_over(rig):
    first = rig.workers[0]
    with rig.trainers() as trainers:
        for process in (*rig.coordinators, first):  # so the routes go on naming it
            process.kill()
        with grpc_server("127.0.0.1", int(first.address.rpartition(":")[2]), Security("another"), []):
            trainers.advance(2 * STEPS)
        assert any(trainers.failovers())


def test_workers_that_all_refuse_the_token_are_named_without_a_wait(rig):
    rig.workers[1].kill()
    with rig.extra_worker(environment={"SHARDFEED_READ_TOKEN": "another"}) as worker:
        rig.workers[0].kill()
        wait_until(lambda: rig.assigned() == {worker.name}, "the other workers to be lost")
        with rig.connect(rig.read_token) as feed, pytest.raises(shardfeed.AuthError, match=worker.address):
            feed.dataset("tokens").get([1])


def test_reads_that_fail_leave_no_calls_behind(rig):
    def held():
        gc.collect()
        return sum(str(type(each).__module__).startswith("grpc.") for each in gc.get_objects())

    def fail(times):
        for _ in range(times):
            with pytest.raises(shardfeed.UnavailableError), connection.at(worker.address, WorkerStub) as stub:
                list(stub.Read(ReadRequest(), timeout=0.005))

    worker = rig.workers[0]
    with Connection([], rig.token) as connection:
        grpc.channel_ready_future(connection.stub(worker.address, lambda channel: channel)).result(30)
        worker.freeze()
        try:
            wait_until(lambda: psutil.Process(worker.pid).status() == psutil.STATUS_STOPPED, "the worker to stop")
            fail(1)
            before = held()
            fail(100)
            assert held() - before < 25
        finally:
            worker.thaw()
