"""The routes of jobs."""

from typing import Annotated

from fastapi import APIRouter, Path, Query

from shardfeed.v1 import jobs_pb2 as pb
from shardfeed_services.coordinator.jobs.membership import MAX_EPOCH, MAX_WORLD_SIZE
from shardfeed_services.coordinator.jobs.service import Jobs
from shardfeed_services.coordinator.rest.describe import describe_job
from shardfeed_services.coordinator.rest.job_models import EpochInfo, JobInfo, StepInfo
from shardfeed_services.coordinator.rest.paging import Page, Paging

Name = Annotated[str, Path(examples=["resnet"])]
Number = Annotated[int, Path(ge=0, le=MAX_EPOCH, examples=[0])]


def job_routes(jobs: Jobs) -> APIRouter:
    """The routes under /v1/jobs."""
    router = APIRouter(prefix="/v1/jobs", tags=["jobs"])

    @router.get("")
    def list_jobs(window: Paging) -> Page[JobInfo]:
        """Every job that has not expired, in order of name."""
        page = window.of(sorted(jobs.store.names()), lambda name: name)
        found = (jobs.store.find(name)[0] for name in page.items)
        items = [describe_job(jobs, stored) for stored in found if stored]
        return Page(items=items, total=page.total, next_offset=page.next_offset)

    @router.get("/{name}")
    def get_job(name: Name) -> JobInfo:
        """One job, and how each of its ranks is doing."""
        return describe_job(jobs, jobs.store.get(name))

    @router.delete("/{name}", status_code=204)
    def delete_job(name: Name) -> None:
        """Forgets a job and its record. It stops nothing: ranks that still run join again, with the same seed."""
        jobs.membership.delete(name)

    @router.get("/{name}/epochs/{epoch}")
    def get_epoch(name: Name, epoch: Number) -> EpochInfo:
        """The seed of any epoch, past or future, and the report of a recent one."""
        return EpochInfo.of(jobs.record.epoch(jobs.store.get(name).job, epoch))

    @router.get("/{name}/epochs/{epoch}/steps/{step}")
    def get_step(
        name: Name,
        epoch: Number,
        step: Number,
        first_rank: Annotated[int, Query(ge=0, lt=MAX_WORLD_SIZE, description="The first rank to give.")] = 0,
    ) -> StepInfo:
        """The samples of any step, past or future, by rank."""
        request = pb.StepRequest(job=name, epoch=epoch, step=step, first_rank=first_rank)
        return StepInfo.of(jobs.record.step(request))

    return router
