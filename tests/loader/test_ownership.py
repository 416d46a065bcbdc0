"""Batches belong to the caller, and a loader leaves nothing behind."""

import gc
import itertools
import os
import stat
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import shardfeed
from tests.support.cluster import wait_until

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="shared memory needs Linux")


def our_threads():
    return {thread for thread in threading.enumerate() if thread.name.startswith("shardfeed-")}


def slot_descriptors():
    return [link for link in Path("/proc/self/fd").iterdir() if "memfd:shardfeed" in os.path.realpath(link)]


@pytest.mark.parametrize("transport", ["auto", "grpc"])
def test_a_caller_may_keep_and_change_every_batch(feed, corpus, transport):
    path, images, _ = corpus.datums(64, (3, 64, 64))
    kept = []
    with feed.register(path).loader(64, transport=transport) as loader:
        for batch in itertools.islice(loader.stream(), 120):
            batch["image"] ^= 255
            kept.append((batch.ids, batch["image"][:, 1]))
    for ids, view in kept:
        np.testing.assert_array_equal(view, ~images[ids, 1])


@linux_only
def test_slots_are_private_bounded_and_freed(feed, corpus):
    gc.collect()
    before = len(slot_descriptors())
    with shardfeed.connect(feed.address, feed.token) as own:
        stream = own.register(corpus.datums(64, (3, 64, 64))[0]).loader(64).stream()
        kept = list(itertools.islice(stream, 200))
        assert 0 < len(slot_descriptors()) - before < 150
        assert {stat.S_IMODE(link.stat().st_mode) for link in slot_descriptors()} == {0o600}
    del kept, stream
    wait_until(lambda: len(slot_descriptors()) <= before, "the slots to be freed", 10)


@pytest.mark.parametrize("ending", ["close", "drop"])
def test_leaving_the_loop_early_leaves_no_thread(feed, corpus, ending):
    before = our_threads()
    loader = feed.register(corpus.datums(5000)[0]).loader(1)
    for _ in loader:
        assert our_threads() - before
        break
    if ending == "close":
        loader.close()
        with pytest.raises(shardfeed.ShardfeedError, match="closed"):
            next(iter(loader))
    else:
        del loader
    wait_until(lambda: our_threads() <= before, "the threads to end", 10)


def test_a_loader_refuses_to_be_pickled(feed, corpus):
    import pickle

    with pytest.raises(TypeError, match="state_dict"):
        pickle.dumps(feed.register(corpus.datums(5)[0]).loader(1))


def test_the_package_is_light_and_its_names_are_few():
    code = "import sys, shardfeed; print(*{name.partition('.')[0] for name in sys.modules})"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    heavy = {"fastapi", "lmdb", "redis", "cupy", "torch", "jax", "numba", "PIL", "pydantic", "shardfeed_services"}
    assert not heavy & set(loaded)
    assert {name for name in shardfeed.__all__ if not name.endswith("Error")} == {
        *("Batch", "Dataset", "Feed", "Loader", "Stats"),
        *("concat", "connect", "local", "mix", "transforms", "zip"),
    }
