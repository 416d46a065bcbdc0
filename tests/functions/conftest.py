import pytest

from tests.support.repeatable import code_cluster


@pytest.fixture(scope="package")
def cluster(tmp_path_factory):
    with code_cluster(tmp_path_factory.mktemp("code"), [tmp_path_factory.getbasetemp()]) as cluster:
        yield cluster


@pytest.fixture
def remote(cluster):
    with cluster.connect() as feed:
        yield feed
