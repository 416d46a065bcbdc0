"""Bounds the requests that wait for workers, so that they never take the threads that admins need."""

from __future__ import annotations

import threading

from shardfeed.errors import BusyError

READ_SECONDS = 20.0
"""The timeout for one of those reads."""

_AT_ONCE = 8
_WAIT_SECONDS = 1.0


class ReadLimit:
    """A context manager for any number of threads. `subject` is what they ask for, in the plural."""

    def __init__(self, subject: str) -> None:
        self._subject = subject
        self._free = threading.Semaphore(_AT_ONCE)

    def __enter__(self) -> None:
        if not self._free.acquire(timeout=_WAIT_SECONDS):
            raise BusyError(f"{_AT_ONCE} other {self._subject} are being worked out; try again shortly")

    def __exit__(self, *_: object) -> None:
        self._free.release()
