"""/v1/datasets and /v1/views."""

from collections import deque
from typing import Annotated

import anyio
from fastapi import APIRouter, Path, Query

from shardfeed.errors import NotFoundError
from shardfeed.v1.dataset_pb2 import Dataset, Origin
from shardfeed.views.wire import references
from shardfeed_services.coordinator.registration.flights import MAX_REGISTRATIONS
from shardfeed_services.coordinator.rest.describe import describe_dataset, shard_describer
from shardfeed_services.coordinator.rest.models import DatasetInfo, Registration, ShardInfo, ViewInfo
from shardfeed_services.coordinator.rest.paging import Page, Paging
from shardfeed_services.coordinator.rest.preview import Preview, Previews
from shardfeed_services.coordinator.state import State

Name = Annotated[str, Path(examples=["cifar"])]


def dataset_routes(state: State) -> APIRouter:
    """The routes, on this coordinator."""
    router = APIRouter(prefix="/v1", tags=["datasets"])
    previews = Previews(state.cluster)
    # Work that waits on workers has threads of its own, so that it never holds up the other routes.
    slow = anyio.CapacityLimiter(2 * MAX_REGISTRATIONS)

    def latest(name: str) -> Dataset:
        if not (entry := state.datasets.entry(name)) or not entry.dataset:
            state.datasets.lookup(name)
            raise NotFoundError(f"{name!r} is a saved view, not a dataset; see /v1/views")
        return state.datasets.get(entry.dataset)

    @router.post("/datasets")
    async def register_dataset(body: Registration) -> DatasetInfo:
        """Scans the data on the workers, and answers when it can be read. Safe to repeat."""

        def register() -> DatasetInfo:
            origin = Origin(paths=[body.path] if isinstance(body.path, str) else body.path, format=body.format)
            origin.options.update(body.options)
            (reply,) = deque(state.flights.register(origin, body.name or ""), maxlen=1)
            return describe_dataset(state, reply.dataset.id, classes=None)

        return await anyio.to_thread.run_sync(register, limiter=slow, abandon_on_cancel=True)

    @router.get("/datasets")
    def list_datasets(window: Paging) -> Page[DatasetInfo]:
        """The latest version of each dataset, in order of name."""
        return window.of(list(state.datasets.latest().values()), lambda it: describe_dataset(state, it))

    @router.get("/datasets/{name}")
    def get_dataset(name: Name) -> DatasetInfo:
        """The latest version of a dataset."""
        return describe_dataset(state, latest(name).id, classes=None)

    @router.delete("/datasets/{name}", status_code=204)
    def delete_dataset(
        name: Name, force: Annotated[bool, Query(description="Even if a job or a saved view reads it.")] = False
    ) -> None:
        """Deletes every version. The workers stop serving them and drop their indexes; the data is not touched."""
        latest(name)
        state.delete_dataset(name, force)

    @router.get("/datasets/{name}/shards")
    def list_shards(
        name: Name, window: Paging, rank: Annotated[int, Query(ge=0, description="Picks the cell.")] = 0
    ) -> Page[ShardInfo]:
        """The shards, each with its worker and the reason for that choice."""
        dataset = latest(name)
        return window.of(range(len(dataset.shards)), shard_describer(state, dataset, rank))

    @router.get("/datasets/{name}/preview")
    async def preview_dataset(name: Name) -> Preview:
        """Histograms, thumbnails and text from a fixed random sample."""
        return await anyio.to_thread.run_sync(lambda: previews.of(latest(name)), limiter=slow, abandon_on_cancel=True)

    @router.get("/views")
    def list_views(window: Paging) -> Page[ViewInfo]:
        """The saved views, in order of name."""
        views = state.datasets.views()
        return window.of(list(views), lambda name: ViewInfo(name=name, datasets=sorted(references(views[name])[0])))

    @router.delete("/views/{name}", status_code=204)
    def delete_view(name: Annotated[str, Path(examples=["cifar-train"])]) -> None:
        """Deletes a saved view. Jobs that read it go on."""
        if name not in state.datasets.views():
            raise NotFoundError(f"there is no saved view named {name!r}; GET /v1/views lists them")
        state.datasets.delete(name)

    return router
