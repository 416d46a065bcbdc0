"""The batch script, on a pretended allocation of two nodes that are both this machine."""

import os
import re
import signal
import socket
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.support.cluster import free_port
from tests.support.installing import REPOSITORY
from tests.support.running import Launcher

SCONTROL = "#!/bin/sh\nprintf '127.0.0.1\\nsecond\\n'\n"
# A step that names its number of tasks runs once; the training step runs as two ranks.
SRUN = """#!/usr/bin/env bash
while [[ $1 == --* ]]; do [[ $1 == --ntasks=* ]] && once=1; shift; done
[[ $once ]] && exec "$@"
export SLURM_STEP_ID=2 SLURM_NTASKS=2 SLURM_STEP_NUM_TASKS=2 SLURM_LOCALID=0
SLURM_PROCID=1 "$@" &
SLURM_PROCID=0 "$@" && wait $!
"""


def allocated(folder, **more_programs):
    for name, text in {"scontrol": SCONTROL, "srun": SRUN, **more_programs}.items():
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)
    allocation = {"SLURM_JOB_ID": 7, "SLURM_JOB_NODELIST": "both", "SLURM_JOB_NUM_NODES": 2, "SLURM_CPUS_ON_NODE": 2}
    path = f"{folder}:{Path(sys.executable).parent}:{os.environ['PATH']}"
    return Launcher(folder, PATH=path, SLURM_TMPDIR=folder, SHARDFEED_HOST="127.0.0.1", **allocation)


@pytest.mark.parametrize("ending", ["done", "cancelled"])
def test_the_home_goes_however_the_job_ends(tmp_path, ending):
    service = '#!/bin/sh\nmkdir -p "$SHARDFEED_HOME"; echo started; exec sleep 170\n'
    # Once the job is cancelled no step starts. Before that, a step whose srun is ended has its tasks killed.
    srun = f"""#!/usr/bin/env bash
    while [[ $1 == --* ]]; do shift; done
    if [[ {ending} == cancelled ]]; then [[ $1 != rm ]] && exec "$@"; exit 1; fi
    set -m; "$@" & trap 'kill -KILL -- -$!' TERM; wait $!
    """
    with allocated(tmp_path, shardfeed=service, srun=srun) as launch:
        job = launch("bash", REPOSITORY / "deploy/slurm/train.sbatch", tmp_path, "cat")
        assert [job.stdout.readline() for _ in range(2)] == ["started\n"] * 2
        assert (tmp_path / "shardfeed-7").exists()
        if ending == "cancelled":
            os.killpg(job.pid, signal.SIGTERM)
        job.communicate(timeout=60)
    assert not (tmp_path / "shardfeed-7").exists()


def test_two_ranks_share_the_data_and_the_services_end_with_the_job(tmp_path):
    (tmp_path / "data").mkdir()
    np.save(tmp_path / "data/train.npy", np.zeros((51, 2)))
    port = free_port()
    with allocated(tmp_path) as launch:
        trainer = ["python", REPOSITORY / "examples/trainer.py", tmp_path / "data/train.npy", "--epochs", 1]
        job = launch(
            "bash", REPOSITORY / "deploy/slurm/train.sbatch", tmp_path / "data", *trainer, COORDINATOR_PORT=port
        )
        output, _ = job.communicate(timeout=170)
    assert job.returncode == 0
    assert not (tmp_path / "shardfeed-7").exists()
    assert sorted(re.findall(r"epoch 0: (\d+) of 51", output)) == ["25", "26"]
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))
