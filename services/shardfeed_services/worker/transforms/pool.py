"""Threads that requests take turns on, so that a small request never waits for the whole of a large one."""

from __future__ import annotations

import itertools
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait

from shardfeed.errors import ShardfeedError, UnavailableError

_TURN_SECONDS = 0.02
# Quick rows are taken several at a time, to share the cost of a call to a plugin's process.
_HANDFUL_SECONDS = 0.002
_HANDFUL_ROWS = 64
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
        self, work: Callable[[list[int]], None], rows: Iterable[int], wanted: Callable[[], bool], *, parallel: bool
    ) -> None:
        """Gives `work` all rows, a few at a time, until it raises or is not `wanted`. None runs afterwards."""
        pending = iter(rows := list(rows))  # A list's iterator gives each item to one thread.

        handful = 1

        def turn() -> bool:
            nonlocal handful
            end = time.monotonic() + _TURN_SECONDS
            _turn.wanted = wanted
            try:
                while some := list(itertools.islice(pending, handful)):
                    check_wanted()
                    began = time.monotonic()
                    work(some)
                    fitting = len(some) * _HANDFUL_SECONDS / ((now := time.monotonic()) - began + 1e-9)
                    handful = max(1, min(2 * handful, int(fitting), _HANDFUL_ROWS))
                    if now > end:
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
