"""Admits ranks to jobs, takes their reports, and tells them when they are out of step."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Collection, Mapping
from functools import partial

import numpy as np

from shardfeed.cluster.client import Cluster
from shardfeed.errors import BusyError, ConflictError, LimitError
from shardfeed.hashing import epoch_seeds
from shardfeed.job import wire
from shardfeed.limits import BOTTLENECKS
from shardfeed.v1 import jobs_pb2 as pb
from shardfeed.views.wire import references
from shardfeed_services.coordinator.jobs import lockstep, tenure
from shardfeed_services.coordinator.jobs.store import Change, JobStore, StoredJob, epochs_kept

MAX_JOBS = 10_000
MAX_WORLD_SIZE = 65_536
MAX_EPOCH = 2**63 - 1
_MAX_JOIN_BYTES = 1 << 20
_MAX_SEEDS = 16_384
_MAX_MEMBER_LENGTH = 64
_MAX_MEASURE = 1e15
# Judging reads every rank. Up to this many, each report is judged; beyond, one report a second.
_SMALL_WORLD = 32


class Membership:
    """Every change to a job."""

    def __init__(self, store: JobStore, cluster: Callable[[], Cluster], max_jobs: int) -> None:
        self._store = store
        self._cluster = cluster
        self._max_jobs = max_jobs

    def join(self, request: pb.JoinRequest) -> pb.JoinReply:
        """Admits a rank, making the job if need be."""
        _check_join(request)
        settings = dict(request.settings) or wire.settings_of(*wire.open_job(self._cluster(), request))
        job, ticket = self._store.change(request.name, lambda change: self._admit(change, request, settings))
        return pb.JoinReply(
            seed=job.seed,
            ticket=ticket,
            epochs_kept=epochs_kept(job.order.world_size),
            epoch_seeds=_seeds(job, 0, wire.SEED_BLOCK),
            ranks_joined=self._store.ranks_joined(job),
        )

    def seeds(self, request: pb.EpochSeedsRequest) -> pb.EpochSeeds:
        """Issues epoch seeds."""
        if request.count > _MAX_SEEDS or request.first + request.count - 1 > MAX_EPOCH:
            raise LimitError(
                f"asked for {request.count} seeds from epoch {request.first}; expected at most {_MAX_SEEDS}, "
                "of epochs below 2^63"
            )
        job = self._store.get(request.job, request.run).job
        return pb.EpochSeeds(seeds=_seeds(job, request.first, request.count))

    def report(self, request: pb.ReportRequest) -> pb.ReportReply:
        """Records a rank's progress, and judges the job."""
        status = request.status
        if not status.ticket.run:
            raise ValueError("the report has no ticket; send the one that Join gave")
        stored = self._store.get(request.job, status.ticket.run)
        job = stored.job
        _check_rank(status.ticket.rank, job.order.world_size, status.ticket.member)
        _bound_report(request, epochs_kept(job.order.world_size))
        status.seen = stored.now
        if request.HasField("offset"):
            self._store.change(job.name, partial(self._move, request))
        joined = self._store.ranks_joined(job) if request.visit else self._store.report(stored, status, request.epochs)
        reply = pb.ReportReply(ranks_joined=joined)
        verdict = self._judge(job, status if request.visit else None) if joined > 1 else None
        if verdict and lockstep.contemporaries(verdict.culprit, status):
            reply.conflict = verdict.reason
        return reply

    def delete(self, name: str) -> None:
        """Forgets a job. A rank that still runs joins it again."""
        self._store.change(name, lambda change: change.remove(self._store.get(name).job))

    def _admit(self, change: Change, request: pb.JoinRequest, settings: Mapping[str, str]) -> tuple[pb.Job, pb.Ticket]:
        stored, now = self._store.find(request.name)
        held_seed = request.held_seed if request.HasField("held_seed") else None
        silent = not request.member
        seed = held_seed
        if stored is None:
            self._make_room()
        else:
            mismatch = tenure.mismatch(stored.job, settings, request.rank, held_seed)
            if self._starts_afresh(stored, request, mismatch or tenure.other_data(stored.job, request)):
                if not mismatch and not request.generated_name:  # restarted on a copy of its data
                    seed = stored.job.seed
                change.remove(stored.job)
                stored = None
        job = stored.job if stored else _new_job(request, settings, seed, now)
        if moved := request.HasField("offset") and request.offset != job.offset:
            job.offset.CopyFrom(request.offset)
        if stored is None or moved or (silent and not stored.silent):
            change.put(job, silent or bool(stored and stored.silent), now)
        ticket = pb.Ticket(run=job.run, rank=request.rank, member=request.member, joined=now)
        if stored and (before := self._store.rank(job, request.rank)):
            ticket.successor = True
            trained = any(wire.trains(stretch, lockstep.SLACK_STEPS) for stretch in before.stretches)
            ticket.follows = before.seen if trained else before.ticket.follows
        if held_seed is not None:
            # It began before the job was lost, so there is no telling with whom.
            ticket.follows = now
        change.touch(job, now, pb.RankStatus(ticket=ticket, seen=now))
        return job, ticket

    def _move(self, request: pb.ReportRequest, change: Change) -> None:
        stored = self._store.get(request.job, request.status.ticket.run)
        if stored.job.offset != request.offset:
            stored.job.offset.CopyFrom(request.offset)
            change.put(stored.job, stored.silent, stored.now)

    def _starts_afresh(self, stored: StoredJob, request: pb.JoinRequest, difference: str | None) -> bool:
        """Whether the job is over and the newcomer takes its name. Raises if it can neither do so nor join."""
        if difference is None:
            draws = request.generated_name and request.order.draw_seed and not request.HasField("held_seed")
            job = stored.job
            if not draws or self._store.ranks_joined(job) < job.order.world_size:
                return False
            return tenure.is_spent(stored.now, job.order.world_size, self._store.ranks(job).values())
        asked = self._store.first_asked(request, stored.now)
        ranks, grows = self._store.ranks(stored.job), stored.job.order.world_size == 1 < request.order.world_size
        outcome = tenure.contest(stored.now, asked, request.rank, ranks, stored.silent_seen, grows)
        if outcome is tenure.Contest.WAIT:
            raise BusyError(f"waiting to see whether job {request.name!r} still runs, since {difference}")
        self._store.forget_asking(request)
        if outcome is tenure.Contest.REFUSE:
            raise ConflictError(
                f"rank {request.rank} cannot join the running job {request.name!r}: {difference}. "
                "Give every rank the same settings, or give this loader a job name of its own"
            )
        return True

    def _make_room(self) -> None:
        if self._store.count() < self._max_jobs:
            return
        for name, stored, ranks in self._store.oldest_first():
            if not _runs(stored, ranks) and self._store.change(name, partial(self._evict, name)):
                return
        if self._store.count() >= self._max_jobs:
            raise LimitError(f"the limit of {self._max_jobs} running jobs is reached; close loaders that are done with")

    def _evict(self, name: str, change: Change) -> bool:
        stored, _ = self._store.find(name)
        if stored and _runs(stored, self._store.ranks(stored.job).values()):
            return False
        change.remove(stored.job if stored else pb.Job(name=name))
        return True

    def _judge(self, job: pb.Job, visitor: pb.RankStatus | None) -> pb.Verdict | None:
        filed_under = pb.Job(run=f"{job.run}:visits") if visitor else job
        if job.order.world_size > _SMALL_WORLD and not self._store.claim_judgement(filed_under):
            return self._store.verdict(filed_under)
        ranks = self._store.ranks(job)
        if visitor:
            ranks = {rank: status for rank, status in ranks.items() if status.loaders < visitor.loaders}
            ranks[visitor.ticket.rank] = visitor
        verdict = lockstep.judge(job.name, ranks.values())
        self._store.set_verdict(filed_under, verdict)
        return verdict


