import os

import lmdb
import pytest

from tests.support.cluster import ProcessCluster

LAUNCH_VARIABLES = (
    "RANK",
    "WORLD_SIZE",
    "LOCAL_",
    "GROUP_",
    "MASTER_",
    "TORCHELASTIC_",
    "SLURM_",
    "OMPI_",
    "PMI",
    "MPI_",
)


@pytest.fixture(autouse=True)
def no_launcher(monkeypatch):
    for name in list(os.environ):
        if name.startswith(LAUNCH_VARIABLES):
            monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def numbers_file(tmp_path_factory):
    """An LMDB of 101 samples."""
    path = tmp_path_factory.mktemp("numbers") / "numbers"
    with lmdb.open(str(path)) as database, database.begin(write=True) as transaction:
        for number in range(101):
            transaction.put(b"%03d" % number, b"sample %03d" % number)
    return path


@pytest.fixture(scope="package")
def cluster(tmp_path_factory, numbers_file):
    with ProcessCluster(tmp_path_factory.mktemp("cluster"), [numbers_file.parent]) as cluster:
        yield cluster.start()


@pytest.fixture
def numbers(cluster, numbers_file):
    with cluster.connect() as feed:
        yield feed.register(numbers_file, name="numbers")


@pytest.fixture
def name(request):
    """A job name of this test's own."""
    return request.node.name.replace("[", "-").replace("]", "")
