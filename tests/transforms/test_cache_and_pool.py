import threading
import time
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from shardfeed import transforms as T
from shardfeed_services.worker.transforms.cache import IDLE_SECONDS, ImageCache, Key
from shardfeed_services.worker.transforms.pool import FairPool
from shardfeed_services.worker.transforms.processor import Processor
from tests.transforms.harness import encode, photo, rows

FILES = [encode(photo(40 + seed, 50, seed), "JPEG") for seed in range(40)]
AUGMENT = [T.RandomResizedCrop(24), T.RandomHorizontalFlip()]


def test_cached_images_are_not_read_again_and_give_the_same_bits():
    with Processor(2, 8 << 20) as processor:
        rows([T.Resize(8)], image=FILES, processor=processor)
        reads = []
        assert_array_equal(rows(AUGMENT, image=FILES, processor=processor, reads=reads), rows(AUGMENT, image=FILES))
        assert (reads, processor.cache_hits, processor.cache_misses) == ([], 40, 40)


def test_a_small_cache_keeps_what_fits_and_hits_on_that_every_epoch():
    with Processor(2, 150_000) as processor:
        expected, epochs = rows(AUGMENT, image=FILES), [[], [], []]
        for reads in epochs:
            assert_array_equal(rows(AUGMENT, image=FILES, processor=processor, reads=reads), expected)
        assert sorted(epochs[1]) == sorted(epochs[2])
        assert 15 < len(epochs[1]) < 25
        assert processor.cache_bytes <= 150_000


def test_datasets_and_forms_do_not_mix_and_forgetting_frees_memory():
    dark, light = np.zeros((4, 4), np.uint8), np.ones((4, 4), np.uint8)
    with Processor(1, 1 << 20) as processor:
        assert rows([], image=[encode(dark)], dataset="a", processor=processor)[0][0].shape == (4, 4, 3)
        assert rows([], image=[encode(dark)], dataset="a", index=["image"], processor=processor)[0][0].shape == (4, 4)
        assert rows([], image=[encode(light)], dataset="b", processor=processor)[0][0].all()
        processor.forget("a")
        processor.forget("b")
        assert processor.cache_bytes == 0


@pytest.mark.parametrize("side", [1, 30, 300])
def test_the_bound_covers_the_memory_really_taken(side):
    cache, image = ImageCache(2 << 20), photo(side, side)
    tracemalloc.start()
    try:
        for sample in range(10_000):
            cache.offer(Key("a", "image", 0), 1000 + sample, image)
        taken, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert 1.4 * 2**20 < taken <= 2 << 20


def test_room_is_made_only_from_fields_that_nobody_reads():
    now = 0.0
    cache, image = ImageCache(40_000, clock=lambda: now), photo(100, 100)
    old, new = Key("old", "image", 0), Key("new", "image", 0)
    cache.offer(old, 0, image)
    now += IDLE_SECONDS + 1
    (held,) = cache.find(old, [0])
    cache.offer(new, 0, ~image)
    assert cache.find(new, [0]) == [None]
    now += IDLE_SECONDS + 1
    cache.offer(new, 0, ~image)
    assert cache.find(old, [0]) == [None]
    assert_array_equal(cache.find(new, [0]), [~image])
    assert_array_equal(held, image)


def test_one_request_uses_every_thread():
    pool, barrier = FairPool(3), threading.Barrier(3)
    arrivals = []
    pool.run(lambda rows: arrivals.append(barrier.wait(20)), range(3), lambda: True, parallel=True)
    pool.close()
    assert sorted(arrivals) == [0, 1, 2]


def test_a_small_request_overtakes_a_large_one():
    pool, started, overtaken = FairPool(2), threading.Event(), threading.Event()
    done = []

    def slow(rows):
        started.set()
        if not overtaken.is_set():
            time.sleep(0.005 * len(rows))
        done.extend(rows)

    large = threading.Thread(target=lambda: pool.run(slow, range(4000), lambda: True, parallel=True))
    large.start()
    assert started.wait(20)
    pool.run(lambda rows: None, range(4), lambda: True, parallel=True)
    before = len(done)
    overtaken.set()
    large.join(20)
    pool.close()
    assert before < 2000
    assert sorted(done) == list(range(4000))


def test_the_cache_shrinks_and_grows_with_its_share_of_the_memory():
    cache, key = ImageCache(1 << 20), Key("photos", "image", 0)

    def fill():
        for sample in range(100):
            cache.offer(key, sample, np.zeros((64, 64, 3), np.uint8))
        return cache.used

    full = fill()
    cache.resize(1 << 18)
    assert cache.used <= 1 << 18
    assert 1 << 17 < fill() <= 1 << 18 < full
    cache.resize(1 << 20)
    assert fill() == full
