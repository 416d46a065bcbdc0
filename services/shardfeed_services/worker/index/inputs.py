"""The files of one scan, by number: the user's count up from 0, and the index's own down from -1."""

from __future__ import annotations

import os
from array import array
from pathlib import Path
from typing import BinaryIO, Self

import numpy as np

from shardfeed.arrays import Array, Ints
from shardfeed.errors import DataError, LimitError
from shardfeed_services.worker.index.blobs import Blob
from shardfeed_services.worker.index.columns import Tables
from shardfeed_services.worker.index.files import FilesWriter
from shardfeed_services.worker.storage.base import File, Handle
from shardfeed_services.worker.storage.probe import Inspector
from shardfeed_services.worker.storage.roots import Roots
from shardfeed_services.worker.storage.sigbus import Mapping

MAX_EXPANSION = 200
"""What is unpacked and stored for a source may be this many times the size of its files, past `FREE_BYTES`."""
FREE_BYTES = 256 << 20

# Each witness is looked at on every read. Values that were copied out of further ones are still those registered.
_MAX_WITNESSES = 8
_UNUSED, _READ, _LOCATED = range(3)


class OpenFile:
    """A file that a scanner is reading. A context manager; its `number` stays valid after it is closed."""

    def __init__(self, number: int, name: str, path: str, size: int, handle: Handle) -> None:
        self.number = number
        """What `FieldWriter.locate` takes."""
        self.name = name
        """For messages."""
        self.path = path
        """Fully resolved, for a library that takes no stream."""
        self.size = size
        self.stream = handle.stream
        """Buffered and seekable."""
        self._handle = handle
        self._mapping: Mapping | None = None

    def read(self, offset: int, size: int) -> bytes:
        """Exactly these bytes, or a DataError. A damaged length allocates nothing. `stream` does not move."""
        if offset < 0 or size < 0 or offset + size > self.size:
            raise _truncated(self.name, self.size, offset, size)
        data = self._handle.read(offset, size)
        while len(data) < size:
            if not (more := self._handle.read(offset + len(data), size - len(data))):
                raise _truncated(self.name, offset + len(data), offset, size)
            data += more
        return data

    def new_stream(self, buffer_bytes: int = -1) -> BinaryIO:
        """To use in place of `stream`, after a seek. Closing it leaves the file open."""
        return self._handle.new_stream(buffer_bytes)

    def map(self) -> Array:
        """The whole file as a read-only uint8 array, for use within the `with` block.

        If the file shrinks meanwhile, the array turns to zeros and the block ends with a DataError.
        """
        if not self.size:
            return np.empty(0, np.uint8)
        self._mapping = self._mapping or self._handle.map(self.size)
        return self._mapping.memory if self._mapping else np.frombuffer(self.read(0, self.size), np.uint8)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._handle.__exit__()
        if self._mapping and self._mapping.spoiled:
            raise DataError(f"{self.name} shrank, or its disk failed, while it was being scanned; register it again")


class Inputs:
    """Records files, and checks that samples lie within them and that the index's own stay within the limit."""

    def __init__(self, source: Path, roots: Roots, tables: Tables, max_expansion: float) -> None:
        self.source = source
        self.files = FilesWriter(tables)
        self.owned: list[Blob] = []
        self.owned_bytes = 0
        self.last_path = str(source)
        self._base = base_of(str(source))
        self._inspector = Inspector(roots)
        self._max_expansion = max_expansion
        self._limit = float(FREE_BYTES) if max_expansion < np.inf else np.inf
        self._sizes = array("q")
        self._uses = bytearray()
        self._first_paths: list[str] = []

    def add(self, path: str | Path, *, read: bool = False, folder: bool = False) -> tuple[int, File]:
        """Records what is at a path, which is absolute or relative to the folder that the source is in."""
        name = os.path.join(self._base, path)
        if "\0" in name:
            raise DataError(f"{self.source} names the file {str(path)!r}, but a path cannot hold a NUL")
        file = self._inspector.look(name, folder)
        self._sizes.append(file.size)
        self._uses.append(_READ if read and file.size >= 0 else _UNUSED)
        self._limit += self._max_expansion * max(file.size, 0)
        self.last_path = name
        if len(self._first_paths) < _MAX_WITNESSES:
            self._first_paths.append(name)
        return self.files.add(self._base, name, file), file

    def own(self, blob: Blob) -> int:
        """Gives a number to a blob of the index."""
        self.owned.append(blob)
        return -len(self.owned)

    def expect(self, size: int) -> None:
        """Refuses if `size` more bytes would take the index's own files past the limit."""
        if self.owned_bytes + size > self._limit:
            raise LimitError(
                f"{self.source} would unpack to {self.owned_bytes + size} bytes or more, and the limit is "
                f"{self._limit:.0f} ({self._max_expansion:g} times its size, plus {FREE_BYTES >> 20} MiB); "
                "if that is right, register it with a larger max_expansion"
            )

    def grow(self, size: int) -> None:
        """Counts bytes that are about to be written to the index's own files."""
        self.expect(size)
        self.owned_bytes += size

    def check(self, file: int, offset: int, size: int) -> None:
        """Refuses a sample that does not lie within its file."""
        length = self.owned[~file].size if file < 0 else self._sizes[file]
        if offset < 0 or size < 0 or offset + size > length:
            raise _truncated(self._name(file), length, offset, size)
        if file >= 0:
            self._uses[file] = _LOCATED

    def check_many(self, files: Ints, offsets: Ints, sizes: Ints) -> None:
        """`check`, for many."""
        theirs = files >= 0
        lengths = np.empty(len(files), np.int64)
        lengths[theirs] = np.frombuffer(self._sizes, np.int64)[files[theirs]]
        lengths[~theirs] = np.array([blob.size for blob in self.owned], np.int64)[~files[~theirs]]
        wrong = (offsets < 0) | (sizes < 0) | (offsets > lengths - sizes)
        if wrong.any():
            row = wrong.argmax()
            self.check(int(files[row]), int(offsets[row]), int(sizes[row]))
        np.frombuffer(self._uses, np.uint8)[files[theirs]] = _LOCATED

    def witnesses(self) -> list[int]:
        """The files that were read but hold no located sample, so that no read would otherwise look at them."""
        return list(np.flatnonzero(np.frombuffer(self._uses, np.uint8) == _READ)[:_MAX_WITNESSES].tolist())

    def _name(self, file: int) -> str:
        if file == len(self._sizes) - 1:
            return self.last_path
        return self._first_paths[file] if 0 <= file < len(self._first_paths) else str(self.source)


def base_of(source: str) -> str:
    """The folder to which the names of a source's files are relative, ending with a separator."""
    return os.path.join(os.path.dirname(source), "")


def _truncated(name: str, length: int, offset: int, size: int) -> DataError:
    return DataError(
        f"{name} is truncated or damaged: it has {length} bytes, but refers to {size} bytes at offset {offset}; "
        "copy or write it again"
    )
