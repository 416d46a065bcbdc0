import pytest


@pytest.fixture
def rig(tmp_path):
    from tests.coordinator.rig import Rig

    with Rig(tmp_path / "rig") as rig:
        yield rig


@pytest.fixture
def coordinator(rig):
    return rig.coordinator()
