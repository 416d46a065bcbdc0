"""`shardfeed serve`, `coordinator` and `worker`, and the commands that talk to them."""

import json
import os
import pty
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import trustme

from tests.support.cluster import SHARDFEED, ProcessCluster, http_get
from tests.support.running import assert_nothing_is_left, family, running

FREE_PORTS = ["--port", 0, "--http-port", 0]
COUNT = "import shardfeed; print(sum(len(b.ids) for b in shardfeed.connect().dataset('numbers.npy').loader(8)))"


def test_a_killed_server_leaves_no_process_and_the_next_has_its_datasets(launch, scratch, numbers, tmp_path):
    log = launch(*SHARDFEED, "serve", numbers, *FREE_PORTS, "--log-level", "debug", stderr=subprocess.STDOUT)
    said = ""
    while "101 samples" not in said:
        line = log.stdout.readline()
        assert line, said
        said += line
    token = Path(launch.environment["SHARDFEED_HOME"], "token").read_text().strip()
    cluster = family(log)
    assert not any(token in " ".join(process.cmdline()) for process in cluster)
    log.kill()
    assert_nothing_is_left(cluster, scratch)
    assert token not in said + log.stdout.read()

    screen, terminal = pty.openpty()
    server = launch(*SHARDFEED, "serve", *FREE_PORTS, "--root", numbers.parent, stdout=terminal)
    os.close(terminal)
    with open(screen) as lines:
        address = re.search(r'connect\("(.*)"\)', lines.readline())[1]
        http_address, in_link = re.search(r"http://(.*)/#token=(\S*)", lines.readline()).groups()
        assert in_link == token
        warned = [psutil.Process(server.pid), *family(server)]
        for process in warned:  # as Slurm does before the time limit
            process.send_signal(signal.SIGUSR1)
        assert launch(sys.executable, "-c", COUNT, SHARDFEED_ADDRESS=address).communicate()[0] == "101\n"

        registered = launch.shardfeed("register", numbers, "--json", "--address", address)
        assert json.loads(registered)["fields"]["value"]["shape"] == [4]
        (tmp_path / "outside.npy").write_bytes(numbers.read_bytes())
        assert "root" in launch.refusal("register", tmp_path / "outside.npy", SHARDFEED_ADDRESS=address)

        status = launch.shardfeed("status", "--http-address", http_address, COLUMNS=200)
        assert re.search(r"^numbers.*101", status, re.M)
        assert re.search(r"^\S+ on numbers.npy ", status, re.M)
        assert f"{socket.gethostname()}-0" in status
        assert "token" in launch.refusal("status", SHARDFEED_HTTP_ADDRESS=http_address, SHARDFEED_TOKEN="wrong")

        assert running(warned) == warned
        cluster = family(server)
        os.killpg(server.pid, signal.SIGINT)
        assert server.wait(60) == 0
    assert_nothing_is_left(cluster, scratch)


def test_with_tls_and_a_redis_password_no_secret_is_shown(launch, numbers, tmp_path):
    authority = trustme.CA()
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "server.pem")
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    (tmp_path / "token").write_text("hush-token\n")
    with ProcessCluster(tmp_path / "cluster", []) as cluster, (tmp_path / "log").open("w") as log:
        cluster.add_redis("--requirepass", "hush/@:%word")
        server = launch(
            *(*SHARDFEED, "serve", numbers, *FREE_PORTS, "--json", "--log-level", "debug"),
            *("--redis", cluster.redis_url, "--token-file", "token"),
            *("--tls-cert", "server.pem", "--tls-key", "server.pem", "--tls-ca", "ca.pem"),
            stderr=log,
            SHARDFEED_REDIS_PASSWORD="hush/@:%word",
        )
        ready = server.stdout.readline()
        client = {"SHARDFEED_TOKEN": "hush-token", "SHARDFEED_TLS_CA": "ca.pem"}
        reader = launch(sys.executable, "-c", COUNT, SHARDFEED_ADDRESS=json.loads(ready)["address"], **client)
        status = launch.shardfeed("status", "--json", "--http-address", json.loads(ready)["http_address"], **client)
        assert len(json.loads(status)["workers"]) == 1
        assert reader.communicate()[0] == "101\n"
        arguments = " ".join(word for process in family(server) for word in process.cmdline())
        server.terminate()
        assert server.wait(60) == 0
    assert "hush" not in ready + status + arguments + (tmp_path / "log").read_text()


def test_a_port_in_use_is_an_error_that_leaves_nothing(launch, scratch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"{port}: Address already in use" in launch.refusal("serve", "--port", port, "--http-port", 0)
    assert list(scratch.iterdir()) == []


@pytest.mark.parametrize(
    ("arguments", "environment", "advice"),
    [
        (["serve", "--host", "0.0.0.0", "--plaintext"], {}, "SHARDFEED_TOKEN"),
        (
            ["worker", "--coordinator", "127.0.0.1:1", "--root", "."],
            {"SHARDFEED_HOST": "0.0.0.0", "SHARDFEED_TOKEN": "hush"},
            "--plaintext",
        ),
        (["coordinator", "--redis", "redis://:hush@127.0.0.1:1"], {}, "SHARDFEED_REDIS_PASSWORD"),
    ],
    ids=["no token", "no TLS", "password in the arguments"],
)
def test_a_server_refuses_to_start_unsafely(launch, arguments, environment, advice):
    refusal = launch.refusal(*arguments, **environment)
    assert advice in refusal
    assert "hush" not in refusal


def test_separate_services_keep_their_ports_over_a_restart_and_end_on_sigterm(tmp_path, numbers):
    with ProcessCluster(tmp_path / "cluster", [numbers.parent], fresh=True) as cluster:
        cluster.start()
        (coordinator,), (worker,) = cluster.coordinators, cluster.workers
        for process in (coordinator, worker):
            os.kill(process.pid, signal.SIGUSR1)
        with cluster.connect() as feed:
            data = feed.register(numbers)
            assert coordinator.alive and worker.alive
            for process in (cluster.redis, coordinator, worker):
                process.restart(wait=False)
            assert data[7]["value"].tolist() == [7] * 4
        assert b"shardfeed_worker_samples_total" in http_get(worker.http_address, "/metrics", cluster.read_token)
        for process in (worker, coordinator):
            process.terminate()
            assert process.wait() == 0
