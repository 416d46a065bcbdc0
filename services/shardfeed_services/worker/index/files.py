"""The record of all that a scan looked at, by which any later change is noticed."""

from __future__ import annotations

import functools
import hashlib
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from typing import BinaryIO, NamedTuple

import xxhash

from shardfeed.arrays import Array, Ints
from shardfeed.errors import BusyError, DataError, UnavailableError
from shardfeed_services.runtime.os_errors import may_pass
from shardfeed_services.runtime.resources import shortage
from shardfeed_services.worker.index.blobs import CHUNK_BYTES
from shardfeed_services.worker.index.columns import Column, ColumnWriter, Manifest, Strings, StringsWriter, Tables
from shardfeed_services.worker.storage.roots import Roots

# In place of a size. A folder's `mtime_ns` is a hash of the names in it, so a new lock file is no change.
ABSENT = -1
FOLDER = -2

DIGEST_BYTES = 16

_NUMBERS = ("sizes", "mtimes", "ctimes", "inodes")


class File(NamedTuple):
    """A file in one state. While all of this stays the same, so does its content. The path is fully resolved."""

    path: str
    size: int
    mtime_ns: int = 0
    ctime_ns: int = 0
    inode: int = 0

    @property
    def is_folder(self) -> bool:
        """Whether it is the record of a listing."""
        return self.size == FOLDER


def visible_names(folder: str) -> list[str]:
    """The names in a folder, sorted as text, less the hidden ones and what LMDB and archivers leave behind."""
    return sorted(
        name
        for name in os.listdir(folder)
        if not (name.startswith(".") or name in ("lock.mdb", "__MACOSX", "lost+found"))
        and (not name.endswith("-lock") or os.path.isdir(os.path.join(folder, name)))
    )


def open_regular(resolved: str) -> BinaryIO:
    """Opens a file for reading. It never waits on a FIFO, nor follows a link that has taken the file's place."""
    descriptor = os.open(resolved, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise DataError(f"{resolved} is not a regular file, so it cannot be read at an offset")
    return os.fdopen(descriptor, "rb")


def file_of(resolved: str, status: os.stat_result) -> File:
    """The record of a regular file."""
    mtime, ctime = status.st_mtime_ns, status.st_ctime_ns
    # Mounts of object stores make up their inodes as they go. They show one coarse time, which each upload sets.
    return File(resolved, status.st_size, mtime, ctime, status.st_ino if mtime != ctime or mtime % 1_000_000 else 0)


def digest_of(file: File, progress: Callable[[int], None] = lambda _: None) -> bytes | None:
    """A hash of all of a file's bytes, or None unless it is in this state throughout. `progress` is told each size."""
    digest = xxhash.xxh3_128()
    with open_regular(file.path) as stream:
        left = file.size if file_of(file.path, os.fstat(stream.fileno())) == file else -1
        while left > 0 and (data := os.read(stream.fileno(), min(left, CHUNK_BYTES))):
            digest.update(data)
            left -= len(data)
            progress(len(data))
        return digest.digest() if not left and file_of(file.path, os.fstat(stream.fileno())) == file else None


def unreadable(path: str, error: OSError) -> Exception:
    """What a request answers when a file cannot be opened. Only a DataError may be masked."""
    if shortage(error):
        return BusyError(f"this worker cannot open {path} just now: {error.strerror}")
    if may_pass(error):
        return UnavailableError(f"{path} cannot be read just now: {error.strerror}; check its disk or mount")
    return DataError(f"{path} cannot be read: {error.strerror}; restore it, or register the dataset again")


class Inspector:
    """Looks at many paths under the roots, with one system call for each that is no link. For one pass only."""

    def __init__(self, roots: Roots) -> None:
        self._roots = roots
        self._folder = functools.lru_cache(4096)(os.path.realpath)

    def look(self, path: str, folder: bool = False) -> File:
        """What is at an absolute path now: a regular file (or else a folder, if one is asked for), or ABSENT."""
        parent, name = os.path.split(path)
        resolved = os.path.join(self._folder(parent), name)
        try:
            if name in ("", ".", "..") or not self._roots.contain(resolved):
                resolved = self._roots.resolve(path)
            status = os.lstat(resolved)
            if stat.S_ISLNK(status.st_mode):
                resolved = self._roots.resolve(path)
                status = os.stat(resolved)
            if folder:
                names = hashlib.sha256(os.fsencode("/".join(visible_names(resolved))))
                return File(resolved, FOLDER, int.from_bytes(names.digest()[:7]))
        except OSError as error:
            if may_pass(error):  # or the index would call the sample missing for good
                raise
            return File(resolved, ABSENT)
        return file_of(resolved, status) if stat.S_ISREG(status.st_mode) else File(resolved, ABSENT)


class FilesWriter:
    """Takes the records of files. Names are kept relative to a base folder, since millions can share it."""

    def __init__(self, tables: Tables) -> None:
        self._names = StringsWriter(tables)
        self._targets = StringsWriter(tables)
        self._numbers = [ColumnWriter(tables) for _ in _NUMBERS]

    def __len__(self) -> int:
        return self._names.rows

    def add(self, base: str, path: str, file: File) -> int:
        """Records what was found at `path`, and gives its number. `base` ends with a separator."""
        self._names.add(os.fsencode(path.removeprefix(base)))
        self._targets.add(b"" if file.path == path else os.fsencode(file.path))
        signed_inode = file.inode - (file.inode >> 63 << 64)
        for column, value in zip(self._numbers, (*file[1:4], signed_inode), strict=True):
            column.add(value)
        return len(self) - 1

    def copy(self, files: Files) -> None:
        """Appends all the records of another index."""
        self._names.copy(files.names)
        self._targets.copy(files.targets)
        for column, other in zip(self._numbers, files.numbers, strict=True):
            column.copy(other)

    def finish(self) -> Manifest:
        """Stores it, and says how `Files` can find it."""
        numbers = {name: column.finish() for name, column in zip(_NUMBERS, self._numbers, strict=True)}
        return {"names": self._names.finish(), "targets": self._targets.finish(), **numbers}


class Files:
    """The stored records of files."""

    def __init__(self, layout: Manifest, tables: Array) -> None:
        self.names = Strings(layout["names"], tables)
        self.targets = Strings(layout["targets"], tables)
        self.numbers = [Column(layout[name], tables) for name in _NUMBERS]
        self.sizes, self.mtimes = self.numbers[:2]

    def __len__(self) -> int:
        return len(self.names)

    def entry(self, base: str, number: int) -> tuple[str, File]:
        """One record, with the path by which the scan named it."""
        return _record(base, self.names[number], self.targets[number], *(each[number] for each in self.numbers))

    def get(self, base: str, number: int) -> File:
        """One record."""
        return self.entry(base, number)[1]

    def take(self, bases: Iterable[str], numbers: Ints) -> list[File]:
        """Many records, each with its own base."""
        columns = (each.take(numbers).tolist() for each in self.numbers)
        return [file for _, file in map(_record, bases, self.names.take(numbers), self.targets.take(numbers), *columns)]

    def walk(self, base: str) -> Iterator[tuple[str, File]]:
        """Every record, with the path by which the scan named it."""
        return map(functools.partial(_record, base), self.names, self.targets, *self.numbers)


def _record(base: str, name: bytes, target: bytes, size: int, mtime: int, ctime: int, inode: int) -> tuple[str, File]:
    path = os.path.join(base, os.fsdecode(name))
    return path, File(os.fsdecode(target) or path, size, mtime, ctime, inode % (1 << 64))
