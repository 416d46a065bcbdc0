import io
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from PIL import Image

from shardfeed import transforms as T
from tests.transforms.harness import encode, one, photo, process

SAMPLES = Path(__file__).resolve().parents[3] / "shared" / "samples"
PHOTO = Image.fromarray(photo(37, 53))
DEEP = np.random.default_rng(0).integers(0, 1 << 16, (9, 11, 4), dtype=np.uint16)


def pillow_rgb(data):
    return np.asarray(Image.open(io.BytesIO(data)).convert("RGBA").convert("RGB"))


def png(width, height, depth, colour_type, lines):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0)
    pixels = zlib.compress(b"".join(b"\0" + line for line in lines))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")


def tiff16(pixels, order, deflate):
    height, width, _ = pixels.shape
    body = pixels.astype(order + "u2").tobytes()
    body = zlib.compress(body) if deflate else body
    tags = {256: width, 257: height, 258: 16, 259: 8 if deflate else 1, 262: 2, 273: 8, 277: 3, 279: len(body)}
    body += b"\0" * (len(body) % 2)
    entries = b"".join(struct.pack(order + "HHIH2x", tag, 3, 1, value) for tag, value in tags.items())
    start = (b"II" if order == "<" else b"MM") + struct.pack(order + "HI", 42, 8 + len(body))
    return start + body + struct.pack(order + "H", len(tags)) + entries + b"\0" * 4


def cause(data, operations=(), **options):
    result = process(list(operations), image=[data, encode(PHOTO.convert("L"))], **options)
    assert list(result.values[0]) == [1], "only the bad sample is left out"
    return result.bad[0]


@pytest.mark.parametrize(
    ("format", "mode", "options"),
    [
        *(("JPEG", mode, {}) for mode in ("RGB", "L", "CMYK")),
        *(("JPEG", "RGB", options) for options in ({"progressive": True}, {"subsampling": 0}, {"subsampling": 1})),
        *(("PNG", mode, {}) for mode in ("RGB", "RGBA", "L", "LA", "P", "1")),
        ("PNG", "P", {"transparency": bytes(range(20))}),
        *((format, "RGB", {}) for format in ("WEBP", "BMP", "GIF", "TIFF", "PPM", "JPEG2000")),
        ("PPM", "1", {}),
    ],
)
def test_every_format_and_mode_becomes_the_rgb_that_pillow_gives(format, mode, options):
    data = encode(PHOTO.convert(mode), format, **options)
    assert_array_equal(one([], data), pillow_rgb(data), strict=True)


def test_avif():
    if "AVIF" not in Image.registered_extensions().values():
        pytest.skip("this Pillow has no AVIF")
    data = encode(PHOTO, "AVIF")
    assert_array_equal(one([], data), pillow_rgb(data), strict=True)


def test_real_odd_and_misnamed_images():
    if not SAMPLES.exists():
        pytest.skip("the sample files are not here")
    paths = sorted((SAMPLES / "images-odd").glob("*/*"))
    assert len(paths) == 12
    for path in paths:
        assert_array_equal(one([], path.read_bytes()), pillow_rgb(path.read_bytes()), strict=True, err_msg=path.name)


@pytest.mark.parametrize(("colour_type", "channels"), [(0, 1), (4, 2), (2, 3), (6, 4)])
def test_a_16_bit_png_keeps_every_bit(colour_type, channels):
    data = png(11, 9, 16, colour_type, [line[:, :channels].astype(">u2").tobytes() for line in DEEP])
    assert_array_equal(one([], data), DEEP[:, :, :3] if channels >= 3 else DEEP[:, :, [0, 0, 0]], strict=True)


@pytest.mark.parametrize(
    "data",
    [
        *(tiff16(DEEP[:, :, :3], order, deflate) for order in "<>" for deflate in (False, True)),
        b"P6 11 9 65535\n" + DEEP[:, :, :3].astype(">u2").tobytes(),
    ],
    ids=["tiff", "tiff-deflate", "big-endian", "big-endian-deflate", "ppm"],
)
def test_other_16_bit_colour_keeps_every_bit(data):
    assert_array_equal(one([], data), DEEP[:, :, :3], strict=True)


