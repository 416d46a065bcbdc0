"""Running jobs need neither the coordinator nor Redis."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import numpy as np
import redis

from shardfeed.v1.coordinator_pb2 import RegisterRequest
from shardfeed.v1.coordinator_pb2_grpc import CoordinatorStub
from tests.faults.rig import EPOCHS, STEPS
from tests.read.calling import Caller, outcome
from tests.support.cluster import ProcessCluster, wait_until
from tests.support.corpus import digest


def test_jobs_cross_epochs_and_lose_a_worker_with_no_coordinator_and_find_their_seeds_again(rig):
    with rig.connect() as feed, rig.trainers() as trainers:
        drawn = feed.dataset("tokens").loader(40, seed=None, job="drawn", epoch=0)
        batches = drawn.stream()
        found = [next(batches)]
        seeds = [rig.get(f"/v1/jobs/drawn/epochs/{epoch}")["seed"] for epoch in range(EPOCHS)]
        for coordinator in rig.coordinators:
            coordinator.kill()
        trainers.advance(STEPS)
        rig.workers[1].kill()
        trainers.advance(STEPS)
        found += itertools.islice(batches, EPOCHS * len(drawn) - 1)
        rig.mend()
        trainers.advance()
        assert [rig.get(f"/v1/jobs/drawn/epochs/{epoch}")["seed"] for epoch in range(EPOCHS)] == seeds
        drawn.set_epoch(0)
        assert list(map(digest, itertools.islice(drawn.stream(), len(found)))) == list(map(digest, found))
        assert rig.get("/v1/jobs/drawn/epochs/2/steps/7")["ranks"][0]["ids"] == found[2 * len(drawn) + 7].ids.tolist()


def test_either_coordinator_will_do_for_old_and_new_jobs_and_for_workers(rig):
    with rig.trainers() as trainers:
        rig.coordinators[0].freeze()
        trainers.advance(STEPS)
        with rig.trainers(["auto"]) as newcomer:
            newcomer.advance()
        rig.coordinators[0].kill()
        rig.workers[0].restart()
        trainers.advance_until(lambda: rig.served(rig.workers[0]), "the worker to come back through the other")


def test_no_order_changes_when_redis_restarts_with_its_data_or_without(rig):
    with rig.trainers() as trainers:
        rig.redis.kill()
        trainers.advance(STEPS)
        rig.redis.start()
        trainers.advance()
        rig.empty_redis()
        trainers.advance(STEPS)
        rig.mend()
        rig.workers[0].kill()
        trainers.advance()
        with rig.trainers(["grpc"]) as newcomer:
            newcomer.advance()


def test_a_worker_that_is_away_and_a_drain_are_remembered_through_an_emptied_redis(rig):
    private = rig.roots[0].parent / "away"
    private.mkdir()
    for start, root in enumerate((private, rig.roots[0])):
        np.save(root / "half.npy", np.arange(100) + start)
    with rig.extra_worker(roots=[private]) as away, rig.connect() as feed:
        assert len(feed.register("half.np?", "halves")) == 200
        rig.send("POST", f"/v1/workers/{rig.workers[1].name}/drain")
        time.sleep(2.5)  # for a heartbeat of each
        away.kill()
        rig.empty_redis()
        with feed.cluster.connection.at(rig.coordinators[0].address, CoordinatorStub) as stub:
            wait_until(lambda: "halves" in str(rig.get("/v1/datasets")), "the workers to report")
            replies = stub.Register(RegisterRequest(origin={"paths": ["half.np?"]}, name="halves"), timeout=90)
            assert any(reply.progress.activity == f"Waiting for worker {away.name}" for reply in replies)
            away.start()
            assert list(replies)[-1].dataset.count == 200
        assert rig.get(f"/v1/workers/{rig.workers[1].name}")["state"] == "drained"
        rig.send("DELETE", f"/v1/workers/{rig.workers[1].name}/drain")
        rig.send("DELETE", "/v1/datasets/halves")


def test_they_are_remembered_even_before_any_dataset_is_registered(tmp_path):
    with ProcessCluster(tmp_path / "cluster", [tmp_path]).start(workers=2) as cluster:
        time.sleep(2.5)  # for a heartbeat of each
        cluster.workers[1].kill()
        cluster.empty_redis()

        def states():
            with suppress(OSError):
                return [worker["state"] for worker in cluster.get("/v1/workers")["items"]]

        wait_until(lambda: states() == ["live", "lost"], "the absent worker to be known again", 30)


def test_a_coordinator_outlives_a_redis_that_refuses_it_for_a_while(rig):
    ready = f"http://{rig.coordinators[0].http_address}/readyz"
    with redis.Redis.from_url(rig.redis_url) as db:
        db.execute_command("ACL SETUSER", "default", "-@scripting")
        try:
            wait_until(lambda: not httpx.get(ready, trust_env=False).is_success, "the coordinator to notice")
        finally:
            db.execute_command("ACL SETUSER", "default", "+@all")
    wait_until(lambda: httpx.get(ready, trust_env=False).is_success, "the coordinator to go on")


def test_streams_that_were_given_up_with_no_coordinator_hold_no_thread(rig):
    with rig.trainers(timeout=30) as trainers:
        callers = [Caller(rig) for _ in range(10)]
        for coordinator in rig.coordinators:
            coordinator.kill()
        rig.workers[1].kill()
        for caller in callers:
            with caller:
                assert {outcome(next, caller.stream(job="any"))[0] for _ in range(30)} == {"UNAVAILABLE"}
        trainers.advance()


def test_questions_that_wait_for_dead_workers_leave_the_rest_api_free(rig):
    with rig.connect() as feed, feed.dataset("tokens").loader(4, pack=64, job="packed") as loader:
        loader.peek()
        for worker in rig.workers:
            worker.kill()
        with ThreadPoolExecutor(60) as pool:
            asked = [pool.submit(rig.get, "/v1/jobs/packed/epochs/0/steps/1") for _ in range(60)]
            wait_until(lambda: sum(each.done() for each in asked) >= 52, "all but 8 to be refused")
            assert rig.get("/v1/workers")["items"]
            assert {each.exception().code for each in asked if each.done()} == {429}
            rig.mend()
