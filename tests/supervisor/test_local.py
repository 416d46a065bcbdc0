"""`local()`: who shares a private cluster, what it survives, and that it leaves nothing."""

import json
import os
import signal
import sys

import numpy as np
import psutil
import pytest

import shardfeed
from tests.support.cluster import free_port, http_get, wait_until
from tests.support.installing import REPOSITORY
from tests.support.running import assert_nothing_is_left, family, running, with_argument
from tests.transforms import example_plugins

# Says where its cluster is, and then prints the value of each expression that it is sent.
USER = """
import json, os, signal, sys, time
import shardfeed

for number in (signal.SIGINT, signal.SIGTERM):
    signal.signal(number, lambda *_: None)

def fork():
    if child := os.fork():
        return child
    time.sleep(120)
    os._exit(0)

def total():
    with feed.register("data/numbers.npy").loader(8, rank=0, world_size=1) as loader:
        return sum(int(batch["value"].sum()) for batch in loader)

def end_a_tool():
    batch = feed.register("one.npy").get([0], transform={"value": [shardfeed.transforms.Plugin("use_tools")]})
    return batch["value"].tolist()

sys.path.append(sys.argv[1])
feed = shardfeed.local(int(sys.argv[2]), sys.argv[3:])
print(json.dumps([feed.address, feed.http_address, feed.token]), flush=True)
for line in sys.stdin:
    print(json.dumps(eval(line)), flush=True)
"""
TOTAL = 4 * sum(range(101))


class User:
    def __init__(self, launch, workers=1, plugins=(), **environment):
        self.process = launch(sys.executable, "-c", USER, REPOSITORY, workers, *plugins, **environment)

    def connected(self):
        self.address, self.http_address, self.token = json.loads(self.process.stdout.readline())
        return self

    def evaluate(self, expression):
        print(expression, file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def workers(self):
        return {worker["id"] for worker in json.loads(http_get(self.http_address, "/v1/workers", self.token))["items"]}


def test_it_is_whole_on_return_outlives_signals_and_deaths_and_is_gone_on_close(launch, scratch, numbers):
    user = User(launch, workers=2).connected()
    assert user.workers() == {"worker-0", "worker-1"}
    first = family(user.process)
    assert not any(user.token in " ".join([*it.cmdline(), *it.environ().values()]) for it in first)
    services = [with_argument(user.process, word) for word in ("coordinator", "worker-0", "worker-1")]

    os.killpg(user.process.pid, signal.SIGINT)
    os.killpg(user.process.pid, signal.SIGTERM)
    for process in first:  # as Slurm does
        process.terminate()
    assert user.evaluate("total()") == TOTAL
    assert running(services) == services

    for process in services:
        process.kill()
    assert user.evaluate("total()") == TOTAL
    wait_until(lambda: with_argument(user.process, "worker-0") and with_argument(user.process, "worker-1"))
    assert user.workers() <= {"worker-0", "worker-1"}

    everyone = first + family(user.process)
    user.evaluate("feed.close()")
    assert family(user.process) == []
    assert_nothing_is_left(everyone, scratch)


def test_it_ends_when_its_user_is_killed_even_if_a_forked_child_lives_on(launch, scratch, tmp_path):
    np.save(tmp_path / "one.npy", np.zeros((1, 2)))
    user = User(launch, plugins=[example_plugins.__name__]).connected()
    # This leaves a plugin's process too. The plugin can end its tools with a signal that the cluster ignores.
    assert user.evaluate("end_a_tool()") == [[-signal.SIGTERM]]
    cluster = family(user.process)
    child = psutil.Process(user.evaluate("fork()"))
    try:
        user.process.kill()
        assert_nothing_is_left(cluster, scratch)
        assert running([child])
    finally:
        child.kill()


def test_a_user_that_is_interrupted_while_it_starts_leaves_nothing(launch, scratch):
    process = launch(sys.executable, "-c", "import shardfeed; shardfeed.local()")
    wait_until(lambda: with_argument(process, "worker-0"))
    cluster = family(process)
    os.killpg(process.pid, signal.SIGINT)
    assert process.wait(60) == -signal.SIGINT
    assert_nothing_is_left(cluster, scratch)


def test_the_ranks_of_a_launch_share_one_until_the_last_has_left(launch, scratch, numbers):
    def rank(number, port):
        launcher = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "TORCHELASTIC_RUN_ID": "none"}
        return User(launch, RANK=number, LOCAL_RANK=number, WORLD_SIZE=3, **launcher)

    port = free_port()
    together, unrelated = [rank(0, port), rank(1, port)], rank(0, free_port())
    addresses = {user.connected().address for user in together}
    late = rank(2, port).connected()
    assert addresses == {late.address} != {unrelated.connected().address}
    everyone = [member for user in (*together, late, unrelated) for member in family(user.process)]
    for user in (*together, unrelated):
        user.process.kill()
        user.process.wait()
    assert late.evaluate("total()") == TOTAL
    late.process.stdin.close()
    assert_nothing_is_left(everyone, scratch)


def test_plugins_are_found_on_the_callers_path_and_one_that_fails_gives_the_cause(tmp_path, scratch, monkeypatch):
    (tmp_path / "my_plugin.py").write_text("raise RuntimeError('the plugin was found, and is broken')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    monkeypatch.setenv("SHARDFEED_HOME", str(tmp_path / "home"))
    with pytest.raises(shardfeed.ShardfeedError, match=r"worker-0 did not start.*the plugin was found, and is broken"):
        shardfeed.local(plugins=["my_plugin"])
    assert list(scratch.iterdir()) == []


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"workers": 0}, ValueError),
        ({"workers": "data/"}, TypeError),
        ({"plugins": [json]}, TypeError),
        ({"cache_bytes": "1G"}, TypeError),
        ({"threads": 0}, ValueError),
    ],
)
def test_wrong_arguments_are_refused(arguments, error):
    with pytest.raises(error, match=next(iter(arguments))):
        shardfeed.local(**arguments)


def test_a_wrong_variable_is_named(monkeypatch):
    monkeypatch.setenv("SHARDFEED_CACHE_BYTES", "2GB")
    with pytest.raises(ValueError, match="SHARDFEED_CACHE_BYTES is '2GB'"):
        shardfeed.local()
