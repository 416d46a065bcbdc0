"""The file system of the worker's machine, with whatever is mounted on it."""

from __future__ import annotations

import os
import stat
import struct
from collections.abc import Iterator
from typing import BinaryIO

from shardfeed.errors import DataError
from shardfeed_services.worker.storage.base import FOLDER, LINK, SPECIAL, Change, File, Handle, Storage
from shardfeed_services.worker.storage.sigbus import Mapping

_OPEN_FLAGS = os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW
_VERSION = struct.Struct("<qqQ")  # mtime, ctime, inode
_NOT_FILES = {stat.S_IFDIR: FOLDER, stat.S_IFLNK: LINK}


class LocalStorage(Storage):
    def resolve(self, path: str) -> str:
        return os.path.realpath(path)

    def names(self, folder: str) -> Iterator[str]:
        with os.scandir(folder) as entries:
            for entry in entries:
                yield entry.name

    def look(self, path: str, follow: bool = False) -> File:
        return _file(path, os.stat(path) if follow else os.lstat(path))

    def open(self, path: str) -> Handle:
        return _LocalHandle(path)

    def read(self, file: File, offset: int, size: int) -> bytes:
        descriptor = os.open(file.path, _OPEN_FLAGS)
        try:
            data = os.pread(descriptor, size, offset)
            file.expect(_file(file.path, os.fstat(descriptor)))
            return data
        finally:
            os.close(descriptor)

    def change(self, before: File, now: File) -> Change:
        (mtime, _, inode), (mtime_now, _, inode_now) = _VERSION.unpack(before.version), _VERSION.unpack(now.version)
        return "replaced" if inode_now != inode else "written" if mtime_now != mtime else "attributes"

    def modified_ns(self, version: bytes) -> int:
        return int(_VERSION.unpack(version)[0])


class _LocalHandle(Handle):
    def __init__(self, path: str) -> None:
        descriptor = os.open(path, _OPEN_FLAGS)
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            os.close(descriptor)
            raise DataError(f"{path} is not a regular file, so it cannot be read at an offset")
        self.stream = os.fdopen(descriptor, "rb")
        self._path = path

    def look(self) -> File:
        return _file(self._path, os.fstat(self.stream.fileno()))

    def read(self, offset: int, size: int) -> bytes:
        return os.pread(self.stream.fileno(), size, offset)

    def new_stream(self, buffer_bytes: int) -> BinaryIO:
        return open(self.stream.fileno(), "rb", buffer_bytes, closefd=False)

    def map(self, size: int) -> Mapping:
        return Mapping(self.stream.fileno(), size)

    def announce(self) -> None:
        if hasattr(os, "posix_fadvise"):
            os.posix_fadvise(self.stream.fileno(), 0, 0, os.POSIX_FADV_WILLNEED)


def _file(path: str, status: os.stat_result) -> File:
    mode, mtime, ctime = status.st_mode, status.st_mtime_ns, status.st_ctime_ns
    size = status.st_size if stat.S_ISREG(mode) else _NOT_FILES.get(stat.S_IFMT(mode), SPECIAL)
    # Mounts of object stores make up their inodes as they go. They show one coarse time, which each upload sets.
    inode = status.st_ino if mtime != ctime or mtime % 1_000_000 else 0
    try:
        return File(path, size, _VERSION.pack(mtime, ctime, inode))
    except struct.error:  # a time past the year 2262, or before 1678
        return File(path, size, _VERSION.pack(mtime % 2**63, ctime % 2**63, inode))
