"""JPEG files. Odd metadata and a missing end marker do no harm, but missing pixels are never painted grey."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator
from itertools import takewhile

import imagecodecs
import numpy as np
import simplejpeg
from PIL import ExifTags, Image

from shardfeed.arrays import Array
from shardfeed.errors import DataError
from shardfeed_services.worker.transforms.image.limits import check_pixels

MAGIC = b"\xff\xd8\xff"

# Within a scan, FF is followed only by 0 or a restart number.
_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")
_START, _END = b"\xff\xd8", b"\xff\xd9"
_SCAN, _JFIF, _EXIF, _ADOBE = 0xDA, 0xE0, 0xE1, 0xEE
_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_PROGRESSIVE = (0xC2, 0xCA)
_PLAIN_JFIF = b"\xff\xe0\0\x10JFIF\0\1\1\0\0\1\0\1\0\0"
_XMP_ORIENTATION = re.compile(rb'tiff:Orientation(?:="|>)(\d)')
_MAX_SEGMENTS = 1 << 16


def decode(data: Array) -> Array | bytes:
    """The pixels; or a file for Pillow, if it is CMYK, oddly sampled, or had to be tidied."""
    try:
        pixels = _strictly(data)
    except (ValueError, KeyError):
        return _irregular(data.tobytes())
    return data.tobytes() if pixels is None else pixels


def orientation(content: bytes) -> object:
    """The EXIF tag, or else the one in XMP, as Pillow finds it."""
    exif, found = Image.Exif(), None
    for code, segment in takewhile(lambda each: each[0] != _SCAN, _segments(content, scans=False)):
        if code == _EXIF and segment.startswith(b"Exif\0\0", 4):
            exif.load(segment[4:])
            if ExifTags.Base.Orientation in exif:
                return exif[ExifTags.Base.Orientation]
        elif code == _EXIF and (match := _XMP_ORIENTATION.search(segment)):
            found = int(match[1])
    return found


def _strictly(data: Array | bytes) -> Array | None:
    """Raises the decoder's first complaint, however harmless. None for CMYK, which Pillow converts otherwise."""
    height, width, colours, _ = simplejpeg.decode_jpeg_header(data)
    check_pixels("the image", height, width)
    pixels: Array = simplejpeg.decode_jpeg(data)
    return None if colours in ("CMYK", "YCCK") else pixels


def _irregular(content: bytes) -> Array | bytes:
    segments = list(_segments(content))
    frame = next((segment for code, segment in segments if code in _FRAMES), b"")
    if len(frame) < 10:
        raise DataError("the JPEG is truncated or damaged: it has no frame header")
    # Of the metadata, only what says how the colours are stored bears on the pixels.
    colours = _PLAIN_JFIF * any(code == _JFIF and each.startswith(b"JFIF\0", 4) for code, each in segments)
    colours += b"".join(each for code, each in segments if code == _ADOBE and len(each) >= 16)
    bare = closed = b"".join(segment for code, segment in segments if code < _JFIF)
    # Without its end marker, a progressive file may lack whole scans, and nothing would show it.
    if not bare.endswith(_END) and frame[1] not in _PROGRESSIVE:
        # Padding would decode as pixels. The last zero or two may be the scan's own.
        closed = bare[: len(bare.rstrip(b"\0\xff")) + 2] + _END
    bits, height, width = struct.unpack_from(">BHH", frame, 4)
    check_pixels("the image", height, width)
    if bits > 8:
        return _deep(_START + colours + closed)
    try:
        _strictly(_START + closed)
    except (ValueError, KeyError) as error:
        complaint = str(error)
        if "extraneous" not in complaint and complaint.startswith(("Premature end", "Corrupt JPEG")):
            raise DataError(f"the JPEG is truncated or damaged ({error})") from error
        if not complaint.endswith("before marker 0xd9"):  # the decoder gave up early, so a cut is for Pillow to find
            return _START + colours + bare
    return _START + colours + closed


def _deep(content: bytes) -> Array:
    """This decoder is silent about a cut, so it is given more bytes: they change no pixel of a whole image."""
    pixels: Array = imagecodecs.jpeg8_decode(content)
    longer = content.removesuffix(_END) + b"\x5a\xa5" * 32 + _END
    if not content.endswith(_END) or not np.array_equal(pixels, imagecodecs.jpeg8_decode(longer)):
        raise DataError("the JPEG is truncated: its data ends before its last pixel")
    return pixels


def _segments(content: bytes, scans: bool = True) -> Iterator[tuple[int, bytes]]:
    """Each segment's code and bytes, without the stray bytes between them. With `scans`, a scan has its data."""
    marker = _MARKER.search(content, 2)
    for _ in range(_MAX_SEGMENTS):
        if marker is None:
            return
        code, start = marker[0][1], marker.start()
        if marker[0] == _END or (code == _SCAN and not scans):
            yield code, marker[0]
            return
        end = marker.end() + int.from_bytes(content[marker.end() : marker.end() + 2])
        marker = _MARKER.search(content, end)
        yield code, content[start : end if code != _SCAN else marker.start() if marker else None]
    raise DataError(f"the JPEG has more than the limit of {_MAX_SEGMENTS:,} segments")
