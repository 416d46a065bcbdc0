"""Has glibc reuse a worker's freed memory, and give it back only now and then.

By itself it hands freed messages and images to the kernel at once, and fresh pages then cost more than the copy.
"""

from __future__ import annotations

import ctypes
import platform
import time

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8
_KEPT_SECONDS = 10.0


class Allocator:
    """Make it before any threads."""

    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
        self._swept_at = time.monotonic()
        if self._libc:
            self._libc.mallopt(_MMAP_THRESHOLD, 16 << 20)
            self._libc.mallopt(_TRIM_THRESHOLD, 64 << 20)
            self._libc.mallopt(_ARENA_MAX, 1)  # or it would keep that much in each of eight arenas a core

    def sweep(self) -> None:
        """Gives back what is free, so that a burst does not raise the worker's size for good."""
        if self._libc and time.monotonic() - self._swept_at > _KEPT_SECONDS:
            self._swept_at = time.monotonic()
            self._libc.malloc_trim(ctypes.c_size_t(0))
