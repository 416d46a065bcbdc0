"""One rank's membership of a job."""

from __future__ import annotations

import contextlib
import copy
import logging
import os
import secrets
import time
from collections.abc import Callable, Sequence
from typing import Any, Self

from shardfeed.cluster.client import Cluster
from shardfeed.errors import ConflictError, NotFoundError
from shardfeed.job.identity import Member, expects_company, identify, why_apart
from shardfeed.job.ledger import Ledger, Tally
from shardfeed.job.ranks import Placement
from shardfeed.job.reporter import Reporter
from shardfeed.job.stats import Meter
from shardfeed.job.wire import SEED_BLOCK, bounded, check_name, settings_of, trains
from shardfeed.order.offset import Offset
from shardfeed.order.options import Order
from shardfeed.v1 import jobs_pb2, order_pb2
from shardfeed.v1.jobs_pb2_grpc import JobsStub
from shardfeed.views.base import View

logger = logging.getLogger("shardfeed")

_SEEDS_AHEAD = 3000
_BLOCKS_HELD = 4
# The first few ends of an epoch are reported at once, so that a job which is over within a second is still checked.
_PROMPT_FINISHES = 8
# Rank 0 is the one that programs single out, and the one that others wait for while it writes a checkpoint.
_ALONE_SECONDS_RANK_0 = 20.0
_ALONE_SECONDS = 60.0


