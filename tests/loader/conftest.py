import numpy as np
import pytest

from tests.support.corpus import Corpus


@pytest.fixture
def corpus(tmp_path, request):
    """Makes data that no other test has read, so that loaders start at epoch 0."""
    return Corpus(tmp_path, np.random.default_rng(list(request.node.nodeid.encode())))
