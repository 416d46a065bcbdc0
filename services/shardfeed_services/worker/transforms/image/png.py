"""PNG files, for what Pillow cannot do: 16-bit colour, and files whose metadata it rejects."""

from __future__ import annotations

import struct
import zlib

MAGIC = b"\x89PNG\r\n\x1a\n"

_CHUNK = struct.Struct(">I4s")
_DEEP_COLOUR = (b"\x10\2", b"\x10\4", b"\x10\6")  # the header's bit depth and colour type


def is_deep_colour(content: bytes) -> bool:
    """Whether it has several channels of 16 bits."""
    return content[24:26] in _DEEP_COLOUR


def tidied(content: bytes) -> bytes:
    """The file with only its header, palette, EXIF and pixels, and with an end marker."""
    view, at = memoryview(content), len(MAGIC)
    needed, exif, pixels = bytearray(), b"", bytearray()
    while at + _CHUNK.size <= len(content):
        size, kind = _CHUNK.unpack_from(content, at)
        if kind == b"IEND" or not kind.isalpha():
            break
        body, end = view[at + _CHUNK.size :][:size], at + _CHUNK.size + size + 4
        if kind in (b"IHDR", b"PLTE"):
            needed += view[at:end]  # with its own checksum, since damage here changes the pixels
        elif kind == b"IDAT":
            pixels += body
        elif kind == b"eXIf":
            exif = _chunk(kind, bytes(body))
        at = end
    return b"".join([MAGIC, needed, exif, _chunk(b"IDAT", bytes(pixels)), _chunk(b"IEND", b"")])


def _chunk(kind: bytes, body: bytes) -> bytes:
    return _CHUNK.pack(len(body), kind) + body + zlib.crc32(body, zlib.crc32(kind)).to_bytes(4)
