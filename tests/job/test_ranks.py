"""Where a process stands, as each launcher tells it."""

import os
import socket
import sys
from types import SimpleNamespace
from unittest import mock

import pytest

from shardfeed.job.identity import expects_company, why_apart
from shardfeed.job.ranks import check_ranks, launch_id, local_rank, place

SBATCH = {"SLURM_JOB_ID": 9, "SLURM_PROCID": 0, "SLURM_NTASKS": 8, "SLURM_LOCALID": 0}
SRUN = SBATCH | {"SLURM_PROCID": 5, "SLURM_LOCALID": 1, "SLURM_STEP_ID": 0, "SLURM_STEP_NUM_TASKS": 8}
MPIRUN = {"OMPI_COMM_WORLD_RANK": 2, "OMPI_COMM_WORLD_SIZE": 3, "OMPI_COMM_WORLD_LOCAL_RANK": 2, "PMIX_NAMESPACE": "a"}
TORCHRUN = {
    "RANK": 1,
    "WORLD_SIZE": 4,
    "LOCAL_RANK": 1,
    "LOCAL_WORLD_SIZE": 4,
    "GROUP_WORLD_SIZE": 1,
    "MASTER_ADDR": "127.0.0.1",
    "MASTER_PORT": 29500,
    "TORCHELASTIC_RUN_ID": "none",
    "TORCHELASTIC_RESTART_COUNT": 0,
    "TORCHELASTIC_ERROR_FILE": "/tmp/torchelastic_a/none_b/attempt_0/1/error.json",
}
TWO_HOSTS = TORCHRUN | {"LOCAL_WORLD_SIZE": 2, "GROUP_WORLD_SIZE": 2, "MASTER_ADDR": "node0"}


def under(environment, function, host="here"):
    values = {name: str(value) for name, value in environment.items()}
    with mock.patch.dict(os.environ, values), mock.patch.object(socket, "gethostname", return_value=host):
        return function()


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({}, (0, 1, 0)),
        (TORCHRUN, (1, 4, 1)),
        (SRUN, (5, 8, 1)),
        (SBATCH, (0, 1, 0)),
        (SRUN | {"SLURM_STEP_ID": 4294967290}, (0, 1, 0)),
        (MPIRUN, (2, 3, 2)),
        ({"PMI_RANK": 1, "PMI_SIZE": 2, "MPI_LOCALRANKID": 1}, (1, 2, 1)),
        (SRUN | TORCHRUN | {"LOCAL_RANK": 3}, (1, 4, 3)),
        (SRUN | MPIRUN, (2, 3, 2)),
    ],
)
def test_the_innermost_launcher_gives_the_rank(environment, expected):
    placement = under(environment, place)
    assert (placement.rank, placement.world_size, under(environment, local_rank)) == expected
    assert placement.detected


@pytest.mark.parametrize(
    "environment",
    [{"RANK": 1}, {"WORLD_SIZE": 2}, {"RANK": "x", "WORLD_SIZE": 2}, {"RANK": 2, "WORLD_SIZE": 2}, SRUN | {"RANK": 0}],
)
def test_a_half_set_environment_is_refused_unless_the_rank_is_given(environment):
    with pytest.raises(ValueError, match=r"RANK=.* and WORLD_SIZE="):
        under(environment, place)
    assert not under(environment, lambda: place(0, 1)).detected


@pytest.mark.parametrize(
    "arguments", [(2, 2), (-1, 2), (0, 0), (0, None), (None, 2), (0, 2, "group"), (0.0, 1), (True, 2)]
)
def test_wrong_arguments_are_refused(arguments):
    with pytest.raises((ValueError, TypeError), match="rank"):
        check_ranks(*arguments)


def test_torch_distributed_comes_first_and_megatron_needs_a_group(monkeypatch):
    distributed = SimpleNamespace(
        is_available=lambda: True,
        is_initialized=lambda: True,
        get_rank={None: 6, "data": 1, "foreign": -1}.get,
        get_world_size={None: 8, "data": 2}.get,
    )
    monkeypatch.setitem(sys.modules, "torch.distributed", distributed)
    assert under(TORCHRUN, place).rank == 6
    with pytest.raises(ValueError, match="not in process_group"):
        place(process_group="foreign")
    monkeypatch.setitem(
        sys.modules, "megatron.core.parallel_state", SimpleNamespace(model_parallel_is_initialized=lambda: True)
    )
    with pytest.raises(ValueError, match="process_group="):
        place()
    assert (place(process_group="data").rank, place(process_group="data").world_size) == (1, 2)
    assert place(0, 2).rank == 0


