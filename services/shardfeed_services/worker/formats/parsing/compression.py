"""Gzip and zlib streams, inflated in pieces of bounded size."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterator

from shardfeed.errors import DataError
from shardfeed_services.worker.index.writer import IndexWriter, OpenFile

_PIECE_BYTES = 1 << 20
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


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


def unpack(file: OpenFile, out: IndexWriter) -> OpenFile:
    """A copy of a compressed file that can be read at an offset."""

    def read(size: int) -> bytes:
        out.progress(file.stream.tell(), file.size)
        return file.stream.read(size)

    file.stream.seek(0)
    return out.unpack(inflate(read, file.name))
