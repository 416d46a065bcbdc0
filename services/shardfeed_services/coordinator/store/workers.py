"""The workers' leases, and what each one can read."""

from __future__ import annotations

import functools
import hashlib
import secrets
from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath
from typing import Literal

from pydantic import BaseModel

from shardfeed.errors import ConflictError, NotFoundError
from shardfeed.v1 import catalog_pb2, coordinator_pb2
from shardfeed_services.coordinator.store.clock import Now, Timing, read_clock
from shardfeed_services.coordinator.store.database import Database

# Differs after every change that can alter a route, except the lapse of a lease. Tables are cached by it, so it is
# random: a count would come round again once Redis had lost its data.
REVISION = "shardfeed:revision"
_WORKERS = "shardfeed:workers"  # id -> Lease
_DRAINED = "shardfeed:drained"
_ERA = "shardfeed:era"
# A roster from before a loss of data is out of date after this long, since admins may have acted meanwhile.
_RESTORING_SECONDS = 60.0

WorkerState = Literal["live", "drained", "left", "lost"]


def revise(change: Database) -> Database:
    """Adds a new revision to a transaction, and gives that back."""
    return change.set(REVISION, secrets.token_hex(8))


def holdings_key(dataset_id: str) -> str:
    """A hash from worker id to the hex of the instance that reported, a space, and a Holding."""
    return f"shardfeed:holdings:{dataset_id}"


class Lease(BaseModel):
    """A worker's last heartbeat."""

    id: str
    instance: str = ""
    replaced: str | None = None  # the instance before this one
    address: str
    roots: list[str]
    storage: str
    stats: dict[str, float] = {}
    leaving: bool = False
    holdings_digest: str = ""
    seen: Now


class Worker(Lease):
    """A worker as it stands now."""

    state: WorkerState
    silent_seconds: float  # by the clock that leases run on
    heartbeat_age_seconds: float

    @property
    def up(self) -> bool:
        """Whether it takes requests."""
        return self.state in ("live", "drained")

    def reads(self, storage: str, path: str) -> bool:
        """Whether it sees what lies at `path` on `storage`."""
        return self.storage == storage and any(PurePosixPath(path).is_relative_to(root) for root in self.roots)


