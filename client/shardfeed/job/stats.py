"""How fast a loader has gone, and what holds it back."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from shardfeed.limits import WAITING_SHARE
from shardfeed.transport.failover import Costs

RECENT_SECONDS = 5.0
_MARK_SECONDS = 0.25


@dataclass(frozen=True)
class Stats:
    """`bottleneck` and `wait_share` describe the last five seconds.

    The rest are totals since the loader's first batch was asked for. The workers' times are summed over requests.
    """

    bottleneck: str
    """"trainer" if it hardly waits; otherwise the largest cost: "disk", "decoding", "network" or "workers"."""
    samples: int
    seconds: float
    samples_per_second: float
    wait_seconds: float
    """Time that the trainer spent waiting for a batch, with the wait that it is in now."""
    wait_share: float
    disk_seconds: float
    copy_seconds: float
    decode_seconds: float
    transfer_seconds: float
    """Time that requests spent on the way, or queued."""
    shared_bytes: int
    """Bytes that came through shared memory."""
    streamed_bytes: int
    """Bytes that came in gRPC messages."""
    failovers: int
    bad_samples: int


class Recent(NamedTuple):
    """The last few seconds."""

    samples_per_second: float
    wait_share: float
    bottleneck: str


class _Totals(NamedTuple):
    """What a meter read at one time, or the difference between two such readings."""

    seconds: float
    samples: float
    waited: float
    read: float
    disk: float
    decode: float
    transfer: float
    shared: float
    streamed: float
    failovers: float


class Meter:
    """A loader's running totals. The trainer's thread writes them, and any thread may read them with no lock.

    `started` and `ended` are times of `clock`, or 0 if they are yet to come. It must be the clock of `costs`.
    """

    def __init__(self, costs: Costs | None = None, clock: Callable[[], float] = time.monotonic) -> None:
        self.costs = costs or Costs()
        self.clock = clock
        self.samples = self.bad_samples = 0
        self.started = self.ended = 0.0
        # Each is replaced whole. Of two threads that add a mark at once, one may lose its own, which does no harm.
        self._waits: tuple[float, float | None] = 0.0, None  # the seconds of those that ended; when this one began
        self._marks: tuple[_Totals, ...] = ()  # from the first wait on; only the oldest is older than RECENT_SECONDS

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Within the block, the trainer waits for data."""
        before, began = self._waits[0], self.clock()
        self._mark(began)
        self._waits = before, began
        try:
            yield
        finally:
            ended = self.clock()
            self._waits = before + ended - began, None
            self._mark(ended)

    @property
    def wait_seconds(self) -> float:
        before, began = self._waits
        return before if began is None else before + self.clock() - began

    def recent(self) -> Recent:
        """Counts the wait that is going on, and the requests that have no answer yet."""
        if not self._marks:
            return Recent(0.0, 0.0, "trainer")
        now = self.clock()
        self._mark(now)
        since = _Totals(*(new - old for new, old in zip(self._totals(now), self._marks[0], strict=True)))
        seconds = max(since.seconds, 1e-6)
        share = min(max(since.waited / seconds, 0.0), 1.0)
        return Recent(since.samples / seconds, share, "trainer" if share < WAITING_SHARE else self._cause(since, now))

    def stats(self) -> Stats:
        costs, seconds = self.costs, self.started and (self.ended or self.clock()) - self.started
        recent = self.recent()
        return Stats(
            bottleneck=recent.bottleneck,
            samples=self.samples,
            seconds=seconds,
            samples_per_second=self.samples / seconds if seconds else 0.0,
            wait_seconds=self.wait_seconds,
            wait_share=recent.wait_share,
            disk_seconds=costs.disk_seconds,
            copy_seconds=costs.read_seconds - costs.disk_seconds,
            decode_seconds=costs.decode_seconds,
            transfer_seconds=costs.transfer_seconds,
            shared_bytes=costs.shared_bytes,
            streamed_bytes=costs.streamed_bytes,
            failovers=costs.failovers,
            bad_samples=self.bad_samples,
        )

    def _cause(self, since: _Totals, now: float) -> str:
        streamed = since.streamed > since.shared
        causes = {
            "workers": since.read - since.disk + since.transfer * (not streamed),
            "disk": since.disk,
            "decoding": since.decode,
            "network": since.transfer * streamed,
        }
        # Only its answer says where a request's time went. Until then decoding is likely, unless workers fail.
        for request in self.costs.in_flight():
            cause = "decoding" if request.decodes and not since.failovers else "workers"
            causes[cause] += min(now - request.started, since.seconds)
        # The rest of the wait went on requests that failed, or on finding a worker to ask.
        causes["workers"] += max(since.waited - sum(causes.values()), 0.0)
        return max(causes, key=causes.__getitem__)

    def _mark(self, now: float) -> None:
        marks = self._marks
        if not marks or now - marks[-1].seconds >= _MARK_SECONDS:
            old = sum(now - mark.seconds >= RECENT_SECONDS for mark in marks)
            self._marks = (*marks[max(old - 1, 0) :], self._totals(now))

    def _totals(self, now: float) -> _Totals:
        costs = self.costs
        times = costs.read_seconds, costs.disk_seconds, costs.decode_seconds, costs.transfer_seconds
        counts = costs.shared_bytes, costs.streamed_bytes, costs.failovers
        return _Totals(now, self.samples, self.wait_seconds, *times, *counts)
