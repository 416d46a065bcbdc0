"""/metrics. Values are read from Redis at each scrape, so all coordinators give the same."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import get_args

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from shardfeed.errors import UnavailableError
from shardfeed.limits import BOTTLENECKS
from shardfeed.v1.coordinator_pb2 import WorkerStats
from shardfeed_services.coordinator.rest.describe import current_jobs
from shardfeed_services.coordinator.rest.job_models import JobInfo
from shardfeed_services.coordinator.state import State
from shardfeed_services.coordinator.store import workers

# The most values that a label takes. There is no label by rank.
_WORKERS = 256
_DATASETS = 100
_JOB_METRICS: list[tuple[type[CounterMetricFamily | GaugeMetricFamily], str, str, Callable[[JobInfo], float]]] = [
    (CounterMetricFamily, "samples", "Samples handed to trainers.", lambda job: job.delivered),
    (CounterMetricFamily, "bad_samples", "Samples that could not be read.", lambda job: job.bad),
    (CounterMetricFamily, "failovers", "Times that a rank had to ask another worker.", lambda job: job.failovers),
    (
        CounterMetricFamily,
        "wait_seconds",
        "Time that trainers waited for batches, summed over ranks.",
        lambda job: sum(rank.wait_seconds for rank in job.ranks),
    ),
    (
        GaugeMetricFamily,
        "wait_ratio",
        "The share of the last few seconds in which the worst rank waited.",
        lambda job: job.wait_share,
    ),
    (GaugeMetricFamily, "ranks", "Ranks that report.", lambda job: sum(it.state == "running" for it in job.ranks)),
]


class ClusterCollector(Collector):
    """While Redis is away, it says only that."""

    def __init__(self, state: State) -> None:
        self._state = state

    def collect(self) -> Iterator[Metric]:
        try:
            metrics = [*self._workers(), *self._datasets(), *self._jobs()]
        except UnavailableError:
            metrics = []
        yield GaugeMetricFamily("shardfeed_redis_up", "Whether this coordinator reaches Redis.", bool(metrics))
        yield from metrics

    def _workers(self) -> Iterator[Metric]:
        known = self._state.workers.all()
        counts = GaugeMetricFamily("shardfeed_workers", "Workers, by state.", labels=["state"])
        for state in get_args(workers.WorkerState):
            counts.add_metric([state], sum(it.state == state for it in known))
        yield counts
        for name in WorkerStats.DESCRIPTOR.fields_by_name:
            text = f"A worker's {name.replace('_', ' ')}, as of its last heartbeat."
            served = CounterMetricFamily(f"shardfeed_served_{name}", text, labels=["worker"])
            for worker in [it for it in known if it.up][:_WORKERS]:
                served.add_metric([worker.id], worker.stats.get(name, 0))
            yield served

    def _datasets(self) -> Iterator[Metric]:
        latest = self._state.datasets.latest()
        yield GaugeMetricFamily("shardfeed_datasets", "Registered datasets.", len(latest))
        text = "Shards of a dataset's latest version that no live worker can read."
        unreadable = GaugeMetricFamily("shardfeed_unreadable_shards", text, labels=["dataset"])
        counts = {name: self._state.routing.table(it).unreadable for name, it in latest.items()}
        for name in sorted(counts, key=lambda name: -counts[name])[:_DATASETS]:
            unreadable.add_metric([name], counts[name])
        yield unreadable

    def _jobs(self) -> Iterator[Metric]:
        jobs = current_jobs(self._state.jobs)
        yield GaugeMetricFamily("shardfeed_jobs_running", "Running jobs, up to 100.", sum(it.running for it in jobs))
        for kind, name, text, value in _JOB_METRICS:
            family = kind(f"shardfeed_job_{name}", text, labels=["name"])  # Prometheus keeps the label "job" for itself
            for job in jobs:
                family.add_metric([job.name], value(job))
            yield family
        text = "1 for what limited a running job's worst rank in the last few seconds."
        limits = GaugeMetricFamily("shardfeed_job_bottleneck", text, labels=["name", "cause"])
        for job, cause in itertools.product(jobs, BOTTLENECKS):
            limits.add_metric([job.name, cause], job.running and job.bottleneck == cause)
        yield limits
