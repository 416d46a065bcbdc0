from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from shardfeed import transforms as T
from shardfeed.errors import LimitError
from shardfeed_services.worker.transforms import pipeline
from shardfeed_services.worker.transforms.processor import Processor
from tests.transforms.harness import encode, grid, one, photo, process, rows

PHOTO = photo(75, 100)
FILE = encode(PHOTO)


def pillow(pixels, height, width, filter="bilinear"):
    return np.asarray(Image.fromarray(pixels).resize((width, height), Image.Resampling[filter.upper()]))


def assert_close(found, expected, levels=1):
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    assert_allclose(found.astype(float), expected.astype(float), rtol=0, atol=levels)


def box_of(crop):
    """The top, left, height and width that a piece of `grid`, enlarged by nearest neighbour, was cut from."""
    (top, left), (bottom, right) = crop[0, 0, :2].tolist(), crop[-1, -1, :2].tolist()
    return top, left, bottom - top + 1, right - left + 1


@pytest.mark.parametrize("size", [(20, 31), (75, 40), (160, 213)])
@pytest.mark.parametrize(
    ("filter", "levels"), [("bilinear", 1), ("nearest", 0), ("bicubic", 2), ("lanczos", 2), ("box", 1)]
)
def test_resize_matches_pillow(size, filter, levels):
    assert_close(one([T.Resize(size, filter)], FILE), pillow(PHOTO, *size, filter), levels)


@pytest.mark.parametrize(
    ("resize", "source", "expected"),
    [
        (T.Resize(32), (75, 100), (32, 42)),
        (T.Resize([32]), (100, 75), (42, 32)),
        (T.Resize(32, max_size=40), (75, 100), (30, 40)),
        (T.Resize(None, max_size=50), (100, 75), (50, 37)),
        (T.Resize(height=32), (20, 111), (32, 178)),
        (T.Resize(height=32), (100, 1), (32, 1)),
        (T.Resize(height=32, max_size=100), (20, 111), (32, 100)),
    ],
)
def test_resize_picks_torchvisions_size(resize, source, expected):
    assert one([resize], encode(photo(*source))).shape == (*expected, 3)


def test_resize_keeps_16_bits():
    deep = PHOTO[:, :, 0].astype(np.uint16) * 251
    expected = np.rint(pillow(deep.astype(np.float32), 30, 40)).astype(np.uint16)
    assert_close(one([T.Resize(30)], encode(deep)), np.stack([expected] * 3, axis=2))


@pytest.mark.parametrize(("size", "top", "left"), [((30, 40), 22, 30), ((32, 41), 22, 30), ((74, 97), 0, 2)])
def test_center_crop_rounds_as_torchvision_does(size, top, left):
    assert_array_equal(one([T.CenterCrop(size)], FILE), PHOTO[top : top + size[0], left : left + size[1]])


def test_center_crop_pads_a_small_image():
    assert_array_equal(one([T.CenterCrop((80, 50))], FILE), np.pad(PHOTO[:, 25:75], ((2, 3), (0, 0), (0, 0))))


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric"])
def test_random_crop_takes_every_window_of_the_padded_image(mode):
    small = photo(5, 6)
    padded = np.pad(small, ((2, 1), (1, 0), (0, 0)), mode, **({"constant_values": 9} if mode == "constant" else {}))
    windows = {padded[y : y + 6, x : x + 5].tobytes() for y in range(3) for x in range(3)}
    (crops,) = rows([T.RandomCrop((6, 5), (1, 2, 0, 1), fill=9, padding_mode=mode)], image=[encode(small)] * 450)
    counts = Counter(crop.tobytes() for crop in crops)
    assert counts.keys() == windows
    assert min(counts.values()) >= 30


def test_random_crop_of_a_small_image_is_bad_unless_it_may_pad():
    assert "75 x 100, too small for 77 x 100" in process([T.RandomCrop((77, 100))], image=[FILE]).bad[0]
    (crops,) = rows([T.RandomCrop((77, 100), pad_if_needed=True)], image=[FILE] * 30)
    expected = {np.pad(PHOTO, ((top, 2 - top), (0, 0), (0, 0))).tobytes() for top in range(3)}
    assert {crop.tobytes() for crop in crops} == expected


