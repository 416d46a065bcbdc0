import numpy as np
import pytest
from numpy.testing import assert_allclose

from shardfeed.transforms.normalize import Normalize, apply

MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
PLANAR = np.random.default_rng(0).integers(0, 256, (5, 3, 90, 100), dtype=np.uint8)
INTERLEAVED = np.ascontiguousarray(PLANAR.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)
EXPECTED = (PLANAR / 255 - MEAN[:, None, None]) / STD[:, None, None]


@pytest.mark.parametrize("images", [PLANAR, INTERLEAVED, np.asfortranarray(PLANAR)])
def test_uint8_is_divided_by_255_first_at_any_strides(images):
    found = apply(Normalize(MEAN, STD), images, None, 0)
    assert found.dtype == np.float32
    assert_allclose(found, EXPECTED, atol=1e-6)


@pytest.mark.parametrize("images", [PLANAR, INTERLEAVED])
@pytest.mark.parametrize("left", [False, True])
def test_padding_holds_the_pad_value_afterwards(images, left):
    shapes = np.array([[3, 90, 100], [3, 1, 100], [3, 90, 7], [3, 20, 30], [3, 0, 0]])
    expected = np.full(EXPECTED.shape, -1.5)
    for row, (_, height, width) in enumerate(shapes):
        inside = np.s_[row, :, 90 - height :, 100 - width :] if left else np.s_[row, :, :height, :width]
        expected[inside] = EXPECTED[inside]
    assert_allclose(apply(Normalize(MEAN, STD), images, shapes, -1.5, left), expected, atol=1e-6)


def test_scale_floats_and_images_with_no_channel_axis():
    assert_allclose(apply(Normalize(MEAN * 255, STD * 255, scale=1), PLANAR, None, 0), EXPECTED, atol=1e-6)
    assert_allclose(apply(Normalize(MEAN, STD), PLANAR / 255, None, 0), EXPECTED, atol=1e-6)
    assert_allclose(apply(Normalize(MEAN[0], STD[0]), PLANAR[:, 0], None, 0), EXPECTED[:, 0], atol=1e-6)


def test_a_scale_is_never_guessed():
    with pytest.raises(ValueError, match="scale=1/65535"):
        apply(Normalize(MEAN, STD), PLANAR.astype(np.uint16), None, 0)
    with pytest.raises(ValueError, match="it multiplies"):
        apply(Normalize(MEAN * 255, STD * 255, scale=255), PLANAR, None, 0)
