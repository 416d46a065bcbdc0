"""Picks the storage for a path, and does what is the same in all of them."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import xxhash

from shardfeed.errors import BusyError, DataError, UnavailableError
from shardfeed_services.runtime.os_errors import may_pass
from shardfeed_services.runtime.resources import shortage
from shardfeed_services.worker.storage.base import ABSENT, File, Handle, Storage
from shardfeed_services.worker.storage.local import LocalStorage

DIGEST_BYTES = 16

_CHUNK_BYTES = 1 << 20
_LOCAL: Storage = LocalStorage()


def storage_of(path: str) -> Storage:
    """The storage that has a path. So far there is one kind."""
    return _LOCAL


def real_path(path: str | Path) -> str:
    return storage_of(path := str(path)).resolve(path)


def look(path: str, follow: bool = False) -> File:
    return storage_of(path).look(path, follow)


def look_or_absent(path: str | Path, follow: bool = True) -> File:
    """What is at a path. Whatever cannot be looked at is ABSENT."""
    with suppress(OSError):
        return look(str(path), follow)
    return File(str(path), ABSENT)


def open_file(resolved: str) -> Handle:
    return storage_of(resolved).open(resolved)


def visible_names(folder: str) -> list[str]:
    """The names in a folder, sorted as text, less the hidden ones and what LMDB and archivers leave behind."""
    return sorted(
        name
        for name in storage_of(folder).names(folder)
        if not (name.startswith(".") or name in ("lock.mdb", "__MACOSX", "lost+found"))
        and (not name.endswith("-lock") or look_or_absent(os.path.join(folder, name)).is_folder)
    )


def digest_of(file: File, progress: Callable[[int], None] = lambda _: None) -> bytes | None:
    """A hash of all of a file's bytes, or None unless it is this version throughout. `progress` is told each size."""
    digest = xxhash.xxh3_128()
    with open_file(file.path) as handle:
        left = file.size if handle.look() == file else -1
        while left > 0 and (data := handle.read(file.size - left, min(left, _CHUNK_BYTES))):
            digest.update(data)
            left -= len(data)
            progress(len(data))
        return digest.digest() if not left and handle.look() == file else None


def unreadable(path: str, error: OSError) -> Exception:
    """What a request answers when a file cannot be opened. Only a DataError may be masked."""
    if shortage(error):
        return BusyError(f"this worker cannot open {path} just now: {error.strerror}")
    if may_pass(error):
        return UnavailableError(f"{path} cannot be read just now: {error.strerror}; check its disk or mount")
    return DataError(f"{path} cannot be read: {error.strerror}; restore it, or register the dataset again")
