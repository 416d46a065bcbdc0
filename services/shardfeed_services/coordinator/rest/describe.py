"""Turns the coordinator's state into the REST API's models."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable

from shardfeed.schema.notes import notes_on
from shardfeed.v1.dataset_pb2 import Dataset, Field
from shardfeed_services.coordinator.placement.routing import source_spans
from shardfeed_services.coordinator.rest.models import DatasetInfo, FieldInfo, ShardInfo, WorkerInfo
from shardfeed_services.coordinator.state import State
from shardfeed_services.coordinator.store.workers import Worker

_SOME = 10


def describe_dataset(state: State, dataset_id: str, classes: int | None = _SOME) -> DatasetInfo:
    """A version of a dataset, with that many class names for each label, or all."""
    dataset, table = state.datasets.get(dataset_id), state.routing.table(dataset_id)
    fields = [
        {
            "name": field.name,
            "kind": Field.Kind.Name(field.kind).lower(),
            "dtype": field.dtype or None,
            "shape": list(field.shape) if field.kind == Field.ARRAY else None,
            "class_count": len(field.classes),
            "classes": field.classes[:classes],
            "bytes": field.total_bytes,
        }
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
        fields=[FieldInfo.model_validate(field) for field in fields],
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
