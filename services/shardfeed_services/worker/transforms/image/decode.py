"""Image files to pixels. The format is known by the bytes, and the pixels are Pillow's wherever it keeps them all."""

from __future__ import annotations

import functools
import io
import math
import re
import struct
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import imagecodecs
import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from shardfeed.arrays import Array
from shardfeed.errors import DataError
from shardfeed_services.worker.index.images import is_image
from shardfeed_services.worker.transforms.image import jpeg, png, tiff
from shardfeed_services.worker.transforms.image.limits import check_pixels

# Pillow knows more, among them formats for which it starts another program.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "JPEG2000", "AVIF", "QOI", "ICO", "PCX", "TGA")
# Pillow stretches grey of 2 and 4 bits over 0..255.
_STRETCH = {"L;2": 85, "L;4": 17}
# MDS's "pil" encoding: the width, the height and the mode's length, then the mode and the bare pixels.
_BARE_PIXELS = re.compile(rb"...\0...\0[\1-\5]\0\0\0[1CFHILPRY]", re.DOTALL)
# By EXIF orientation: whether rows and columns change places, and then the step along each.
_TURNS: dict[object, tuple[bool, int, int]] = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}

type Decoded = tuple[Array, Callable[[], object]]
"""The pixels, and a way to find the EXIF orientation that they have yet to be given."""


def decode_rgb(data: Array, upright: bool = False) -> Array:
    """H x W x 3 without alpha, or all the bands of a TIFF that has several. DataError if it is damaged."""
    pixels = _decode(data, rgb=True, upright=upright)
    return pixels if pixels.ndim == 3 else np.repeat(pixels[:, :, None], 3, axis=2)


def decode_index(data: Array, upright: bool = False) -> Array:
    """H x W of the stored values: palette indices, class numbers, depths."""
    pixels = _decode(data, rgb=False, upright=upright)
    if pixels.ndim == 2:
        return pixels
    if not (pixels == pixels[:, :, :1]).all():
        raise DataError('the image has colours, but "index" expects one value a pixel; map them with a Plugin instead')
    return np.ascontiguousarray(pixels[:, :, 0])


def _decode(data: Array, *, rgb: bool, upright: bool) -> Array:
    """H x W for one stored channel, else H x W x C."""
    head = data[:24].tobytes()
    try:
        if head.startswith(jpeg.MAGIC):
            pixels, orientation = _jpeg(data, rgb)
        else:
            read = _png if head.startswith(png.MAGIC) else _tiff if head.startswith(tiff.MAGICS) else _other
            pixels, orientation = read(data.tobytes(), rgb)
    except (DataError, MemoryError):
        raise
    except UnidentifiedImageError as error:
        if is_image(head):
            raise DataError(f"the image's header is truncated, damaged or unsupported: {head!r}") from error
        raise DataError(f"expected an image ({', '.join(_formats())}), found {head!r}") from error
    except Exception as error:  # The libraries raise errors of every kind on damaged files.
        raise DataError(f"the image is truncated, damaged or unsupported ({type(error).__name__}: {error})") from error
    if not pixels.size:
        raise DataError(f"the image is damaged: it has the shape {pixels.shape}, and so no pixel")
    turn = None
    if upright:
        with suppress(Exception):  # damaged EXIF says nothing
            turn = _TURNS.get(orientation())
    return _turned(pixels, turn)


def _turned(pixels: Array, turn: tuple[bool, int, int] | None) -> Array:
    if turn is None:
        return pixels
    swap, down, across = turn
    return np.ascontiguousarray((pixels.swapaxes(0, 1) if swap else pixels)[::down, ::across])


def _jpeg(data: Array, rgb: bool) -> Decoded:
    made = jpeg.decode(data)
    pixels = _pixels(_open(made), rgb) if isinstance(made, bytes) else made
    return pixels, lambda: jpeg.orientation(data.tobytes())


def _png(content: bytes, rgb: bool) -> Decoded:
    if png.is_deep_colour(content):
        image = _open(content := png.tidied(content))
        return _without_alpha(imagecodecs.png_decode(content)), _orientation_of(image)
    try:
        image = _open(content)
        return _pixels(image, rgb), _orientation_of(image)
    except (OSError, SyntaxError, ValueError, IndexError, struct.error):
        image = _open(png.tidied(content))
        return _pixels(image, rgb), _orientation_of(image)


