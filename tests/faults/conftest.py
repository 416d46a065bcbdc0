import pytest

from tests.faults.rig import Gate, Rig


@pytest.fixture(scope="session")
def shared_rig(tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("faults")) as rig:
        rig.start(workers=2, coordinators=2)
        rig.record()
        yield rig


@pytest.fixture
def rig(shared_rig):
    """Two coordinators and two workers, all well."""
    shared_rig.mend()
    return shared_rig


@pytest.fixture
def gate(tmp_path_factory):
    gate = Gate(tmp_path_factory.mktemp("gate"))
    yield gate
    gate.open()
