"""The coordinator with real workers, each in a process and a home of its own."""

from contextlib import suppress

import httpx
import numpy as np
import pytest

from shardfeed.errors import NotFoundError
from tests.support.cluster import ProcessCluster, wait_until


def test_files_on_two_workers_are_one_dataset_through_an_empty_redis_until_it_is_deleted(tmp_path):
    rows, roots = np.arange(3000).reshape(1000, 3), [tmp_path / "data" / name for name in "ab"]
    for root, part in zip(roots, (rows[:700], rows[700:]), strict=True):
        root.mkdir(parents=True)
        np.save(root / "rows.npy", part)
    with ProcessCluster(tmp_path / "cluster", roots) as cluster:
        cluster.start(workers=0)
        workers = [cluster.add_worker(roots=[root], wait=False) for root in roots]
        cluster.wait_for_workers()

        def registered():
            with suppress(OSError):
                return [it["id"] for it in cluster.get("/v1/datasets")["items"] if not it["unreadable_shards"]]

        def index_files():
            files = (file for worker in workers for file in (worker.folder / "home").rglob("*"))
            with suppress(FileNotFoundError):
                # A running worker's claims say what it uses, and are no index.
                return sum(file.is_file() and file.stat().st_size > 0 for file in files if file.parent.name != "claims")

        with cluster.connect() as feed:
            at_first = index_files()
            feed.register([root / "rows.npy" for root in roots], name="rows")
            ids = registered()
            assert index_files() > at_first
        cluster.empty_redis()
        assert wait_until(registered, "the workers to restore the dataset") == ids
        with cluster.connect() as feed:
            np.testing.assert_array_equal(feed.dataset("rows").get(np.arange(1000))["value"], rows)
            url, headers = (
                f"http://{cluster.coordinators[0].http_address}",
                {"Authorization": f"Bearer {cluster.token}"},
            )
            httpx.delete(f"{url}/v1/datasets/rows", headers=headers, trust_env=False, timeout=60).raise_for_status()
            wait_until(lambda: index_files() == at_first, "the workers to drop their indexes", 30)
            with pytest.raises(NotFoundError, match="no dataset or saved view named 'rows'"):
                feed.dataset("rows")