def test_random_resized_crop_is_pillows_crop_then_resize():
    boxes = rows([T.RandomResizedCrop(100, interpolation="nearest")], image=[encode(grid(75, 100))] * 20)[0]
    for found, where in zip(rows([T.RandomResizedCrop((24, 32))], image=[FILE] * 20)[0], boxes, strict=True):
        top, left, height, width = box_of(where)
        assert_close(found, pillow(PHOTO[top : top + height, left : left + width], 24, 32))


def test_random_resized_crop_draws_area_and_ratio_from_their_ranges():
    crop = T.RandomResizedCrop(100, scale=(0.1, 0.4), ratio=(0.5, 2), interpolation="nearest")
    top, _, height, width = np.array([box_of(each) for each in rows([crop], image=[encode(grid(100, 100))] * 600)[0]]).T
    quartiles = [0, 0.25, 0.5, 0.75, 1]
    assert_allclose(np.quantile(height * width / 1e4, quartiles), np.linspace(0.1, 0.4, 5), atol=0.02)
    assert_allclose(np.quantile(np.log2(width / height), quartiles), np.linspace(-1, 1, 5), atol=0.12)
    assert_allclose(np.quantile(top / (100 - height), quartiles), quartiles, atol=0.06)


def test_random_resized_crop_falls_back_to_the_middle():
    crop = T.RandomResizedCrop(40, scale=(0.9, 1), interpolation="nearest")
    assert box_of(one([crop], encode(grid(12, 200)))) == (0, 92, 12, 16)


@pytest.mark.parametrize("p", [0, 0.25, 1])
def test_flip_mirrors_its_share_of_the_rows(p):
    small = photo(4, 7)
    (found,) = rows([T.CenterCrop((4, 5)), T.RandomHorizontalFlip(p)], image=[encode(small)] * 400)
    counts = Counter(image.tobytes() for image in found)
    assert counts[small[:, 1:6].tobytes()] + counts[small[:, 5:0:-1].tobytes()] == 400
    assert counts[small[:, 5:0:-1].tobytes()] == pytest.approx(400 * p, abs=25 * (0 < p < 1))


@pytest.mark.parametrize("channels", [1, 3])
def test_grayscale_matches_pillow(channels):
    grey = np.asarray(Image.fromarray(PHOTO).convert("L"))
    assert_array_equal(one([T.Grayscale(channels)], FILE), np.stack([grey] * channels, axis=2), strict=True)


def test_draws_follow_the_seed_and_nothing_else():
    crop, file = [T.RandomCrop(2)], encode(grid(200, 200))
    with Processor(threads=1, cache_bytes=1 << 20) as processor:
        backwards = rows(crop, image=[file] * 3, seeds=[2**64 - 1, 1, 0], processor=processor)[0][::-1]
    forwards = rows(crop, image=[file] * 3, seeds=[0, 1, 2**64 - 1])[0]
    assert_array_equal(forwards, backwards)
    # A resumed run must see the same crops in every release.
    assert [box_of(each)[:2] for each in forwards] == [(180, 166), (99, 195), (104, 182)]
    assert not np.array_equal(rows(crop, other=[file] * 3, seeds=[0, 1, 2**64 - 1])[0], forwards)


def test_a_mask_follows_its_image_and_keeps_its_values():
    classes = np.random.default_rng(0).choice(np.array([0, 7, 200], np.uint8), (75, 100))
    pair = {"image": [encode(grid(75, 100))] * 10, "mask": [encode(classes)] * 10, "index": ["mask"]}
    flip = T.RandomHorizontalFlip()
    where, _ = rows([T.RandomResizedCrop(48, interpolation="nearest"), flip], **pair)
    _, masks = rows([T.RandomResizedCrop(48), flip, T.Grayscale(3)], **pair)
    assert_array_equal(masks, [classes[each[:, :, 0], each[:, :, 1]] for each in where], strict=True)


