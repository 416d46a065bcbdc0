import os

import numpy as np
import pytest

import shardfeed
from tests.support.corpus import Corpus

LAUNCHER_PREFIXES = ("SHARDFEED_", "SLURM_", "OMPI_", "PMI", "TORCHELASTIC_", "MASTER_")


def pytest_collection_modifyitems(items):
    """The tests of faults mostly wait, so they start first, while the others keep the cores busy."""
    items.sort(key=lambda item: item.path.parent.name != "faults")


@pytest.fixture(scope="session", autouse=True)
def private_home(tmp_path_factory):
    """Tests never see the user's own state, cluster or launcher."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(LAUNCHER_PREFIXES) or name in ("RANK", "WORLD_SIZE", "LOCAL_RANK"):
                patch.delenv(name)
        patch.setenv("SHARDFEED_HOME", str(tmp_path_factory.mktemp("home")))
        yield


@pytest.fixture(scope="session")
def feed(private_home):
    """One real cluster with two workers. A new loader on data that another test has read goes on from its samples."""
    with shardfeed.local(workers=2) as cluster:
        yield cluster


@pytest.fixture
def corpus(tmp_path, request):
    """Makes data that no other test has read, so that no loader goes on from another's."""
    return Corpus(tmp_path, np.random.default_rng(list(request.node.nodeid.encode())))
