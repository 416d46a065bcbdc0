"""Workers whose storage fails, whose copies lack files, or whose code differs. None of it may change a batch."""

import errno
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import shardfeed
from shardfeed.transforms import Plugin, Resize
from tests.faults.rig import TRANSPORTS, Rig
from tests.support.cluster import wait_until
from tests.support.corpus import digest

pytestmark = pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="it preloads a C library")

PLUGINS = """
def brighten(image, rng):
    return image | {}

def consult(image, rng, path):
    open(path).close()
    return image

def counted(image, rng, path, refuse):
    with open(path, "a") as calls:
        calls.write(f"{{image.sum()}}\\n")
    if image.sum() == refuse:
        raise ValueError("refused")
    return image
"""


class Faulty(Rig):
    """Each worker has faults of its own, and may have other plugin code and another Pillow."""

    def add_worker(self, *flags, brightness=1, startup="", **where):
        own = self.folder / f"own-{len(self.workers)}"
        (own / "faults").mkdir(parents=True, exist_ok=True)
        (own / "mine.py").write_text(PLUGINS.format(brightness) + startup)
        library = self.folder / "failing_files.so"
        if not library.exists():
            source = Path(__file__).with_name("failing_files.c")
            subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source, "-ldl"], check=True)
        path = ":".join([str(own), *sys.path])
        environment = {"LD_PRELOAD": str(library), "FAILING_FILES": str(own / "faults"), "PYTHONPATH": path}
        return super().add_worker("--plugin", "mine", *flags, environment=environment, **where)

    @contextmanager
    def failing(self, number, *by_worker, once=False):
        """Makes each worker fail on its list of files. It gives a function that says how many faults are unspent."""
        links = [self.folder / f"own-{n}/faults" / file.name for n, files in enumerate(by_worker) for file in files]
        for link in links:
            link.symlink_to(f"{number}{'!' * once}")
        try:
            yield lambda: sum(link.is_symlink() for link in links)
        finally:
            for link in links:
                link.unlink(missing_ok=True)

    def register(self, feed, path):
        """Returns once the loaders will know of every worker."""
        data = feed.register(path)
        self.wait_for_readers(feed, data)
        return data

    def wait_for_readers(self, feed, data):
        table = feed.cluster.table(feed.cluster.dataset(self.get(f"/v1/datasets/{data.name}")["id"]), 0, 1)
        wait_until(lambda: table.refresh(60, True) or len(table.complete()) == len(self.workers), "all the workers")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Faulty(tmp_path_factory.mktemp("reads")) as cluster:
        yield cluster.start(workers=2)


@pytest.fixture
def feed(cluster):
    with cluster.connect() as feed:
        yield feed


@pytest.fixture
def pictures(cluster, feed):
    folder, files, _ = cluster.corpus.pictures(24)
    return cluster.register(feed, folder), files


def epoch(data, **options):
    with data.loader(4, **{"seed": 1, "epoch": 0, "on_error": "mask", **options}) as loader:
        return list(map(digest, loader))


@pytest.mark.parametrize("decode", [True, False])
@pytest.mark.parametrize("number", [errno.EIO, errno.ESTALE, errno.ETIMEDOUT])
def test_a_passing_fault_of_the_storage_changes_no_batch(cluster, pictures, number, decode):
    data, files = pictures
    with cluster.failing(number, files, files, once=True) as unspent:
        found = epoch(data, decode=decode)
        assert unspent() <= len(files)
    assert found == epoch(data, decode=decode, on_error="raise")


def test_rows_that_are_all_asked_for_again_keep_their_order(cluster, pictures):
    data, files = pictures
    positions = np.arange(24)[::-1]
    with cluster.failing(errno.EIO, files, files, once=True):
        assert data.get(positions)["label"].tolist() == [1] * 12 + [0] * 12


@pytest.mark.parametrize("kind", ["files", "mapped"])
def test_a_fault_of_the_storage_is_waited_out_until_the_timeout_and_never_masked(cluster, feed, pictures, kind):
    data, files = pictures[0], pictures[1][5:6]
    if kind == "mapped":
        path = cluster.corpus.datums(24)[0]
        data, files = cluster.register(feed, path), [path / "data.mdb"]
    expected = epoch(data)
    with ThreadPoolExecutor(1) as pool:
        with cluster.failing(errno.EIO, files, files):
            patient = pool.submit(epoch, data, timeout=90)
            with pytest.raises(shardfeed.UnavailableError, match=rf"timeout=0.3 s: .*{files[0]}.*Input/output error"):
                epoch(data, timeout=0.3)
            assert not patient.done()
        assert patient.result() == expected


