import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import shardfeed
from shardfeed import transforms as T
from shardfeed.errors import DataError
from tests.transforms import example_plugins
from tests.transforms.harness import encode, photo

PHOTOS = [photo(20 + seed, 40 - seed, seed) for seed in range(9)]


def folder(path, files):
    (path / "class").mkdir(parents=True)
    for number, content in enumerate(files):
        (path / "class" / f"{number}.png").write_bytes(content)
    return str(path)


@pytest.mark.parametrize("side", ["right", "left"])
def test_ragged_images_are_resized_normalized_and_padded(feed, tmp_path, side):
    data = feed.register(folder(tmp_path, map(encode, PHOTOS)))
    transform = {"image": [T.Resize(height=16), T.Normalize(0.5, 0.25)]}
    with data.loader(9, transform=transform, pad_value={"image": -7.5}, pad_side=side) as loader:
        (batch,) = loader
    for image, inside, sample in zip(batch["image"], batch.mask("image"), batch.ids, strict=True):
        source = Image.fromarray(PHOTOS[sample])
        expected = np.asarray(source.resize((round(16 * source.width / source.height), 16), Image.Resampling.BILINEAR))
        assert_allclose(image[:, inside].T, (expected.reshape(-1, 3) / 255 - 0.5) / 0.25, atol=4.01 / 255)
        assert (image[:, ~inside] == -7.5).all()


def test_a_zipped_pair_shares_its_draws_which_are_new_each_epoch(feed, tmp_path):
    images = feed.register(folder(tmp_path / "images", map(encode, PHOTOS)))
    masks = feed.register(folder(tmp_path / "masks", (encode(each[:, :, 0]) for each in PHOTOS)))
    pairs = shardfeed.zip(image=images, mask=masks)
    transform = {("image", "mask"): [T.RandomCrop(8), T.RandomHorizontalFlip(), T.Normalize(0, 1, scale=1)]}
    with pairs.loader(9, shuffle=False, decode={"mask": "index"}, transform=transform) as loader:
        (first,), (second,) = loader, loader
        loader.set_epoch(0)
        (again,) = loader
    assert (first["image"].dtype, first["mask"].dtype) == (np.float32, np.uint8)
    assert_array_equal(first["image"][:, 0], first["mask"])
    assert_array_equal(first["mask"], again["mask"])
    assert not np.array_equal(first["mask"], second["mask"])


def test_a_truncated_image_is_named_or_masked(feed, tmp_path):
    data = feed.register(folder(tmp_path, [encode(PHOTOS[0]), encode(PHOTOS[1], "JPEG")[:-100]]))
    with data.loader(2) as loader, pytest.raises(DataError, match=r"1\.png.*truncated"):
        list(loader)
    with data.loader(2, shuffle=False, on_error="mask") as loader:
        assert [batch.valid.tolist() for batch in loader] == [[True, False]]


def test_local_takes_a_plugins_module_whose_tensors_and_floats_are_normalized_rightly(tmp_path):
    with shardfeed.local(plugins=[example_plugins.__name__]) as feed:
        data = feed.register(folder(tmp_path, [encode(PHOTOS[0])]))
        batch = data.get([0], transform={"image": [T.Plugin("invert_in_place")]})

        def normalized(plugin, **scale):
            return data.get([0, 0], transform={"image": [plugin, T.Normalize([0.5] * 3, 0.25, **scale)]})["image"]

        expected = np.stack([(PHOTOS[0].transpose(2, 0, 1) / 255 - 0.5) / 0.25] * 2)
        assert_allclose(normalized(T.Plugin("rearrange", axes=(2, 0, 1))), expected, atol=1e-5)
        assert_allclose(normalized(T.Plugin("to_float", white=1)), expected, atol=1e-5)
        assert_allclose(normalized(T.Plugin("to_float", white=255), scale=1 / 255), expected, atol=1e-5)
        with pytest.raises(ValueError, match="pass scale=1/255"):
            normalized(T.Plugin("to_float", white=255))
    assert_array_equal(batch["image"][0].transpose(1, 2, 0), ~PHOTOS[0])


@pytest.mark.parametrize("transport", ["auto", "grpc"])
def test_bands_a_mask_and_boxes_are_flipped_together_and_only_the_bands_are_normalized(feed, tmp_path, transport):
    random = np.random.default_rng(0)
    bands, mask = random.random((2, 16, 20, 13), np.float32), random.integers(0, 9, (2, 16, 20))
    np.savez(tmp_path / "tiles.npz", bands=bands, mask=mask, boxes=np.array([[[1, 2, 5, 6]], [[0, 0, 20, 3]]]))
    layout, mean = T.Layout({"bands": "HWC", "boxes": "XYXY"}), np.linspace(0, 1, 13)
    transform = {("bands", "mask", "boxes"): [layout, T.RandomHorizontalFlip(1), T.Normalize(mean, 1)]}
    batch = feed.register(tmp_path / "tiles.npz").get([0, 1], transform=transform, transport=transport)
    assert_allclose(batch["bands"], (bands[:, :, ::-1] - mean).transpose(0, 3, 1, 2), atol=1e-6)
    assert_array_equal(batch["mask"], mask[:, :, ::-1], strict=True)
    assert batch["boxes"].tolist() == [[[15, 2, 19, 6]], [[0, 0, 20, 3]]]


def test_a_mix_of_ranges_is_normalized_only_once_it_has_one(feed, tmp_path):
    sources = []
    for dtype, white in (("uint8", 255), ("uint16", 65535), ("float32", 1)):
        np.save(tmp_path / f"{dtype}.npy", np.full((1, 3, 10, 10), white * 0.2, dtype))
        sources.append(feed.register(tmp_path / f"{dtype}.npy"))
    mix, normalize = shardfeed.mix(sources, [1, 1, 1]), T.Normalize(0.5, 0.5)
    with pytest.raises(ValueError, match=r"stores 'value' as float32 and uint16 and uint8; put ToDtype"):
        mix.loader(3, transform={"value": normalize})
    for dtype in ("uint8", "float32"):
        batch = mix.get([0, 1, 2], transform={"value": [T.ToDtype(dtype, scale=True), normalize]})
        assert_allclose(batch["value"], -0.6, atol=1e-6)
