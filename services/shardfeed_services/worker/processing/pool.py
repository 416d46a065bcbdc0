"""Threads that requests take turns on, so that a small request never waits for the whole of a large one."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait

from shardfeed.errors import ShardfeedError, UnavailableError

_TURN_SECONDS = 0.02
_STALL_SECONDS = 600.0

_turn = threading.local()


def check_wanted() -> None:
    """Raises if nobody waits any more for the work that this thread of a pool is doing."""
    if not _turn.wanted():
        raise UnavailableError("the caller has gone")


class FairPool:
    """The queue holds at most `threads` turns of each request, and a turn that is over goes to its back."""

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._executor = ThreadPoolExecutor(threads, thread_name_prefix="shardfeed-process")

    def run(
        self, work: Callable[[int], None], rows: Iterable[int], wanted: Callable[[], bool], *, parallel: bool
    ) -> None:
        """Calls `work` on every row, until one raises or it is not `wanted`. None is still running afterwards."""
        pending = iter(rows := list(rows))  # A list's iterator gives each item to one thread.

        def turn() -> bool:
            end = time.monotonic() + _TURN_SECONDS
            _turn.wanted = wanted
            try:
                for row in pending:
                    check_wanted()
                    work(row)
                    if time.monotonic() > end:
                        return True
            except BaseException:
                deque(pending, maxlen=0)
                raise
            finally:
                del _turn.wanted
            return False

        running = {self._executor.submit(turn) for _ in range(min(len(rows), self._threads if parallel else 1))}
        failure = None
        while running:
            done, running = wait(running, _STALL_SECONDS, FIRST_COMPLETED)
            if not done:
                deque(pending, maxlen=0)
                raise ShardfeedError(f"no sample was processed for {_STALL_SECONDS:.0f} s; a plugin may be stuck")
            for future in done:
                if error := future.exception():
                    failure = failure or error
                elif future.result():
                    running.add(self._executor.submit(turn))
        if failure:
            raise failure

    def close(self) -> None:
        self._executor.shutdown()
