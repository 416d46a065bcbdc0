"""Workers that each have a large copy of their own, with the same path and times. Its fingerprint only samples it."""

import os
from contextlib import contextmanager

import numpy as np
import pytest

import shardfeed
from tests.faults.rig import require
from tests.support.cluster import ProcessCluster, wait_until

ROWS, UNSAMPLED = 70_000, 7


@pytest.fixture
def cluster(tmp_path):
    """Its first worker sees the folder "data" as it is."""
    write(tmp_path / "data", seconds=1)
    with ProcessCluster(tmp_path / "cluster", [tmp_path / "data"]) as cluster:
        yield cluster.start()


def write(folder, seconds, mark=1):
    folder.mkdir()
    rows = np.lib.format.open_memmap(folder / "rows.npy", "w+", np.uint8, (ROWS, 1024))
    rows[UNSAMPLED, 0] = mark
    rows.flush()
    os.utime(folder / "rows.npy", (seconds, seconds))


def add_worker_with_a_copy(cluster, mark):
    data, number = cluster.roots[0], len(cluster.workers)
    write(copy := data.with_name(f"copy-{number}"), seconds=1, mark=mark)
    mount = 'mount --bind "$0" "$1" && shift && exec "$@"'
    prefix = require("unshare", "--user", "--map-root-user", "--mount", "sh", "-c", mount, str(copy), str(data))
    return cluster.add_worker(prefix=prefix)


@contextmanager
def registered(cluster):
    with cluster.connect() as feed:
        yield feed.register(cluster.roots[0] / "rows.npy", "rows")


def conflicts(cluster):
    return " ".join(cluster.get("/v1/datasets/rows")["conflicts"])


def test_a_copy_that_differs_in_one_byte_is_refused_at_registration(cluster):
    add_worker_with_a_copy(cluster, mark=2)
    with pytest.raises(shardfeed.ConflictError, match=r"rows\.npy has .* but other bytes"), registered(cluster):
        pass


def test_an_equal_copy_serves_and_vouches_for_the_original_once_that_has_gone(cluster):
    with registered(cluster) as data:
        equal = add_worker_with_a_copy(cluster, mark=1)
        wait_until(lambda: equal.name in str(cluster.get("/v1/datasets/rows/shards")), "the copy to be used")
        cluster.workers[0].kill()
        other = add_worker_with_a_copy(cluster, mark=2)
        assert wait_until(lambda: conflicts(cluster), "a conflict").startswith(other.name)
        assert data[UNSAMPLED]["value"][0] == 1
        equal.kill()
        with pytest.raises(shardfeed.UnavailableError):
            data.get([UNSAMPLED], timeout=1)


def test_a_copy_that_came_while_the_original_was_away_serves_nothing_until_it_can_be_compared(cluster):
    with registered(cluster) as data:
        cluster.workers[0].kill()
        other = add_worker_with_a_copy(cluster, mark=2)
        with pytest.raises(shardfeed.UnavailableError):
            data.get([0], timeout=1)
        wait_until(lambda: "no running worker has the registered one" in conflicts(cluster), "the copy to be seen")
        cluster.workers[0].start()
        wait_until(lambda: "but other bytes" in conflicts(cluster), "the copies to be compared")
        assert conflicts(cluster).startswith(other.name)
        assert data[UNSAMPLED]["value"][0] == 1