def test_each_field_of_a_pair_can_have_its_own_fill():
    crop = T.RandomCrop(6, padding=1, fill={"image": (1, 2, 3), "mask": 255})
    (image,), (mask,) = rows([crop], image=[encode(photo(4, 4))], mask=[np.zeros((4, 4), np.int64)], index=["mask"])
    assert image[0, 0].tolist() == [1, 2, 3]
    assert_array_equal(mask, np.pad(np.zeros((4, 4), np.int64), 1, constant_values=255), strict=True)


@pytest.mark.parametrize("first", ["low", "high"])
@pytest.mark.parametrize("left_over", [0, 3])
@pytest.mark.parametrize("crop", [T.RandomCrop, T.CenterCrop, lambda size: T.RandomResizedCrop(size, (0.3, 1), (1, 1))])
def test_super_resolution_pairs_stay_aligned_whichever_comes_first(first, left_over, crop):
    low = grid(21, 30) * 8
    high = np.pad(low.repeat(4, axis=0).repeat(4, axis=1), ((0, left_over), (0, left_over), (0, 0)))
    columns = {"low": [encode(low)] * 20, "high": [encode(high)] * 20}
    names = sorted(columns, key=lambda name: name != first)
    operations = [crop(24 if first == "high" else 6), T.RandomHorizontalFlip()]
    found = dict(zip(names, rows(operations, **{name: columns[name] for name in names}), strict=True))
    for small, large in zip(found["low"], found["high"], strict=True):
        assert (small.shape, large.shape) == ((6, 6, 3), (24, 24, 3))
        if isinstance(operations[0], T.RandomResizedCrop):
            # One pixel of the large image is two levels.
            assert_allclose(small.mean(axis=(0, 1)), large.mean(axis=(0, 1)), atol=0.9)
        else:
            assert_array_equal(small.repeat(4, axis=0).repeat(4, axis=1), large)


def test_stored_arrays_get_what_image_files_get_and_keep_their_layout():
    operations = [T.RandomCrop(60, 4), T.RandomHorizontalFlip(), T.Resize(32)]
    expected = np.array(rows(operations, image=[FILE] * 6)[0])
    planar, bgr = np.ascontiguousarray(PHOTO.transpose(2, 0, 1)), {"bgr": True}
    for stored, schema, wanted in [
        (planar, {}, expected.transpose(0, 3, 1, 2)),
        (planar[::-1].copy(), bgr, expected.transpose(0, 3, 1, 2)),
        (PHOTO[:, :, ::-1].copy(), bgr | {"channels_last": True}, expected),
        (PHOTO[:, :, 1].copy(), {}, expected[..., 1]),
    ]:
        assert_array_equal(rows(operations, image=[stored] * 6, schema=schema)[0], wanted, strict=True)
        assert process([], image=[stored], schema=schema).channels_last == ["channels_last" in schema]


@pytest.mark.parametrize(("dtype", "channels"), [("float32", 4), ("float64", 2), ("int16", 7), ("uint8", 4)])
def test_any_dtype_and_number_of_channels_is_resized_plane_by_plane(dtype, channels):
    planes = np.stack([photo(30, 40, seed)[:, :, 2] for seed in range(channels)])
    expected = np.stack([pillow(plane.astype(np.float32), 15, 20) for plane in planes])
    found = one([T.Resize(15)], planes.astype(dtype))
    assert found.dtype == dtype
    assert_allclose(found, expected, atol=1e-3 if "float" in dtype else 1.01)


def test_results_do_not_point_into_stored_data():
    tokens = np.arange(10)
    found = one([T.Truncate(4), T.Truncate(6)], tokens)
    assert found.tolist() == [0, 1, 2, 3]
    assert not np.shares_memory(found, tokens)


def test_a_request_stops_at_its_size_limit(monkeypatch):
    monkeypatch.setattr(pipeline, "MAX_RESULT_BYTES", 100_000)
    reads = []
    with pytest.raises(LimitError, match="smaller batch"):
        process([], image=[FILE] * 1000, reads=reads)
    assert len(reads) < 20
