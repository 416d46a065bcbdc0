"""Walks an Arrow file's messages before pyarrow reads them, for what it does not check.

It inflates a compressed batch to whatever size the batch states, and reads a stream that is cut between batches
without an error. The numbers of the fields below are those of Arrow's Message.fbs and File.fbs.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from shardfeed.errors import DataError
from shardfeed_services.worker.formats.arrow.flatbuffer import FlatBuffer

_STREAM_ENDS = (b"\xff\xff\xff\xff\0\0\0\0", b"\0\0\0\0")
_FOOTER_SIZE = struct.Struct("<i6x")


def expanded_size(mapping: Any, is_stream: bool, name: str) -> int:
    """The bytes that its compressed buffers state, and one for each value, since nulls and runs take no room."""
    try:
        return sum(map(_size, _stream_messages(mapping, name) if is_stream else _file_messages(mapping)))
    except (struct.error, EOFError, ValueError, IndexError, OverflowError) as error:
        raise DataError(f"{name} is truncated or damaged ({error}); copy or write it again") from None


def _stream_messages(mapping: Any, name: str) -> Iterator[Any]:
    source, end = pa.BufferReader(mapping), 0
    for message in pa.ipc.MessageReader.open_stream(source):
        end = source.tell()
        yield message
    if mapping[end : end + 9].to_pybytes() not in _STREAM_ENDS:
        raise DataError(f"{name} is truncated or damaged: the stream has no closing mark at its end; copy it again")


def _file_messages(mapping: Any) -> Iterator[Any]:
    end = mapping.size - _FOOTER_SIZE.size
    footer = FlatBuffer(memoryview(mapping), end - _FOOTER_SIZE.unpack_from(mapping, end)[0])
    for field in (2, 3):  # dictionaries, record batches
        for (offset,) in footer.structs(field, "<q16x"):
            yield pa.ipc.read_message(mapping[offset:])


def _size(message: Any) -> int:
    batch = FlatBuffer(memoryview(message.metadata)).child(2)
    if batch and message.type == "dictionary":
        batch = batch.child(1)
    if not batch or message.type not in ("dictionary", "record batch"):
        return 0
    size = sum(max(length, 0) for (length,) in batch.structs(1, "<q8x"))
    if batch.child(3):  # compressed: each buffer starts with its full size
        starts = (offset for offset, length in batch.structs(2, "<qq") if length)
        size += sum(max(struct.unpack_from("<q", message.body, start)[0], 0) for start in starts)
    return size
