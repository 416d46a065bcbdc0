"""Turns the coordinator's state into the REST API's models."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable

from shardfeed.schema.notes import notes_on
from shardfeed.v1.dataset_pb2 import Dataset
from shardfeed_services.coordinator.jobs.service import Jobs
from shardfeed_services.coordinator.jobs.store import StoredJob
from shardfeed_services.coordinator.placement.routing import source_spans
from shardfeed_services.coordinator.rest.job_models import JobInfo
from shardfeed_services.coordinator.rest.models import DatasetInfo, FieldInfo, ShardInfo, WorkerInfo
from shardfeed_services.coordinator.state import State
from shardfeed_services.coordinator.store.workers import Worker
from shardfeed_services.display import field_json

_SOME = 10
_RUNNING_JOBS = 100


def describe_dataset(state: State, dataset_id: str, classes: int | None = _SOME) -> DatasetInfo:
    """A version of a dataset, with that many class names for each label, or all."""
    dataset, table = state.datasets.get(dataset_id), state.routing.table(dataset_id)
    fields = [
        FieldInfo(
            **field_json(field, classes), name=field.name, class_count=len(field.classes), bytes=field.total_bytes
        )
        for field in dataset.fields
    ]
    return DatasetInfo(
        id=dataset.id,
        name=dataset.name,
        version=dataset.version,
        paths=dataset.origin.paths[:_SOME],
        formats=sorted({source.format for source in dataset.sources}),
        count=dataset.count,
        bytes=sum(field.total_bytes for field in dataset.fields),
        fingerprint=dataset.fingerprint,
        fields=fields,
        sources=len(dataset.sources),
        shards=len(dataset.shards),
        unreadable_shards=table.unreadable,
        conflicts=list(table.conflicts[:_SOME]),
        notes=notes_on(dataset)[:_SOME],
    )


def shard_describer(state: State, dataset: Dataset, rank: int) -> Callable[[int], ShardInfo]:
    """Describes shards by number, as they are routed for `rank`."""
    cells = state.routing.table(dataset.id).cells
    routes, (first, end) = cells[rank % len(cells)].routes, source_spans(dataset)

    def describe(number: int) -> ShardInfo:
        shard, route = dataset.shards[number], routes[number]
        return ShardInfo(
            number=number,
            start=shard.start,
            end=shard.end,
            sources=[it.path for it in dataset.sources[first[number] : min(end[number], first[number] + _SOME)]],
            source_count=end[number] - first[number],
            worker=next(iter(route.workers), None),
            fallbacks=list(route.workers[1:]),
            reason=route.reason,
        )

    return describe


def worker_describer(state: State) -> Callable[[Worker], WorkerInfo]:
    """Describes workers, each with its shards of the latest version of every dataset."""
    shards: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for name, dataset_id in state.datasets.latest().items():
        for worker_id, count in state.routing.table(dataset_id).assigned.items():
            shards[worker_id][name] = count
    shown = set(WorkerInfo.model_fields)
    return lambda worker: WorkerInfo(**worker.model_dump(include=shown), shards=shards[worker.id])


def describe_job(jobs: Jobs, stored: StoredJob) -> JobInfo:
    """A job, and how its ranks are doing."""
    return JobInfo.of(stored, jobs.store.ranks(stored.job), jobs.store.verdict(stored.job))


def current_jobs(jobs: Jobs) -> list[JobInfo]:
    """Up to 100 running jobs, by name, and then the few that ended last."""
    running = {stored.job.name: stored for stored in jobs.record.running()[:_RUNNING_JOBS]}
    ended = [name for name in reversed(jobs.store.names()) if name not in running][:_SOME]
    found = [*(running[name] for name in sorted(running)), *(jobs.store.find(name)[0] for name in ended)]
    return [describe_job(jobs, stored) for stored in found if stored]
