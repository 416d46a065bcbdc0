"""Looks at paths under the roots: `Probe` at one, and `Inspector` at many."""

from __future__ import annotations

import functools
import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from shardfeed.errors import AccessError
from shardfeed_services.runtime.os_errors import may_pass
from shardfeed_services.worker.storage.base import ABSENT, FOLDER, LINK, File
from shardfeed_services.worker.storage.files import look, open_file, real_path, visible_names
from shardfeed_services.worker.storage.roots import Roots

HEAD_BYTES = 4096


class Probe:
    """A path under the roots, as a format sees it while deciding whether it is its own. It need not exist."""

    def __init__(self, path: Path, roots: Roots) -> None:
        self.path = path
        self._roots = roots
        self.resolved = roots.resolve(path)
        try:
            size = look(self.resolved, follow=True).size
        except (FileNotFoundError, NotADirectoryError):
            size = ABSENT
        self.size, self.exists, self.is_dir, self.is_file = max(size, 0), size != ABSENT, size == FOLDER, size >= 0

    @functools.cached_property
    def head(self) -> bytes:
        """The first `HEAD_BYTES` of a regular file, and nothing for anything else."""
        return self.read(HEAD_BYTES)

    @functools.cached_property
    def names(self) -> list[str]:
        """The names in a folder, less the hidden ones, sorted as text. Nothing for anything else."""
        return visible_names(self.resolved) if self.is_dir else []

    def read(self, limit: int) -> bytes:
        """Like `head`, but up to `limit` bytes."""
        if not self.is_file:
            return b""
        with open_file(self.resolved) as handle:
            return handle.stream.read(min(limit, self.size))

    def child(self, name: str) -> Probe:
        """What has this name in this folder."""
        return Probe(self.path / name, self._roots)

    def inner(self, name: str) -> Probe | None:
        """Like `child`, but None unless something that the worker may look at has this name."""
        with suppress(AccessError, PermissionError):
            if (child := self.child(name)).exists:
                return child
        return None

    def children(self) -> Iterator[Probe]:
        """A probe for each of `names`, made as it is asked for: a folder can hold millions."""
        return map(self.child, self.names)

    def sibling(self, name: str) -> Probe:
        """What has this name beside this path."""
        return Probe(self.path.parent / name, self._roots)


class Inspector:
    """Looks at many paths under the roots, with one system call for each that is no link. For one pass only."""

    def __init__(self, roots: Roots) -> None:
        self._roots = roots
        self._folder = functools.lru_cache(4096)(real_path)

    def look(self, path: str, folder: bool = False) -> File:
        """What is at an absolute path now: a regular file (or else a folder, if one is asked for), or ABSENT."""
        parent, name = os.path.split(path)
        resolved = os.path.join(self._folder(parent), name)
        try:
            if name in ("", ".", "..") or not self._roots.contain(resolved):
                resolved = self._roots.resolve(path)
            if (file := look(resolved)).size == LINK:
                file = look(resolved := self._roots.resolve(path), follow=True)
            if folder:  # its version is a hash of the names in it, so a new lock file is no change
                names = hashlib.sha256(os.fsencode("/".join(visible_names(resolved))))
                return File(resolved, FOLDER, names.digest()[:7])
        except OSError as error:
            if may_pass(error):  # or the index would call the sample missing for good
                raise
            return File(resolved, ABSENT)
        return file if file.size >= 0 else File(resolved, ABSENT)