class Job:
    """Joins a job, holds its epoch seeds, and reports progress from a thread of its own.

    Only joining, and an epoch far from any asked for before, need the coordinator. A forked child gets the same seeds
    and reports nothing: the rank is still its parent. Callers number epochs as the loader does, from its offset, and
    the ledger as the stream does.
    """

    def __init__(
        self,
        cluster: Cluster,
        view: View,
        order: Order,
        offset: Offset,
        placement: Placement,
        name: str | None,
        timeout: float,
    ) -> None:
        if name is not None:
            check_name(name)
        apart = why_apart(placement, name, cluster.private, cluster.connection.coordinators)
        if order.seed is None and apart:
            raise ValueError(
                f"seed=None has the coordinator draw one seed for all {placement.world_size} ranks, but {apart}; "
                "pass an integer seed, or connect all ranks to one cluster and give them one job= name"
            )
        self.name, self._lineage = identify(view.fingerprint, placement, name)
        self.failure: Exception | None = None
        self.meter = Meter()
        """Whose readings the reports carry."""
        self.steps = 0
        """The steps in an epoch, for progress bars, if the loader knows them without planning it."""
        self._cluster, self._view, self._order, self._placement = cluster, view, order, placement
        self.offset = self._offset_told = offset
        self._timeout = timeout
        self._unnamed = name is None
        self._settings = settings_of(view, order)
        self._id = secrets.token_hex(8)
        self._pid = os.getpid()
        self._closed = False
        self._lonely = expects_company(placement, apart is None)
        self._finishes = 0
        self._latest_epoch = 0
        self._breaks_told = 0

        reply = self._join(None, timeout)
        self.seed: int = reply.seed
        self._ticket = reply.ticket
        self._seeds: dict[int, Sequence[int]] = {0: reply.epoch_seeds}
        self._note_company(reply.ranks_joined)
        members = self._lineage.members
        last = members[-1] if members and members[-1].settings == self._settings else None
        self._ledger = Ledger(reply.epochs_kept, _bequest(last) if last and last.job == self.name else ())
        self._earlier = [each for each in members if each.settings == self._settings and each.job != self.name]
        self._broken_off = last if last and last.job != self.name and _broke_off(last) else None
        self._member = Member(
            self.name, self._settings, self.seed, self._ledger, jobs_pb2.RankStatus(ticket=self._ticket)
        )
        self._lineage.add(self._member)
        self._reporter = Reporter(self._exchange)
        self._reporter.start()
        how = "detected" if placement.detected else "given"
        logger.info(
            "job %s: rank %d of %d (%s), seed %d", self.name, placement.rank, placement.world_size, how, self.seed
        )

    def epoch_seed(self, epoch: int) -> int:
        """The seed that the coordinator issued for an epoch. Safe for threads."""
        self._latest_epoch = epoch = epoch + self.offset.epochs
        return self._seed_block(epoch // SEED_BLOCK, self._timeout)[epoch % SEED_BLOCK]

    def begin(self, epoch: int, step: int) -> Tally:
        """Starts a reading of an epoch, whether or not the last was finished."""
        earlier, places = self.offset
        return self._ledger.begin(earlier + epoch, step, places) if self._active() else Tally(step)

    def move(self, offset: Offset) -> None:
        """Changes the offset, here and in the job's record."""
        self.offset = offset
        if self._active():
            self._reporter.flush()

    def reach_end(self, dropped: int) -> None:
        """Notes that the epoch's last batch is being handed over. The caller may never ask for another."""
        if self._active():
            self._ledger.finish(dropped)

    def finish(self, dropped: int) -> None:
        """Notes that the caller has gone past the epoch's end. Raises ConflictError if the ranks are out of step."""
        if not self._active():
            return
        self._ledger.finish(dropped)
        self._finishes += 1
        prompt = self._finishes <= _PROMPT_FINISHES
        if self._placement.world_size > 1 and (prompt or self._ledger.breaks != self._breaks_told):
            self._breaks_told = self._ledger.breaks
            self._reporter.flush()
        elif prompt:
            self._reporter.wake()
        if self._lonely and self._lineage.accompanied != self._settings:
            self._await_company()
        self._lonely = False
        if self.failure:
            raise self.failure

    def close(self) -> None:
        """Leaves the job. Safe to repeat, and from a finalizer."""
        if self._active():
            self._closed = True
            self._reporter.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _active(self) -> bool:
        return not self._closed and os.getpid() == self._pid

    def _call(self, method: str, request: object, timeout: float = 0.0) -> Any:
        return self._cluster.connection.call(JobsStub, method, request, timeout)

    def _join(self, held_seed: int | None, timeout: float) -> jobs_pb2.JoinReply:
        arrays: dict[str, bytes] = {}
        request = jobs_pb2.JoinRequest(
            name=self.name,
            view=self._view.to_proto(arrays),
            order=self._order.to_proto(arrays),
            rank=self._placement.rank,
            member=self._id,
            settings=self._settings,
            held_seed=held_seed,
            generated_name=self._unnamed,
            offset=order_pb2.Offset(**self.offset._asdict()),
        )
        self._cluster.put_arrays(arrays, timeout)
        reply: jobs_pb2.JoinReply = self._call("Join", request, timeout)
        return reply

    def _call_as_member(self, method: str, request: Callable[[], object], timeout: float = 0.0) -> Any:
        """Calls, joining again first if the coordinator has lost the job."""
        with contextlib.suppress(NotFoundError):
            return self._call(method, request(), timeout)
        try:
            self._ticket = self._join(self.seed, timeout).ticket
        except ConflictError as error:
            self.failure = error
            raise
        if os.getpid() == self._pid:
            self._ledger.resend()
        return self._call(method, request(), timeout)

    def _seed_block(self, block: int, timeout: float) -> Sequence[int]:
        seeds = self._seeds.get(block)
        if seeds is None:
            seeds = self._call_as_member(
                "GetEpochSeeds",
                lambda: jobs_pb2.EpochSeedsRequest(
                    job=self.name, first=block * SEED_BLOCK, count=SEED_BLOCK, run=self._ticket.run
                ),
                timeout,
            ).seeds
            # Replaced whole, so that other threads need no lock.
            self._seeds = dict([*self._seeds.items(), (block, seeds)][-_BLOCKS_HELD:])
        return seeds

    def _exchange(self, closing: bool) -> None:
        """Runs on the reporter's thread."""
        offset = self.offset
        try:
            if closing:
                reply = self._call("Report", self._report(left=True))
            else:
                reply = self._call_as_member("Report", lambda: self._report(left=False))
        except Exception:
            self._ledger.resend()
            raise
        self._offset_told = offset
        self._note_company(reply.ranks_joined)
        conflict = reply.conflict or self._tell_earlier_jobs(reply.ranks_joined)
        if conflict and self.failure is None:
            self.failure = ConflictError(conflict)
            if closing:
                logger.error("%s", conflict)
        if not closing:
            self._seed_block((self._latest_epoch + _SEEDS_AHEAD) // SEED_BLOCK, 0.0)

    def _report(self, left: bool) -> jobs_pb2.ReportRequest:
        report = self._ledger.take()
        report.job = self.name
        status = report.status
        status.ticket.CopyFrom(self._ticket)
        status.left = left
        status.earlier_epochs = self.offset.epochs
        if self.offset != self._offset_told:
            report.offset.CopyFrom(order_pb2.Offset(**self.offset._asdict()))
        status.steps = self.steps or status.steps
        status.samples_per_second, status.wait_share, status.bottleneck = self.meter.recent()
        status.wait_seconds, status.failovers = self.meter.wait_seconds, self.meter.costs.failovers
        status.loaders = self._lineage.count
        self._member.status = copy.copy(status)
        return report

    def _tell_earlier_jobs(self, ranks_joined: int) -> str:
        """Gives a conflict with ranks that are still in the job of an earlier loader, if there is one."""
        if not self._earlier or not self._ledger.trained:
            return ""
        reports = []
        if earlier := self._broken_off:
            status = copy.copy(earlier.status)
            status.loaders = self._lineage.count
            del status.stretches[:]
            status.stretches.extend(bounded([*earlier.status.stretches, *self._ledger.stretches()]))
            reports.append((earlier, jobs_pb2.ReportRequest(job=earlier.job, status=status)))
        # Ranks that made no loader just to look have used fewer, and train in the job where this one looked.
        lacks_ranks = ranks_joined < self._placement.world_size
        self._earlier = [each for each in self._earlier if lacks_ranks and not each.ledger.trained]
        for earlier in self._earlier:
            visit = jobs_pb2.ReportRequest(job=earlier.job, status=self._member.status, visit=True)
            visit.status.ticket.run = earlier.status.ticket.run
            reports.append((earlier, visit))
        conflict = ""
        for earlier, report in reports:
            with contextlib.suppress(NotFoundError):
                reply = self._call("Report", report)
                conflict = conflict or reply.conflict
                if report.visit and earlier.seed == self.seed:
                    self._note_company(reply.ranks_joined)
        self._broken_off = None
        return conflict

    def _note_company(self, ranks_joined: int) -> None:
        if ranks_joined > 1:
            self._lineage.accompanied = self._settings

    def _await_company(self) -> None:
        rank, world_size = self._placement.rank, self._placement.world_size
        patience = min(self._timeout, _ALONE_SECONDS if rank else _ALONE_SECONDS_RANK_0)
        deadline = time.monotonic() + patience
        pause = 0.01
        while self._reporter.flush() and self._lineage.accompanied != self._settings and not self.failure:
            if time.monotonic() >= deadline:
                self.failure = ConflictError(
                    f"rank {rank} of {world_size} finished an epoch of job {self.name!r} alone, and no other rank "
                    f"joined within {patience:g} s, so only 1/{world_size} of the data was read. To read all of it on "
                    "one rank, pass rank=0, world_size=1. If the others are only late, pass "
                    f"rank={rank}, world_size={world_size}, which turns this check off"
                )
                return
            time.sleep(pause)
            pause = min(2 * pause, 0.25)


def _bequest(earlier: Member) -> list[jobs_pb2.Stretch]:
    """What the next loader in a job goes on from. A loader that is still open may read on, so it has left nothing."""
    stretches = earlier.ledger.stretches()
    if not earlier.status.left:
        stretches = [stretch for stretch in stretches if trains(stretch, margin=1)]
        for stretch in stretches:
            stretch.finished = True
    return stretches


def _broke_off(earlier: Member) -> bool:
    """Whether a loader was closed in the middle of an epoch."""
    status = earlier.status
    return status.left and bool(status.stretches) and not status.stretches[-1].finished
