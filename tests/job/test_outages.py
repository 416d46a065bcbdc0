"""Jobs while the coordinator or Redis is away or empty."""

import contextlib

import pytest

import shardfeed
from shardfeed.errors import ConflictError
from tests.support.cluster import ProcessCluster, wait_until


def ids(loader):
    return [int(number) for batch in loader for number in batch.ids]


def test_a_job_keeps_its_seed_and_its_record_through_outages(tmp_path, numbers_file, monkeypatch):
    with ProcessCluster(tmp_path, [numbers_file.parent]) as cluster, cluster.start(coordinators=2).connect() as feed:
        numbers = feed.register(numbers_file, name="numbers")

        def record(path=""):
            with contextlib.suppress(OSError):
                return cluster.get(f"/v1/jobs/steady{path}")
            return {}

        loader = numbers.loader(32, rank=0, world_size=2, job="steady", seed=None, epoch=0)
        epochs = {0: ids(loader)}
        seed = record()["seed"]
        with shardfeed.connect(cluster.coordinators[1].address, cluster.token) as other:
            options = {"rank": 1, "world_size": 2, "job": "steady", "epoch": 0}
            with pytest.raises(ConflictError, match="seed is 1 on rank 1 and None"):
                ids(other.dataset("numbers").loader(32, seed=1, **options))
            assert sorted(epochs[0] + ids(other.dataset("numbers").loader(32, seed=None, **options))) == [*range(101)]

        for variable, value in {"RANK": "0", "WORLD_SIZE": "2", "TORCHELASTIC_RUN_ID": "outage"}.items():
            monkeypatch.setenv(variable, value)
        lonely = numbers.loader(32, timeout=10)
        lonely.peek()
        for coordinator in cluster.coordinators:
            coordinator.freeze()
        assert len(ids(lonely)) == 51
        for coordinator in cluster.coordinators:
            coordinator.kill()
        for epoch in (1, 2, 2500):
            loader.set_epoch(epoch)
            epochs[epoch] = ids(loader)

        cluster.empty_redis()
        cluster.coordinators[1].start()
        wait_until(lambda: record("/epochs/2500").get("delivered") == 51 and record("/epochs/0/steps/0"))
        assert (record()["seed"], record("/epochs/1")["delivered"]) == (seed, 51)
        loader.set_epoch(50_000)
        epochs[50_000] = ids(loader)
        for epoch, got in epochs.items():
            assert got == [n for step in (0, 1) for n in record(f"/epochs/{epoch}/steps/{step}")["ranks"][0]["ids"]]
