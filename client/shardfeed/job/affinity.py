"""The CPUs of a whole launch on this host. srun and mpirun bind each rank to a few of them."""

from __future__ import annotations

import os
import re
import sys
from contextlib import suppress
from pathlib import Path

from shardfeed.job.ranks import binding_variable


def launch_cpus() -> list[int] | None:
    """None where no launcher has bound this process, so that a choice such as `taskset`'s stands."""
    variable = binding_variable()
    if variable is None or sys.platform != "linux":
        return None
    cpus = os.sched_getaffinity(0)
    if variable.startswith("SLURM") and os.environ.get("SLURM_CPU_BIND_TYPE", "").startswith("mask_cpu"):
        # The masks of the step's tasks on this node. Other CPUs may belong to other jobs.
        masks = [int(mask, 16) for mask in re.findall(r"0x[0-9a-fA-F]+", os.environ.get("SLURM_CPU_BIND_LIST", ""))]
        return sorted(cpus.union(cpu for mask in masks for cpu in range(mask.bit_length()) if mask >> cpu & 1))
    with suppress(OSError):
        cpus |= os.sched_getaffinity(_launcher_process(variable))
    return sorted(cpus)


def _launcher_process(variable: str) -> int:
    """The nearest ancestor that was started without `variable`, or is another user's, as Slurm's daemon is."""
    pid = os.getppid()
    with suppress(OSError):
        while f"\0{variable}=".encode() in b"\0" + Path(f"/proc/{pid}/environ").read_bytes():
            pid = int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])
    return pid
