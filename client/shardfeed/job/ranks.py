"""Finds this process's rank and world size, and the launch that it belongs to."""

from __future__ import annotations

import hashlib
import operator
import os
import socket
import sys
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from shardfeed.arguments import integer
from shardfeed.cluster.connection import is_loopback
from shardfeed.job import meshes


@dataclass(frozen=True)
class Placement:
    """A data-parallel position, and what is known of the other ranks.

    `detected` is False when the caller gave the rank. `local_size` and `launch_size` count the launch's processes on
    this host and on all hosts; each is None where the launcher does not say.
    """

    rank: int
    world_size: int
    detected: bool = False
    launch: str | None = None
    local_size: int | None = None
    launch_size: int | None = None


@dataclass(frozen=True)
class _Launcher:
    """The environment variables that one kind of launcher sets."""

    rank: str
    size: str
    local_rank: str
    local_size: str
    identity: tuple[str, ...] = ()


_TORCH = _Launcher("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
_OPEN_MPI = _Launcher(
    "OMPI_COMM_WORLD_RANK",
    "OMPI_COMM_WORLD_SIZE",
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    ("PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "OMPI_MCA_orte_hnp_uri"),
)
_HYDRA = _Launcher("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS", ("PMI_KVSNAME", "I_MPI_HYDRA_UUID"))
_SRUN = _Launcher(
    "SLURM_PROCID",
    "SLURM_STEP_NUM_TASKS",
    "SLURM_LOCALID",
    "SLURM_STEP_TASKS_PER_NODE",
    ("SLURM_CLUSTER_NAME", "SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT"),
)
# Slurm numbers its batch, extern and interactive steps from here up.
_SPECIAL_SLURM_STEP = 0xFFFFFFF0


def check_ranks(rank: int | None, world_size: int | None, process_group: Any = None) -> None:
    """Raises for arguments that are wrong whatever the environment holds."""
    if process_group is not None and (rank is not None or world_size is not None):
        raise ValueError("process_group decides the rank and the world size; pass it, or rank and world_size, not both")
    if rank is None and world_size is None:
        return
    if rank is None or world_size is None:
        raise ValueError(f"rank is {rank} and world_size is {world_size}; pass both, or neither to have them detected")
    rank, world_size = integer("rank", rank), integer("world_size", world_size)
    if not 0 <= rank < world_size:
        raise ValueError(f"rank is {rank} and world_size is {world_size}; ranks run from 0 to world_size - 1")


def place(rank: int | None = None, world_size: int | None = None, process_group: Any = None) -> Placement:
    """The position given, else that from `torch.distributed`, else from the launcher's environment, else 0 of 1."""
    check_ranks(rank, world_size, process_group)
    detected = rank is None
    if rank is None or world_size is None:
        rank, world_size = _detect(process_group)
    launcher = _launcher()
    sizes = (_local_size(launcher), _number(launcher.size)) if launcher else (None, None)
    return Placement(operator.index(rank), operator.index(world_size), detected, launch_id(), *sizes)


def launch_id() -> str | None:
    """A name that the ranks of one launch, since its last restart, have in common. None with no launcher."""
    launcher = _launcher()
    if launcher in (_OPEN_MPI, _HYDRA, _SRUN):
        parts = _values(*launcher.identity)
        if parts and launcher is not _SRUN and _local_size(launcher) == _number(launcher.size):
            parts.append(socket.gethostname())
        # One task of such a launch may spawn ranks of its own, which then meet at their own address.
        if parts and _number(launcher.size) == 1:
            parts += _rendezvous()
    else:
        parts = _rendezvous()
        if not parts and launcher and _in_srun():
            parts = _values(*_SRUN.identity)
    return hashlib.blake2b("\0".join(parts).encode(errors="replace"), digest_size=8).hexdigest() if parts else None


def local_rank() -> int:
    """This process's number among its launch's processes on this host, which picks its GPU."""
    launchers = [_TORCH, _OPEN_MPI, _HYDRA, *([_SRUN] if _in_srun() else [])]
    return next((number for each in launchers if (number := _number(each.local_rank)) is not None), 0)


def binding_variable() -> str | None:
    """A variable that is set for each task by the launcher that may have bound it to some CPUs, if there is one."""
    for launcher in (_OPEN_MPI, _HYDRA):
        if _values(launcher.local_rank):
            return launcher.local_rank
    return _SRUN.size if _in_srun() else None


def _detect(process_group: Any) -> tuple[int, int]:
    if meshes.is_mesh(process_group):
        return meshes.position_in(process_group)
    if process_group is None and _model_parallel():
        raise ValueError(
            "Megatron's model parallelism is set up, so the global rank is not the data-parallel one; "
            "pass process_group=parallel_state.get_data_parallel_group(), or rank and world_size"
        )
    # A program that has not imported torch has not initialised it, and importing it takes seconds.
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        if process_group is None and distributed.get_world_size(None) > 1:
            meshes.check_meshes_divide_data()
        rank = distributed.get_rank(process_group)
        if rank < 0:
            raise ValueError("this process is not in process_group; pass the data-parallel group that it belongs to")
        return rank, distributed.get_world_size(process_group)
    if process_group is not None:
        raise ValueError("process_group was given but torch.distributed is not initialised; call init_process_group")
    launcher = _launcher()
    if launcher is None:
        return 0, 1
    rank, size = _number(launcher.rank), _number(launcher.size)
    if rank is None or size is None or not 0 <= rank < size:
        found = " and ".join(f"{name}={os.environ.get(name) or '(unset)'}" for name in (launcher.rank, launcher.size))
        raise ValueError(
            f"the environment has {found}; set both, to integers with the rank below the size, "
            "or pass rank and world_size"
        )
    return rank, size


def _model_parallel() -> bool:
    states = (sys.modules.get(name) for name in ("megatron.core.parallel_state", "megatron.mpu"))
    return any(state is not None and state.model_parallel_is_initialized() for state in states)


def _launcher() -> _Launcher | None:
    """The innermost launcher: torchrun runs under mpirun or srun, and mpirun starts its daemons with srun."""
    if _values(_TORCH.rank, _TORCH.size):
        return _TORCH
    if _values(_OPEN_MPI.rank, _OPEN_MPI.size):
        return _OPEN_MPI
    # srun sets PMI_RANK too, but not Hydra's own variables.
    if _values(_HYDRA.rank, _HYDRA.size) and (_values(_HYDRA.local_rank) or not _in_srun()):
        return _HYDRA
    return _SRUN if _in_srun() else None


def _in_srun() -> bool:
    """sbatch and salloc set SLURM_PROCID and SLURM_NTASKS too, for a script that runs once."""
    step = _number("SLURM_STEP_ID")
    return bool(_values(_SRUN.size)) and (step is None or 0 <= step < _SPECIAL_SLURM_STEP)


def _rendezvous() -> list[str]:
    """What identifies a launch whose ranks meet as torch's do. Empty if nothing does."""
    address = os.environ.get("MASTER_ADDR", "")
    parts = _values("MASTER_ADDR", "MASTER_PORT") if address else []
    if os.environ.get("TORCHELASTIC_RUN_ID", "none") != "none":
        parts += _values("TORCHELASTIC_RUN_ID")
    if not parts:
        return []
    nodes = _number("GROUP_WORLD_SIZE")
    if nodes is not None and nodes > 1:
        # Each node counts only the restarts that it caused, so the count is not common to the ranks.
        return parts
    if is_loopback(address):
        parts.append(socket.gethostname())
    if nodes == 1:
        # RUN/attempt_N/RANK/error.json, where RUN tells apart launches that follow each other on one port.
        parts += PurePath(os.environ.get("TORCHELASTIC_ERROR_FILE", "")).parts[:-3]
    return parts + _values("TORCHELASTIC_RESTART_COUNT")


def _local_size(launcher: _Launcher) -> int | None:
    if launcher is _SRUN and _number("SLURM_STEP_NUM_NODES") == 1:
        return _number(launcher.size)
    if launcher is _SRUN and _values("SLURM_STEP_NUM_NODES"):
        # The tasks of each node come as a compressed list. This process is the one that is certain to be here.
        return 1
    if launcher is _TORCH and not _values(launcher.local_size):
        return _number("LOCAL_SIZE")  # DeepSpeed's name for it
    return _number(launcher.local_size)


def _values(*names: str) -> list[str]:
    return [f"{name}={os.environ[name]}" for name in names if os.environ.get(name)]


def _number(name: str) -> int | None:
    try:
        return int(os.environ[name])
    except (KeyError, ValueError):
        return None
