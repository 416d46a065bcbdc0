"""How long a trainer waits when one of two workers is killed or frozen: `python -m benchmarks.failover`.

The trainer takes batches as fast as it can, so nothing fetched ahead hides the wait. The figure is its longest wait
for one batch after the signal. The exit status is 1 if any round is past its bound.
"""

import argparse
import itertools
import json
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from tests.faults.rig import wait_heard
from tests.support.cluster import Process, ProcessCluster, wait_until

BOUND_SECONDS = {"kill": 1.0, "freeze": 5.0}
TRANSPORTS = ("auto", "grpc")
# More steps than a loader fetches ahead.
STEPS_AFTER = 1000


def longest_wait(cluster: ProcessCluster, victim: Process, fault: str, transport: str, warm_seconds: float) -> float:
    """One round, on a new connection. The victim is well again afterwards."""

    def both_serve() -> bool:
        return len({shard["worker"] for shard in cluster.get("/v1/datasets/rows/shards")["items"]} - {None}) == 2

    wait_until(both_serve, "both workers to have shards")
    with cluster.connect() as feed, feed.dataset("rows").loader(64, transport=transport) as loader:
        batches, began = loader.stream(), time.perf_counter()
        while time.perf_counter() - began < warm_seconds:
            next(batches)
        times = [time.perf_counter()]
        getattr(victim, fault)()
        times += (time.perf_counter() for _ in itertools.islice(batches, STEPS_AFTER))
        if not loader.stats().failovers:
            raise RuntimeError(f"the trainer never met the fault of {victim.name}, so this round measured nothing")
    if victim.alive:
        victim.thaw()
    else:
        victim.start()
        wait_heard(victim)
    return float(np.diff(times).max())


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.failover", description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="for each fault and transport (default: 5)")
    parser.add_argument("--json", type=Path, help="also write every round's seconds to this file")
    arguments = parser.parse_args()
    waits, moments = {}, random.Random(0)
    with (
        tempfile.TemporaryDirectory() as name,
        ProcessCluster(Path(name, "cluster"), [Path(name)], fresh=True) as cluster,
    ):
        np.save(path := Path(name, "rows.npy"), np.random.default_rng(0).integers(0, 256, (20_000, 3072), np.uint8))
        with cluster.start(workers=2).connect() as feed:
            feed.register(path, "rows")
        print("| Fault | Transport | Median (s) | Worst (s) | Bound (s) |\n|---|---|---|---|---|")
        for fault, transport in itertools.product(BOUND_SECONDS, TRANSPORTS):
            # The moment varies, since a freeze is found by a ping that is sent once a second.
            found = waits.setdefault(fault, {})[transport] = [
                longest_wait(cluster, cluster.workers[turn % 2], fault, transport, moments.uniform(1, 2))
                for turn in range(arguments.rounds)
            ]
            row = f"{statistics.median(found):.2f} | {max(found):.2f} | {BOUND_SECONDS[fault]:g}"
            print(f"| {fault} | {transport} | {row} |", flush=True)
    if arguments.json:
        arguments.json.write_text(json.dumps(waits, indent=2) + "\n")
    return int(any(max(found) > BOUND_SECONDS[fault] for fault in waits for found in waits[fault].values()))


if __name__ == "__main__":
    sys.exit(main())
