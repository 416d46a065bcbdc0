"""Workers with a home each, of which only the first runs sent code."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import shardfeed
from shardfeed import transforms as T
from shardfeed.derive.dispatch import worker_addresses
from tests.derive.counting import Counted, write_texts
from tests.support.cluster import ProcessCluster, wait_until


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("derive")
    with ProcessCluster(folder, [folder.parent]) as cluster:
        cluster.add_redis()
        starting = [cluster.add_coordinator(wait=False), cluster.add_worker("--allow-code", wait=False)]
        for process in [*starting, cluster.add_worker(wait=False)]:
            process.wait_ready()
        cluster.wait_for_workers()
        yield cluster


def stored(worker, name="*"):
    return sorted(worker.folder.glob(f"home/indexes/*/pieces/{name}.index"))


def test_a_damaged_piece_is_copied_and_a_lost_one_is_derived_again(cluster, tmp_path):
    write_texts(tmp_path / "n.parquet", range(100))
    stages = [T.Map(lambda sample: {"block": bytes([sample["n"]]) * 5000})]
    expected = [bytes([number]) * 5000 for number in range(100)]
    with cluster.connect() as feed:
        parent = feed.register(tmp_path / "n.parquet")
        data = parent.derive(stages)
        name = data.view.branches[0].datasets[1].sources[0].stamp
        [[damaged], [sound]] = (stored(it, name)[0].with_suffix(".parts").glob("part-*") for it in cluster.workers)
        damaged.write_bytes(bytes(damaged.stat().st_size))

        def mended():
            assert data.get(range(100), fields="block")["block"] == expected
            return damaged.exists() and damaged.read_bytes() == sound.read_bytes()

        wait_until(mended, "the piece to be copied")
        for part in (damaged, sound):
            shutil.rmtree(part.parent)

        def explained():
            with pytest.raises(shardfeed.UnavailableError) as caught:
                data.get([0], timeout=0.3)
            return "call derive() again" in str(caught.value)

        wait_until(explained, "the loss to be reported")
        assert parent.derive(stages).fingerprint == data.fingerprint
        assert data.get(range(100), fields="block")["block"] == expected
    with cluster.connect(cluster.read_token) as feed, pytest.raises(shardfeed.ShardfeedError, match="token"):
        feed.dataset(parent.name).derive(stages)


def test_it_goes_on_after_a_kill_and_workers_that_run_no_code_serve_it(cluster, tmp_path):
    coding = cluster.workers[0]
    write_texts(tmp_path / "n.parquet", range(256))
    counted, before = Counted(tmp_path), len(stored(coding))
    counted.gate.touch()
    with cluster.connect() as feed, ThreadPoolExecutor(1) as pool:
        parent = feed.register(tmp_path / "n.parquet")
        deriving = pool.submit(counted.derive, parent)
        wait_until(lambda: len(stored(coding)) == before + 3 and 130 in counted.seen(), "all pieces but one")
        coding.kill()
        counted.calls()
        counted.gate.unlink()
        wait_until(lambda: len(worker_addresses(feed.cluster)) == 1, "the worker's lease to lapse")
        coding.start()
        data = deriving.result()
        assert counted.calls() == set(range(128, 192))

        coding.terminate()
        assert data.column("made").tolist() == list(range(0, 512, 2))
        with pytest.raises(shardfeed.AccessError, match="--allow-code"):
            counted.derive(parent, factor=3)
        assert parent.derive([T.On("n", to="copy")])[7] == {"n": 7, "copy": 7}


def test_a_later_local_cluster_reuses_it(tmp_path, monkeypatch):
    monkeypatch.setenv("SHARDFEED_HOME", str(tmp_path / "home"))
    write_texts(tmp_path / "n.parquet", range(100))
    counted, runs = Counted(tmp_path), []
    for _ in range(2):
        with shardfeed.local(workers=1) as feed:
            data = counted.derive(feed.register(tmp_path / "n.parquet"))
            runs.append((len(counted.calls()), data.fingerprint, data[99]["made"]))
    assert runs == [(100, data.fingerprint, 198), (0, data.fingerprint, 198)]
