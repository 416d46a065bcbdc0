"""Lists a tar's files. `tarfile` is many times slower, and says nothing when an archive is cut at a header."""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

from shardfeed.arrays import Array, Bools
from shardfeed.errors import DataError

BLOCK = 512
LINK = -1

_END = bytes(BLOCK)
_MAX_EXTENSION_BYTES = 1 << 20
_MAX_PADDING_BYTES = 1 << 20
_ADLER_MODULUS = 65521
_HEADERS_AT_ONCE = 1024
_BYTES_AT_ONCE = 1 << 20
_SMALL_MEMBER_BYTES = 16 << 10  # past this, it is quicker to read only the headers
_FILES, _PAX, _EXTENSIONS, _WITHOUT_DATA = b"0\x007", b"xX", b"xXgLK", b"123456"
_PLAIN, _HARD_LINK, _SYMBOLIC_LINK, _SPARSE = b"012S"
_LONG = {ord("L"): b"path", ord("K"): b"linkpath"}
_AGAIN = "copy it again"

Window = tuple[int, bytes]
"""An offset, and the bytes that lie there."""
Member = tuple[bytes, Any, int]
"""A file's path, offset and size. A link has the size `LINK`, and for an offset its target if it is a hard link."""


def is_header(block: bytes) -> bool:
    """Whether a block's checksum is right. Adler-32 holds the sum of the bytes, and is far quicker than `sum`."""
    stated = block[148:156]
    try:
        difference = (zlib.adler32(block, 0) & 0xFFFF) - sum(stated) + 8 * ord(" ") - int(stated.strip(b"\0 "), 8)
    except ValueError:
        return False
    return len(block) == BLOCK and difference % _ADLER_MODULUS == 0


def members(stream: BinaryIO, length: int, name: str) -> Iterator[tuple[list[Member], Window]]:
    """The regular files and the links, some at a time. The caller may move `stream` between the lists.

    With each list comes what was read of the file to make it, if that was more than headers.
    """
    seek, read = stream.seek, stream.read
    at, closed, close_together = 0, False, True
    overrides: dict[bytes, bytes] = {}
    while not closed:
        if close_together and not overrides:
            seek(at)
            found, end = _plain_members(data := read(_BYTES_AT_ONCE), at)
            if len(found) >= _BYTES_AT_ONCE // _SMALL_MEMBER_BYTES:
                yield found, (at, data)
                at = end
                continue
        found, first = [], at
        headers: dict[int, bytes] = {}
        try:
            for _ in range(_HEADERS_AT_ONCE):
                seek(at)
                header = read(BLOCK)
                if len(header) < BLOCK:
                    raise DataError(f"{name} is truncated: it ends at byte {length} with no closing block; {_AGAIN}")
                if closed := header == _END:
                    break
                headers[at] = header
                kind, start = header[156], at + BLOCK
                try:
                    size = int(header[124:136].rstrip(b"\0"), 8)
                except ValueError:
                    size = _size(header)
                if overrides and kind in _FILES:
                    size = int(overrides.get(b"size", size))
                if not 0 <= size <= length - start:
                    if size < 0:
                        raise ValueError(f"it gives the size {size}")
                    raise DataError(f"{name} is truncated: it has {length} bytes, expected {start + size}; {_AGAIN}")
                if kind == _PLAIN and not overrides and not header[345]:
                    found.append((header[:100].partition(b"\0")[0], start, size))
                elif kind in _EXTENSIONS:
                    if size > _MAX_EXTENSION_BYTES:
                        raise ValueError(f"it gives the size {size}")
                    overrides.update(_overrides(kind, read(size)))
                else:
                    if kind == _SPARSE or any(b"sparse" in key for key in overrides):
                        raise DataError(f"{name} has a sparse member at byte {at}; write the tar without --sparse")
                    found += _member(header, overrides, start, size)
                    overrides.clear()
                    size *= kind not in _WITHOUT_DATA
                at = start + (size + BLOCK - 1 & -BLOCK)
        except ValueError as error:
            raise _damaged(name, at, str(error)) from None
        finally:  # a wrong checksum comes first, since it explains whatever else went wrong
            _check_sums(headers, name)
        close_together = at - first < len(found) * _SMALL_MEMBER_BYTES
        yield found, (0, b"")
    seek(at)
    # An unfinished download has zeros where members belong.
    if overrides or length - at > _MAX_PADDING_BYTES or read().strip(b"\0"):
        raise DataError(
            f"{name} is damaged, or is several tars joined: the archive closes at byte {at} of {length}; "
            "copy it again, or register the tars apart"
        )


