"""Runs plugins outside the worker, so that one which crashes, hangs or holds the GIL harms only its own request."""

from __future__ import annotations

import os
import pickle
import select
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from typing import Any

from shardfeed.errors import BusyError
from shardfeed_services.worker.processing import plugin_main
from shardfeed_services.worker.processing.pool import check_wanted

_LOOK_MILLISECONDS = 250
# A process can be killed from outside, so one death proves nothing about the sample.
_ATTEMPTS = 2


class PluginProcesses:
    """Safe for threads. A process is started when a call finds none idle, so there are no more than callers."""

    def __init__(self) -> None:
        self._idle: list[_Process] = []

    def call(self, *call: object) -> tuple[str, Any]:
        """What `plugin_main` answers, or ("ended", how) if the call ends a fresh process too."""
        for attempt in range(_ATTEMPTS):
            process = (not attempt and self._take_idle()) or _Process()
            try:
                answer = process.call(call)
            except (OSError, EOFError, pickle.UnpicklingError):
                ending = process.end(patience=1.0)
            except BaseException:
                process.end()
                raise
            else:
                self._idle.append(process)
                return answer
        return "ended", ending

    def close(self) -> None:
        """Call it once no call is running."""
        while process := self._take_idle():
            process.end()

    def _take_idle(self) -> _Process | None:
        with suppress(IndexError):
            return self._idle.pop()
        return None


class _Process:
    def __init__(self) -> None:
        # There is a process for each core already, so libraries are to start no threads of their own.
        environment = {"OMP_NUM_THREADS": "1", **os.environ}
        environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
        command = [sys.executable, "-P", "-u", plugin_main.__file__, str(os.getpid())]
        try:
            ours, theirs = socket.socketpair()
            with ours, theirs:
                self._process = subprocess.Popen(command, stdin=theirs.fileno(), env=environment)
                self._calls, self._answers = ours.makefile("wb"), ours.makefile("rb")
        except OSError as error:
            raise BusyError(f"this worker cannot start a process for plugins just now: {error.strerror}") from None
        self._answered = select.poll()
        self._answered.register(self._answers, select.POLLIN)

    def call(self, call: object) -> tuple[str, Any]:
        pickle.dump(call, self._calls, pickle.HIGHEST_PROTOCOL)
        self._calls.flush()
        while not self._answered.poll(_LOOK_MILLISECONDS):
            check_wanted()
        answer: tuple[str, Any] = pickle.load(self._answers)
        return answer

    def end(self, patience: float = 0.0) -> str:
        """Says how it ended."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(patience)
        self._process.kill()
        for stream in (self._calls, self._answers):
            with suppress(OSError):
                stream.close()
        status = self._process.wait()
        return signal.Signals(-status).name if -status in set(signal.Signals) else f"exit status {status}"
