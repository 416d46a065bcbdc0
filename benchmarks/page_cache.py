"""Puts data into the page cache, and takes it out."""

import mmap
import os
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from benchmarks.workloads import Workload

_MAP_LOCKED = 0x2000


def fill(paths: Iterable[Path]) -> None:
    for path in paths:
        with path.open("rb") as file:
            while file.read(1 << 20):
                pass


@contextmanager
def held(workload: Workload) -> Iterator[None]:
    """Keeps its files in the page cache, if locking memory is allowed. Some kernels evict pages that lie idle."""
    fill(workload.files())
    with ExitStack() as stack:
        for path in workload.files():
            with path.open("rb") as file, suppress(OSError, ValueError):
                stack.enter_context(mmap.mmap(file.fileno(), 0, mmap.MAP_SHARED | _MAP_LOCKED, mmap.PROT_READ))
        yield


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
