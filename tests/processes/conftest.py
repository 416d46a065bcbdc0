import tempfile
from pathlib import Path

import numpy as np
import pytest

from tests.processes.running import Launcher


@pytest.fixture
def scratch():
    """An empty folder whose path is short enough for sockets."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield Path(folder)


@pytest.fixture
def launch(tmp_path, scratch):
    """Starts commands in `tmp_path`, with `scratch` for their temporary files and an awkward home."""
    with Launcher(tmp_path, TMPDIR=scratch, SHARDFEED_HOME=tmp_path / ("a long home " * 10)) as launcher:
        yield launcher


@pytest.fixture
def numbers(tmp_path):
    """A dataset of 101 rows, in which row i holds i four times."""
    path = tmp_path / "data" / "numbers.npy"
    path.parent.mkdir()
    np.save(path, np.arange(101, dtype=np.int32).repeat(4).reshape(101, 4))
    return path