def _damaged(name: str, at: int, cause: str) -> DataError:
    return DataError(f"{name} has a damaged tar header at byte {at}: {cause}; {_AGAIN}")


def _plain_members(data: bytes, at: int) -> tuple[list[Member], int]:
    """The members at the start of `data`, which lies at `at`, up to the first that is unusual; and where they end.

    All blocks that look like headers are parsed at once. They count for as long as each leads to the next.
    """
    blocks = np.frombuffer(data, np.uint8, len(data) // BLOCK * BLOCK).reshape(-1, BLOCK)
    rows = np.flatnonzero(blocks[:, 257:261].view("S4")[:, 0] == b"usta")
    headers = blocks[rows]
    digits = headers[:, 124:135] - np.uint8(ord("0"))
    sizes = digits.astype(np.int64) @ 8 ** np.arange(10, -1, -1)
    ends = rows + 1 + (sizes + BLOCK - 1) // BLOCK
    files, pax = headers[:, 156] == _PLAIN, headers[:, 156] == _PAX[0]
    good = (rows == np.r_[0, ends[:-1]]) & (ends <= len(blocks)) & (files | (pax & (ends == rows + 2)))
    good &= (digits < 8).all(1) & ((headers[:, 135] | 32) == 32) & (headers[:, 345] == 0) & ~_doubtful_sums(headers)
    taken = np.logical_and.accumulate(good)
    files &= taken
    paths = headers[files, :100].view("S100")[:, 0].tolist()
    if not paths or b"\0" in b"".join(paths) or _matters(blocks[rows[pax & taken] + 1].tobytes()):
        return [], at
    found = zip(paths, (at + (rows[files] + 1) * BLOCK).tolist(), sizes[files].tolist(), strict=True)
    return list(found), at + int(ends[files][-1]) * BLOCK


def _matters(pax: bytes) -> bool:
    """Most PAX headers hold only times."""
    return b"path=" in pax or b"size=" in pax


def _doubtful_sums(blocks: Array) -> Bools:
    """Nearly all writers state a header's sum as six digits. Any other header has to be checked alone."""
    stated = blocks[:, 148:156]
    sums = blocks.reshape(-1, 2, 256).sum(2, np.uint16).sum(1, np.uint32) - stated.sum(1, np.uint32) + 8 * ord(" ")
    digits = (sums[:, None] >> np.arange(15, -1, -3) & 7) + ord("0")
    doubtful: Bools = (stated[:, :6] != digits).any(1) | (stated[:, 6] != 0)
    return doubtful


def _check_sums(headers: dict[int, bytes], name: str) -> None:
    blocks = np.frombuffer(b"".join(headers.values()), np.uint8).reshape(-1, BLOCK)
    for at in np.fromiter(headers, np.int64)[_doubtful_sums(blocks)].tolist():
        if not is_header(headers[at]):
            raise _damaged(name, at, "its checksum is wrong") from None


def _member(header: bytes, overrides: dict[bytes, bytes], start: int, size: int) -> list[Member]:
    path, kind = overrides.get(b"path") or _path(header), header[156]
    if kind in _FILES:
        return [(path, start, size)]
    if kind == _HARD_LINK:
        return [(path, overrides.get(b"linkpath") or header[157:257].partition(b"\0")[0], LINK)]
    return [(path, b"", LINK)] if kind == _SYMBOLIC_LINK else []


def _overrides(kind: int, data: bytes) -> dict[bytes, bytes]:
    """What an extension says of the member after it."""
    if kind in _PAX:
        return _pax(data) if _matters(data) else {}
    return {_LONG[kind]: data.rstrip(b"\0")} if kind in _LONG else {}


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
    """The `length key=value` lines."""
    found: dict[bytes, bytes] = {}
    at = 0
    while at < len(data):
        space = data.index(b" ", at)
        end = at + int(data[at:space])
        if not space < end <= len(data):
            raise ValueError("a PAX line has a wrong length")
        key, _, value = data[space + 1 : end - 1].partition(b"=")
        found[key] = value
        at = end
    return found
