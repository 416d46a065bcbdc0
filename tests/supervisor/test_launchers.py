"""What a private cluster takes from its launcher, its environment and its neighbours."""

import os
import subprocess
import sys

import pytest

from shardfeed.job.affinity import launch_cpus
from shardfeed_services.runtime import cache_share
from shardfeed_services.runtime.resources import memory_limit
from tests.support.running import with_argument

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="affinity and abstract sockets are Linux's")

SRUN = {"SLURM_JOB_ID": "1", "SLURM_STEP_ID": "0", "SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "2"}
MPIRUN = {"OMPI_COMM_WORLD_RANK": "0", "OMPI_COMM_WORLD_SIZE": "2", "OMPI_COMM_WORLD_LOCAL_RANK": "0"}
# A plugin is imported by its worker, so it can tell what the worker was started with.
SPY = """
import gc, pathlib
from shardfeed_services.runtime.settings import WorkerSettings

for found in gc.get_referrers(WorkerSettings):
    if isinstance(found, WorkerSettings):
        pathlib.Path("settings").write_text(f"{found.cache_bytes} {found.cache_room} {found.threads}")
"""
RANK = """
import os, shardfeed

os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
with shardfeed.local(plugins=["spy"], threads=3):
    print("ready", flush=True)
    input()
"""


def test_it_has_the_launchs_cpus_and_the_settings_of_its_arguments_and_variables(launch, tmp_path):
    (tmp_path / "spy.py").write_text(SPY)
    wrapper = ["sh", "-c", '"$@"; exit', "wrapper"]
    rank = launch(*wrapper, sys.executable, "-c", RANK, **MPIRUN, SHARDFEED_CACHE_BYTES=12345, SHARDFEED_THREADS=7)
    assert rank.stdout.readline() == "ready\n"
    assert set(with_argument(rank, "worker-0").cpu_affinity()) == os.sched_getaffinity(0)
    assert (tmp_path / "settings").read_text() == "12345 None 3"
    rank.communicate("\n")


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({}, None),
        ({"RANK": "0", "WORLD_SIZE": "2", "LOCAL_RANK": "0"}, None),
        ({"SLURM_JOB_ID": "1", "SLURM_PROCID": "0", "SLURM_NTASKS": "2"}, None),
        (SRUN | {"SLURM_CPU_BIND_TYPE": "mask_cpu:", "SLURM_CPU_BIND_LIST": "0x0003,0x0C00"}, [0, 1, 10, 11]),
        (SRUN, [*range(16)]),
        (MPIRUN, [*range(16)]),
        ({"PMI_RANK": "0", "PMI_SIZE": "2", "MPI_LOCALRANKID": "0"}, [*range(16)]),
    ],
)
def test_only_a_launchers_binding_is_undone(monkeypatch, environment, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(16 if pid else 2)))
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert launch_cpus() == expected


def test_workers_of_different_clusters_share_one_quarter_of_the_memory(monkeypatch):
    pool = -os.getpid()  # apart from the workers of other tests
    monkeypatch.setattr(cache_share, "memory_pool", lambda: pool)
    script = (
        f"from shardfeed_services.runtime import cache_share; cache_share.memory_pool = lambda: {pool}\n"
        "shares = [cache_share.CacheShare(1) for _ in range(7)]; print(shares[0].room(), flush=True); input()"
    )
    with cache_share.CacheShare(1) as share:
        assert share.room() == memory_limit() // 4
        with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as others:
            assert int(others.stdout.readline()) == share.room() == memory_limit() // 32
            others.kill()
        assert share.room() == memory_limit() // 4
