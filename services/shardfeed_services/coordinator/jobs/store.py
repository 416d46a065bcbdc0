"""Jobs in Redis. Each change is one transaction, and the clock is Redis's, so any number of coordinators agree.

    index          sorted set: name, by when it was last heard of
    job:NAME       JobRecord
    ranks:RUN      hash: rank -> RankStatus; replicas of a rank share the entry
    epochs:RUN     hash: "rank:slot" -> RankEpoch; a ring, so that it stays bounded with no trimming
    verdict:RUN    Verdict; that for visitors is under RUN:visits
    judged:RUN     exists for a second after a large job was judged
    asked:DIGEST   when a rank with other settings first asked to join

All but the record are keyed by the run, so a late write for a job that has started afresh lands where nobody reads.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import redis

from shardfeed.errors import NotFoundError
from shardfeed.v1 import jobs_pb2 as pb

RETENTION_SECONDS = 7 * 24 * 3600
_PREFIX = "shardfeed:jobs:v1:"
_INDEX = _PREFIX + "index"
_ASKED_SECONDS = 10
_JOBS_AT_ONCE = 64


def epochs_kept(world_size: int) -> int:
    """How many of a job's latest epochs keep their reports."""
    return max(8, min(1000, 65536 // world_size))


@dataclass(frozen=True)
class StoredJob:
    """A job as it was at `now`."""

    job: pb.Job
    silent: bool
    seen: float
    now: float

    @property
    def silent_seen(self) -> float | None:
        """When it was last heard of, if some rank does not report."""
        return self.seen if self.silent else None


class JobStore:
    """Reads and writes jobs, and decides nothing."""

    def __init__(self, client: redis.Redis) -> None:
        self._redis: Any = client

    def find(self, name: str) -> tuple[StoredJob | None, float]:
        """The job, if there is one, and the time."""
        pipe = self._redis.pipeline()
        data, seen, (seconds, micros) = pipe.get(_key("job", name)).zscore(_INDEX, name).time().execute()
        now = seconds + micros / 1e6
        return _stored(data, seen or 0.0, now) if data else None, now

    def get(self, name: str, run: str = "") -> StoredJob:
        """The job, which must still be `run` if that is given."""
        stored, _ = self.find(name)
        if stored is None or run not in ("", stored.job.run):
            raise NotFoundError(f"there is no job {name[:200]!r}: it was never joined, has expired or was deleted")
        return stored

    def names(self) -> list[str]:
        """The jobs, from the one heard of longest ago."""
        pipe = self._redis.pipeline().zremrangebyscore(_INDEX, "-inf", self._redis.time()[0] - RETENTION_SECONDS)
        return [name.decode() for name in pipe.zrange(_INDEX, 0, -1).execute()[1]]

    def oldest_first(self) -> Iterator[tuple[str, StoredJob | None, list[pb.RankStatus]]]:
        """Each job's name, its record unless that has expired, and its ranks. They are read a few at a time."""
        whole, micros = self._redis.time()
        now, after = whole + micros / 1e6, "-inf"
        # By time and not by position, since a job that is heard of meanwhile moves to the end.
        while entries := self._redis.zrangebyscore(_INDEX, after, now, 0, _JOBS_AT_ONCE, withscores=True):
            names, after = [name.decode() for name, _ in entries], f"({entries[-1][1]!r}"
            values = self._redis.mget([_key("job", name) for name in names])
            jobs = [_stored(data, seen, now) if data else None for data, (_, seen) in zip(values, entries, strict=True)]
            pipe = self._redis.pipeline(transaction=False)
            for stored in jobs:
                pipe.hvals(_key("ranks", stored.job.run if stored else ""))
            for name, stored, ranks in zip(names, jobs, pipe.execute(), strict=True):
                yield name, stored, [pb.RankStatus.FromString(data) for data in ranks]

    def count(self) -> int:
        """How many jobs there are."""
        return int(self._redis.zcard(_INDEX))

    def recent(self, seconds: float) -> list[StoredJob]:
        """The jobs heard of within the last `seconds`, the latest first."""
        whole, micros = self._redis.time()
        now = whole + micros / 1e6
        entries = self._redis.zrevrangebyscore(_INDEX, "+inf", now - seconds, withscores=True)
        values = self._redis.mget([_key("job", name.decode()) for name, _ in entries]) if entries else []
        return [_stored(data, seen, now) for data, (_, seen) in zip(values, entries, strict=True) if data]

    def ranks(self, job: pb.Job) -> dict[int, pb.RankStatus]:
        """Each rank that has joined."""
        entries = self._redis.hgetall(_key("ranks", job.run))
        return {int(rank): pb.RankStatus.FromString(data) for rank, data in entries.items()}

    def rank(self, job: pb.Job, rank: int) -> pb.RankStatus | None:
        """The status of the last member that was heard of as this rank."""
        data = self._redis.hget(_key("ranks", job.run), rank)
        return pb.RankStatus.FromString(data) if data else None

    def ranks_joined(self, job: pb.Job) -> int:
        """How many ranks have joined."""
        return int(self._redis.hlen(_key("ranks", job.run)))

    def epoch(self, job: pb.Job, epoch: int, ranks: Iterable[int]) -> dict[int, pb.RankEpoch]:
        """These ranks' records of an epoch, where they have one."""
        fields = {rank: _slot(job, rank, epoch) for rank in ranks}
        values = self._redis.hmget(_key("epochs", job.run), list(fields.values())) if fields else []
        records = ((rank, pb.RankEpoch.FromString(data)) for rank, data in zip(fields, values, strict=True) if data)
        return {rank: record for rank, record in records if record.epoch == epoch}

    def verdict(self, job: pb.Job) -> pb.Verdict | None:
        """The last judgement, if it found a fault."""
        data = self._redis.get(_key("verdict", job.run))
        return pb.Verdict.FromString(data) if data else None

    def change[T](self, name: str, decide: Callable[[Change], T]) -> T:
        """Runs `decide` and makes its changes at once, again from the start if the job's record changed meanwhile."""

        def attempt(pipe: Any) -> T:
            pipe.multi()
            return decide(Change(pipe))

        result: T = self._redis.transaction(attempt, _key("job", name), value_from_callable=True)
        return result

    def report(
        self, stored: StoredJob, status: pb.RankStatus | None = None, epochs: Sequence[pb.RankEpoch] = ()
    ) -> int:
        """Notes a sign of life, with a rank's progress if there is any. Gives the number of ranks that have joined."""
        job = stored.job
        pipe = self._redis.pipeline()
        if status and epochs:
            slots = {_slot(job, status.ticket.rank, each.epoch): each.SerializeToString() for each in epochs}
            pipe.hset(_key("epochs", job.run), mapping=slots)
        Change(pipe).touch(job, stored.now, status)
        return int(pipe.hlen(_key("ranks", job.run)).execute()[-1])

    def claim_judgement(self, job: pb.Job) -> bool:
        """True for one caller a second."""
        return bool(self._redis.set(_key("judged", job.run), 1, nx=True, px=1000))

    def set_verdict(self, job: pb.Job, verdict: pb.Verdict | None) -> None:
        """Stores a judgement."""
        if verdict:
            self._redis.set(_key("verdict", job.run), verdict.SerializeToString(), ex=RETENTION_SECONDS)
        else:
            self._redis.delete(_key("verdict", job.run))

    def first_asked(self, request: pb.JoinRequest, now: float) -> float:
        """When this request was first made, of the times that follow each other closely."""
        key = _asked_key(request)
        return float(self._redis.pipeline().set(key, now, nx=True).getex(key, ex=_ASKED_SECONDS).execute()[1])

    def forget_asking(self, request: pb.JoinRequest) -> None:
        """Has the next such request count as the first."""
        self._redis.delete(_asked_key(request))


class Change:
    """Writes that take effect together."""

    def __init__(self, pipe: Any) -> None:
        self._pipe = pipe

    def put(self, job: pb.Job, silent: bool, now: float) -> None:
        """Stores a job's record."""
        record = pb.JobRecord(job=job, silent=silent).SerializeToString()
        self._pipe.set(_key("job", job.name), record, ex=RETENTION_SECONDS).zadd(_INDEX, {job.name: now})

    def touch(self, job: pb.Job, now: float, status: pb.RankStatus | None) -> None:
        """Stores a rank's status, and puts off the job's expiry.

        The record's own expiry is left alone for most of a day, since changing it restarts other ranks' joins.
        """
        if status:
            self._pipe.hset(_key("ranks", job.run), status.ticket.rank, status.SerializeToString())
        self._pipe.zadd(_INDEX, {job.name: now}, xx=True)
        deadline = (int(now) // 86400 + 1) * 86400 + RETENTION_SECONDS
        self._pipe.expireat(_key("job", job.name), deadline, gt=True)
        for kind in ("ranks", "epochs"):
            self._pipe.expireat(_key(kind, job.run), deadline)

    def remove(self, job: pb.Job) -> None:
        """Deletes a job."""
        self._pipe.unlink(_key("job", job.name), *(_key(kind, job.run) for kind in ("ranks", "epochs", "verdict")))
        self._pipe.zrem(_INDEX, job.name)


def _stored(data: bytes, seen: float, now: float) -> StoredJob:
    record = pb.JobRecord.FromString(data)
    return StoredJob(record.job, record.silent, seen, now)


def _key(kind: str, name: str) -> str:
    return f"{_PREFIX}{kind}:{name}"


def _slot(job: pb.Job, rank: int, epoch: int) -> str:
    return f"{rank}:{epoch % epochs_kept(job.order.world_size)}"


def _asked_key(request: pb.JoinRequest) -> str:
    return _key("asked", hashlib.sha256(request.SerializeToString(deterministic=True)).hexdigest())
