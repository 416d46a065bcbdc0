"""A trainer that is blocked right now shows everywhere."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from shardfeed_services.coordinator.rest.job_models import JobInfo
from shardfeed_services.coordinator.rest.status import headline
from tests.support.cluster import http_get, wait_until


def test_a_trainer_whose_workers_are_frozen_is_shown_waiting_for_them(cluster, numbers, name):
    def waiting_job():
        return next(
            (job for job in cluster.get("/v1/status")["jobs"] if job["name"] == name and job["wait_share"]), None
        )

    with numbers.loader(4, job=name) as loader, ThreadPoolExecutor(1) as pool:
        len(loader)
        with ExitStack() as frozen:
            for worker in cluster.workers:
                worker.freeze()
                frozen.callback(worker.thaw)
            epoch = pool.submit(list, loader)
            job, stats = wait_until(waiting_job, "the job to report its wait"), loader.stats()
            metrics = http_get(cluster.coordinators[0].http_address, "/metrics", cluster.read_token).decode()
        assert len(epoch.result()) == 26
    banner = headline([JobInfo(**job)], [], 1)  # other tests' jobs may have the cluster's own
    assert (banner.level, stats.samples) == ("waiting", 0)
    assert "workers are slow to answer" in banner.advice
    assert stats.bottleneck == job["bottleneck"] == "workers"
    assert min(stats.wait_share, job["wait_share"]) > 0.9
    assert job["ranks"][0]["wait_seconds"] > 0
    assert f'shardfeed_job_bottleneck{{cause="workers",name="{name}"}} 1.0' in metrics
