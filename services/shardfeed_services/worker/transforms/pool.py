"""Threads that requests take turns on, so that a small request never waits for the whole of a large one."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait

from shardfeed.errors import ShardfeedError, UnavailableError

_TURN_SECONDS = 0.02
# Quick rows are taken several at a time, to share the cost of a call to a plugin's process.
_HANDFUL_SECONDS = 0.002
_HANDFUL_ROWS = 64
_STALL_SECONDS = 600.0
# A call to a sent function costs more, and its rows may take a microsecond each.
_FUNCTION_SECONDS = 0.045
_FUNCTION_ROWS = 8192
_BULK_SECONDS = 0.09
_BULK_ROWS = 1 << 15
# When every thread has been on one handful of other work for this long, a request does its rows on its own thread.
_STUCK_SECONDS = 2.0

_turn = threading.local()


def check_wanted() -> None:
    """Raises if nobody waits any more for the work that this thread of a pool is doing."""
    if not _turn.wanted():
        raise UnavailableError("the caller has gone")


class Pace:
    """How many rows of some work are taken at a time: as many as fit in `seconds`, up to `most`."""

    def __init__(self, seconds: float, most: int) -> None:
        self.rows = 1
        self._seconds, self._most = seconds, most

    @classmethod
    def of_functions(cls, bulk: bool = False) -> Pace:
        return cls(_BULK_SECONDS, _BULK_ROWS) if bulk else cls(_FUNCTION_SECONDS, _FUNCTION_ROWS)

    def note(self, rows: int, seconds: float) -> None:
        self.rows = max(1, min(2 * self.rows, int(rows * self._seconds / (seconds + 1e-9)), self._most))


class _Pending:
    """Gives each row to one thread."""

    def __init__(self, rows: range) -> None:
        self._rows, self._lock = rows, threading.Lock()

    def take(self, count: int) -> range:
        with self._lock:
            taken, self._rows = self._rows[:count], self._rows[count:]
        return taken


class FairPool:
    """The queue holds at most `threads` turns of each request, and a turn that is over goes to its back."""

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._executor = ThreadPoolExecutor(threads, thread_name_prefix="shardfeed-process")
        self._working: dict[int, tuple[float, Pace]] = {}  # by thread: since when, and on what

    def run(
        self,
        work: Callable[[range], None],
        rows: range,
        wanted: Callable[[], bool],
        *,
        parallel: bool,
        pace: Pace | None = None,
    ) -> None:
        """Gives `work` all rows, a few at a time, until it raises or is not `wanted`. None runs afterwards.

        Requests for the same work may share a `pace`.
        """
        pending = _Pending(rows)
        handful = pace or Pace(_HANDFUL_SECONDS, _HANDFUL_ROWS)
        share = -(-len(rows) // self._threads) if parallel else len(rows)

        def turn(working: dict[int, tuple[float, Pace]] = self._working) -> bool:
            end = time.monotonic() + _TURN_SECONDS
            _turn.wanted = wanted
            try:
                while some := pending.take(min(handful.rows, share)):
                    check_wanted()
                    working[threading.get_ident()] = (began := time.monotonic()), handful
                    work(some)
                    handful.note(len(some), (now := time.monotonic()) - began)
                    if now > end:
                        return True
            except BaseException:
                pending.take(len(rows))
                raise
            finally:
                working.pop(threading.get_ident(), None)
                del _turn.wanted
            return False

        running = {self._executor.submit(turn) for _ in range(min(len(rows), self._threads if parallel else 1))}
        failure, progressed = None, time.monotonic()
        while running:
            if self._is_stuck_on_other_than(handful) and all([future.cancel() for future in running]):  # noqa: C419
                while turn({}):
                    pass
                break
            done, running = wait(running, _STUCK_SECONDS / 2, FIRST_COMPLETED)
            if done:
                progressed = time.monotonic()
            elif time.monotonic() - progressed > _STALL_SECONDS:
                pending.take(len(rows))
                raise ShardfeedError(f"no sample was processed for {_STALL_SECONDS:.0f} s; a plugin may be stuck")
            for future in done:
                if error := None if future.cancelled() else future.exception():
                    failure = failure or error
                elif future.cancelled() or future.result():
                    running.add(self._executor.submit(turn))
        if failure:
            raise failure

    def _is_stuck_on_other_than(self, pace: Pace) -> bool:
        long_ago = time.monotonic() - _STUCK_SECONDS
        return sum(since < long_ago and on is not pace for since, on in self._working.copy().values()) >= self._threads

    def close(self) -> None:
        self._executor.shutdown()
