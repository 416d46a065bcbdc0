"""Tells whether a source has changed, without reading it.

A stamp is asked for before the scan, and must be the same after it, yet only a scan finds the files that a list names.
So it hashes what lies at the source's path, and moves on from there when an index shows that another file has changed.
"""

from __future__ import annotations

import hashlib
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress

from shardfeed_services.worker.index.files import File, file_of, visible_names
from shardfeed_services.worker.index.stored import SourceIndex
from shardfeed_services.worker.roots import Roots


def stamps(path: str, roots: Roots, stale: SourceIndex | None) -> tuple[str, str]:
    """The hash of what lies at a path, and the stamp of that source, given the index that no longer fits it."""
    own = hash_times("", ((file.size, file.mtime_ns) for file in _walk(roots.resolve(path))))
    if stale is None or stale.stored.layout["own"] != own:
        return own, own
    return own, hash_times(stale.source.stamp, [])


def hash_times(salt: str, files: Iterable[tuple[int, int]]) -> str:
    """A hash of each file's size and time."""
    digest = hashlib.sha256(salt.encode())
    for file in files:
        digest.update(b" %d %d" % file)
    return digest.hexdigest()[:32]


def _walk(top: str) -> Iterator[File]:
    """Follows no link, and so stays under the roots."""
    paths = [top]
    while paths:
        path = paths.pop()
        with suppress(OSError):
            if stat.S_ISDIR((status := os.lstat(path)).st_mode):
                paths += (os.path.join(path, name) for name in visible_names(path))
            else:
                yield file_of(path, status)
