"""Lets all who ask for the same registration at one time share it."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import Future, wait
from dataclasses import dataclass, field

from shardfeed.errors import BusyError, LimitError
from shardfeed.v1.coordinator_pb2 import RegisterReply
from shardfeed.v1.dataset_pb2 import Dataset, Origin, Progress
from shardfeed_services.coordinator.registration.survey import Report
from shardfeed_services.coordinator.store.naming import check_name

MAX_PATHS = 100_000
MAX_REGISTRATIONS = 32
# Each caller holds a thread while it waits. The server has more than this, so heartbeats always find one.
MAX_CALLERS = 1100
_REPORT_SECONDS = 0.2
# To all callers together. At the full rate, a thousand ranks would keep the process too busy to take new calls.
_REPORTS_A_SECOND = 250


@dataclass
class _Flight:
    """One registration, which any number of callers follow. It goes on if they leave."""

    began: float = field(default_factory=time.monotonic)
    progress: Progress = field(default_factory=Progress)
    result: Future[Dataset] = field(default_factory=Future)
    _line: deque[threading.Event] = field(default_factory=deque)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def ends_within(self, seconds: float) -> bool:
        """Waits for the result for about that long. Callers stand in line, and the first waits its share of the time.

        If each had a timer, a stall would let them all run out together, and a thousand threads that poll for the GIL
        leave almost no CPU to the one that has it.
        """
        with self._lock:
            ahead = self._line[-1] if self._line else None
            self._line.append(threading.Event())
        if ahead:
            ahead.wait()
        try:
            return bool(wait([self.result], seconds / len(self._line)).done)
        finally:
            with self._lock:
                self._line.popleft().set()


class Flights:
    """The registrations that are running. Each is one call of `register`, on a thread of its own."""

    def __init__(self, register: Callable[[Origin, str, Report], Dataset]) -> None:
        self._register = register
        self._lock = threading.Lock()
        self._flights: dict[tuple[str, bytes], _Flight] = {}
        self._callers = 0

    def register(self, origin: Origin, name: str) -> Generator[RegisterReply]:
        """Progress, a few times a second unless callers are many, and last the dataset."""
        arrived = time.monotonic()
        if name:
            check_name(name)
        if not origin.paths or not all(path and "\0" not in path for path in origin.paths):
            raise ValueError("register needs at least one path, and none that is empty or holds a NUL")
        if len(origin.paths) > MAX_PATHS:
            raise LimitError(f"{len(origin.paths):,} paths were given, but the limit is {MAX_PATHS:,}; use a glob")
        with self._lock:
            if self._callers >= MAX_CALLERS:
                raise BusyError(f"{MAX_CALLERS} callers are waiting for registrations already; try again shortly")
            self._callers += 1
        try:
            while True:
                flight = self._join(origin, name)
                while not flight.ends_within(max(_REPORT_SECONDS, self._callers / _REPORTS_A_SECOND)):
                    yield RegisterReply(progress=flight.progress)
                dataset = flight.result.result()
                if flight.began >= arrived:  # an earlier one may have looked before the caller wrote its files
                    break
        finally:
            with self._lock:
                self._callers -= 1
        yield RegisterReply(dataset=dataset)

    def _join(self, origin: Origin, name: str) -> _Flight:
        key = (name, origin.SerializeToString(deterministic=True))

        def fly(flight: _Flight) -> None:
            try:
                try:
                    dataset = self._register(origin, name, lambda progress: setattr(flight, "progress", progress))
                finally:
                    with self._lock:
                        del self._flights[key]
                flight.result.set_result(dataset)
            except Exception as error:
                flight.result.set_exception(error)

        with self._lock:
            if key not in self._flights:
                if len(self._flights) >= MAX_REGISTRATIONS:
                    raise BusyError(f"{MAX_REGISTRATIONS} registrations are running already; try again shortly")
                self._flights[key] = _Flight()
                threading.Thread(target=fly, args=[self._flights[key]], name="register", daemon=True).start()
            return self._flights[key]
