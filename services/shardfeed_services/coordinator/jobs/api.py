"""Jobs over gRPC and REST."""

from collections.abc import Callable
from typing import Annotated

import grpc
import redis
from fastapi import APIRouter, Path, Query

from shardfeed.cluster.client import Cluster
from shardfeed.v1 import jobs_pb2 as pb
from shardfeed.v1 import jobs_pb2_grpc
from shardfeed.views.wire import references
from shardfeed_services.coordinator.jobs.membership import MAX_EPOCH, MAX_JOBS, MAX_WORLD_SIZE, Membership
from shardfeed_services.coordinator.jobs.models import EpochInfo, JobInfo, StepInfo
from shardfeed_services.coordinator.jobs.record import Record
from shardfeed_services.coordinator.jobs.store import JobStore, StoredJob
from shardfeed_services.coordinator.rest.paging import Page, Paging

_SUMMARIES = 100
_ENDED_SUMMARIES = 10

Name = Annotated[str, Path(examples=["resnet"])]
Number = Annotated[int, Path(ge=0, le=MAX_EPOCH, examples=[0])]


class Jobs(jobs_pb2_grpc.JobsServicer):
    """The Jobs service. `cluster` reads views and lengths as any client does."""

    def __init__(self, redis: redis.Redis, cluster: Callable[[], Cluster], max_jobs: int = MAX_JOBS) -> None:
        self._store = JobStore(redis)
        self._membership = Membership(self._store, cluster, max_jobs)
        self._record = Record(self._store, cluster)

    def add_to(self, server: grpc.Server) -> None:
        """Serves the calls of jobs.proto."""
        jobs_pb2_grpc.add_JobsServicer_to_server(self, server)

    def Join(self, request: pb.JoinRequest, context: object) -> pb.JoinReply:
        return self._membership.join(request)

    def GetEpochSeeds(self, request: pb.EpochSeedsRequest, context: object) -> pb.EpochSeeds:
        return self._membership.seeds(request)

    def Report(self, request: pb.ReportRequest, context: object) -> pb.ReportReply:
        return self._membership.report(request)

    def GetJob(self, request: pb.JobRef, context: object) -> pb.Job:
        job = self._store.get(request.name).job
        job.ranks_joined = self._store.ranks_joined(job)
        return job

    def GetEpoch(self, request: pb.EpochRef, context: object) -> pb.Epoch:
        stored = self._store.get(request.job)
        self._store.report(stored)
        return self._record.epoch(stored.job, request.epoch)

    def GetStep(self, request: pb.StepRequest, context: object) -> pb.Step:
        return self._record.step(request)

    def router(self) -> APIRouter:
        """The routes under /v1/jobs."""
        router = APIRouter(prefix="/v1/jobs", tags=["jobs"])

        @router.get("")
        def list_jobs(window: Paging) -> Page[JobInfo]:
            """Every job that has not expired, in order of name."""
            page = window.of(sorted(self._store.names()), lambda name: name)
            found = (self._store.find(name)[0] for name in page.items)
            items = [self._describe(stored) for stored in found if stored]
            return Page(items=items, total=page.total, next_offset=page.next_offset)

        @router.get("/{name}")
        def get_job(name: Name) -> JobInfo:
            """One job, and how each of its ranks is doing."""
            return self._describe(self._store.get(name))

        @router.delete("/{name}", status_code=204)
        def delete_job(name: Name) -> None:
            """Forgets a job and its record. It stops nothing: ranks that still run join again, with the same seed."""
            self._membership.delete(name)

        @router.get("/{name}/epochs/{epoch}")
        def get_epoch(name: Name, epoch: Number) -> EpochInfo:
            """The seed of any epoch, past or future, and the report of a recent one."""
            return EpochInfo.of(self._record.epoch(self._store.get(name).job, epoch))

        @router.get("/{name}/epochs/{epoch}/steps/{step}")
        def get_step(
            name: Name,
            epoch: Number,
            step: Number,
            first_rank: Annotated[int, Query(ge=0, lt=MAX_WORLD_SIZE, description="The first rank to give.")] = 0,
        ) -> StepInfo:
            """The samples of any step, past or future, by rank."""
            request = pb.StepRequest(job=name, epoch=epoch, step=step, first_rank=first_rank)
            return StepInfo.of(self._record.step(request))

        return router

    def summaries(self) -> list[JobInfo]:
        """Up to 100 running jobs, by name, and then the few that ended last."""
        running = {stored.job.name: stored for stored in self._record.running()[:_SUMMARIES]}
        ended = [name for name in reversed(self._store.names()) if name not in running][:_ENDED_SUMMARIES]
        jobs = [*(running[name] for name in sorted(running)), *(self._store.find(name)[0] for name in ended)]
        return [self._describe(stored) for stored in jobs if stored]

    def datasets_in_use(self) -> set[str]:
        """The ids of the datasets that running jobs read."""
        return {dataset for stored in self._record.running() for dataset in references(stored.job.view)[0]}

    def arrays_in_use(self) -> set[str]:
        """The digests of the arrays that running jobs refer to."""
        jobs = [stored.job for stored in self._record.running()]
        return {digest for job in jobs for digest in (*references(job.view)[1], job.order.weights) if digest}

    def _describe(self, stored: StoredJob) -> JobInfo:
        return JobInfo.of(stored, self._store.ranks(stored.job), self._store.verdict(stored.job))
