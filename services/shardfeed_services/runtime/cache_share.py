"""Divides the default room for decoded images among the workers of a host, whichever clusters they belong to."""

from __future__ import annotations

import secrets
import socket
from contextlib import suppress
from pathlib import Path
from typing import Self

from shardfeed_services.runtime.resources import memory_pool
from shardfeed_services.runtime.settings import default_cache_bytes


class CacheShare:
    """One worker's share. `workers` is the size of its own cluster.

    Each worker holds a name among Linux's abstract sockets, which takes no file and ends with the process. Nothing
    listens there. On other systems only the worker's own cluster is counted.
    """

    def __init__(self, workers: int) -> None:
        self._workers = workers
        self._prefix = f"shardfeed-cache-{memory_pool()}-"
        self._socket = socket.socket(socket.AF_UNIX)
        with suppress(OSError):
            self._socket.bind(f"\0{self._prefix}{secrets.token_hex(8)}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._socket.close()

    def room(self) -> int:
        """In bytes. It changes as other workers come and go."""
        sharing = 0
        with suppress(OSError):
            sharing = Path("/proc/net/unix").read_bytes().count(f" @{self._prefix}".encode())
        return default_cache_bytes(max(self._workers, sharing))
