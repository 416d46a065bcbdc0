"""The replies to a Read on the wire, without protobuf's copies of their data.

Protobuf allows fields in any order, so the worker writes `data` first and gathers rows straight into it, and the
client takes it as a view. The bytes are a valid ReadReply to any other reader.
"""

from __future__ import annotations

import grpc
import numpy as np

from shardfeed.arrays import Array
from shardfeed.v1.worker_pb2 import ReadReply, ReadRequest

_DATA_TAG = ReadReply.DATA_FIELD_NUMBER << 3 | 2
# glibc then keeps up to twice this free in each arena. Half of it cost 80 page faults for each MiB received, against
# 20; twice it saved no more, and let a process creep up by tens of MiB in the bursts that follow faults.
_LARGE_BLOCK_BYTES = 8 << 20


def data_header(size: int) -> bytes:
    """What comes before `size` bytes of data: the field's tag, and the size as a varint."""
    header = bytearray([_DATA_TAG])
    while size > 0x7F:
        header.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*header, size])


def _parse(message: bytes) -> tuple[ReadReply, Array]:
    start = size = 0
    if message and message[0] == _DATA_TAG:
        start = 1
        while start == 1 or message[start - 1] > 0x7F:
            size |= (message[start] & 0x7F) << 7 * (start - 1)
            start += 1
    return ReadReply.FromString(message[start + size :]), np.frombuffer(message, np.uint8, size, start)


def read_method(channel: grpc.Channel) -> grpc.UnaryStreamMultiCallable[ReadRequest, tuple[ReadReply, Array]]:
    """Worker.Read, giving each reply and a read-only view of its data."""
    # glibc gives freed messages back to the kernel, at the cost of fresh pages for the next, until it has once seen
    # a larger block freed. This one is never touched.
    np.empty(_LARGE_BLOCK_BYTES, np.uint8)
    return channel.unary_stream("/shardfeed.v1.Worker/Read", ReadRequest.SerializeToString, _parse)
