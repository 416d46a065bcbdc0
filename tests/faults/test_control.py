"""Running jobs need neither the coordinator nor Redis."""

import itertools

from tests.faults.rig import EPOCHS, STEPS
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
