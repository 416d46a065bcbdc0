"""A plugin that crashes or hangs takes no worker with it."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import shardfeed
from shardfeed.transforms import Plugin
from tests.faults.rig import OPTIONS
from tests.support.cluster import wait_until
from tests.support.corpus import digest


def fatal_on(rig, sample, how):
    return {"value": [Plugin("fatal", how=how, on=rig.rows[sample].tolist())]}


def plugin_processes(rig):
    return [child for worker in rig.workers for child in psutil.Process(worker.pid).children()]


@pytest.mark.parametrize(
    ("how", "ending"), [("crash", "SIGSEGV"), ("exit", "exit status 3"), ("run_short", "exit status 1")]
)
def test_a_plugin_that_ends_its_process_is_named_with_its_sample_and_is_never_masked(rig, how, ending):
    with rig.connect() as feed, rig.trainers() as others:
        loader = feed.dataset("tokens")[:12].loader(4, shuffle=False, transform=fatal_on(rig, 9, how), on_error="mask")
        batches = iter(loader)
        assert [next(batches).ids[0] for _ in range(2)] == [0, 4]
        with pytest.raises(shardfeed.ShardfeedError, match=rf"plugin 'fatal' ended .*\({ending}\) on sample 9;"):
            next(batches)
        others.advance()
        assert all(worker.alive for worker in rig.workers) and not any(others.failovers())


def test_a_plugins_process_that_is_killed_from_outside_changes_no_batch(rig, gate):
    with ThreadPoolExecutor() as pool, rig.connect() as feed:
        loader = feed.dataset("tokens").loader(**OPTIONS, transform=gate.transform, on_error="mask")
        gate.close()
        reading = pool.submit(lambda: list(map(digest, itertools.islice(loader, 20))))
        gate.wait_for_request()
        for process in plugin_processes(rig):
            process.kill()
        gate.open()
        assert reading.result() == rig.expected[:20]


def test_a_plugin_that_hangs_with_the_gil_is_ended_once_its_caller_gives_up(rig, gate):
    with rig.connect() as feed:
        data = feed.dataset("tokens")
        rig.workers[1].kill()
        with pytest.raises(shardfeed.UnavailableError, match="timeout=3"):
            data.get([9] * 4, transform=fatal_on(rig, 9, "hang"), timeout=3)  # it takes every thread of the worker
        assert data.get([9], transform=gate.transform, timeout=60)["value"][0].tolist() == rig.rows[9].tolist()


def test_plugins_processes_end_with_their_worker(rig, gate):
    def running(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    with ThreadPoolExecutor() as pool, rig.connect() as feed:
        gate.close()
        pool.submit(feed.dataset("tokens").get, [1], transform=gate.transform)
        gate.wait_for_request()
        processes = plugin_processes(rig)
        for worker in rig.workers:
            worker.kill()
        assert processes
        wait_until(lambda: not any(map(running, processes)), "the plugins' processes to end", seconds=30)
