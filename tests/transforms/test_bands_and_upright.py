"""Through a loader: TIFFs with bands, and images that EXIF turns."""

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

from shardfeed import DataError
from shardfeed import transforms as T
from tests.transforms.harness import encode, photo


def on_its_side(pixels):
    exif = Image.Exif()
    exif[274] = 6
    return encode(np.rot90(pixels), exif=exif)


def test_an_image_column_is_upright_unless_that_is_turned_off(feed, tmp_path):
    datasets = pytest.importorskip("datasets")
    table = datasets.Dataset.from_dict({"image": [{"bytes": on_its_side(photo(4, 6)), "path": None}]})
    table = table.cast_column("image", datasets.Image())
    table.to_parquet(tmp_path / "a.parquet")
    assert_array_equal(feed.register(tmp_path)[0]["image"].transpose(1, 2, 0), np.asarray(table[0]["image"]))
    assert feed.register(tmp_path, upright=False)[0]["image"].shape == (3, 6, 4)


def test_other_images_are_turned_on_request_and_keep_their_fingerprint(feed, tmp_path):
    (tmp_path / "a.png").write_bytes(on_its_side(photo(4, 6)))
    stored, turned = feed.register(tmp_path), feed.register(tmp_path, upright=True)
    for _ in range(2):  # decoded, and then cached
        assert_array_equal(stored[0]["image"].transpose(1, 2, 0), np.rot90(photo(4, 6)))
        assert_array_equal(turned[0]["image"].transpose(1, 2, 0), photo(4, 6))
    assert stored.fingerprint == turned.fingerprint
    with pytest.raises(ValueError, match="upright must be True or False"):
        feed.register(tmp_path, upright="yes")


@pytest.mark.parametrize("transport", ["auto", "grpc"])
def test_bands_are_normalized_and_never_padded(feed, tmp_path, transport):
    bands = np.random.default_rng(0).integers(-999, 999, (2, 5, 8, 8), np.int16)
    for number, stack in enumerate([*bands, bands[0, :4]]):
        tifffile.imwrite(tmp_path / f"{number}.tif", stack, photometric="minisblack")
    data, mean = feed.register(tmp_path), np.arange(5.0)
    transform = {"image": [T.CenterCrop(4), T.Normalize(mean.tolist(), 2, scale=1)]}
    with data[:2].loader(2, shuffle=False, transform=transform, transport=transport) as loader:
        [batch] = loader
        assert_array_equal(batch["image"], (bands[:, :, 2:6, 2:6] - mean[:, None, None]) / 2)
    with data.loader(3, transport=transport) as loader, pytest.raises(DataError, match=r"\[4, 5\] channels"):
        next(iter(loader))
