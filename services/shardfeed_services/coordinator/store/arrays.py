"""Large arrays that views and orders refer to, stored under their SHA-256."""

from __future__ import annotations

import hashlib
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from shardfeed.errors import BusyError, LimitError, NotFoundError
from shardfeed.v1.coordinator_pb2 import ArrayChunk
from shardfeed_services.coordinator.store.clock import read_clock
from shardfeed_services.coordinator.store.database import Database

MAX_ARRAY_BYTES = 256 << 20
MAX_TOTAL_BYTES = 4 << 30
MAX_DIGESTS = 10_000

_CHUNK_BYTES = 1 << 20
_UPLOADS = 4  # each holds its array in memory until its digest has been checked
_USED = "shardfeed:arrays:used"  # digests, scored by the time of last use
_SIZES = "shardfeed:arrays:sizes"
_TOTAL = "shardfeed:arrays:total"
_PUT = """
if redis.call('HEXISTS', KEYS[2], ARGV[1]) == 0 then
  if (redis.call('GET', KEYS[4]) or 0) + #ARGV[2] > ARGV[4] + 0 then return 0 end
  redis.call('SET', KEYS[1], ARGV[2])
  redis.call('HSET', KEYS[2], ARGV[1], #ARGV[2])
  redis.call('INCRBY', KEYS[4], #ARGV[2])
end
redis.call('ZADD', KEYS[3], ARGV[3], ARGV[1])
return 1
"""
_DROP_IF_IDLE = """
local used = redis.call('ZSCORE', KEYS[3], ARGV[1])
if used and used + 0 <= ARGV[2] + 0 then
  redis.call('DECRBY', KEYS[4], redis.call('HGET', KEYS[2], ARGV[1]))
  redis.call('UNLINK', KEYS[1])
  redis.call('HDEL', KEYS[2], ARGV[1])
  redis.call('ZREM', KEYS[3], ARGV[1])
end
"""


def _key(digest: str) -> str:
    return f"shardfeed:array:{digest}"


class Arrays:
    """They expire by a sweep and not by a time to live, which would run on while no coordinator could renew it."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._uploads = threading.Semaphore(_UPLOADS)

    def missing(self, digests: Sequence[str]) -> list[str]:
        """Those that are not stored. The others count as used."""
        return [digest for digest, size in zip(digests, self._use(digests), strict=True) if size is None]

    def put(self, chunks: Iterable[ArrayChunk]) -> None:
        """Stores the arrays whose pieces come one after another."""
        if not self._uploads.acquire(timeout=2):
            raise BusyError(f"{_UPLOADS} arrays are being uploaded already; try again shortly")
        try:
            digest, data = None, bytearray()
            for chunk in chunks:
                if digest is not None and chunk.digest not in ("", digest):
                    self._store(digest, data)
                    digest, data = None, bytearray()
                digest = chunk.digest if digest is None else digest
                if len(data) + len(chunk.data) > MAX_ARRAY_BYTES:
                    raise LimitError(
                        f"the array {digest[:64]} is over the limit of {MAX_ARRAY_BYTES >> 20} MiB; "
                        "select or weigh fewer samples, or use slices and splits, which take no room"
                    )
                data += chunk.data
            if digest is not None:
                self._store(digest, data)
        finally:
            self._uploads.release()

    def chunks(self, digests: Sequence[str]) -> Iterator[ArrayChunk]:
        """The pieces of these arrays. An empty array is one empty piece."""
        for digest, size in zip(digests, self._use(digests), strict=True):
            for start in range(0, size or 1, _CHUNK_BYTES):
                data = self._db.getrange(_key(digest), start, start + _CHUNK_BYTES - 1)
                if size is None or len(data) != min(_CHUNK_BYTES, size - start):
                    raise NotFoundError(f"the coordinator has no array {digest[:64]!r}; put it first")
                yield ArrayChunk(digest=digest, data=data)

    def read(self, digest: str) -> bytes:
        """One whole array."""
        return b"".join(chunk.data for chunk in self.chunks([digest]))

    def sweep(self, in_use: Callable[[], Collection[str]], idle_seconds: float) -> None:
        """Drops the arrays that have been idle for long, unless they are in use."""
        cutoff = read_clock(self._db).wall - idle_seconds
        if idle := {it.decode() for it in self._db.zrangebyscore(_USED, "-inf", cutoff)}:
            for digest in idle.difference(in_use()):
                self._db.eval(_DROP_IF_IDLE, 4, _key(digest), _SIZES, _USED, _TOTAL, digest, cutoff)

    def _use(self, digests: Sequence[str]) -> list[int | None]:
        if len(digests) > MAX_DIGESTS:
            raise LimitError(f"{len(digests)} arrays were named at once, but the limit is {MAX_DIGESTS}")
        if not digests:
            return []
        used = dict.fromkeys(digests, read_clock(self._db).wall)
        sizes = self._db.pipeline().zadd(_USED, used, xx=True).hmget(_SIZES, list(digests)).execute()[1]
        return [None if size is None else int(size) for size in sizes]

    def _store(self, digest: str, data: bytearray) -> None:
        if (found := hashlib.sha256(data).hexdigest()) != digest:
            raise ValueError(f"an array was put as {digest[:64]!r}, but the SHA-256 of its bytes is {found}")
        if self.missing([digest]):
            keys, now = (_key(digest), _SIZES, _USED, _TOTAL), read_clock(self._db).wall
            if not self._db.eval(_PUT, 4, *keys, digest, memoryview(data), now, MAX_TOTAL_BYTES):
                raise LimitError(
                    f"stored arrays would pass the limit of {MAX_TOTAL_BYTES >> 30} GiB; "
                    "delete saved views and jobs, whose arrays then expire within a day"
                )