class Workers:
    """Every worker that has reported and has not been forgotten."""

    def __init__(self, db: Database, timing: Timing) -> None:
        self._db = db
        self._timing = timing
        self._roster = functools.lru_cache(1)(self._read_roster)

    def all(self) -> list[Worker]:
        """In order of id."""
        leases, drained = self._db.pipeline().hgetall(_WORKERS).smembers(_DRAINED).execute()
        now = read_clock(self._db)
        return [self._stand(Lease.model_validate_json(leases[key]), key in drained, now) for key in sorted(leases)]

    def get(self, worker_id: str) -> Worker:
        """One worker."""
        for worker in self.all():
            if worker.id == worker_id:
                return worker
        raise NotFoundError(f"there is no worker {worker_id!r}; GET /v1/workers lists them")

    def renew(self, beat: coordinator_pb2.HeartbeatRequest, holdings: Sequence[catalog_pb2.Holding]) -> None:
        """Takes a heartbeat. Holdings are only ever added, since a heartbeat can be older than a reply to Prepare."""
        if not beat.id or not beat.address:
            raise ValueError("a heartbeat needs the worker's id and address")
        now, stored = read_clock(self._db), self._db.hget(_WORKERS, beat.id)
        last = Lease.model_validate_json(stored) if stored else None
        was_up = last is not None and self._stand(last, False, now).up
        if last and was_up and beat.instance == last.replaced:
            raise ConflictError(
                f"the workers at {beat.address} and {last.address} are both named {beat.id!r}; give each its own --name"
            )
        same = last is not None and last.instance == beat.instance
        lease = Lease(
            id=beat.id,
            instance=beat.instance,
            replaced=(last.replaced if same else last.instance) if last else None,
            address=beat.address,
            roots=list(beat.roots),
            storage=beat.storage,
            stats={field.name: getattr(beat.stats, field.name) for field in beat.stats.DESCRIPTOR.fields},
            leaving=beat.leaving,
            holdings_digest=hashlib.sha256(b"".join(it.SerializeToString() for it in holdings)).hexdigest(),
            seen=now,
        )
        change = self._db.pipeline().hset(_WORKERS, beat.id, lease.model_dump_json())
        if not (last and same and was_up) or beat.leaving or last.holdings_digest != lease.holdings_digest:
            self.note_holdings(change, ((lease, holding) for holding in holdings))
        change.execute()

    def roster_since(self, revision: str) -> coordinator_pb2.Roster | None:
        """The roster, unless it is still at this revision."""
        current = (self._db.get(REVISION) or b"").decode()
        return None if current == revision else self._roster(current)

    def restore(self, roster: coordinator_pb2.Roster) -> None:
        """Records again what Redis has lost. A member that has not reported since then counts as lost."""
        now = read_clock(self._db)
        if now.awake > _RESTORING_SECONDS:
            return
        lapsed = Now(now.wall - self._timing.lease, now.awake - self._timing.lease - 0.001)
        change = revise(self._db.pipeline())
        for it in roster.members:
            lease = Lease(id=it.id, address=it.address, roots=list(it.roots), storage=it.storage, seen=lapsed)
            change.hsetnx(_WORKERS, it.id, lease.model_dump_json())
            if it.drained:
                change.sadd(_DRAINED, it.id)
        change.execute()

    @staticmethod
    def note_holdings(change: Database, holdings: Iterable[tuple[Lease, catalog_pb2.Holding]]) -> None:
        """Adds these holdings to a transaction."""
        for worker, holding in holdings:
            change.hset(holdings_key(holding.dataset), worker.id, _mark(worker) + holding.SerializeToString())
        revise(change)

    def holdings(self, dataset_id: str, workers: Iterable[Worker]) -> dict[str, catalog_pb2.Holding]:
        """By id, what those of `workers` that have prepared a dataset since they last started can read of it."""
        stored = self._db.hgetall(holdings_key(dataset_id))
        return {
            worker.id: catalog_pb2.Holding.FromString(value.removeprefix(_mark(worker)))
            for worker in workers
            if (value := stored.get(worker.id.encode(), b"")).startswith(_mark(worker))
        }

    def set_drained(self, worker_id: str, drained: bool) -> Worker:
        """Drains a worker, or ends that. It lasts through the worker's restarts."""
        self.get(worker_id)
        change = self._db.pipeline()
        revise((change.sadd if drained else change.srem)(_DRAINED, worker_id)).execute()
        return self.get(worker_id)

    def forget(self, worker_id: str, dataset_ids: Iterable[str]) -> None:
        """Removes every trace of a worker. If it still runs, its next heartbeat brings it back."""
        self.get(worker_id)
        change = revise(self._db.pipeline()).hdel(_WORKERS, worker_id).srem(_DRAINED, worker_id)
        for dataset_id in dataset_ids:
            change.hdel(holdings_key(dataset_id), worker_id)
        change.execute()

    def replaced(self, seconds: float) -> list[str]:
        """The ids of workers that have been gone for `seconds`, and whose files live ones see."""
        workers = self.all()
        return [
            gone.id
            for gone in workers
            if not gone.up
            and gone.silent_seconds > seconds
            and all(any(it.up and it.reads(gone.storage, root) for it in workers) for root in gone.roots)
        ]

    def _read_roster(self, revision: str) -> coordinator_pb2.Roster:
        _, era, drained = self._db.pipeline().set(_ERA, revision, nx=True).get(_ERA).smembers(_DRAINED).execute()
        roster = coordinator_pb2.Roster(revision=revision, era=era)
        for it in self.all():
            roster.members.add(
                id=it.id, address=it.address, roots=it.roots, storage=it.storage, drained=it.id.encode() in drained
            )
        return roster

    def _stand(self, lease: Lease, drained: bool, now: Now) -> Worker:
        silent = now.awake - lease.seen.awake
        state: WorkerState = "drained" if drained else "live"
        if lease.leaving or silent > self._timing.lease:
            state = "left" if lease.leaving else "lost"
        age = max(0.0, now.wall - lease.seen.wall)
        return Worker(**vars(lease), state=state, silent_seconds=silent, heartbeat_age_seconds=age)


def _mark(worker: Lease) -> bytes:
    return worker.instance.encode().hex().encode() + b" "
