"""The batch script, on a pretended allocation of two nodes that are both this machine."""

import os
import re
import socket
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.processes.running import Launcher
from tests.support.cluster import free_port
from tests.support.installing import REPOSITORY

SCONTROL = "#!/bin/sh\nprintf '127.0.0.1\\nsecond\\n'\n"
# A step that names its number of tasks runs once; the training step runs as two ranks.
SRUN = """#!/usr/bin/env bash
while [[ $1 == --* ]]; do [[ $1 == --ntasks=* ]] && once=1; shift; done
[[ $once ]] && exec "$@"
export SLURM_STEP_ID=2 SLURM_NTASKS=2 SLURM_STEP_NUM_TASKS=2 SLURM_LOCALID=0
SLURM_PROCID=1 "$@" &
SLURM_PROCID=0 "$@" && wait $!
"""


def test_two_ranks_share_the_data_and_the_services_end_with_the_job(tmp_path):
    for name, text in {"scontrol": SCONTROL, "srun": SRUN}.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    (tmp_path / "data").mkdir()
    np.save(tmp_path / "data/train.npy", np.zeros((51, 2)))
    port = free_port()
    allocation = {"SLURM_JOB_ID": 7, "SLURM_JOB_NODELIST": "both", "SLURM_JOB_NUM_NODES": 2, "SLURM_CPUS_ON_NODE": 2}
    path = f"{tmp_path}:{Path(sys.executable).parent}:{os.environ['PATH']}"
    with Launcher(tmp_path, PATH=path, SLURM_TMPDIR=tmp_path, SHARDFEED_HOST="127.0.0.1", **allocation) as launch:
        trainer = ["python", REPOSITORY / "examples/trainer.py", tmp_path / "data/train.npy", "--epochs", 1]
        job = launch(
            "bash", REPOSITORY / "deploy/slurm/train.sbatch", tmp_path / "data", *trainer, COORDINATOR_PORT=port
        )
        output, _ = job.communicate(timeout=170)
    assert job.returncode == 0
    assert sorted(re.findall(r"epoch 0: (\d+) of 51", output)) == ["25", "26"]
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))
