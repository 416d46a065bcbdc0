"""Records the datasets whose sources are pieces. They lie in no files, so every worker holds all of them."""

from __future__ import annotations

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from shardfeed.cluster.connection import Connection
from shardfeed.errors import DataError, LimitError, UnavailableError
from shardfeed.schema.pieces import DERIVED, PIECE_FORMATS
from shardfeed.v1.catalog_pb2 import Holding, PrepareRequest
from shardfeed.v1.catalog_pb2_grpc import CatalogStub
from shardfeed.v1.dataset_pb2 import Dataset, Origin, Source
from shardfeed_services.coordinator.registration.registrar import MAX_SOURCES
from shardfeed_services.coordinator.registration.sharding import cut_shards
from shardfeed_services.coordinator.registration.survey import POLL_SECONDS, WORK_SECONDS
from shardfeed_services.coordinator.store.clock import Timing
from shardfeed_services.coordinator.store.database import Database
from shardfeed_services.coordinator.store.datasets import Datasets
from shardfeed_services.coordinator.store.naming import Place, check_name, choose_name
from shardfeed_services.coordinator.store.workers import Worker, Workers
from shardfeed_services.merging import dataset_fingerprint, merge_fields


class PieceRecorder:
    """It takes no lock: callers that race make the same message, and so the same id."""

    def __init__(
        self, db: Database, datasets: Datasets, workers: Workers, connection: Connection, timing: Timing
    ) -> None:
        self._db = db
        self._datasets = datasets
        self._workers = workers
        self._connection = connection
        self._timing = timing

    def record(self, name: str, pieces: Sequence[Source]) -> Dataset:
        """The version of `name` that has these pieces. Workers prepare it each time, which mends what they lost."""
        dataset = _describe(name, pieces)
        place = Place.of(dataset.origin, dataset.origin.paths)
        while True:
            if self._datasets.recovering():
                raise UnavailableError("Redis has lost its data, and the workers are still reporting what they hold")
            _, before = choose_name(name, place, self._datasets.entry)
            latest = self._datasets.get(before.dataset) if before and before.dataset else None
            if latest and latest.sources == dataset.sources:
                change = self._db.pipeline()
                self._workers.note_holdings(change, self._prepare(latest))
                change.execute()
                return latest
            dataset.version, dataset.id = latest.version + 1 if latest else 1, ""
            dataset.id = self._datasets.new_id(dataset)
            with self._datasets.pending(dataset.id):
                held = self._prepare(dataset)
                if self._datasets.commit(dataset, place, before, lambda it: self._workers.note_holdings(it, held)):  # noqa: B023
                    return dataset

    def _prepare(self, dataset: Dataset) -> list[tuple[Worker, Holding]]:
        """A worker that is away or fails now catches up by its heartbeat."""
        deadline = time.monotonic() + self._timing.patience
        while not (live := [it for it in self._workers.all() if it.up]):
            if time.monotonic() > deadline:
                raise UnavailableError("no worker is running; start one with `shardfeed worker`")
            time.sleep(POLL_SECONDS)

        def one(worker: Worker) -> tuple[Worker, Holding] | None:
            request = PrepareRequest(dataset=dataset, peers=[it.address for it in live if it is not worker])
            with suppress(UnavailableError), self._connection.at(worker.address, CatalogStub) as stub:
                return worker, stub.Prepare(request, timeout=WORK_SECONDS)
            return None

        with ThreadPoolExecutor(64, "prepare") as pool:
            held = list(filter(None, pool.map(one, live)))
        if not held:
            raise UnavailableError(f"no worker answered when asked to hold {dataset.name!r}")
        if all(holding.conflicts for _, holding in held):
            raise DataError(held[0][1].conflicts[0])
        return held


def _describe(name: str, pieces: Sequence[Source]) -> Dataset:
    """All but the id and the version."""
    check_name(name)
    formats = sorted({piece.format for piece in pieces})
    if len(formats) != 1 or formats[0] not in PIECE_FORMATS:
        raise ValueError(f"the pieces of {name!r} have the formats {formats}; expected one of {list(PIECE_FORMATS)}")
    if len(pieces) > MAX_SOURCES:
        raise LimitError(f"{name!r} has {len(pieces):,} pieces, but the limit is {MAX_SOURCES:,}; make it in parts")
    dataset = Dataset(name=name, origin=Origin(paths=[f"{formats[0]}:{name}"], format=formats[0]), sources=pieces)
    for number, source in enumerate(dataset.sources):
        source.path = f"piece {number} of {name}" if len(pieces) > 1 or source.format == DERIVED else name
    dataset.count = sum(piece.count for piece in pieces)
    dataset.fields.extend(merge_fields(dataset.sources, ()))
    dataset.fingerprint = dataset_fingerprint(pieces)
    dataset.shards.extend(cut_shards(pieces, [None] * len(pieces)))
    return dataset
