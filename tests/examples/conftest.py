import numpy as np
import pytest


@pytest.fixture
def pictures(tmp_path, request):
    """An .npz that no other test has read, with its images and labels."""
    random = np.random.default_rng(list(request.node.nodeid.encode()))
    images, labels = random.integers(0, 256, (257, 3, 4, 4), np.uint8), random.integers(0, 10, 257)
    np.savez(tmp_path / "pictures.npz", image=images, label=labels)
    return tmp_path / "pictures.npz", images, labels
