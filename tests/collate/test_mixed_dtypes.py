import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import shardfeed
from shardfeed import transforms as T
from tests.support.corpus import padded

both_transports = pytest.mark.parametrize("transport", ["auto", "grpc"])
DEEP, DAMAGED = (9, 30, 31), 8


@pytest.fixture(scope="module")
def depths(feed, tmp_path_factory):
    """Grey images of a fifth of white. A few have 16 bits."""
    folder = tmp_path_factory.mktemp("depths")
    for i in range(48):
        grey = np.uint16(13107) if i in DEEP else np.uint8(51)
        Image.fromarray(np.full((4 + i % 2, 6), grey)).save(folder / f"{i:02d}.png")
    (folder / f"{DAMAGED:02d}.png").write_bytes((folder / "00.png").read_bytes()[:40])
    return feed.register(folder)


@both_transports
def test_a_mix_has_its_own_dtype_in_every_truncated_batch(feed, corpus, transport):
    rows = [[np.array([65535, i, 3], "uint16") for i in range(9)], [np.array([100_000 + i], "int32") for i in range(3)]]
    sources = [feed.register(corpus.table(tokens=each)) for each in rows]
    mix = shardfeed.mix(sources, [3, 1], by="samples")
    for batch in mix.loader(2, transform={"tokens": T.Truncate(2)}, pad_value=-1, transport=transport):
        expected = [rows[source][i][:2].astype("int32") for source, i in zip(batch.sources, batch.ids, strict=True)]
        assert_array_equal(batch["tokens"], padded(expected, value=-1), strict=True)


@both_transports
@pytest.mark.parametrize("batch_size", [1, 2, 48])
def test_only_a_batch_with_a_16_bit_image_is_uint16(depths, transport, batch_size):
    for batch in depths.loader(batch_size, shuffle=False, on_error="mask", transport=transport):
        deep = np.isin(batch.ids, DEEP)
        expected = np.where(deep, 13107, 51).astype("uint16" if deep.any() else "uint8")
        assert_array_equal(batch["image"][:, 0, 0, 0], expected, strict=True)


@pytest.mark.parametrize(
    ("positions", "scale"), [([0, 9], None), ([0, 9], 1), ([0, 9], 1 / 65535), ([9], None), ([0], 1 / 65535)]
)
def test_normalize_never_scales_an_image_as_if_it_had_the_other_depth(depths, positions, scale):
    with pytest.raises((ValueError, shardfeed.DataError), match=r'put ToDtype\("uint8", scale=True\) before'):
        depths.get(positions, transform={"image": T.Normalize(0.5, 0.5, scale=scale)})


@pytest.mark.parametrize(("dtype", "scale"), [("uint8", None), ("uint16", 1 / 65535), ("float32", None)])
def test_to_dtype_gives_both_depths_the_same_values(depths, dtype, scale):
    transform = {"image": [T.CenterCrop(4), T.ToDtype(dtype, scale=True), T.Normalize(0.5, 0.5, scale=scale)]}
    assert_allclose(depths.get([0, 9, 30], transform=transform)["image"], -0.6, atol=1e-6)
