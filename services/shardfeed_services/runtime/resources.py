"""The CPUs and memory that this process may really use, which in a container are fewer than the machine has."""

from __future__ import annotations

import errno
import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)


def cpu_count(root: Path = Path("/")) -> int:
    """The least of the affinity mask and the cgroups' quotas. `root` holds `proc` and `sys`."""
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for group in _cgroups(root, "cpu"):
        match _numbers(group / "cpu.max", group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us"):
            case [quota, period]:
                limits.append(math.ceil(quota / period))
    return min(limits)


def memory_limit(root: Path = Path("/")) -> int:
    """The least, in bytes, of the machine's memory and the cgroups' limits. `root` holds `proc` and `sys`."""
    return _tightest_memory(root)[0]


def memory_pool(root: Path = Path("/")) -> int:
    """A number that the processes under one and the same `memory_limit` have in common."""
    return _tightest_memory(root)[1]


def _tightest_memory(root: Path) -> tuple[int, int]:
    """The limit, and the inode of the cgroup that sets it, or 0 for the machine."""
    limits = [(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), 0)]
    # Outermost first: Slurm gives each step the same limit as its job, and it is the job's that they share.
    for group in reversed([*_cgroups(root, "memory")]):
        limits += [(it, group.stat().st_ino) for it in _numbers(group / "memory.max", group / "memory.limit_in_bytes")]
    return min(limits, key=lambda limit: limit[0])


def _cgroups(root: Path, controller: str) -> Iterator[Path]:
    """This process's cgroup folders, version 1 or 2, with their ancestors: a limit on any of them binds."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                group = Path(path.lstrip("/"))
                yield from (root / "sys/fs/cgroup" / controllers / folder for folder in (group, *group.parents))


def _numbers(*files: Path) -> list[int]:
    """The numbers in those of the files that exist. "max" and -1, which mean no limit, are left out."""
    words = []
    for file in files:
        with suppress(OSError):
            words += file.read_text().split()
    return [int(word) for word in words if word.isdigit()]


def shortage(error: BaseException | None) -> BaseException | None:
    """The lack of descriptors or memory behind `error`, if any. It must not pass for missing or damaged data."""
    while error and getattr(error, "errno", None) not in _SHORTAGES:
        error = error.__cause__
    return error
