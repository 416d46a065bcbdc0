"""How fast a loader has gone, and what holds it back."""

from __future__ import annotations

from dataclasses import dataclass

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


def summarize(costs: Costs, samples: int, bad_samples: int, seconds: float, wait_seconds: float) -> Stats:
    share = wait_seconds / seconds if seconds else 0.0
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
        samples=samples,
        seconds=seconds,
        samples_per_second=samples / seconds if seconds else 0.0,
        wait_seconds=wait_seconds,
        wait_share=share,
        disk_seconds=costs.disk_seconds,
        copy_seconds=copy_seconds,
        decode_seconds=costs.decode_seconds,
        transfer_seconds=costs.transfer_seconds,
        shared_bytes=costs.shared_bytes,
        streamed_bytes=costs.streamed_bytes,
        failovers=costs.failovers,
        bad_samples=bad_samples,
    )
