"""Trainers that die, pause, fork, or run where memory cannot be shared."""

import json
import signal
import sys
import time

import psutil
import pytest

from tests.faults.rig import OPTIONS, STEPS, mapped_slots, require
from tests.support.cluster import free_port, wait_until
from tests.support.corpus import digest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="shared memory needs Linux")

TOKENS = ("tokens", json.dumps(OPTIONS))
USER_NAMESPACE = ("unshare", "--user", "--map-root-user")


def finish(script):
    result = json.loads(script.communicate("\n", timeout=120)[0])
    assert script.returncode == 0
    return result


def test_a_killed_trainer_leaves_nothing_in_the_workers_and_others_notice_nothing(rig, gate):
    def peers():
        found = (each for worker in rig.workers for each in psutil.Process(worker.pid).net_connections())
        return {each.raddr.port for each in found if each.raddr}

    with rig.trainers(["grpc"]) as others:
        with rig.script("tokens", json.dumps(OPTIONS | {"gate": str(gate.folder)})) as script:
            gate.close()
            print(file=script.stdin, flush=True)
            gate.wait_for_request()
            ports = peers() & {each.laddr.port for each in psutil.Process(script.pid).net_connections()}
            assert ports
        gate.open()
        others.advance()
        wait_until(lambda: not (ports & peers() or any(map(mapped_slots, rig.workers))), "the workers to let go")


def test_a_paused_trainer_holds_nothing_and_goes_on_from_a_worker_that_has_restarted(rig):
    with rig.trainers() as trainers:
        trainers.advance_until(lambda: mapped_slots(rig.workers[1]), "a slot to be used")
        rig.workers[0].restart(wait=False)
        wait_until(lambda: not mapped_slots(rig.workers[1]), "the worker to let go of the slots")
        rig.workers[1].kill()
        trainers.advance(STEPS)
        assert trainers.loaders[0].stats().streamed_bytes == 0


def test_a_trainer_that_is_suspended_in_a_read_for_longer_than_its_timeout_goes_on(rig):
    """The workers answer only after it has woken, so it is sure to find its time gone."""
    with rig.script("tokens", json.dumps(OPTIONS | {"timeout": 8})) as script:
        for worker in rig.workers:
            worker.freeze()
        print(file=script.stdin, flush=True)
        time.sleep(1)
        script.send_signal(signal.SIGSTOP)
        time.sleep(15)
        script.send_signal(signal.SIGCONT)
        time.sleep(1)
        for worker in rig.workers:
            worker.thaw()
        assert finish(script)["digests"] == rig.expected[:STEPS]


@pytest.mark.parametrize("transport", ["auto", "grpc"])
def test_a_fork_disturbs_neither_parent_nor_child(rig, transport):
    options = {"batch_size": 64, "epoch": 0, "transport": transport}
    with rig.connect() as feed:
        data = feed.register(rig.corpus.datums(6400, (3, 32, 32))[0])
        expected = list(map(digest, data.loader(**options)))
    with rig.script(data.name, json.dumps(options), "fork") as script:
        result = finish(script)
    assert result["digests"] == result["seen"]["own"] == expected
    assert result["seen"]["kept"] == expected[:5]
    assert "forked" in result["seen"]["refusal"]


def test_children_that_are_forked_while_reads_are_in_flight_can_read(rig):
    with rig.script("tokens", json.dumps(OPTIONS | {"transport": "grpc"}), "forks") as script:
        result = finish(script)
    assert result["digests"] == rig.expected[:STEPS]
    assert result["seen"] == [0] * 40


@pytest.mark.parametrize("transport", ["auto", "grpc"])
def test_failovers_and_closed_loaders_leave_nothing_for_the_garbage_collector(rig, transport):
    with rig.script("tokens", json.dumps(OPTIONS | {"transport": transport}), "cycles") as script:
        rig.workers[0].kill()
        rig.coordinators[0].kill()
        result = finish(script)
    assert result["digests"] == rig.expected[:STEPS] and result["failovers"]
    assert result["seen"] == []


def test_proxy_variables_do_no_harm(rig):
    names = ["http_proxy", "https_proxy", "grpc_proxy", "all_proxy"]
    dead = dict.fromkeys(names + [name.upper() for name in names], f"http://127.0.0.1:{free_port()}")
    dead |= dict.fromkeys(["no_proxy", "NO_PROXY", "no_grpc_proxy"], "")
    with rig.extra_worker(environment=dead) as worker:
        wait_until(lambda: worker.name in rig.assigned(), "the worker to get shards")
        with rig.script(*TOKENS, **dead) as script:
            assert finish(script)["digests"] == rig.expected[:STEPS]
        assert rig.served(worker)


def test_a_trainer_in_another_pid_namespace_gets_its_rows_in_the_stream(rig):
    prefix = require(*USER_NAMESPACE, "--pid", "--fork", "--kill-child", "--mount-proc")
    with rig.script(*TOKENS, prefix=prefix) as script:
        result = finish(script)
    assert result["digests"] == rig.expected[:STEPS]
    assert result["streamed_bytes"] and not result["shared_bytes"]


def test_a_tiny_dev_shm_does_not_matter(rig):
    mount = 'mount -t tmpfs -o size=4k tiny /dev/shm && exec "$@"'
    with rig.script(*TOKENS, prefix=require(*USER_NAMESPACE, "--mount", "sh", "-c", mount, "sh")) as script:
        result = finish(script)
    assert result["digests"] == rig.expected[:STEPS]
    assert result["shared_bytes"] and not result["streamed_bytes"]


def test_another_users_worker_sends_its_rows_in_the_stream(rig):
    with rig.extra_worker(prefix=require("unshare", "--user", "--map-user=4321", "--map-group=4321")) as stranger:
        wait_until(lambda: stranger.name in rig.assigned(), "the worker to get shards")
        with rig.trainers(["auto"]) as trainers:
            trainers.advance()
            stats = trainers.loaders[0].stats()
            assert stats.streamed_bytes and stats.shared_bytes
            for worker in rig.workers[:-1]:
                worker.kill()
            trainers.advance()
            assert not mapped_slots(stranger)
