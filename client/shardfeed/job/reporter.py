"""The thread that keeps a rank in touch with the coordinator."""

from __future__ import annotations

import contextlib
import logging
import queue
import threading
from collections.abc import Callable

logger = logging.getLogger("shardfeed")

_PERIOD_SECONDS = 1.0
_PATIENCE_SECONDS = 1.0


class Reporter:
    """Calls `exchange(closing)` once a second and when asked. A failure means only that the coordinator is away."""

    def __init__(self, exchange: Callable[[bool], None]) -> None:
        self._exchange = exchange
        self._away = False
        self._closing = False
        # A SimpleQueue, because a finalizer may call `close` on any thread at any point, and its `put` is reentrant.
        # Callers add to it a bounded number of times between two exchanges.
        self._requests: queue.SimpleQueue[threading.Event] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, name="shardfeed-reporter", daemon=True)

    def start(self) -> None:
        """Begins to report."""
        self._thread.start()

    def wake(self) -> threading.Event:
        """Asks for an exchange now. The event is set after it."""
        done = threading.Event()
        self._requests.put(done)
        return done

    def flush(self) -> bool:
        """Waits briefly for an exchange, unless the coordinator is known to be away. Says whether it answered."""
        if not self._away and not self.wake().wait(_PATIENCE_SECONDS):
            self._away = True
        return not self._away

    def close(self) -> None:
        """Ends with one last exchange."""
        self._closing = True
        self.wake()
        if self._thread is not threading.current_thread():
            self._thread.join(0.05 if self._away else _PATIENCE_SECONDS)

    def _run(self) -> None:
        closing = False
        while not closing:
            waiting = []
            with contextlib.suppress(queue.Empty):
                waiting.append(self._requests.get(timeout=_PERIOD_SECONDS))
                while True:
                    waiting.append(self._requests.get_nowait())
            closing = self._closing
            try:
                self._exchange(closing)
                self._away = False
            except Exception as error:
                self._away = True
                logger.debug("a report did not reach the coordinator: %s", error)
            for done in waiting:
                done.set()
        del self._exchange  # its owner holds this, and trainers often turn off the collector of cycles
