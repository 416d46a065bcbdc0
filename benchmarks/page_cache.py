"""Puts data into the page cache, and takes it out."""

import os
import subprocess
from collections.abc import Iterable
from pathlib import Path

from benchmarks.workloads import Workload


def fill(paths: Iterable[Path]) -> None:
    for path in paths:
        with path.open("rb") as file:
            while file.read(1 << 20):
                pass


def drop(workload: Workload) -> None:
    """Raises unless every page has gone. Linux only."""
    path = workload.lmdb() / "data.mdb"
    with path.open("rb") as file:
        # Pages that an earlier reader's read-ahead is still bringing in survive an attempt.
        for _ in range(20):
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            cached = int(subprocess.check_output(["fincore", "--bytes", "--noheadings", "--output", "RES", path]))
            if not cached:
                return
    raise RuntimeError(
        f"{cached:,} bytes of {path} stay in the page cache, where none should; "
        "close whatever maps it, and give a --data folder that is on a disk"
    )
