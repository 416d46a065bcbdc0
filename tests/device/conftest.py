import shutil
import sys
from contextlib import closing
from types import SimpleNamespace

import pytest

from shardfeed.cluster.slots import SlotPool
from tests.device.fake_cupy import FakeCupy


@pytest.fixture
def fake_gpu(monkeypatch):
    """Call it to put a new FakeCupy in CuPy's place."""
    if not shutil.which("c++"):
        pytest.skip("the stand-in for CuPy runs kernels through a C++ compiler, and there is none")

    driver = SimpleNamespace(cuThreadExchangeStreamCaptureMode=lambda mode: 0)
    monkeypatch.setattr("shardfeed.interop.gpus._driver", lambda: driver)

    def install(**options):
        monkeypatch.setitem(sys.modules, "cupy", fake := FakeCupy(**options))
        return fake

    return install


@pytest.fixture
def slots():
    with closing(SlotPool()) as pool:
        yield pool
