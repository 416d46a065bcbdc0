"""Ranks that are real processes."""

import json
import signal
import socket
import subprocess
import sys

import httpx
import pytest

from shardfeed.errors import ConflictError
from tests.support.cluster import clean_environment, wait_until

HOLDER = """
import os, sys, shardfeed
loader = shardfeed.connect().dataset("numbers").loader(4, rank=0, world_size=2, job=sys.argv[1], seed=None)
epoch = iter(loader)
seen = next(epoch).ids.tolist()
if os.fork() == 0:
    loader.close()
    os._exit(0)
os.wait()
print("reading", flush=True)
sys.stdin.readline()
print(len(seen + [number for batch in epoch for number in batch.ids]))
"""

LAUNCHED = """
import json, os, pathlib, sys, shardfeed, torch.distributed as dist
with shardfeed.local() as feed:
    data = feed.register(sys.argv[1])
    seen = [number for batch in data.loader(4, seed=None) for number in batch.ids.tolist()]
    dist.init_process_group("gloo")
    own_group, _ = dist.new_subgroups(1)
    assert sum(len(batch.ids) for batch in data.loader(50, process_group=own_group)) == 101
    loader, error = data[:90].loader(1), None
    if os.environ["RANK"] == "1":
        next(iter(loader))
    try:
        for batch in loader.stream():
            pass
    except shardfeed.ShardfeedError as caught:
        error = str(caught)
    pathlib.Path(sys.argv[2], os.environ["RANK"]).write_text(json.dumps([feed.address, seen, error]))
    dist.destroy_process_group()
"""


@pytest.fixture
def holder(cluster, numbers, name):
    """Rank 0 of 2 in a process of its own, one step into its epoch, after it has forked."""
    command = [sys.executable, "-c", HOLDER, name]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, env=cluster.client_environment(), stdin=pipe, stdout=pipe, text=True) as process:
        try:
            assert process.stdout.readline() == "reading\n"
            yield process
        finally:
            process.kill()


def test_a_job_that_restarts_at_once_with_another_world_size_takes_over(holder, numbers, name, cluster):
    with pytest.raises(ConflictError, match="world_size is 3 on rank 0 and 2 in the job"):
        numbers.loader(4, rank=0, world_size=3, job=name, seed=None).peek()
    holder.kill()
    loaders = [numbers.loader(4, rank=rank, world_size=3, job=name, seed=None, epoch=0) for rank in range(3)]
    assert sorted(number for loader in loaders for batch in loader for number in batch.ids) == list(range(101))
    assert cluster.get(f"/v1/jobs/{name}")["world_size"] == 3


def test_a_paused_rank_goes_on_and_brings_back_a_job_that_expired_meanwhile(holder, numbers, name, cluster):
    seed = cluster.get(f"/v1/jobs/{name}")["seed"]
    holder.send_signal(signal.SIGSTOP)
    url = f"http://{cluster.coordinators[0].http_address}/v1/jobs/{name}"
    headers = {"Authorization": f"Bearer {cluster.token}"}
    assert httpx.delete(url, headers=headers, trust_env=False).status_code == 204
    holder.send_signal(signal.SIGCONT)
    assert wait_until(lambda: httpx.get(url, headers=headers, trust_env=False).json().get("seed")) == seed
    assert holder.communicate("\n")[0] == "51\n"


def test_ranks_of_one_torchrun_share_a_cluster_and_a_job(tmp_path, numbers_file):
    pytest.importorskip("torch")
    script = tmp_path / "train.py"
    script.write_text(LAUNCHED)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    environment = clean_environment(SHARDFEED_HOME=tmp_path / "home", GLOO_SOCKET_IFNAME=socket.if_indextoname(1))
    subprocess.run([*torchrun, script, numbers_file, tmp_path], env=environment, check=True, timeout=170)
    addresses, seen, errors = zip(*(json.loads((tmp_path / rank).read_text()) for rank in "01"), strict=True)
    assert addresses[0] == addresses[1]
    assert sorted(seen[0] + seen[1]) == list(range(101))
    assert all(error.startswith("rank 1 of job") for error in errors)
