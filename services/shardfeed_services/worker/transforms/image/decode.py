"""Image files to pixels. The format is known by the bytes, and the pixels are Pillow's, but never cut to 8 bits."""

from __future__ import annotations

import functools
import io
import math
import re
from typing import Any

import numpy as np
import simplejpeg
from PIL import Image, ImageFile, UnidentifiedImageError

from shardfeed.arrays import Array
from shardfeed.errors import DataError
from shardfeed.transforms.checks import MAX_PIXELS

# Pillow knows more, among them formats for which it starts another program.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "JPEG2000", "AVIF")
# Each of Pillow's ways to unpack 16-bit colour takes the high bytes. Told the other byte order, it takes the low ones.
_OTHER_ORDER = {"16B": "16L", "16L": "16B", "16N": "16B" if np.little_endian else "16L"}
# Pillow stretches grey of 2 and 4 bits over 0..255.
_STRETCH = {"L;2": 85, "L;4": 17}
# Within a JPEG's scan, FF is followed only by 0 or a restart number.
_JPEG_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")
_START_OF_SCAN, _END_OF_IMAGE, _FIRST_APPLICATION = 0xDA, 0xD9, 0xE0
_MAX_SEGMENTS = 1 << 16


def decode_rgb(data: Array) -> Array:
    """H x W x 3. Alpha is dropped and EXIF rotation ignored, as torchvision does. DataError if it is damaged."""
    if (pixels := _plain_jpeg(data)) is not None:
        return pixels
    pixels = _decode(data, rgb=True)
    return pixels if pixels.ndim == 3 else np.repeat(pixels[:, :, None], 3, axis=2)


def decode_index(data: Array) -> Array:
    """H x W of the stored values: palette indices, class numbers, depths."""
    _plain_jpeg(data)  # Only to notice damage.
    pixels = _decode(data, rgb=False)
    if pixels.ndim == 2:
        return pixels
    if not (pixels == pixels[:, :, :1]).all():
        raise DataError('the image has colours, but "index" expects one value a pixel; map them with a Plugin instead')
    return np.ascontiguousarray(pixels[:, :, 0])


