"""An LMDB, served through real processes, to any number of ranks."""

import re

import numpy as np
import pytest

import shardfeed
from tests.support.cluster import ProcessCluster, http_get
from tests.support.corpus import digest, padded
from tests.support.lmdbs import write_lmdb

TRANSPORTS = ("auto", "grpc")


def test_ranks_cover_the_dataset_once_with_the_same_batches_from_any_number_of_workers(corpus):
    path, rows = corpus.sequences(1009)
    first_seen = {}
    with ProcessCluster(corpus.folder / "cluster", [corpus.folder]).start(workers=1) as cluster:
        for workers in range(1, 6):
            if workers > 1:
                cluster.add_worker()
            with cluster.connect() as feed:
                data = feed.register(path, name="tokens", dtype="int32")
                shards = cluster.get("/v1/datasets/tokens/shards?limit=1000")["items"]
                assert len({shard["worker"] for shard in shards}) == workers
                edges = [edge for shard in shards for edge in (shard["start"], shard["end"] - 1)]
                np.testing.assert_array_equal(data.get(edges)["value"], padded([rows[i] for i in edges]))
                for ranks in range(1, 9):
                    transport = TRANSPORTS[(workers + ranks) % 2]
                    epochs = [
                        list(data.loader(13, rank=rank, world_size=ranks, epoch=0, transport=transport))
                        for rank in range(ranks)
                    ]
                    assert len({len(epoch) for epoch in epochs}) == 1
                    batches = [batch for epoch in epochs for batch in epoch]
                    assert sorted(i for batch in batches for i in batch.ids[batch.valid]) == list(range(1009))
                    for batch in batches:
                        np.testing.assert_array_equal(batch["value"], padded([rows[i] for i in batch.ids]))
                    assert first_seen.setdefault(ranks, list(map(digest, batches))) == list(map(digest, batches))
        for worker in cluster.workers:
            assert re.search(
                rb"^shardfeed_worker_samples_total [1-9]",
                http_get(worker.http_address, "/metrics", cluster.token),
                re.M,
            )


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_batches_beyond_grpcs_default_limit(feed, corpus, transport):
    path, images, labels = corpus.datums(83, (3, 224, 224))
    with feed.register(path).loader(64, transport=transport) as loader:
        batches = list(loader)
        stats = loader.stats()
    assert [len(batch.ids) for batch in batches] == [64, 19]
    for batch in batches:
        np.testing.assert_array_equal(batch["image"], images[batch.ids])
        np.testing.assert_array_equal(batch["label"], labels[batch.ids])
        assert batch["label"].dtype == np.int64
        assert batch["image"].flags.writeable
    assert (stats.shared_bytes > stats.streamed_bytes) == (transport == "auto")
    assert stats.samples == 83


def test_many_lmdbs_are_one_dataset_in_natural_order(feed, tmp_path):
    for number in (10, 2, 1):
        write_lmdb(tmp_path / f"part{number}", {b"%d" % i: np.int64(100 * number + i).tobytes() for i in range(11)})
    data = feed.register(tmp_path / "part*", dtype="int64", shape=())
    assert data.column("value").tolist() == [100 * number + i for number in (1, 2, 10) for i in range(11)]
    assert feed.dataset(data.name).fingerprint == data.fingerprint


def test_each_epoch_is_a_new_shuffle(feed, corpus):
    loader = feed.register(corpus.datums(100)[0]).loader(100)
    orders = [tuple(batch.ids) for _ in range(3) for batch in loader]
    assert len(set(orders)) == 3
    assert tuple(range(100)) not in orders


def test_bad_input_is_named_and_the_cluster_goes_on(corpus, tmp_path_factory):
    good, _, labels = corpus.datums(300)
    truncated = corpus.datums(300)[0]
    with open(truncated / "data.mdb", "r+b") as file:
        file.truncate(20000)
    pointer = corpus.path()
    pointer.mkdir()
    (pointer / "data.mdb").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12345\n")
    outside = write_lmdb(tmp_path_factory.mktemp("outside") / "data", {b"0": b"x"})
    with shardfeed.local(roots=[corpus.folder]) as feed:
        for path, error, cause in (
            (corpus.folder / "missing", shardfeed.NotFoundError, "missing"),
            (write_lmdb(corpus.path(), {}), shardfeed.DataError, "empty|no samples"),
            (truncated, shardfeed.DataError, "truncated|cut short"),
            (pointer, shardfeed.DataError, "Git LFS"),
            (outside, shardfeed.AccessError, "roots"),
        ):
            with pytest.raises(error, match=cause):
                feed.register(path)
        with pytest.raises(shardfeed.AuthError, match="token"):
            shardfeed.connect(feed.address, "wrong")
        np.testing.assert_array_equal(feed.register(good).column("label"), labels)
