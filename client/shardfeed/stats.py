"""How fast a loader has gone, and what holds it back."""

from __future__ import annotations

import time
from dataclasses import dataclass, field

from shardfeed.transport.reader import Costs

# A trainer that waits for less of its time than this would gain little from faster data.
WAITING_SHARE = 0.05


@dataclass(frozen=True)
class Stats:
    """Totals since the loader's first batch was asked for. The workers' times are summed over parallel requests."""

    bottleneck: str
    """"trainer" if it hardly waits; otherwise the largest cost: "disk", "decoding", "network" or "workers"."""
    samples: int
    seconds: float
    samples_per_second: float
    wait_seconds: float
    """Time that the trainer spent waiting for a batch."""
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


@dataclass
class Meter:
    """A loader's running totals. `started` and `ended` are times of `perf_counter`, or 0 if they are yet to come."""

    costs: Costs = field(default_factory=Costs)
    samples: int = 0
    bad_samples: int = 0
    wait_seconds: float = 0.0
    started: float = 0.0
    ended: float = 0.0

    def stats(self) -> Stats:
        costs, seconds = self.costs, self.started and (self.ended or time.perf_counter()) - self.started
        share = self.wait_seconds / seconds if seconds else 0.0
        copy_seconds = costs.read_seconds - costs.disk_seconds
        streamed = costs.streamed_bytes > costs.shared_bytes
        causes = {
            "workers": copy_seconds + costs.transfer_seconds * (not streamed),
            "disk": costs.disk_seconds,
            "decoding": costs.decode_seconds,
            "network": costs.transfer_seconds * streamed,
        }
        return Stats(
            bottleneck="trainer" if share < WAITING_SHARE else max(causes, key=causes.__getitem__),
            samples=self.samples,
            seconds=seconds,
            samples_per_second=self.samples / seconds if seconds else 0.0,
            wait_seconds=self.wait_seconds,
            wait_share=share,
            disk_seconds=costs.disk_seconds,
            copy_seconds=copy_seconds,
            decode_seconds=costs.decode_seconds,
            transfer_seconds=costs.transfer_seconds,
            shared_bytes=costs.shared_bytes,
            streamed_bytes=costs.streamed_bytes,
            failovers=costs.failovers,
            bad_samples=self.bad_samples,
        )

    def diagnosis(self) -> tuple[str, int]:
        """The bottleneck and the failovers, which the job's reports carry."""
        return self.stats().bottleneck, self.costs.failovers
