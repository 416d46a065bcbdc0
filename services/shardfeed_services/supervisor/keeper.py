"""Keeps one process running."""

from __future__ import annotations

import logging
import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress

from shardfeed_services.runtime.lifeline import Process

log = logging.getLogger(__name__)

_FIRST_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 5.0


class StartError(RuntimeError):
    """A process ended, or gave no sign of life, before it was ready."""


def ending(process: Process) -> str:
    """How a process ended. It waits for that."""
    status = process.wait()
    return f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"


class Keeper:
    """Starts a process, and starts it again whenever it ends.

    `greet` returns once the process is ready, with what it has to tell, or raises. `ready` holds the outcome of the
    first start. If that one fails there is no second: the cause is in the settings.
    """

    def __init__(self, name: str, start: Callable[[], Process], greet: Callable[[Process], dict[str, str]]) -> None:
        self.name = name
        self.ready: Future[dict[str, str]] = Future()
        self._start = start
        self._greet = greet
        self._process: Process | None = None
        self._lock = threading.Lock()  # no process starts once `_stopping` is set
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._keep, name=name, daemon=True)
        self._thread.start()

    def release(self) -> None:
        """Asks the process to end, for good."""
        with self._lock:
            self._stopping.set()
            if self._process and self._process.stdin:
                self._process.stdin.close()

    def join(self, deadline: float) -> None:
        """After `release`: waits for the process until `deadline` on the monotonic clock, then kills it."""
        if self._process:
            try:
                self._process.wait(max(0.0, deadline - time.monotonic()))
            except subprocess.TimeoutExpired:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(self._process.pid, signal.SIGKILL)
                with suppress(subprocess.TimeoutExpired):
                    self._process.wait(5)

    def _keep(self) -> None:
        pause = _FIRST_PAUSE_SECONDS
        while True:
            began = time.monotonic()
            try:
                news = self._run_once()
            except Exception as error:
                news = f"did not start: {error}"
            if not self.ready.done():
                self.ready.set_exception(StartError(f"{self.name} {news}"))
                return
            lasted = time.monotonic() - began > _LONGEST_PAUSE_SECONDS
            pause = _FIRST_PAUSE_SECONDS if lasted else min(2 * pause, _LONGEST_PAUSE_SECONDS)
            if self._stopping.wait(pause):
                return
            log.warning("%s %s; starting it again", self.name, news)

    def _run_once(self) -> str:
        with self._lock:
            if self._stopping.is_set():
                return "was stopped"
            process = self._process = self._start()
        with process:
            told = self._greet(process)
            if not self.ready.done():
                self.ready.set_result(told)
            return ending(process)
