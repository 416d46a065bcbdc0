"""/v1/status: all that the dashboard and `shardfeed status` show, and the one sentence that sums it up."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel, Field

from shardfeed.limits import WAITING_SHARE
from shardfeed_services.coordinator.rest.describe import current_jobs, describe_dataset, worker_describer
from shardfeed_services.coordinator.rest.history import throughput
from shardfeed_services.coordinator.rest.job_models import JobInfo
from shardfeed_services.coordinator.rest.models import DatasetInfo, WorkerInfo
from shardfeed_services.coordinator.state import State

_RANKS = 64
_WORKERS = 256
_DATASETS = 100
_ADVICE = {
    "disk": 'The disks are the limit. Add workers or memory for the page cache, or try shuffle="blocks".',
    "decoding": "Decoding is the limit. Give the workers more cores or a larger cache, or add workers.",
    "network": "The network is the limit. Resize on the workers, read fewer fields, or run a worker on that host.",
    "workers": "The workers are slow to answer. Check that all are live, or add some.",
}


class Headline(BaseModel):
    """Whether trainers wait for data, why, and on which rank."""

    level: Literal["idle", "good", "waiting", "broken"] = Field(examples=["waiting"])
    text: str = Field(examples=["Rank 3 of resnet waits for data 41% of the time"])
    advice: str = Field(examples=[_ADVICE["decoding"]])


class Status(BaseModel):
    """The cluster at a glance."""

    headline: Headline
    jobs: list[JobInfo] = Field(description="Running ones, then a few ended. Each has the 64 ranks that wait most.")
    throughput: dict[str, list[tuple[float, float]]] = Field(
        description="By job, pairs of (seconds ago, samples a second) over five minutes.",
        examples=[{"resnet": [[2.1, 10240.0]]}],
    )
    workers: list[WorkerInfo] = Field(description="The first 256.")
    worker_count: int = Field(examples=[2])
    datasets: list[DatasetInfo] = Field(description="The first 100.")
    dataset_count: int = Field(examples=[1])


def read_status(state: State) -> Status:
    """The cluster as it stands."""
    jobs, workers, latest = current_jobs(state.jobs), state.workers.all(), list(state.datasets.latest().values())
    read = {it for job in jobs if job.running for it in job.datasets}.intersection(state.datasets.ids())
    summary = headline(jobs, [describe_dataset(state, it) for it in sorted(read)], sum(it.up for it in workers))
    for job in jobs:
        job.ranks = sorted(sorted(job.ranks, key=lambda it: -it.wait_share)[:_RANKS], key=lambda it: it.rank)
    return Status(
        headline=summary,
        jobs=jobs,
        throughput=throughput(state.db),
        workers=list(map(worker_describer(state), workers[:_WORKERS])),
        worker_count=len(workers),
        datasets=[describe_dataset(state, it) for it in latest[:_DATASETS]],
        dataset_count=len(latest),
    )


def headline(jobs: Sequence[JobInfo], being_read: Sequence[DatasetInfo], live_workers: int) -> Headline:
    """The most urgent thing to say."""
    running = [job for job in jobs if job.running]
    if not live_workers:
        return Headline(level="broken", text="No worker is running", advice="Start one with `shardfeed worker`.")
    for dataset in being_read:
        if dataset.unreadable_shards:
            text = f"No live worker can read {dataset.unreadable_shards} of the shards of {dataset.name}"
            return Headline(level="broken", text=text, advice="Its jobs wait. Start the workers that hold its files.")
    for job in running:
        if job.conflict:
            return Headline(level="broken", text=f"The ranks of {job.name} are out of step", advice=job.conflict)
    ranks = [(job, rank) for job in running for rank in job.ranks if rank.state == "running"]
    if not ranks:
        return Headline(level="idle", text="No trainer is reading", advice="A job appears when a loader starts.")
    job, worst = max(ranks, key=lambda it: it[1].wait_share)
    if worst.wait_share < WAITING_SHARE:
        advice = f"The longest wait is {worst.wait_share:.1%} of the time, on rank {worst.rank} of {job.name}."
        return Headline(level="good", text="No trainer is waiting for data", advice=advice)
    waiting = sum(rank.wait_share >= WAITING_SHARE for _, rank in ranks)
    return Headline(
        level="waiting",
        text=f"Rank {worst.rank} of {job.name} waits for data {worst.wait_share:.0%} of the time",
        advice=f"{_ADVICE.get(worst.bottleneck, '')} Ranks that wait: {waiting} of {len(ranks)}.".strip(),
    )
