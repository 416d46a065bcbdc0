import io
import struct
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from PIL import Image, ImageOps, PngImagePlugin

from shardfeed import transforms as T
from shardfeed_services.worker.transforms.image.decode import decode_index, decode_rgb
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
        *((format, "RGB", {}) for format in ("WEBP", "BMP", "GIF", "TIFF", "PPM", "JPEG2000", "PCX", "TGA")),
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


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF"])
@settings(derandomize=True, max_examples=40, deadline=None)
@given(damage=st.lists(st.tuples(st.integers(0, 699), st.integers(0, 255)), max_size=4), keep=st.integers(1, 7000))
def test_a_damaged_file_is_an_image_or_a_bad_sample(format, damage, keep):
    data = bytearray(encode(PHOTO, format))
    for at, value in damage:
        data[at % len(data)] = value
    result = process([T.CenterCrop(8)], image=[bytes(data[:keep])])
    assert result.bad or result.values[0][0].shape == (8, 8, 3)


def segment(code, body):
    return bytes([0xFF, code]) + (len(body) + 2).to_bytes(2) + body


@pytest.mark.parametrize(("mode", "options"), [("RGB", {}), ("RGB", {"keep_rgb": True}), ("CMYK", {}), ("L", {})])
@pytest.mark.parametrize(
    "odd",
    [segment(0xE2, b"ICC_PROFILE\0\1\1" + bytes(128)) * 2, segment(0xE2, b"ICC_PROFILE\0\0\0" + bytes(9))],
    ids=["profile-twice", "profile-misnumbered"],
)
def test_an_odd_profile_in_a_jpeg_does_no_harm_and_hides_no_cut(odd, mode, options):
    data = encode(PHOTO.convert(mode), "JPEG", **options)
    assert_array_equal(one([], data[:2] + odd + data[2:]), pillow_rgb(data), strict=True)
    assert "truncated" in cause(data[:2] + odd + data[2:-40] + b"\xff\xd9")


@pytest.mark.parametrize("padding", [b"", bytes(2), bytes(4096), b"\xff" * 64], ids=["none", "two", "zeros", "ff"])
@pytest.mark.parametrize("mode", ["RGB", "CMYK"])
def test_padding_may_stand_for_a_jpegs_end_marker_but_not_for_its_pixels(mode, padding):
    data = encode(PHOTO.convert(mode), "JPEG")
    assert_array_equal(one([], data[:-2] + padding), pillow_rgb(data), strict=True)
    assert "truncated" in cause(data[:-40] + padding)


def test_a_progressive_jpeg_that_ends_between_two_scans_is_truncated():
    data = encode(PHOTO, "JPEG", progressive=True)
    assert "truncated" in cause(data[: data.rindex(b"\xff\xc4")])


@pytest.mark.parametrize("channels", [[0], [0, 1, 2]])
def test_a_12_bit_jpeg_keeps_its_bits(channels):
    data = imagecodecs.jpeg8_encode(photo(37, 53)[:, :, channels].astype(np.uint16, order="C") * 16, bitspersample=12)
    expected = np.atleast_3d(imagecodecs.jpeg8_decode(data))
    assert expected.max() > 2048
    assert_array_equal(one([], data), np.broadcast_to(expected, (37, 53, 3)), strict=True)
    for ending in (b"", b"\xff\xd9"):
        assert "truncated" in cause(data[:-60] + ending)


def test_deep_jpeg_2000_and_avif_keep_their_bits():
    colour = np.ascontiguousarray(DEEP[:, :, :3])
    assert_array_equal(one([], imagecodecs.jpeg2k_encode(colour, reversible=True)), colour, strict=True)
    if "AVIF" in Image.registered_extensions().values():
        data = imagecodecs.avif_encode(colour >> 6, bitspersample=10, speed=10)
        assert_array_equal(one([], data), imagecodecs.avif_decode(data), strict=True)


def before_the_pixels(data, chunk):
    at = data.index(b"IDAT") - 4
    return data[:at] + chunk + data[at:]


def test_a_png_opens_whatever_its_metadata_and_its_end():
    text = PngImagePlugin.PngInfo()
    text.add_itxt("XML:com.adobe.xmp", "x" * 1_300_000, zip=True)
    deep = png(11, 9, 16, 2, [line[:, :3].astype(">u2").tobytes() for line in DEEP])
    for image in (PHOTO, PHOTO.convert("P")):
        for options in ({"icc_profile": bytes(1_300_000)}, {"pnginfo": text}):
            assert_array_equal(one([], encode(image, **options)), np.asarray(image.convert("RGB")), strict=True)
    for data, expected in [(encode(PHOTO), np.asarray(PHOTO)), (deep, DEEP[:, :, :3])]:
        wrong_checksum = before_the_pixels(data, b"\0\0\0\3tEXta\0b\0\0\0\0")
        for odd in (wrong_checksum, data[:-12], data[:-12] + bytes(99), data + b"more"):
            assert_array_equal(one([], odd), expected, strict=True)


@pytest.mark.parametrize("keep", [12, 30, 36, 45, 300])
def test_a_truncated_png_is_called_truncated(keep):
    for data in (encode(PHOTO), png(11, 9, 16, 2, [line[:, :3].tobytes() for line in DEEP])):
        assert "truncated" in cause(data[:keep])


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_upright_turns_an_image_as_pillow_does(format):
    for orientation in range(10):
        exif = Image.Exif()
        exif[274] = orientation
        data = encode(PHOTO.convert("L"), format, exif=exif, lossless=True)
        expected = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGB"))
        stored = np.frombuffer(data, np.uint8)
        assert_array_equal(decode_rgb(stored, upright=True), expected, strict=True)
        assert_array_equal(decode_index(stored, upright=True), expected[:, :, 0], strict=True)
        assert_array_equal(decode_rgb(stored), pillow_rgb(data), strict=True)


def test_upright_follows_xmp_and_passes_over_damaged_exif():
    data = encode(PHOTO, "JPEG")
    for metadata, turns in [(b'http://ns.adobe.com/xap/1.0/\0<a tiff:Orientation="8"/>', 1), (b"Exif\0\0nonsense", 0)]:
        stored = np.frombuffer(data[:2] + segment(0xE1, metadata) + data[2:], np.uint8)
        assert_array_equal(decode_rgb(stored, upright=True), np.rot90(pillow_rgb(data), turns))
