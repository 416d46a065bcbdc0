"""A trainer that is blocked right now shows everywhere."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from tests.support.cluster import http_get, wait_until


def test_a_trainer_whose_workers_are_frozen_is_shown_waiting_for_them(cluster, numbers, name):
    def headline():
        found = cluster.get("/v1/status")["headline"]
        return found if name in found["text"] else None

    with numbers.loader(4, job=name) as loader, ThreadPoolExecutor(1) as pool:
        len(loader)
        with ExitStack() as frozen:
            for worker in cluster.workers:
                worker.freeze()
                frozen.callback(worker.thaw)
            epoch = pool.submit(list, loader)
            shown = wait_until(headline, "the banner to name the job", 30)
            stats, job = loader.stats(), cluster.get(f"/v1/jobs/{name}")
            metrics = http_get(cluster.coordinators[0].http_address, "/metrics", cluster.read_token).decode()
        assert len(epoch.result()) == 26
    assert (shown["level"], stats.samples) == ("waiting", 0)
    assert "workers are slow to answer" in shown["advice"]
    assert stats.bottleneck == job["bottleneck"] == "workers"
    assert min(stats.wait_share, job["wait_share"]) > 0.9
    assert job["ranks"][0]["wait_seconds"] > 0
    assert f'shardfeed_job_bottleneck{{cause="workers",name="{name}"}} 1.0' in metrics
