"""Lists a tar's files. `tarfile` is many times slower, and says nothing when an archive is cut at a header."""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from typing import BinaryIO

from shardfeed.errors import DataError

BLOCK = 512
LINK = -1

_END = bytes(BLOCK)
_MAX_EXTENSION_BYTES = 1 << 20
_MAX_PADDING_BYTES = 1 << 20
_ADLER_MODULUS = 65521
_FILES, _LINKS, _EXTENSIONS, _WITHOUT_DATA = b"0\x007", b"12", b"xXgLK", b"123456"
_PAX, _LONG_NAME, _SPARSE = b"xX", ord("L"), ord("S")


def is_header(block: bytes) -> bool:
    """Whether a block's checksum is right. Adler-32 holds the sum of the bytes, and is far quicker than `sum`."""
    stated = block[148:156]
    try:
        difference = (zlib.adler32(block, 0) & 0xFFFF) - sum(stated) + 8 * ord(" ") - int(stated.strip(b"\0 "), 8)
    except ValueError:
        return False
    return len(block) == BLOCK and difference % _ADLER_MODULUS == 0


def members(stream: BinaryIO, length: int, name: str) -> Iterator[tuple[bytes, int, int]]:
    """The path, offset and size of each regular file, and of each link with the size `LINK`.

    The caller may move `stream` between them.
    """
    at = 0
    overrides: dict[bytes, bytes] = {}
    while True:
        stream.seek(at)
        header = stream.read(BLOCK)
        if len(header) < BLOCK:
            raise DataError(f"{name} is truncated: it ends at byte {length} with no closing block; copy it again")
        if header == _END:
            break
        kind, start = header[156], at + BLOCK
        try:
            if not is_header(header):
                raise ValueError("its checksum is wrong")
            size = int(overrides[b"size"]) if b"size" in overrides and kind in _FILES else _size(header)
            if size < 0 or (kind in _EXTENSIONS and size > _MAX_EXTENSION_BYTES):
                raise ValueError(f"it gives the size {size}")
            if start + size > length:
                raise DataError(f"{name} is truncated: it has {length} bytes, expected {start + size}; copy it again")
            if kind in _PAX:
                overrides.update(_pax(stream.read(size)))
            elif kind == _LONG_NAME:
                overrides[b"path"] = stream.read(size).rstrip(b"\0")
        except ValueError as error:
            raise DataError(f"{name} has a damaged tar header at byte {at}: {error}; copy it again") from None
        if kind not in _EXTENSIONS:
            if kind == _SPARSE or (overrides and any(b"sparse" in key for key in overrides)):
                raise DataError(f"{name} has a sparse member at byte {at}; write the tar again without --sparse")
            if kind in _FILES or kind in _LINKS:
                yield overrides.get(b"path") or _path(header), start, size if kind in _FILES else LINK
            overrides.clear()
        at = start if kind in _WITHOUT_DATA else start + -(-size // BLOCK) * BLOCK
    # An unfinished download has zeros where members belong.
    if overrides or length - at > _MAX_PADDING_BYTES or stream.read().strip(b"\0"):
        raise DataError(
            f"{name} is damaged, or is several tars joined: the archive closes at byte {at} of {length}; "
            "copy it again, or register the tars apart"
        )


def _size(header: bytes) -> int:
    if header[124] == 0x80:
        return int.from_bytes(header[125:136])
    return int(header[124:136].strip(b"\0 ") or b"0", 8)


def _path(header: bytes) -> bytes:
    path = header[:100].partition(b"\0")[0]
    if header[345] and header[257:263] == b"ustar\0":
        return header[345:500].partition(b"\0")[0] + b"/" + path
    return path


def _pax(data: bytes) -> dict[bytes, bytes]:
    """The `length key=value` lines. Most headers hold only times, and are passed over."""
    found: dict[bytes, bytes] = {}
    at = 0 if b"path=" in data or b"size=" in data else len(data)
    while at < len(data):
        space = data.index(b" ", at)
        end = at + int(data[at:space])
        if not space < end <= len(data):
            raise ValueError("a PAX line has a wrong length")
        key, _, value = data[space + 1 : end - 1].partition(b"=")
        found[key] = value
        at = end
    return found
