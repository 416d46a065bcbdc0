import pytest

from tests.faults.conftest import gate  # noqa: F401
from tests.faults.rig import Rig
from tests.read.calling import Caller


@pytest.fixture(scope="session")
def alone(tmp_path_factory):
    """A cluster of one worker, with the datasets "tokens", "images" and "pictures"."""
    with Rig(tmp_path_factory.mktemp("worker")) as rig:
        rig.start(workers=1)
        rig.record()
        with rig.connect() as feed:
            feed.register(rig.corpus.datums(40)[0], "images")
            feed.register(rig.corpus.pictures(40)[0], "pictures")
        yield rig


@pytest.fixture
def caller(alone):
    with Caller(alone) as caller:
        yield caller
    assert alone.workers[0].alive
