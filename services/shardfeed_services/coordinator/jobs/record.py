"""Answers questions about jobs: what they read, how each epoch went, and which samples a step holds."""

from __future__ import annotations

from collections.abc import Callable
from itertools import islice
from threading import Event

import numpy as np
from cachetools import FIFOCache, cached

from shardfeed.arrays import Ints
from shardfeed.cluster.client import Cluster
from shardfeed.errors import NotFoundError
from shardfeed.hashing import epoch_seed
from shardfeed.job.wire import offset_of, open_job
from shardfeed.loader.pipeline import ReadLengths, open_plan
from shardfeed.order.steps import Steps
from shardfeed.v1 import jobs_pb2 as pb
from shardfeed.views.base import View
from shardfeed_services.coordinator.jobs import lockstep, tenure
from shardfeed_services.coordinator.jobs.membership import MAX_EPOCH
from shardfeed_services.coordinator.jobs.store import JobStore, StoredJob
from shardfeed_services.coordinator.read_limit import READ_SECONDS, ReadLimit

_BAD_LISTED = 1000
_RANKS_A_PAGE = 256
_IDS_A_PAGE = 1 << 17
_MAX_COUNT = 2**64 - 1


class Record:
    """Reads only."""

    def __init__(self, store: JobStore, cluster: Callable[[], Cluster]) -> None:
        self._store = store
        self._cluster = cluster
        self._read_limit = ReadLimit("steps")

    def running(self) -> list[StoredJob]:
        """The jobs that some rank seems to be in still, the latest first."""
        return [
            stored
            for stored in self._store.recent(tenure.SILENT_SECONDS)
            if (stored.silent or stored.now - stored.seen < tenure.QUIET_SECONDS)
            and tenure.is_running(stored.now, self._store.ranks(stored.job).values(), stored.silent_seen)
        ]

    def epoch(self, job: pb.Job, epoch: int) -> pb.Epoch:
        """An epoch's seed, and what the ranks have reported of it."""
        world_size = job.order.world_size
        seed = _seed(job, epoch)
        records = self._store.epoch(job, epoch + job.offset.epochs, range(world_size))
        for record in records.values():
            record.epoch = epoch
        totals = {
            name: min(sum(getattr(record, name) for record in records.values()), _MAX_COUNT)
            for name in ("delivered", "filler", "bad_count")
        }
        return pb.Epoch(
            epoch=epoch,
            seed=seed,
            delivered=totals["delivered"],
            filler=totals["filler"],
            bad_count=totals["bad_count"],
            dropped=max((record.dropped for record in records.values()), default=0),
            bad=islice((cause for record in records.values() for cause in record.bad), _BAD_LISTED),
            behind=lockstep.behind(world_size, records),
            finished=sum(record.finished for record in records.values()) == world_size,
            ranks=records,
        )

    def step(self, request: pb.StepRequest) -> pb.Step:
        """Plans one step again, as each rank does."""
        job = self._store.get(request.job).job
        world_size = job.order.world_size
        if request.first_rank >= world_size:
            raise ValueError(f"first_rank is {request.first_rank}; expected 0 to {world_size - 1}")
        seed = _seed(job, request.epoch)
        view, order = open_job(self._cluster(), job)
        plan = open_plan(self._cluster(), view, order, offset_of(job), READ_SECONDS, Event(), self._limited)
        cursor = plan.seek(request.epoch, request.step, seed)
        step, ids = pb.Step(), 0
        for rank in range(request.first_rank, world_size):
            if len(step.ranks) == _RANKS_A_PAGE or ids >= _IDS_A_PAGE:
                step.next_rank = rank
                break
            block = next(plan.steps(cursor, rank, seed), None)
            if block is None:
                raise NotFoundError(f"epoch {request.epoch} has steps 0 to {request.step - 1}, so no {request.step}")
            step.ranks.append(_samples(view, rank, block[:1]))
            ids += len(step.ranks[-1].ids)
        return step

    def _limited(self, read: ReadLengths) -> ReadLengths:
        """Every rank plans the same window, so the workers are asked for it once."""

        @cached(FIFOCache(4), key=lambda field, positions: (field, positions.tobytes()))
        def lengths(field: str, positions: Ints) -> Ints:
            with self._read_limit:
                return read(field, positions)

        return lengths


def _seed(job: pb.Job, epoch: int) -> int:
    if epoch > (most := MAX_EPOCH - job.offset.epochs):
        raise ValueError(f"epoch is {epoch}; expected at most {most}")
    return epoch_seed(job.seed, epoch + job.offset.epochs)


def _samples(view: View, rank: int, step: Steps) -> pb.Step.Rank:
    ids, sources = np.empty((2, len(step.positions)), np.int64)
    for part in view.resolve(step.positions):
        rows = slice(None) if part.rows is None else part.rows
        ids[rows], sources[rows] = part.ids[0], part.branch
    return pb.Step.Rank(
        rank=rank,
        ids=ids.tolist(),
        positions=step.positions.tolist(),
        valid=step.valid.tolist(),
        sources=sources.tolist() if view.mixed else [],
    )