def test_a_plugin_that_meets_a_fault_of_the_storage_is_tried_again(cluster, pictures, tmp_path):
    data, _ = pictures
    (table := tmp_path / "table.bin").touch()
    with cluster.failing(errno.ESTALE, [table], [table], once=True) as unspent:
        assert epoch(data, transform={"image": [Plugin("consult", path=str(table))]}) == epoch(data)
        assert unspent() <= 1


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize("on_error", ["raise", "mask"])
@pytest.mark.parametrize("number", [errno.ENOENT, errno.EACCES])
def test_a_file_that_one_worker_lacks_is_read_from_another(cluster, pictures, number, on_error, transport):
    data, files = pictures
    for decode in (True, False):
        with cluster.failing(number, files[::2], files[1::2]):
            found = epoch(data, on_error=on_error, transport=transport, decode=decode)
        assert found == epoch(data, on_error="raise", decode=decode)


def test_a_file_is_masked_only_once_every_worker_has_said_that_it_lacks_it(cluster, pictures):
    data, files = pictures
    lost, everything = files[5:6], np.arange(24)
    with cluster.failing(errno.ENOENT, lost, lost):
        assert np.flatnonzero(~data.get(everything, on_error="mask").valid).tolist() == [5]
    with (
        cluster.failing(errno.ENOENT, lost),
        cluster.failing(errno.EIO, [], lost),
        pytest.raises(shardfeed.UnavailableError, match="Input/output error"),
    ):
        data.get(everything, on_error="mask", timeout=0.3)


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_workers_that_each_lack_another_large_file_serve_a_batch_between_them(cluster, feed, transport):
    rows = np.arange(40 * 1024).reshape(40, 1024)
    paths = [cluster.corpus.path(".npy") for _ in range(2)]
    for path, half in zip(paths, np.split(rows, 2), strict=True):
        np.save(path, half)
    data, ids = cluster.register(feed, paths), np.random.default_rng(0).permutation(40)
    with cluster.failing(errno.ENOENT, paths[:1], paths[1:]):
        np.testing.assert_array_equal(data.get(ids, transport=transport)["value"], rows[ids])
        with cluster.failing(errno.ENOENT, paths[1:]), pytest.raises(shardfeed.DataError, match=str(paths[1])):
            data.get(ids, transport=transport, on_error="mask")


def test_a_lost_mount_is_not_taken_for_bad_samples(cluster, pictures):
    data, files = pictures
    gone = [*files[:20], files[0].parents[1]]
    with cluster.failing(errno.ENOENT, gone, gone), pytest.raises(shardfeed.DataError, match="mount or restore it"):
        data.get([0, 23], on_error="mask")


def test_good_rows_are_made_once_and_a_bad_one_twice(cluster, feed, tmp_path):
    folder, _, pixels = cluster.corpus.pictures(24)
    sums = [int(image.sum()) for image in pixels]
    transform = {"image": [Plugin("counted", path=str(calls := tmp_path / "calls"), refuse=sums[7])]}
    batch = cluster.register(feed, folder).get(np.arange(24), transform=transform, on_error="mask")
    assert batch.ids.tolist() == [*range(7), 23, *range(8, 24)]
    assert sorted(map(int, calls.read_text().split())) == sorted([*sums, sums[7]])


def test_a_worker_with_other_code_is_passed_over_and_named(cluster, feed, pictures, caplog):
    def again(loader):
        loader.set_epoch(0)
        return list(map(digest, loader))

    data, files = pictures
    options = {"seed": 1, "on_error": "mask", "transform": {"image": [Resize(8), Plugin("brighten")]}}
    patient, hasty = data.loader(4, **options), data.loader(4, timeout=2, **options)
    expected = again(patient)
    assert again(hasty) == expected
    startup = "import shardfeed_services.worker.read.makers as makers\nmakers._DECODERS['Pillow'] = '1.2.3'\n"
    with ThreadPoolExecutor(1) as pool, cluster.extra_worker(brightness=2, startup=startup) as other:
        cluster.wait_for_readers(feed, data)
        with cluster.failing(errno.EIO, files, files):
            waiting = pool.submit(again, patient)
            wait_until(lambda: f"{other.address} is passed over" in caplog.text, "a warning")
            differences = rf"{other.address} .*Pillow 1\.2\.3 .*plugin 'brighten' \w{{12}} where"
            with pytest.raises(shardfeed.UnavailableError, match=differences):
                again(hasty)
        assert waiting.result() == expected

        with cluster.connect() as later:
            data = later.dataset(data.name)
            with pytest.raises(shardfeed.ConflictError, match=r"would give different values.*Pillow .*1\.2\.3"):
                epoch(data, **options)
            assert data.get([0], decode=False)["image"] == [files[0].read_bytes()]
        cluster.send("POST", f"/v1/workers/{other.name}/drain")
        with cluster.connect() as later:
            assert epoch(later.dataset(data.name), **options) == expected
