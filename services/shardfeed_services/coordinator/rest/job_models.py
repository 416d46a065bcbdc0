"""The JSON of jobs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal, Self

from pydantic import BaseModel, Field

from shardfeed.v1 import jobs_pb2 as pb
from shardfeed.views.wire import references
from shardfeed_services.coordinator.jobs import tenure
from shardfeed_services.coordinator.jobs.store import StoredJob


class RankInfo(BaseModel):
    """How one rank is doing."""

    rank: int = Field(examples=[0])
    state: Literal["running", "left", "silent"] = Field(description="`silent` if it has not reported for 15 s.")
    epoch: int = Field(description="The epoch that it began last.", examples=[3])
    step: int = Field(description="Its next step.", examples=[120])
    delivered: int = Field(description="Samples handed to the trainer since it joined.", examples=[105720])
    bad: int = Field(description="Samples that could not be read since it joined.", examples=[0])
    samples_per_second: float = Field(description="Over the last few seconds.", examples=[5120.0])
    wait_seconds: float = Field(description="Time that the trainer has waited since it joined.", examples=[0.4])
    wait_share: float = Field(description="The share of the last few seconds spent waiting.", examples=[0.01])
    bottleneck: str = Field(
        description="In those seconds: `trainer`, `disk`, `decoding`, `network` or `workers`; empty at first.",
        examples=["trainer"],
    )
    failovers: int = Field(description="How often it has had to ask another worker.", examples=[0])
    report_age_seconds: float = Field(examples=[0.3])

    @classmethod
    def of(cls, status: pb.RankStatus, now: float) -> Self:
        """A rank that has stopped has no rates."""
        running = tenure.is_running(now, [status], None)
        return cls(
            rank=status.ticket.rank,
            state="running" if running else "left" if status.left else "silent",
            epoch=max(status.epoch - status.earlier_epochs, 0),
            step=status.step,
            delivered=status.delivered,
            bad=status.bad,
            samples_per_second=status.samples_per_second if running else 0.0,
            wait_seconds=status.wait_seconds,
            wait_share=min(status.wait_share, 1.0) if running else 0.0,
            bottleneck=status.bottleneck,
            failovers=status.failovers,
            report_age_seconds=max(now - status.seen, 0.0),
        )


class JobInfo(BaseModel):
    """A job, with totals over its ranks."""

    name: str = Field(examples=["resnet"])
    running: bool
    datasets: list[str] = Field(description="The ids of those that it reads.", examples=[["5f0c2a9d41b7e3860a1d77c2"]])
    seed: int = Field(examples=[0])
    world_size: int = Field(examples=[2])
    settings: dict[str, str] = Field(description="What its ranks agree on.", examples=[{"batch_size": "256"}])
    created: float = Field(description="In seconds of Unix time.", examples=[1767225600.0])
    epoch: int = Field(description="That of the rank that is furthest behind.", examples=[3])
    step: int = Field(description="That rank's next step.", examples=[120])
    steps: int | None = Field(description="The steps in an epoch, once a rank knows them.", examples=[196])
    delivered: int = Field(examples=[211440])
    bad: int = Field(examples=[0])
    failovers: int = Field(examples=[0])
    samples_per_second: float = Field(examples=[10240.0])
    wait_share: float = Field(description="That of the rank that waits most.", examples=[0.01])
    bottleneck: str = Field(description="What limits that rank.", examples=["trainer"])
    conflict: str | None = Field(description="Why its ranks are out of step, if they are.", examples=[None])
    ranks: list[RankInfo] = Field(description="Those that have joined, in order.")

    @classmethod
    def of(cls, stored: StoredJob, statuses: Mapping[int, pb.RankStatus], verdict: pb.Verdict | None) -> Self:
        """Sums up the ranks."""
        job = stored.job
        ranks = [RankInfo.of(statuses[rank], stored.now) for rank in sorted(statuses)]
        epoch, step = min(((rank.epoch, rank.step) for rank in ranks), default=(0, 0))
        wait_share, bottleneck = max(((rank.wait_share, rank.bottleneck) for rank in ranks), default=(0.0, ""))
        return cls(
            name=job.name,
            running=tenure.is_running(stored.now, statuses.values(), stored.silent_seen),
            datasets=sorted(references(job.view)[0]),
            seed=job.seed,
            world_size=job.order.world_size,
            settings=dict(sorted(job.settings.items())),
            created=job.created,
            epoch=epoch,
            step=step,
            steps=max((status.steps for status in statuses.values()), default=0) or None,
            delivered=sum(rank.delivered for rank in ranks),
            bad=sum(rank.bad for rank in ranks),
            failovers=sum(rank.failovers for rank in ranks),
            samples_per_second=sum(rank.samples_per_second for rank in ranks),
            wait_share=wait_share,
            bottleneck=bottleneck,
            conflict=verdict.reason if verdict else None,
            ranks=ranks,
        )


class RankReport(BaseModel):
    """What one rank did in an epoch."""

    rank: int = Field(examples=[0])
    first_step: int = Field(description="The step from which its counts run: not 0 after a resume.", examples=[0])
    step: int = Field(description="Its next step.", examples=[196])
    finished: bool
    delivered: int = Field(examples=[25000])
    filler: int = Field(examples=[0])
    bad: int = Field(examples=[0])


class EpochInfo(BaseModel):
    """An epoch's seed and report."""

    epoch: int = Field(examples=[3])
    seed: int = Field(description="An unsigned 64-bit number.", examples=[7960286522194355700])
    finished: bool = Field(description="Every rank has read to the end.")
    delivered: int = Field(description="Samples handed to the trainers, without filler.", examples=[50000])
    filler: int = Field(examples=[0])
    dropped: int = Field(description="Samples left out. Known once a rank has finished.", examples=[0])
    bad: int = Field(description="Samples that could not be read.", examples=[0])
    bad_samples: list[str] = Field(description="Up to 100 a rank and 1,000 in all, with causes.", examples=[[]])
    behind: list[int] = Field(description="The ranks that have not come as far as the foremost.", examples=[[]])
    ranks: list[RankReport] = Field(description="Empty if nobody has begun it, or its report is no longer kept.")

    @classmethod
    def of(cls, epoch: pb.Epoch) -> Self:
        """The same as gRPC gives."""
        ranks = [
            RankReport(
                rank=rank,
                first_step=record.first_step,
                step=record.step,
                finished=record.finished,
                delivered=record.delivered,
                filler=record.filler,
                bad=record.bad_count,
            )
            for rank, record in sorted(epoch.ranks.items())
        ]
        return cls(
            epoch=epoch.epoch,
            seed=epoch.seed,
            finished=epoch.finished,
            delivered=epoch.delivered,
            filler=epoch.filler,
            dropped=epoch.dropped,
            bad=epoch.bad_count,
            bad_samples=list(epoch.bad),
            behind=list(epoch.behind),
            ranks=ranks,
        )


class RankSamples(BaseModel):
    """One rank's samples, in the order of its batch."""

    rank: int = Field(examples=[0])
    ids: list[int] = Field(description="In their dataset; in a zip, in the first.", examples=[[41, 7]])
    positions: list[int] = Field(description="In the view.", examples=[[41, 7]])
    valid: list[bool] = Field(description="False for filler.", examples=[[True, True]])
    sources: list[int] = Field(description="In a mix, the source of each.", examples=[[]])


class StepInfo(BaseModel):
    """The samples of a step, for up to 256 ranks."""

    ranks: list[RankSamples]
    next_rank: int | None = Field(description="The `first_rank` that gives the rest, if any.", examples=[None])

    @classmethod
    def of(cls, step: pb.Step) -> Self:
        """The same as gRPC gives."""
        ranks = [
            RankSamples(
                rank=each.rank,
                ids=list(each.ids),
                positions=list(each.positions),
                valid=list(each.valid),
                sources=list(each.sources),
            )
            for each in step.ranks
        ]
        return cls(ranks=ranks, next_rank=step.next_rank or None)
