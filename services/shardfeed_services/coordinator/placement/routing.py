"""The current routes of each dataset. Every rank polls for them, so a poll costs one Redis command."""

from __future__ import annotations

import functools
import hashlib
import threading
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel

from shardfeed.errors import UnavailableError
from shardfeed.v1.coordinator_pb2 import Routes
from shardfeed.v1.dataset_pb2 import Dataset
from shardfeed_services.coordinator.placement.assignment import Cell, assign
from shardfeed_services.coordinator.store.database import Database
from shardfeed_services.coordinator.store.datasets import Datasets, assignment_key
from shardfeed_services.coordinator.store.workers import REVISION, Workers

# How late a lapsed lease may be noticed. Every other change shows at once, through the revision.
_FRESH_SECONDS = 0.5


@dataclass(frozen=True)
class DatasetRoutes:
    """A dataset's routes, by cell."""

    cells: list[Cell]
    messages: list[Routes]
    conflicts: tuple[str, ...]  # files that a worker has, but with other content than was registered
    assigned: Counter[str]  # shards, by worker
    unreadable: int  # shards with no live worker


class _Decision(BaseModel):
    """The assignment that all coordinators give out, with a hash of what it was made from."""

    inputs: str = ""
    cells: list[Cell] = []


def source_spans(dataset: Dataset) -> tuple[list[int], list[int]]:
    """For each shard, the positions of its first source and of the one after its last."""
    ends = np.cumsum([source.count for source in dataset.sources], dtype=np.int64)
    first = np.searchsorted(ends, [shard.start for shard in dataset.shards], side="right")
    last = np.searchsorted(ends, [shard.end for shard in dataset.shards], side="left")
    return first.tolist(), (last + 1).tolist()


def readable_shards(dataset: Dataset, held: Sequence[Sequence[int]]) -> list[frozenset[int]]:
    """For each of several lists of source positions, the shards that lie wholly within those sources."""
    first, end = source_spans(dataset)
    needed = np.array([source.count > 0 for source in dataset.sources], bool)
    found = []
    for positions in held:
        lacking = np.concatenate([[0], np.cumsum(needed & ~np.isin(np.arange(len(needed)), positions))])
        found.append(frozenset(np.flatnonzero(lacking[first] == lacking[end]).tolist()))
    return found


class Routing:
    """Tables are worked out again only when a worker comes, goes, is drained or prepares something."""

    def __init__(self, db: Database, datasets: Datasets, workers: Workers) -> None:
        self._db = db
        self._datasets = datasets
        self._workers = workers
        self._lock = threading.Lock()  # so that a change is worked out by one caller, not by every rank
        self._live = functools.lru_cache(1)(self._read_live)
        self._tables: dict[str, DatasetRoutes] = {}
        self._made_for: object = None  # the revision and the live workers

    def table(self, dataset_id: str) -> DatasetRoutes:
        """The routes of one version of a dataset."""
        revision = self._db.get(REVISION)
        self._datasets.get(dataset_id)
        with self._lock:
            now = revision, self._live(revision, time.monotonic() // _FRESH_SECONDS)
            if now != self._made_for:
                self._tables, self._made_for = {}, now
            if dataset_id not in self._tables:
                self._tables[dataset_id] = self._work_out(dataset_id)
            return self._tables[dataset_id]

    def routes(self, dataset_id: str, rank: int) -> Routes:
        """What one rank is told."""
        table = self.table(dataset_id)
        if table.unreadable and self._datasets.recovering():
            # The routes that the caller has are better than these.
            raise UnavailableError("Redis has lost its data, and the workers are still reporting what they hold")
        return table.messages[rank % len(table.messages)]

    def _read_live(self, *_cache_key: object) -> tuple[tuple[str, str, str], ...]:
        return tuple((it.id, it.instance, it.state) for it in self._workers.all() if it.up)

    def _work_out(self, dataset_id: str) -> DatasetRoutes:
        dataset = self._datasets.get(dataset_id)
        workers = {it.id: it for it in self._workers.all() if it.up}
        holdings = self._workers.holdings(dataset_id, workers.values())
        shards = readable_shards(dataset, [list(it.sources) for it in holdings.values()])
        readable = {name: held for name, held in zip(holdings, shards, strict=True) if held}
        cells = self._decide(dataset, readable, [name for name in readable if workers[name].state == "drained"])
        complete = {
            it for it in readable if len(readable[it]) == len(dataset.shards) and workers[it].state != "drained"
        }
        conflicts = tuple(f"{name}: {line}" for name, holding in holdings.items() for line in holding.conflicts)
        messages = []
        for routes in (cell.routes for cell in cells):
            position = {name: at for at, name in enumerate(sorted({name for it in routes for name in it.workers}))}
            messages.append(
                Routes(
                    workers=[
                        Routes.Worker(id=name, address=workers[name].address, complete=name in complete)
                        for name in position
                    ],
                    shards=[Routes.Route(workers=[position[name] for name in route.workers]) for route in routes],
                    conflict=conflicts[0] if conflicts else None,
                )
            )
        assigned = Counter(route.workers[0] for cell in cells for route in cell.routes if route.workers)
        return DatasetRoutes(cells, messages, conflicts, assigned, sum(not route.workers for route in cells[0].routes))

    def _decide(self, dataset: Dataset, readable: dict[str, frozenset[int]], drained: list[str]) -> list[Cell]:
        """The first coordinator to see a change moves the shards, and the others take its word."""
        key, sizes = assignment_key(dataset.id), [shard.end - shard.start for shard in dataset.shards]
        inputs = hashlib.sha256(repr([drained, {it: sorted(readable[it]) for it in readable}]).encode()).hexdigest()

        def attempt(change: Database) -> list[Cell]:
            decision = _Decision.model_validate_json(change.get(key) or "{}")
            if decision.inputs != inputs:
                decision = _Decision(
                    inputs=inputs, cells=assign(sizes, readable, drained, dataset.name, decision.cells)
                )
                change.multi()
                change.set(key, decision.model_dump_json())
            return decision.cells

        return list(self._db.transaction(attempt, key, value_from_callable=True))