def test_deepspeeds_ranks_on_one_host_count_on_each_other():
    deepspeed = {"RANK": 1, "WORLD_SIZE": 2, "LOCAL_RANK": 1, "LOCAL_SIZE": 2, "MASTER_ADDR": "127.0.0.1"}
    assert why_apart(under(deepspeed, place), None, True, ["127.0.0.1:1"]) is None
    assert "several hosts" in why_apart(under(deepspeed | {"WORLD_SIZE": 4}, place), None, False, ["127.0.0.1:1"])


def test_ranks_of_a_launch_share_its_id():
    sibling = TORCHRUN | {"RANK": 2, "TORCHELASTIC_ERROR_FILE": "/tmp/torchelastic_a/none_b/attempt_0/2/error.json"}
    other_node = TWO_HOSTS | {"RANK": 3, "TORCHELASTIC_RESTART_COUNT": 1, "TORCHELASTIC_ERROR_FILE": "/c/d/e/f/g"}
    assert under(TORCHRUN, launch_id) == under(sibling, launch_id)
    assert under(TWO_HOSTS, launch_id) == under(other_node, launch_id, host="there")
    assert under(SRUN, launch_id) == under(SRUN | {"SLURM_PROCID": 0}, launch_id, host="there")


def test_unrelated_launches_and_restarts_differ():
    ids = [
        under(TORCHRUN, launch_id),
        under(TORCHRUN, launch_id, host="there"),
        under(TORCHRUN | {"MASTER_PORT": 29501}, launch_id),
        under(TORCHRUN | {"TORCHELASTIC_RESTART_COUNT": 1}, launch_id),
        under(TORCHRUN | {"TORCHELASTIC_ERROR_FILE": "/tmp/torchelastic_z/none_y/attempt_0/1/error.json"}, launch_id),
        under(SRUN, launch_id),
        under(SRUN | {"SLURM_STEP_ID": 1}, launch_id),
        under(MPIRUN, launch_id),
        under(MPIRUN | {"PMIX_NAMESPACE": "b"}, launch_id),
    ]
    assert None not in ids
    assert len(set(ids)) == len(ids)


@pytest.mark.parametrize("environment", [{}, SBATCH, {"RANK": 0, "WORLD_SIZE": 2, "TORCHELASTIC_RUN_ID": "none"}])
def test_without_a_launcher_there_is_no_launch(environment):
    assert under(environment, launch_id) is None


@pytest.mark.parametrize(
    ("environment", "private", "address", "together", "company"),
    [
        (TORCHRUN, True, "127.0.0.1:1", True, True),
        (TWO_HOSTS, False, "feed:1", True, True),
        (TWO_HOSTS, True, "127.0.0.1:1", False, True),
        (TWO_HOSTS, False, "localhost:1", False, True),
        (TWO_HOSTS | {"LOCAL_WORLD_SIZE": 1, "GROUP_WORLD_SIZE": 4}, True, "127.0.0.1:1", False, False),
        (SRUN | {"SLURM_STEP_NUM_NODES": 1}, True, "127.0.0.1:1", True, True),
        (SRUN | {"SLURM_STEP_NUM_NODES": 8}, True, "127.0.0.1:1", False, False),
        # A program that sets these itself may have called local() before it did.
        ({"RANK": 0, "WORLD_SIZE": 2, "MASTER_ADDR": "localhost", "MASTER_PORT": 1}, True, "127.0.0.1:1", False, False),
        ({"RANK": 0, "WORLD_SIZE": 2}, False, "feed:1", False, False),
    ],
)
def test_ranks_count_on_each_other_only_where_they_must_meet(environment, private, address, together, company):
    placement = under(environment, place)
    assert (why_apart(placement, None, private, [address]) is None) == together
    assert expects_company(placement, together) == company
