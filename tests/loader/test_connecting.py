"""Reaching a cluster that runs by itself, and naming data to it."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import shardfeed
from tests.formats.making import write_megatron
from tests.support.cluster import ProcessCluster, wait_until


def test_a_relative_megatron_prefix_is_found_in_the_current_folder(feed, tmp_path, monkeypatch):
    write_megatron(tmp_path / "corpus_text_document", [[1, 2, 3], [4]], "int32", 4)
    monkeypatch.chdir(tmp_path)
    with shardfeed.connect(feed.address, feed.token) as connected:
        assert connected.register("corpus_text_document")[0]["tokens"].tolist() == [1, 2, 3]


def test_a_url_is_refused_with_the_remedy(feed):
    with pytest.raises(ValueError, match=r"s3://bucket/train is a URL.*mount"):
        feed.register("s3://bucket/train")


def test_connect_says_that_it_waits_and_then_reaches_a_late_coordinator(tmp_path, caplog):
    with ProcessCluster(tmp_path, [tmp_path]) as cluster, ThreadPoolExecutor(1) as pool:
        cluster.add_redis()
        coordinator = cluster.add_coordinator()
        coordinator.kill()
        connecting = pool.submit(cluster.connect)
        wait_until(lambda: f"waiting for a coordinator at {cluster.address}" in caplog.text, "the warning")
        coordinator.restart()
        with connecting.result() as connected:
            assert connected.address == cluster.address
