"""Gzip, zlib and zstd streams, inflated in pieces of bounded size."""

from __future__ import annotations

import io
import re
import zlib
from collections.abc import Callable, Iterator

from shardfeed.errors import DataError
from shardfeed_services.worker.index.writer import IndexWriter, OpenFile

_PIECE_BYTES = 1 << 20
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_GZIP = b"\x1f\x8b"
# Parallel compressors start with a frame that is to be skipped.
_ZSTD = re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18")


def is_compressed(head: bytes) -> bool:
    """Whether gzip or zstd starts so. Text can start as zlib does."""
    return head.startswith(_GZIP) or _ZSTD.match(head) is not None


def contents(read: Callable[[int], bytes], head: bytes, name: str) -> Iterator[bytes]:
    """All that a gzip, zstd or plain stream holds. `head` is its first four bytes or more, which `read` gives too."""
    if head.startswith(_GZIP):
        return inflate(read, name)
    return _unzstd(read, name) if _ZSTD.match(head) else iter(lambda: read(_PIECE_BYTES), b"")


def inflated_head(head: bytes) -> bytes:
    """The start of what a compressed file holds, or nothing if it is not compressed."""
    try:
        return zlib.decompressobj(_GZIP_OR_ZLIB).decompress(head, 512)
    except zlib.error:
        return b""


def inflate(read: Callable[[int], bytes], name: str) -> Iterator[bytes]:
    """All that a stream holds. Parallel compressors write several members end to end."""
    pending = read(_PIECE_BYTES)
    while pending:
        member = zlib.decompressobj(_GZIP_OR_ZLIB)
        while not member.eof:
            pending = pending or read(_PIECE_BYTES)
            try:
                piece = member.decompress(pending, _PIECE_BYTES)
            except zlib.error as error:
                raise DataError(f"{name} is damaged ({error}); copy it again") from None
            if not (piece or pending or member.eof):
                raise DataError(f"{name} is truncated: its compressed stream does not end; copy it again")
            pending = member.unconsumed_tail
            yield piece
        pending = member.unused_data or read(_PIECE_BYTES)


class _Stream(io.RawIOBase):
    def __init__(self, read: Callable[[int], bytes]) -> None:
        self._read = read

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        return self._read(size)


def _unzstd(read: Callable[[int], bytes], name: str) -> Iterator[bytes]:
    import pyarrow as pa

    try:
        with pa.CompressedInputStream(pa.PythonFile(_Stream(read), "r"), "zstd") as stream:
            yield from iter(lambda: stream.read(_PIECE_BYTES >> 4), b"")
    except OSError as error:
        if error.errno:
            raise
        if "too much memory" in str(error):
            raise DataError(f"{name} needs a zstd window past 128 MiB; unpack it with `zstd -d --long=31`") from None
        raise DataError(f"{name} is truncated or damaged ({error}); copy it again") from None


def unpack(file: OpenFile, out: IndexWriter) -> OpenFile:
    """A copy of a compressed file that can be read at an offset."""

    def read(size: int) -> bytes:
        out.progress(file.stream.tell(), file.size)
        return file.stream.read(size)

    file.stream.seek(0)
    return out.unpack(inflate(read, file.name))
