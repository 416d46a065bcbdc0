"""Runs of bytes that an index owns. Small ones stay in its manifest, so a small source costs one file."""

from __future__ import annotations

import mmap
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from shardfeed.arrays import Array

SPILL_BYTES = 1 << 18
CHUNK_BYTES = 1 << 20

type Part = bytes | str
"""A finished blob: its bytes, or the name of its file in the index's folder."""


class Blob:
    """Bytes that are appended to. They move to a file once they are many. No descriptor is held between calls."""

    def __init__(self, folder: Path, name: str) -> None:
        self.size = 0
        self._folder = folder
        self._name = name
        self._buffer = bytearray()
        self._spilled = False

    @property
    def path(self) -> Path:
        """Its file, once it has one."""
        return self._folder / self._name

    def write(self, data: bytes | memoryview) -> None:
        """Appends bytes. A memoryview must be one of single bytes."""
        self.size += len(data)
        if len(self._buffer) + len(data) < SPILL_BYTES:
            self._buffer += data
        else:
            self.spill(data)

    def spill(self, more: bytes | memoryview = b"") -> None:
        """Puts all that was written into its file."""
        self._folder.mkdir(parents=True, exist_ok=True)
        with self.path.open("ab") as stream:
            stream.write(self._buffer)
            stream.write(more)
        self._buffer.clear()
        self._spilled = True

    def drain(self) -> Iterator[bytes]:
        """Gives all that was written, in pieces of `CHUNK_BYTES` but for the last, and removes its file."""
        if self._spilled:
            self.spill()
        yield from read_part(self._folder, self.finish())
        if self._spilled:
            self.path.unlink()

    def finish(self) -> Part:
        """What stands for it in a manifest."""
        if not self._spilled:
            return bytes(self._buffer)
        self.spill()
        return self._name


def as_bytes(array: Array) -> memoryview:
    """An array's bytes in C order, with no copy if it is contiguous."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def read_part(folder: Path, part: Part) -> Iterator[bytes]:
    """A finished blob's bytes, in pieces."""
    if isinstance(part, bytes):
        yield part
        return
    with (folder / part).open("rb") as stream:
        yield from iter(lambda: stream.read(CHUNK_BYTES), b"")


def map_part(folder: Path, part: Part) -> Array:
    """A finished blob's bytes, as a read-only array."""
    if isinstance(part, bytes):
        return np.frombuffer(part, np.uint8)
    with (folder / part).open("rb") as stream:
        return map_file(stream.fileno())


def map_file(descriptor: int) -> Array:
    """A file's bytes, as a read-only array. The mapping ends with the last view of it."""
    if os.fstat(descriptor).st_size == 0:
        return np.empty(0, np.uint8)
    return np.frombuffer(mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ), np.uint8)
