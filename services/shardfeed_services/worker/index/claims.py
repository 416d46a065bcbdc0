"""Which indexes the running workers of one home are serving from."""

from __future__ import annotations

import fcntl
import os
import secrets
import weakref
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path


class Claims:
    """A worker lists its keys in a file that it keeps locked, so its claims end however its process does."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._own: set[str] = set()

    def add(self, keys: Iterable[str]) -> None:
        """Claims these keys for as long as this object lives."""
        new = set(keys) - self._own
        os.write(self._descriptor, "".join(f"{key}\n" for key in new).encode())
        self._own |= new

    def collect(self) -> tuple[set[str], set[str]]:
        """The keys that running workers claim, and those of the workers that have ended since the last call."""
        live: set[str] = set()
        ended: set[str] = set()
        for path in self._folder.iterdir():
            with suppress(FileNotFoundError), path.open() as stream:
                if not (text := stream.read()):  # it is about to be locked
                    continue
                try:
                    fcntl.flock(stream, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:
                    live.update(text.split())
                else:
                    ended.update(text.split())
                    path.unlink()
        return live, ended

    @cached_property
    def _descriptor(self) -> int:
        descriptor = os.open(self._folder / secrets.token_hex(8), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        weakref.finalize(self, os.close, descriptor)
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        return descriptor
