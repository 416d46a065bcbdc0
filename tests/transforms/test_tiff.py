import io
import os
import random
import struct

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

from shardfeed import transforms as T
from tests.transforms.harness import encode, one, photo, process

ROUNDS = int(os.environ.get("DAMAGE_ROUNDS", "40"))


def values(dtype, *shape):
    rng = np.random.default_rng(0)
    if np.dtype(dtype).kind == "f":
        return rng.normal(size=shape).astype(dtype)
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)


def tiff(*pages, **options):
    """Each page is an array, or an array and options of its own."""
    file = io.BytesIO()
    opening = {name: options.pop(name) for name in ("byteorder", "bigtiff", "imagej", "ome") if name in options}
    with tifffile.TiffWriter(file, **opening) as writer:
        for page in pages:
            array, own = page if isinstance(page, tuple) else (page, {})
            writer.write(array, **{"photometric": "minisblack"} | options | own)
    return file.getvalue()


def cause(data):
    return process([], image=[data]).bad[0]


@pytest.mark.parametrize("dtype", ["uint8", "int8", "uint16", "int16", "uint32", "int32", "float16", "float64"])
@pytest.mark.parametrize("options", [{}, {"compression": "lzw", "byteorder": ">"}, {"tile": (16, 16), "bigtiff": True}])
def test_bands_keep_their_bits_and_signs_however_they_are_stored(dtype, options):
    bands = values(dtype, 9, 11, 5)
    planes = bands.transpose(2, 0, 1)
    for data, count in [
        (tiff(bands, planarconfig="contig", **options), 5),
        (tiff(planes, planarconfig="separate", **options), 5),
        (tiff(planes, **options), 5),
        (tiff(bands[:, :, :2], planarconfig="contig", **options), 2),
        (tiff(planes[:3], photometric="rgb", planarconfig="separate", **options), 3),
        (tiff(bands[:, :, :4], photometric="rgb", extrasamples=["unspecified"], **options), 4),
    ]:
        assert_array_equal(one([], data), bands[:, :, :count], strict=True)
    assert_array_equal(one([], tiff(planes[0], **options)), bands[:, :, [0, 0, 0]], strict=True)
    assert_array_equal(one([], tiff(planes[0], **options), index=["image"]), planes[0], strict=True)


@pytest.mark.parametrize(("dtype", "kept"), [("uint8", 3), ("uint16", 4), ("int16", 4), ("float32", 4)])
def test_alpha_is_dropped_only_from_pictures(dtype, kept):
    bands = values(dtype, 9, 11, 4)
    assert_array_equal(one([], tiff(bands, photometric="rgb")), bands[:, :, :kept], strict=True)


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGB", "RGBA", "CMYK", "YCbCr"])
def test_a_picture_is_the_rgb_that_pillow_gives(mode):
    data = encode(Image.fromarray(photo(16, 24)).convert(mode), "TIFF", compression="tiff_lzw")
    assert_array_equal(one([], data), np.asarray(Image.open(io.BytesIO(data)).convert("RGB")), strict=True)


def test_a_picture_in_a_compression_that_pillow_lacks():
    assert_array_equal(one([], tiff(photo(9, 11), photometric="rgb", compression="png")), photo(9, 11), strict=True)


@pytest.mark.parametrize(
    "options", [{"imagej": True}, {"ome": True}, {"truncate": True}, {"imagej": True, "truncate": True}]
)
def test_a_microscopes_stack_has_all_its_pages(options):
    stack = values("uint8", 6, 9, 11)
    assert_array_equal(one([], tiff(stack, **options)), stack.transpose(1, 2, 0), strict=True)


def test_pages_of_colour_follow_one_another_and_overviews_are_left_out():
    first, second = values("uint8", 2, 8, 12, 3)
    overview = (first[::2, ::2], {"subfiletype": 1})
    assert_array_equal(one([], tiff(first, overview, second, photometric="rgb")), np.dstack([first, second]))
    assert_array_equal(one([], tiff(first, overview, photometric="rgb")), first)
    assert_array_equal(one([], tiff(overview, first, photometric="rgb")), first)
    assert "pages of the shapes (8, 12, 3) and (4, 6, 3)" in cause(tiff(first, overview[0], photometric="rgb"))


def test_bands_are_turned_as_pictures_are_and_take_transforms():
    bands = values("int16", 9, 11, 5)
    data = tiff(bands, planarconfig="contig", extratags=[(274, "H", 1, 6)])
    assert_array_equal(one([T.RandomHorizontalFlip(1)], data), np.rot90(bands, -1)[:, ::-1], strict=True)
    assert one([T.Resize((4, 6))], data).shape == (4, 6, 5)


@pytest.mark.parametrize("options", [{}, {"compression": "zlib"}])
def test_a_truncated_stack_never_loses_pages_in_silence(options):
    data = tiff(stack := values("uint8", 4, 9, 11), **options)
    for keep in range(8, len(data), 7):
        result = process([], image=[data[:keep]])
        assert "truncated" in result.bad[0] if result.bad else (result.values[0][0] == stack.transpose(1, 2, 0)).all()


def test_bands_past_the_limit_are_refused_from_the_header():
    data = tiff(values("float64", 9, 11, 5), planarconfig="contig", metadata=None)
    many_widths = data.replace(struct.pack("<HHI", 256, 4, 1), struct.pack("<HHI", 256, 4, 99))
    assert "is not one integer" in cause(many_widths)
    for tag, size in ((256, 11), (257, 9), (278, 9)):
        data = data.replace(struct.pack("<HHII", tag, 4, 1, size), struct.pack("<HHII", tag, 4, 1, 8000))
    assert "2,560,000,000 bytes, past the limit" in cause(data)


def test_a_header_that_promises_other_pixels_than_there_are_is_refused():
    data = tiff(values("uint16", 32, 16), tile=(16, 16), compression="zlib", metadata=None)
    for tag, kind, old, new, expected in [(257, 4, 32, 48, "lacks strips"), (258, 3, 16, 99, "99-bit samples")]:
        assert expected in cause(data.replace(*(struct.pack("<HHII", tag, kind, 1, value) for value in (old, new))))


def test_a_damaged_stack_is_an_image_or_a_bad_sample():
    rng, files = random.Random(0), []
    for options in ({}, {"compression": "lzw", "tile": (16, 16)}, {"imagej": True}):
        for _ in range(ROUNDS):
            data = bytearray(tiff(values("uint16", 2, 4, 5), **options))
            for _ in range(3):
                data[rng.randrange(len(data))] = rng.randrange(256)
            files.append(bytes(data))
    result = process([T.CenterCrop(4)], image=files)
    assert result.bad and result.values[0] and len(result.bad) + len(result.values[0]) == len(files)


@pytest.mark.parametrize("options", [{}, {"compression": "zlib"}, {"truncate": True}])
def test_bands_are_found_in_an_array_that_tifffile_wrote_as_it_was(options):
    for count in (2, 13):
        bands = values("uint16", 64, 48, count)
        for array in (bands, bands.transpose(2, 0, 1)):
            assert_array_equal(one([], tiff(array, photometric=None, **options)), bands, strict=True)


def test_an_array_whose_bands_may_be_first_or_last_needs_its_axes():
    cube = values("uint8", 20, 20, 50)
    assert "first axis or its last" in cause(tiff(cube))
    assert_array_equal(one([], tiff(cube, metadata={"axes": "CYX"})), cube.transpose(1, 2, 0))
    assert_array_equal(one([], tiff(cube, metadata={"axes": "YXC"})), cube)
