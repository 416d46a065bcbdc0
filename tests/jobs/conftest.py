import os

import numpy as np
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
    """101 samples, each of which holds its id."""
    path = tmp_path_factory.mktemp("numbers") / "numbers.npy"
    np.save(path, np.arange(101).reshape(101, 1))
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
