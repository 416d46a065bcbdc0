"""Shares a worker among its clients: none can take all its threads or all its memory."""

from __future__ import annotations

import threading
from collections import Counter

from shardfeed.errors import BusyError, LimitError

MAX_CALLS_PER_CLIENT = 64


class Admission:
    """`memory` is what all requests together may hold. One client may hold half of it."""

    def __init__(self, memory: int) -> None:
        self._memory = memory
        self._lock = threading.Lock()
        self._calls: Counter[str] = Counter()
        self._held: Counter[str] = Counter()

    def admit(self, client: str) -> Ticket:
        with self._lock:
            if self._calls[client] >= MAX_CALLS_PER_CLIENT:
                raise BusyError(f"this client already has {MAX_CALLS_PER_CLIENT} reads running; wait for one to end")
            self._calls[client] += 1
        return Ticket(self, client)

    def take(self, client: str, size: int, total: int) -> None:
        share = self._memory // 2
        if total > share:
            raise LimitError(f"the request needs over {share:,} bytes of the worker's memory; ask for fewer rows")
        with self._lock:
            if self._held[client] + size > share or self._held.total() + size > self._memory:
                raise BusyError("the worker's memory for replies is all in use; try again shortly")
            self._held[client] += size

    def leave(self, client: str, size: int) -> None:
        with self._lock:
            self._calls[client] -= 1
            self._held[client] -= size
            if not self._calls[client]:
                del self._calls[client], self._held[client]


class Ticket:
    """One request's share. It is given back once the work has ended and the reply has left, in either order."""

    def __init__(self, admission: Admission, client: str) -> None:
        self._admission = admission
        self._client = client
        self._size = 0
        self._first = threading.Lock()

    def reserve(self, size: int) -> None:
        self._admission.take(self._client, size, self._size + size)
        self._size += size

    def release(self) -> None:
        """Is called twice."""
        if not self._first.acquire(blocking=False):
            self._admission.leave(self._client, self._size)
