"""Megatron's and fairseq's token files: PREFIX.bin holds the sequences end to end, and PREFIX.idx their lengths."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from shardfeed.errors import DataError
from shardfeed.v1 import dataset_pb2 as pb
from shardfeed_services.worker.formats.base import Format, NoOptions, Probe
from shardfeed_services.worker.index.writer import IndexWriter, OpenFile

_MAGIC, _OLD_MAGIC = b"MMIDIDX\0\0", b"TNTIDX\0\0"
_HEADER = struct.Struct("<9sQBQ")
_INTEGERS = {1: "uint8", 2: "int8", 3: "int16", 4: "int32", 5: "int64", 8: "uint16", 9: "uint32", 10: "uint64"}
_FLOATS = (6, 7)
_BLOCK_SEQUENCES = 1 << 18


class Megatron(Format[NoOptions]):
    """A sample is a sequence. The source goes by the name of its .idx."""

    name = "megatron"
    suffixes = (".idx",)

    def recognises(self, probe: Probe, options: Mapping[str, Any]) -> bool:
        if not probe.is_file or probe.path.suffix not in (".idx", ".bin"):
            return False
        if probe.path.suffix == ".bin" and "length" in options:
            return False
        index, tokens = (probe.sibling(probe.path.stem + suffix) for suffix in (".idx", ".bin"))
        cut_short = index.is_file and tokens.is_file and _MAGIC.startswith(index.head)
        return cut_short or index.head.startswith((_MAGIC, _OLD_MAGIC))

    def sources(self, probe: Probe, options: Mapping[str, Any]) -> Iterable[Path]:
        return [probe.path.with_suffix(".idx")]

    def scan(self, path: Path, options: NoOptions, out: IndexWriter) -> None:
        with out.open(path) as index, out.open(path.with_suffix(".bin")) as tokens:
            code, count, start = _read_header(index)

            def lengths_at(first: int) -> Any:
                rows = min(_BLOCK_SEQUENCES, count - first)
                return np.frombuffer(index.read(start + 4 * first, 4 * rows), "<i4").astype(np.int64)

            blocks = range(0, count, _BLOCK_SEQUENCES)
            total = sum(int(lengths_at(first).sum()) for first in blocks)
            # Writers disagree on which of the two codes is which float, so the size decides.
            dtype = np.dtype(_INTEGERS.get(code) or ("float32" if tokens.size == 4 * total else "float64"))
            if tokens.size != total * dtype.itemsize:
                raise DataError(
                    f"{tokens.name} is truncated or does not belong to {path.name}: it has {tokens.size} bytes, but "
                    f"{total} {dtype} tokens take {total * dtype.itemsize}; copy both files again"
                )
            field, end = out.field(pb.Field(name="tokens", dtype=dtype.name, shape=[-1])), 0
            for first in blocks:
                sizes = lengths_at(first) * dtype.itemsize
                offsets = np.frombuffer(index.read(start + 4 * count + 8 * first, 8 * len(sizes)), "<i8")
                if sizes.min() < 0 or not np.array_equal(offsets, end + sizes.cumsum() - sizes):
                    raise DataError(f"{path} is truncated or damaged: its offsets and lengths disagree; copy it again")
                field.locate(tokens.number, offsets, sizes)
                end += int(sizes.sum())
                out.progress(first, count)


def _read_header(index: OpenFile) -> tuple[int, int, int]:
    """The dtype's code, the number of sequences, and where their lengths start. Only its size shows who wrote it."""
    if index.stream.read(len(_OLD_MAGIC)) == _OLD_MAGIC:
        raise DataError(f"{index.name} is fairseq's old lazy index; write it again with --dataset-impl mmap")
    magic, version, code, count = _HEADER.unpack(index.read(0, _HEADER.size))
    if (magic, version) != (_MAGIC, 1) or code not in (*_INTEGERS, *_FLOATS):
        raise DataError(
            f"{index.name} starts with {magic!r}, version {version} and dtype code {code}; "
            f"expected {_MAGIC!r}, version 1 and a code from 1 to 10"
        )
    if index.size == _HEADER.size + 12 * count:
        return code, count, _HEADER.size
    documents = int.from_bytes(index.read(_HEADER.size, 8), "little")
    expected = _HEADER.size + 8 + 12 * count + 8 * documents
    if index.size not in (expected, expected + count):  # a multimodal index ends with a byte for each sequence
        raise DataError(
            f"{index.name} is truncated or damaged: it has {index.size} bytes, but {count} sequences take "
            f"{expected}; copy it again"
        )
    return code, count, _HEADER.size + 8


FORMATS = [Megatron()]
