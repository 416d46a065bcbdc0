"""/v1/workers."""

from typing import Annotated

from fastapi import APIRouter, Path

from shardfeed_services.coordinator.rest.describe import worker_describer
from shardfeed_services.coordinator.rest.models import WorkerInfo
from shardfeed_services.coordinator.rest.paging import Page, Paging
from shardfeed_services.coordinator.state import State

Id = Annotated[str, Path(examples=["w0"])]


def worker_routes(state: State) -> APIRouter:
    """The routes, on this coordinator."""
    router = APIRouter(prefix="/v1/workers", tags=["workers"])

    @router.get("")
    def list_workers(window: Paging) -> Page[WorkerInfo]:
        """Every worker that has reported and has not been forgotten, in order of id."""
        return window.of(state.workers.all(), worker_describer(state))

    @router.get("/{id}")
    def get_worker(id: Id) -> WorkerInfo:
        """One worker."""
        return worker_describer(state)(state.workers.get(id))

    @router.delete("/{id}", status_code=204)
    def forget_worker(id: Id) -> None:
        """Forgets a worker that is gone for good, so that registrations no longer wait for its files."""
        state.workers.forget(id, state.datasets.ids())

    @router.post("/{id}/drain")
    def drain_worker(id: Id) -> WorkerInfo:
        """Moves a worker's shards to others. It keeps those that nobody else can read."""
        state.workers.set_drained(id, True)
        return get_worker(id)

    @router.delete("/{id}/drain")
    def undrain_worker(id: Id) -> WorkerInfo:
        """Gives a drained worker its share again."""
        state.workers.set_drained(id, False)
        return get_worker(id)

    return router
