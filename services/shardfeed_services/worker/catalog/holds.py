"""Which entries each dataset needs, and whether a running worker is serving from them."""

from __future__ import annotations

import fcntl
import hashlib
import os
import time
import weakref
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class Hold(NamedTuple):
    """A list of keys. It outlasts the workers that held it, for the next run to find those entries in place."""

    path: Path
    keys: list[str]
    live: bool
    idle_seconds: float


class Holds:
    """A worker keeps a shared lock on each of its holds, so they stop being live however its process ends."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._descriptors: dict[str, int] = {}
        weakref.finalize(self, _close, self._descriptors)

    def take(self, dataset_id: str, keys: Collection[str]) -> None:
        """Holds these keys for a dataset, in place of those that this worker held for it before."""
        text = "\n".join(sorted(keys))
        self._folder.mkdir(parents=True, exist_ok=True)
        path = self._folder / f"{_name(dataset_id)}-{_name(text)}"
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_SH)
            os.write(descriptor, text.encode())  # whoever else writes it writes the same
        except OSError:
            os.close(descriptor)
            raise
        self.release(dataset_id)
        self._descriptors[dataset_id] = descriptor

    def release(self, dataset_id: str) -> None:
        if (descriptor := self._descriptors.pop(dataset_id, None)) is not None:
            os.close(descriptor)

    def all(self, dataset_id: str | None = None) -> Iterator[Hold]:
        """Those of all workers, running or not, for one dataset or for any. Seeing a live one counts as a use."""
        for path in self._folder.glob(f"{_name(dataset_id)}-*" if dataset_id else "*"):
            with suppress(FileNotFoundError):
                with path.open("r+", errors="replace") as stream:
                    keys, idle = stream.read().split(), time.time() - path.stat().st_mtime
                    try:
                        fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        hold = Hold(path, keys, False, idle)
                    except BlockingIOError:
                        os.utime(path)
                        hold = Hold(path, keys, True, 0.0)
                yield hold


def _name(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def _close(descriptors: dict[str, int]) -> None:
    for descriptor in descriptors.values():
        os.close(descriptor)
