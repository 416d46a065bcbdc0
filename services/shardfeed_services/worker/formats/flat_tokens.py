"""One long run of tokens, cut into rows: nanoGPT's bare files, llm.c's with a header, or a one-dimensional .npy."""

from __future__ import annotations

import struct
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from shardfeed.errors import DataError
from shardfeed.v1 import dataset_pb2 as pb
from shardfeed_services.worker.formats.base import Format, Probe
from shardfeed_services.worker.formats.parsing import npy
from shardfeed_services.worker.index.writer import IndexWriter, OpenFile

_LLMC_HEADER_BYTES = 1024
_LLMC_TYPES = {(20240520, 1): "uint16", (20240801, 7): "uint32"}
_LLMC_MAGICS = tuple(magic.to_bytes(4, "little") for magic in (20240520, 20240801, 20240522))


@dataclass(frozen=True)
class TokenOptions:
    """A row has `length` tokens, the first `overlap` of which end the row before it."""

    length: int | None = None
    dtype: Literal["uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64"] | None = None
    overlap: int = 0

    def __post_init__(self) -> None:
        if self.length is not None and not 0 <= self.overlap < self.length:
            raise ValueError(f"length is {self.length} and overlap {self.overlap}; expected 0 <= overlap < length")


class FlatTokens(Format[TokenOptions]):
    """The index is one stride, whatever the size of the file."""

    name = "tokens"
    options = TokenOptions
    # After the formats that have a magic number, but before NumPy's, which it replaces if a length is given.
    priority = -1
    found_in_folders = False

    def recognises(self, probe: Probe, options: Mapping[str, Any]) -> bool:
        if probe.head.startswith(npy.MAGIC):
            return "length" in options
        return probe.head.startswith(_LLMC_MAGICS) or (probe.is_file and probe.path.suffix == ".bin")

    def scan(self, path: Path, options: TokenOptions, out: IndexWriter) -> None:
        with out.open(path) as file:
            stated, start = _header(file)
        dtype, length = stated or options.dtype, options.length
        if dtype is None or length is None:
            missing = "length=1025" if dtype else "dtype='uint16', length=1025"
            raise ValueError(
                f"{path} looks like a flat file of tokens, which does not say how to cut it into samples; "
                f"give the options, such as {missing}, overlap=1"
            )
        if options.dtype not in (None, dtype):
            raise ValueError(f"dtype is {options.dtype}, but the header of {path} says {dtype}; leave dtype out")
        width = np.dtype(dtype).itemsize
        total, rest = divmod(file.size - start, width)
        if rest or not total:
            raise DataError(
                f"{path} is truncated or is not {dtype}: it has {file.size} bytes, expected a positive multiple of "
                f"{width}; check the dtype, or copy it again"
            )
        step = length - options.overlap
        count = max(total - options.overlap, 0) // step
        field = out.field(pb.Field(name="tokens", dtype=dtype, shape=[length]))
        field.stride(file.number, start, count, step=step * width)
        if left := total - (count * step + options.overlap if count else 0):
            out.note(f"the last {left} tokens do not fill a row, and are left out")


def _header(file: OpenFile) -> tuple[str | None, int]:
    """The dtype, if the file states it, and where the tokens start."""
    head = file.stream.read(len(npy.MAGIC))
    if head == npy.MAGIC:
        header = npy.read_header(file)
        if len(header.shape) != 1 or header.dtype.kind not in "iu" or not header.in_place:
            raise DataError(
                f"{file.name} holds {header.dtype} of the shape {header.shape}, expected one dimension of "
                "little-endian integers; leave `length` out to take its rows as samples"
            )
        return header.dtype.name, header.start
    if not head.startswith(_LLMC_MAGICS):
        return None, 0
    magic, version, count = struct.unpack_from("<iiI", file.read(0, _LLMC_HEADER_BYTES))
    if (dtype := _LLMC_TYPES.get((magic, version))) is None:
        raise DataError(
            f"{file.name} is an llm.c file with magic {magic} and version {version}, such as a multiple-choice "
            f"evaluation; expected training tokens, which have one of {list(_LLMC_TYPES)}"
        )
    expected = _LLMC_HEADER_BYTES + count * np.dtype(dtype).itemsize
    if file.size != expected:
        raise DataError(
            f"{file.name} is truncated or damaged: it has {file.size} bytes, expected {expected}; copy it again"
        )
    return dtype, _LLMC_HEADER_BYTES


FORMATS = [FlatTokens()]
