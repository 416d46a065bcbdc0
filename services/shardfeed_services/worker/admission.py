"""Shares a worker among its clients: none can take all its threads or all its memory."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from shardfeed.errors import BusyError, LimitError, UnavailableError

MAX_CALLS_PER_CLIENT = 64


class Admission:
    """`memory` is what all requests together may hold. One client, which is one connection, may hold half of it."""

    def __init__(self, memory: int) -> None:
        self._memory = memory
        self._lock = threading.Lock()
        self._calls: Counter[str] = Counter()
        self._held: Counter[str] = Counter()

    @contextmanager
    def admit(
        self, client: str, on_end: Callable[[Callable[[], None]], bool], most: int = MAX_CALLS_PER_CLIENT
    ) -> Iterator[Callable[[int], None]]:
        """Gives the function that reserves memory. `on_end` takes what to call when the call ends, unless it has."""
        with self._lock:
            if self._calls[client] >= most:
                raise BusyError(f"this client already has {most} calls running; wait for one to end")
            self._calls[client] += 1
        ticket = _Ticket(self, client)
        try:
            if not on_end(ticket.release):
                ticket.release()
            yield ticket.reserve
        finally:
            ticket.release()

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


class _Ticket:
    """One request's share. It is given back once the work has ended and the reply has left, in either order."""

    def __init__(self, admission: Admission, client: str) -> None:
        self._admission = admission
        self._client = client
        self._size = 0
        self._holders = 2
        self._lock = threading.Lock()

    def reserve(self, size: int) -> None:
        with self._lock:
            if not self._holders:  # a stream's threads can outlast it
                raise UnavailableError("the caller has gone")
            self._admission.take(self._client, size, self._size + size)
            self._size += size

    def release(self) -> None:
        """Is called twice."""
        with self._lock:
            self._holders -= 1
            if not self._holders:
                self._admission.leave(self._client, self._size)