def test_16_bit_colour_that_cannot_be_read_whole_is_refused():
    assert "more than 8 bits" in cause(b"P3 1 1 65535 1000 2000 3000\n")


def test_index_gives_the_stored_values():
    classes = photo(9, 12)[:, :, 0] % 4
    palette = Image.fromarray(classes)
    palette.putpalette(photo(1, 256).tobytes())
    packed = (classes.reshape(9, 3, 4) << np.array([6, 4, 2, 0], np.uint8)).sum(axis=2).astype(np.uint8)
    depth = DEEP[:, :, 0]
    for data, expected in [
        (encode(palette), classes),
        (encode(classes), classes),
        (encode(np.stack([classes] * 3, axis=2)), classes),
        (encode(classes > 1), (classes > 1).astype(np.uint8)),
        (png(12, 9, 2, 0, [line.tobytes() for line in packed]), classes),
        (b"P5 12 9 3\n" + classes.tobytes(), classes),
        (encode(depth), depth),
        (encode(depth, "PPM"), depth),
        (encode(depth / np.float32(7), "TIFF"), depth / np.float32(7)),
    ]:
        assert_array_equal(one([], data, index=["image"]), expected, strict=True)


def test_index_of_a_colour_image_is_a_bad_sample():
    assert "has colours" in cause(encode(PHOTO), index=["image"])


@pytest.mark.parametrize("ending", [b"", b"\xff\xd9"], ids=["cut", "cut-and-closed"])
@pytest.mark.parametrize(("mode", "progressive"), [("RGB", False), ("RGB", True), ("L", False), ("CMYK", False)])
@pytest.mark.parametrize("index", [[], ["image"]])
def test_a_truncated_jpeg_is_a_bad_sample(mode, progressive, ending, index):
    data = encode(PHOTO.convert(mode), "JPEG", quality=95, progressive=progressive)
    assert "truncated" in cause(data[: len(data) * 3 // 4] + ending, index=index)


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("oddity", [(b"\xff\xdb", b"\0\0\xff\xdb"), (b"JFIF\0\1", b"JFIF\0\7")])
def test_a_harmless_oddity_in_a_jpeg_does_no_harm_and_hides_no_cut(oddity, progressive):
    data = encode(PHOTO, "JPEG", progressive=progressive)
    odd = data.replace(*oddity, 1)
    assert_array_equal(one([], odd), pillow_rgb(data))
    assert "truncated or damaged" in cause(odd[:-40] + b"\xff\xd9")


@pytest.mark.parametrize("data", [b"", b"<html>Not found</html>", b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 1 1\n"])
def test_what_is_no_image_is_a_bad_sample_that_shows_its_start(data):
    assert f"found {data[:24]!r}" in cause(data)


def test_images_that_would_expand_past_the_limit_are_refused_from_their_header():
    jpeg = bytearray(encode(PHOTO, "JPEG"))
    at = jpeg.index(b"\xff\xc0") + 5
    jpeg[at : at + 4] = struct.pack(">HH", 60_000, 60_000)
    assert "60,000 x 60,000 pixels, past the limit" in cause(bytes(jpeg))
    assert "9,000 x 9,000 pixels, past the limit" in cause(png(9_000, 9_000, 8, 2, [b""]))
    assert "limit" in cause(png(1 << 30, 1 << 30, 8, 2, [b""]))


def test_a_resize_that_would_expand_past_the_limit_is_refused():
    assert "past the limit" in cause(encode(photo(1, 30_000)), [T.Resize(224)])


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "BMP", "GIF"])
@settings(derandomize=True, max_examples=40, deadline=None)
@given(damage=st.lists(st.tuples(st.integers(0, 699), st.integers(0, 255)), max_size=4), keep=st.integers(1, 7000))
def test_a_damaged_file_is_an_image_or_a_bad_sample(format, damage, keep):
    data = bytearray(encode(PHOTO, format))
    for at, value in damage:
        data[at % len(data)] = value
    result = process([T.CenterCrop(8)], image=[bytes(data[:keep])])
    assert result.bad or result.values[0][0].shape == (8, 8, 3)
