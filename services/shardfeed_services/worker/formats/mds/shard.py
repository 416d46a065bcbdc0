"""The layout of one shard.

A count N, then N + 1 offsets, then its settings as JSON, then the samples. A sample is one size for each column that
has no fixed size, and then every column's value. All those numbers are uint32.
"""

from __future__ import annotations

import bz2
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from shardfeed.arrays import Array, Bools, Ints
from shardfeed.errors import DataError, LimitError
from shardfeed_services.worker.formats.parsing.compression import unpack
from shardfeed_services.worker.index.writer import MAX_FIELDS, IndexWriter, OpenFile

COMPRESSIONS = ("zstd", "gz", "bz2", "br", "snappy")

_MAX_SETTINGS_BYTES = 1 << 20
_PIECE_BYTES = 1 << 20
_BLOCK_VALUES = 1 << 18
# Snappy's longest copy is 64 bytes, and takes 3.
_SNAPPY_EXPANSION = 22


class Column(NamedTuple):
    """`size` is 0 if each sample gives its own."""

    name: str
    encoding: str
    size: int


class Values(NamedTuple):
    """Where one column of some samples lies in `data`, the whole file. A damaged sample's value is empty."""

    file: int
    data: Array
    starts: Ints
    sizes: Ints
    damaged: Bools


class Shard:
    """An open shard, whose header has been checked."""

    def __init__(self, file: OpenFile) -> None:
        self._file = file
        self.done = 0
        self.count = int.from_bytes(file.read(0, 4), "little")
        settings = 4 * (self.count + 2)
        first, end = (int.from_bytes(file.read(at, 4), "little") for at in (4, settings - 4))
        if end > file.size:
            raise DataError(f"{file.name} is truncated: it has {file.size} bytes, expected {end}; copy it again")
        try:
            if not settings < first <= settings + _MAX_SETTINGS_BYTES:
                raise ValueError(f"its first sample is at byte {first}")
            self.columns = _columns(json.loads(file.read(settings, first - settings)))
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise DataError(f"{file.name} is damaged, or is no MDS shard ({error!r}); copy it again") from None
        if len(self.columns) > MAX_FIELDS:
            raise LimitError(f"{file.name} has more than the limit of {MAX_FIELDS} columns")

    def blocks(self) -> Iterator[dict[str, Values]]:
        """Each column's values, a few thousand samples at a time."""
        data = self._file.map()
        fixed = np.array([column.size for column in self.columns], np.int64)
        varying = np.flatnonzero(fixed == 0)
        while count := min(self.count - self.done, _BLOCK_VALUES // len(fixed)):
            edges = np.frombuffer(self._file.read(4 + 4 * self.done, 4 * count + 4), "<u4").astype(np.int64)
            sizes = np.tile(fixed, (count, 1))
            sizes[:, varying] = numbers_at(data, edges[:-1, None] + 4 * np.arange(len(varying)), "<u4")
            ends = edges[:-1, None] + 4 * len(varying) + sizes.cumsum(axis=1)
            damaged = (ends[:, -1] != edges[1:]) | (edges[1:] > len(data))
            sizes[damaged] = ends[damaged] = 0
            self.done += count
            yield {
                column.name: Values(self._file.number, data, ends[:, at] - sizes[:, at], sizes[:, at], damaged)
                for at, column in enumerate(self.columns)
            }


def numbers_at(data: Array, offsets: Ints, dtype: DTypeLike) -> Array:
    """The number at each offset. It means nothing where that is outside `data`."""
    return data.take(offsets[..., None] + np.arange(np.dtype(dtype).itemsize), mode="clip").view(dtype)[..., 0]


def opened(path: Path, out: IndexWriter) -> OpenFile:
    """A raw shard, or an unpacked copy of a compressed one."""
    file, compression = out.open(path), path.suffix[1:]
    if compression not in COMPRESSIONS:
        return file
    with file:
        return unpack(file, out) if compression == "gz" else out.unpack(_pieces(file, compression, out))


def _pieces(file: OpenFile, compression: str, out: IndexWriter) -> Iterator[bytes]:
    try:
        if compression == "snappy":
            yield _snappy(file, out)
            return
        with bz2.open(file.stream) if compression == "bz2" else _by_pyarrow(file, compression) as stream:
            while piece := stream.read(_PIECE_BYTES):
                out.progress(file.stream.tell(), file.size)
                yield piece
    except (OSError, EOFError, RuntimeError) as error:
        if getattr(error, "errno", None):  # the storage failed, and the file may be sound
            raise
        raise DataError(f"{file.name} is truncated or damaged ({error}); copy it again") from None


def _snappy(file: OpenFile, out: IndexWriter) -> bytes:
    """It is one block, which starts with its unpacked size as a varint."""
    from imagecodecs import snappy_decode

    size = 0
    for place, byte in enumerate(file.read(0, 5)):
        size |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            break
    if size > _SNAPPY_EXPANSION * file.size:
        raise EOFError(f"it claims to hold {size} bytes")
    out.expect(size)
    return bytes(snappy_decode(file.read(0, file.size)))


def _by_pyarrow(file: OpenFile, compression: str) -> Any:
    import pyarrow

    return pyarrow.CompressedInputStream(file.stream, "brotli" if compression == "br" else compression)


def _columns(settings: Any) -> list[Column]:
    if (settings["format"], settings["version"]) != ("mds", 2):
        raise ValueError(f"it is {settings['format']} of version {settings['version']}, expected mds of version 2")
    parts = zip(settings["column_names"], settings["column_encodings"], settings["column_sizes"], strict=True)
    columns = [Column(name, encoding, size or 0) for name, encoding, size in parts]
    sound = all(tuple(map(type, each)) == (str, str, int) and 0 <= each.size < 1 << 32 for each in columns)
    if not (sound and 0 < len(columns) == len({column.name.encode() for column in columns})):
        raise ValueError("its columns are not described")
    return columns
