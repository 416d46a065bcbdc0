"""A worker with no descriptor left is busy. It blames no sample and no dataset, and recovers."""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import psutil
import pytest

from shardfeed.errors import BusyError, UnavailableError
from shardfeed.v1 import worker_pb2
from shardfeed.v1.catalog_pb2 import PrepareRequest, ScanRequest
from shardfeed.v1.catalog_pb2_grpc import CatalogStub
from shardfeed.v1.coordinator_pb2 import RegisterRequest
from shardfeed.v1.coordinator_pb2_grpc import CoordinatorStub
from shardfeed.v1.dataset_pb2 import Origin
from tests.formats.making import write_tar
from tests.read.calling import Caller, outcome
from tests.support.cluster import ProcessCluster, wait_until
from tests.support.corpus import Corpus

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux sets the limits of another process")

COUNT = 64


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Two workers, each with the shared root and one of its own."""
    folder = tmp_path_factory.mktemp("descriptors")
    shared, *own = roots = [folder / name for name in ("shared", "first", "second")]
    for root in roots:
        root.mkdir()
    with ProcessCluster(folder / "cluster", roots) as cluster:
        cluster.corpus = Corpus(shared, np.random.default_rng(0))
        cluster.add_redis()
        cluster.add_coordinator(wait=False)
        for root in own:
            cluster.add_worker(roots=[shared, root], wait=False)
        cluster.wait_for_workers()
        yield cluster


@pytest.fixture
def feed(cluster):
    """It is connected to both workers already, since a worker with no descriptor accepts no connection."""
    with cluster.connect() as feed:
        list(feed.register(cluster.corpus.pictures(COUNT)[0]).loader(COUNT, transport="grpc"))
        yield feed


@contextmanager
def exhausted(*workers):
    """What these workers have open stays so, and they can open nothing more."""
    processes = [psutil.Process(worker.pid) for worker in workers]
    limits = [process.rlimit(psutil.RLIMIT_NOFILE) for process in processes]
    try:
        for process, (_, hard) in zip(processes, limits, strict=True):
            process.rlimit(psutil.RLIMIT_NOFILE, (3, hard))
        yield
    finally:
        for process, limit in zip(processes, limits, strict=True):
            process.rlimit(psutil.RLIMIT_NOFILE, limit)


def unread(feed, corpus, kind):
    """A dataset that no worker has read yet, and its images. They are in a file each, or all in one that is mapped."""
    if kind == "files":
        path, _, images = corpus.pictures(COUNT, sides=(8, 9))
    else:
        path, images, _ = corpus.datums(COUNT)
    return feed.register(path), np.stack(images)


def epoch(dataset, **options):
    """The images by id, from an epoch in which nothing is masked."""
    with dataset.loader(8, seed=1, epoch=0, on_error="mask", **options) as loader:
        batches = list(loader)
    assert all(batch.valid.all() for batch in batches)
    ids = np.concatenate([batch.ids for batch in batches])
    assert sorted(ids) == list(range(COUNT))
    return np.concatenate([batch["image"] for batch in batches])[ids.argsort()]


@pytest.mark.parametrize("kind", ["files", "mapped"])
def test_a_read_is_refused_as_busy_and_the_loader_goes_to_another_worker(cluster, feed, kind):
    dataset, images = unread(feed, cluster.corpus, kind)
    with Caller(cluster) as caller:
        request = caller.request([3], dataset.name, "image")
        assert caller.healthy()
        with exhausted(cluster.workers[0]):
            status, details = outcome(caller.read, request)
            assert status == "RESOURCE_EXHAUSTED" and "Too many open files" in details
            assert caller.healthy()
            np.testing.assert_array_equal(epoch(dataset, transport="grpc"), images)
        reply = caller.read(request)
        assert (len(reply.bad), reply.size) == (0, images[3].nbytes)


def test_with_no_other_worker_a_loader_masks_nothing_and_waits_for_descriptors(cluster, feed):
    dataset, images = unread(feed, cluster.corpus, "files")
    with ThreadPoolExecutor(1) as pool:
        with exhausted(*cluster.workers):
            patient = pool.submit(epoch, dataset, timeout=90)
            with pytest.raises(UnavailableError):
                epoch(dataset, timeout=1)
            assert not patient.done()
        np.testing.assert_array_equal(patient.result(), images)


def test_listing_scanning_and_preparing_are_refused_as_busy_and_spoil_nothing(cluster, feed):
    path, images, _ = cluster.corpus.datums(COUNT)
    origin, connection, address = Origin(paths=[str(path)]), feed.cluster.connection, cluster.workers[0].address
    record = connection.ask(CoordinatorStub, lambda stub: list(stub.Register(RegisterRequest(origin=origin))))[
        -1
    ].dataset
    for call in (
        lambda stub: stub.ListSources(origin, timeout=60),
        lambda stub: list(stub.ScanSource(ScanRequest(source=record.sources[0], origin=origin), timeout=60)),
        lambda stub: stub.Prepare(PrepareRequest(dataset=record), timeout=60),
    ):
        with connection.at(address, CatalogStub) as stub:
            call(stub)
        refused = pytest.raises(BusyError, match="Too many open files")
        with refused, exhausted(cluster.workers[0]), connection.at(address, CatalogStub) as stub:
            call(stub)
    with Caller(cluster) as caller:
        assert caller.read(caller.request([3], record.name, "image")).data == images[3].tobytes()


def test_register_waits_for_such_a_worker_and_does_not_leave_its_files_out(cluster, feed):
    for root, count in zip(cluster.roots[1:], (3, 4), strict=True):
        np.save(root / f"part{count}.npy", np.arange(count))
    with feed.cluster.connection.at(cluster.address, CoordinatorStub) as stub:
        with exhausted(cluster.workers[0]):
            replies = stub.Register(RegisterRequest(origin={"paths": ["part*.npy"]}), timeout=90)
            assert any("Waiting for worker worker-0" in reply.progress.activity for reply in replies)
        assert list(replies)[-1].dataset.count == 7


def test_the_first_image_that_a_worker_decodes_is_not_taken_for_a_bad_one(cluster, feed):
    files = cluster.corpus.pictures(2)[1]
    write_tar(path := cluster.corpus.path(".tar"), [(file.name, file.read_bytes()) for file in files])
    name = feed.register(path).name
    cluster.workers[0].restart()
    with Caller(cluster) as caller:
        encoded, decoded = (caller.request([0], name, "png") for _ in range(2))
        encoded.spec.batch.columns[0].form = worker_pb2.ENCODED
        wait_until(lambda: outcome(caller.read, encoded)[0] == "OK", "the worker to map the file")
        with exhausted(cluster.workers[0]):
            assert outcome(caller.read, decoded)[0] == "RESOURCE_EXHAUSTED"
        assert not caller.read(decoded).bad
