"""Protobuf's wire format, read with no schema and no copy, so that a scanner learns where each value lies."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from shardfeed.arrays import Array, Ints
from shardfeed.errors import DataError

type Buffer = bytes | memoryview

VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5
MAX_VARINT_BYTES = 10


class WireField(NamedTuple):
    """One occurrence of a field. Its payload is data[start:end], after any tag and length."""

    number: int
    kind: int  # VARINT, FIXED64, DELIMITED or FIXED32
    value: int  # a varint's value as an int64; otherwise the payload's size
    start: int
    end: int


def entries(data: Buffer, start: int = 0, end: int | None = None) -> Iterator[WireField]:
    """The fields of the message in data[start:end], in order. DataError if it is no message."""
    end = len(data) if end is None else end
    while start < end:
        tag, start = _varint(data, start, end)
        number, kind = tag >> 3, tag & 7
        if number < 1 or kind not in (VARINT, FIXED64, DELIMITED, FIXED32):
            raise DataError(f"not a protobuf message: it has field {number} of wire type {kind}")
        if kind == VARINT:
            value, stop = _varint(data, start, end)
        else:
            value, start = _varint(data, start, end) if kind == DELIMITED else (8 if kind == FIXED64 else 4, start)
            stop = start + value
            if not start <= stop <= end:
                raise DataError(f"protobuf field {number} claims {value} bytes, but {end - start} are left")
        yield WireField(number, kind, value, start, stop)
        start = stop


def grouped(data: Buffer, start: int = 0, end: int | None = None) -> dict[int, list[WireField]]:
    """The entries of a message, by field number."""
    found: dict[int, list[WireField]] = {}
    for entry in entries(data, start, end):
        found.setdefault(entry.number, []).append(entry)
    return found


def integers(data: Buffer, found: Iterable[WireField]) -> Ints:
    """The values of a repeated varint field, packed or not."""
    raw = np.frombuffer(_payloads(data, found, VARINT), np.uint8)
    ends = np.flatnonzero(raw < 0x80) + 1
    if len(ends) == len(raw):
        return raw.astype(np.int64)
    sizes = np.diff(ends, prepend=0)
    if raw[-1] >= 0x80 or sizes.max() > MAX_VARINT_BYTES:
        raise DataError("a list of protobuf integers has one that does not end")
    starts = ends - sizes
    shifts = 7 * (np.arange(len(raw)) - np.repeat(starts, sizes))
    values: Ints = np.bitwise_or.reduceat((raw & 0x7F).astype(np.int64) << shifts, starts)
    return values


def floats(data: Buffer, found: Iterable[WireField], dtype: str = "<f4") -> Array:
    """The values of a repeated float ("<f4") or double ("<f8") field, packed or not."""
    width = np.dtype(dtype).itemsize
    raw = _payloads(data, found, FIXED32 if width == 4 else FIXED64)
    if len(raw) % width:
        raise DataError(f"a list of protobuf floats has {len(raw)} bytes, which is no multiple of {width}")
    return np.frombuffer(raw, dtype)


def _payloads(data: Buffer, found: Iterable[WireField], kind: int) -> bytes:
    """A packed field is the unpacked payloads end to end, so joining them reads both forms."""
    pieces = []
    for entry in found:
        if entry.kind not in (kind, DELIMITED):
            raise DataError(f"protobuf field {entry.number} has wire type {entry.kind}, expected {kind}")
        pieces.append(data[entry.start : entry.end])
    return b"".join(pieces)


def _varint(data: Buffer, at: int, end: int) -> tuple[int, int]:
    if at < end and (byte := data[at]) < 0x80:
        return byte, at + 1
    value = 0
    for count, byte in enumerate(data[at : min(end, at + MAX_VARINT_BYTES)]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return (value + 2**63) % 2**64 - 2**63, at + count + 1
    raise DataError("not a protobuf message: it has an integer that does not end")