def _runs(stored: StoredJob | None, ranks: Collection[pb.RankStatus]) -> bool:
    return stored is not None and tenure.is_running(stored.now, ranks, stored.silent_seen)


def _seeds(job: pb.Job, first: int, count: int) -> list[int]:
    seeds: list[int] = epoch_seeds(job.seed, np.arange(count, dtype=np.uint64) + np.uint64(first)).tolist()
    return seeds


def _new_job(request: pb.JoinRequest, settings: Mapping[str, str], held_seed: int | None, now: float) -> pb.Job:
    job = pb.Job(
        name=request.name,
        view=request.view,
        order=request.order,
        run=secrets.token_hex(8),
        settings=settings,
        created=now,
    )
    if job.order.draw_seed:
        # 53 bits pass unharmed through any JSON reader.
        job.order.seed = secrets.randbits(53) if held_seed is None else held_seed
        job.order.draw_seed = False
    job.seed = job.order.seed
    return job


def _check_join(request: pb.JoinRequest) -> None:
    wire.check_name(request.name)
    if request.order.world_size > MAX_WORLD_SIZE:
        raise LimitError(f"world_size is {request.order.world_size}; a job has at most {MAX_WORLD_SIZE} ranks")
    if request.ByteSize() > _MAX_JOIN_BYTES:
        raise LimitError(f"the job's description takes {request.ByteSize()} bytes; the limit is {_MAX_JOIN_BYTES}")
    references(request.view)
    _check_rank(request.rank, request.order.world_size, request.member)


def _check_rank(rank: int, world_size: int, member: str) -> None:
    if rank >= world_size:
        raise ValueError(f"rank is {rank} and world_size is {world_size}; ranks run from 0 to world_size - 1")
    if len(member) > _MAX_MEMBER_LENGTH:
        raise ValueError(f"member has {len(member)} characters; expected at most {_MAX_MEMBER_LENGTH}")


def _bound_report(request: pb.ReportRequest, kept: int) -> None:
    """Cuts a report down to what is stored, so that neither Redis nor a metric's labels grow with what is sent."""
    status = request.status
    request.DiscardUnknownFields()
    del status.stretches[wire.STRETCHES_LISTED :]
    if status.bottleneck not in BOTTLENECKS:
        status.bottleneck = ""
    for name in ("wait_seconds", "samples_per_second", "wait_share"):
        if not 0 <= getattr(status, name) < _MAX_MEASURE:
            status.ClearField(name)
    del request.epochs[:-kept]
    for record in request.epochs:
        if record.bad:
            record.bad[:] = [cause[: wire.BAD_TEXT_LENGTH] for cause in record.bad[: wire.BAD_LISTED]]
