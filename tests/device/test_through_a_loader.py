import numpy as np
import pytest
from numpy.testing import assert_array_equal

import shardfeed
from shardfeed import transforms as T


@pytest.fixture
def own_feed(feed):
    """A connection's slots stay page-locked for as long as it lasts, but each stand-in starts with none."""
    with shardfeed.connect(feed.address, feed.token) as connected:
        yield connected


@pytest.mark.parametrize("transport", ["auto", "grpc"])
def test_a_loader_gives_the_same_epoch_through_the_stand_in_for_cupy(own_feed, fake_gpu, tmp_path, transport):
    fake_gpu(eager=("copy",))
    np.save(tmp_path / "images.npy", np.random.default_rng(0).integers(0, 256, (300, 3, 48, 48), dtype=np.uint8))
    data = own_feed.register(str(tmp_path / "images.npy"))
    transform = {"value": [T.RandomCrop(40), T.Normalize((0.4, 0.5, 0.6), 0.2)]}
    options = {"transform": transform, "dtype": {"value": "float16"}, "transport": transport, "epoch": 0}
    with data.loader(32, **options) as on_cpu, data.loader(32, device="cuda", **options) as on_gpu:
        expected, found = list(on_cpu), list(on_gpu)
    assert len(found) == 10
    for batch, wanted in zip(found, expected, strict=True):
        assert_array_equal(batch.ids, wanted.ids)
        assert_array_equal(batch["value"].get(), wanted["value"], strict=True)
