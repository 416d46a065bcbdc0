import os

import pytest

import shardfeed

LAUNCHER_PREFIXES = ("SHARDFEED_", "SLURM_", "OMPI_", "PMI", "TORCHELASTIC_", "MASTER_")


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