def check_pixels(subject: str, height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise DataError(f"{subject} is {height:,} x {width:,} pixels, past the limit of {MAX_PIXELS:,}")


def _plain_jpeg(data: Array) -> Array | None:
    """None for what is left to Pillow: other formats, CMYK, odd sampling, and stray bytes between markers."""
    if data[:3].tobytes() != b"\xff\xd8\xff":
        return None
    try:
        height, width, colours, _ = simplejpeg.decode_jpeg_header(data)
        check_pixels("the image", height, width)
        pixels: Array = simplejpeg.decode_jpeg(data)
    except (ValueError, KeyError) as error:
        # Pillow would paint the rest of these grey.
        if str(error).startswith(("Premature end", "Corrupt JPEG")) and "extraneous" not in str(error):
            raise DataError(f"the JPEG is truncated or damaged ({error})") from error
        # The decoder stops at its first complaint, so a harmless one could hide a cut.
        if len(bare := _bare_jpeg(data.tobytes())) < len(data):
            _plain_jpeg(np.frombuffer(bare, np.uint8))
        return None
    return None if colours in ("CMYK", "YCCK") else pixels


def _bare_jpeg(content: bytes) -> bytes:
    """A JPEG without its metadata, and without stray bytes between its segments."""
    kept, marker = [content[:2]], _JPEG_MARKER.search(content, 2)
    for _ in range(_MAX_SEGMENTS):
        if marker is None or (code := marker[0][1]) == _END_OF_IMAGE:
            return b"".join([*kept, marker[0] if marker else b""])
        start, end = marker.start(), marker.end() + int.from_bytes(content[marker.end() : marker.end() + 2])
        marker = _JPEG_MARKER.search(content, end)
        if code == _START_OF_SCAN:
            kept.append(content[start : marker.start() if marker else None])
        elif code < _FIRST_APPLICATION:
            kept.append(content[start:end])
    raise DataError(f"the JPEG has more than the limit of {_MAX_SEGMENTS:,} segments")


def _decode(data: Array, *, rgb: bool) -> Array:
    """H x W for one stored channel, else H x W x 3."""
    content = data.tobytes()
    try:
        image = _open(content)
        check_pixels("the image", image.height, image.width)
        if (pixels := _unscaled_pnm(image, content, rgb)) is not None:
            return pixels
        if image.mode[0] in "IF":
            pixels = np.asarray(image)
            # Pillow widens the 16 bits of these formats to 32.
            return pixels.astype(np.uint16 if image.format in ("PNG", "PPM") else pixels.dtype.newbyteorder("="))
        if (pixels := _deep_colour(image, content)) is not None:
            return pixels
        if not rgb and image.mode in ("1", "L", "LA", "P", "PA"):
            stretch = _STRETCH.get(_raw_mode(image), 1)
            return np.asarray(image.getchannel(0)).astype(np.uint8) // np.uint8(stretch)
        image.load()
        image.info.pop("transparency", None)
        return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
    except (DataError, MemoryError):
        raise
    except UnidentifiedImageError as error:
        raise DataError(f"expected an image ({', '.join(_formats())}), found {content[:24]!r}") from error
    except Exception as error:  # Pillow's parsers raise errors of every kind on damaged files.
        raise DataError(f"the image cannot be decoded ({type(error).__name__}: {error})") from error


def _unscaled_pnm(image: Any, content: bytes, rgb: bool) -> Array | None:
    """The values of a binary PGM or PPM as stored, where Pillow's stretch to the header's maximum would lose them."""
    if not image.tile or image.tile[0][0] != "ppm":
        return None
    _, _, offset, (*_, maximum) = image.tile[0]
    if rgb and maximum <= 255:
        return None
    shape = (image.height, image.width, 3) if image.mode == "RGB" else (image.height, image.width)
    dtype = np.dtype(np.uint8 if maximum <= 255 else np.uint16)
    return np.frombuffer(content, dtype.newbyteorder(">"), math.prod(shape), offset).reshape(shape).astype(dtype)


def _deep_colour(image: ImageFile.ImageFile, content: bytes) -> Array | None:
    """The uint16 pixels of an image with several channels of more than 8 bits, for which Pillow has no mode."""
    base, _, depth = _raw_mode(image).partition(";")
    if base == "LA" and depth == "16B":
        return _unpack(content, "RGBA").view(">u2")[:, :, 0].astype(np.uint16)
    if depth in _OTHER_ORDER and base in ("RGB", "RGBA", "RGBX"):
        low = _unpack(content, f"{base};{_OTHER_ORDER[depth]}")
        pixels: Array = np.asarray(image)[:, :, :3].astype(np.uint16) << 8 | low[:, :, :3]
        return pixels
    if not _is_deep(image, content):
        return None
    raise DataError(
        f"this {image.format} image has more than 8 bits a channel, which would be lost; "
        "store it as PNG, or decode it in the client with decode=False"
    )


def _is_deep(image: Any, content: bytes) -> bool:
    match image.format:
        case "PPM":
            return bool(image.tile[0][0].startswith("ppm") and image.mode == "RGB" and image.tile[0][3][-1] > 255)
        case "TIFF":
            return bool(np.max(image.tag_v2.get(258, 1)) > 8)  # BitsPerSample
        case "JPEG2000":
            return content[content.index(b"\xff\x4f\xff\x51") + 42] & 0x7F >= 8  # The first component's bits, less 1.
        case "AVIF":
            return bool(content[content.index(b"av1C") + 6] & 0x40)  # high_bitdepth
    return False


def _unpack(content: bytes, raw_mode: str) -> Array:
    image: Any = _open(content)
    tile = getattr(ImageFile, "_Tile", lambda *members: members)  # Plain tuples before Pillow 11.
    image.tile = [
        tile(codec, box, offset, raw_mode if isinstance(arguments, str) else (raw_mode, *arguments[1:]))
        for codec, box, offset, arguments in image.tile
    ]
    return np.asarray(image)


def _raw_mode(image: ImageFile.ImageFile) -> str:
    """How the file's decoder will unpack its pixels. It is known only until they are loaded."""
    arguments = image.tile[0][3] if image.tile else None
    return str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)


def _open(content: bytes) -> ImageFile.ImageFile:
    return Image.open(io.BytesIO(content), formats=_formats())


@functools.cache
def _formats() -> tuple[str, ...]:
    Image.init()
    return tuple(name for name in _FORMATS if name in Image.OPEN)