def _tiff(content: bytes, rgb: bool) -> Decoded:
    """It is always turned upright, since Pillow does that to a TIFF."""
    file = tiff.Tiff(content)
    if file.is_picture:
        try:
            return _pixels(_open(content), rgb), lambda: None
        except (OSError, ValueError, KeyError):  # Pillow lacks some compressions
            if not file.stores_levels:
                raise
    pixels = _turned(file.bands(), _TURNS.get(file.orientation))
    return pixels[:, :, 0] if pixels.shape[2] == 1 else pixels, lambda: None


def _other(content: bytes, rgb: bool) -> Decoded:
    image = _bare_pixels(content) if _BARE_PIXELS.match(content) and not is_image(content) else _open(content)
    pixels = _unscaled_pnm(image, content, rgb) if image.format == "PPM" else _deep_colour(image, content)
    return _pixels(image, rgb) if pixels is None else pixels, _orientation_of(image)


def _pixels(image: Image.Image, rgb: bool) -> Array:
    if image.mode[0] in "IF":
        pixels = np.asarray(image)
        # Pillow widens the 16 bits of these formats to 32.
        widened = image.mode == "I" and image.format in ("PNG", "PPM")
        return pixels.astype(np.uint16 if widened else pixels.dtype.newbyteorder("="))
    if not rgb and image.mode in ("1", "L", "LA", "P", "PA"):
        stretch = _STRETCH.get(_raw_mode(image), 1)
        return np.asarray(image.getchannel(0)).astype(np.uint8) // np.uint8(stretch)
    image.load()
    image.info.pop("transparency", None)
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def _orientation_of(image: Image.Image) -> Callable[[], object]:
    return lambda: image.getexif().get(ExifTags.Base.Orientation)


def _bare_pixels(content: bytes) -> Image.Image:
    width, height, length = struct.unpack_from("<III", content)
    check_pixels("the image", height, width)
    mode = content[12 : 12 + length].decode()
    # A palette is not stored, so its indices are all there is.
    return Image.frombytes({"P": "L", "PA": "LA"}.get(mode, mode), (width, height), content[12 + length :])


def _unscaled_pnm(image: Any, content: bytes, rgb: bool) -> Array | None:
    """The values of a PGM or PPM as stored, where Pillow's stretch to the header's maximum would lose them."""
    codec, _, offset, arguments = image.tile[0]
    if codec == "ppm_plain" and image.mode == "RGB" and arguments[-1] > 255:
        raise DataError("this PPM is text with more than 8 bits a channel, which would be lost; store it as binary")
    if codec != "ppm" or (rgb and arguments[-1] <= 255):
        return None
    shape = (image.height, image.width, 3) if image.mode == "RGB" else (image.height, image.width)
    dtype = np.dtype(np.uint8 if arguments[-1] <= 255 else np.uint16)
    return np.frombuffer(content, dtype.newbyteorder(">"), math.prod(shape), offset).reshape(shape).astype(dtype)


def _deep_colour(image: Image.Image, content: bytes) -> Array | None:
    """The pixels of an image with more than 8 bits a channel, if Pillow has no mode for it."""
    if image.format == "JPEG2000" and image.mode[0] != "I":
        if content[content.index(b"\xff\x4f\xff\x51") + 42] & 0x7F >= 8:  # The first component's bits, less 1.
            return _without_alpha(imagecodecs.jpeg2k_decode(content))
    elif image.format == "AVIF" and content[content.index(b"av1C") + 6] & 0x40:  # high_bitdepth
        return _without_alpha(imagecodecs.avif_decode(content, index=0))
    return None


def _without_alpha(pixels: Array) -> Array:
    if pixels.ndim == 2:
        return pixels
    return np.ascontiguousarray(pixels[:, :, :3] if pixels.shape[2] >= 3 else pixels[:, :, 0])


def _raw_mode(image: Image.Image) -> str:
    """How the file's decoder will unpack its pixels. It is known only until they are loaded."""
    arguments = tiles[0][3] if (tiles := getattr(image, "tile", None)) else None
    return str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)


def _open(content: bytes) -> Image.Image:
    image = Image.open(io.BytesIO(content), formats=_formats())
    check_pixels("the image", image.height, image.width)
    return image


@functools.cache
def _formats() -> tuple[str, ...]:
    Image.init()
    return tuple(name for name in _FORMATS if name in Image.OPEN)
