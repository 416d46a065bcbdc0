"""Runs plugins outside the worker, so that one which crashes, hangs or holds the GIL harms only its own request."""

from __future__ import annotations

import json
import os
import pickle
import select
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

from shardfeed.cluster import memfd
from shardfeed.errors import BusyError
from shardfeed_services.runtime.lifeline import spawn
from shardfeed_services.worker.transforms.plugins import child
from shardfeed_services.worker.transforms.plugins.shared_arrays import SharedArrays
from shardfeed_services.worker.transforms.pool import check_wanted

_LOOK_MILLISECONDS = 250
_START = f"import sys; sys.path[:] = sys.argv[3:]; import {child.__name__} as m; m.main(*map(int, sys.argv[1:3]))"

_ENVIRONMENT = {
    # There is a process for each core already, so libraries are to start no threads of their own.
    "OMP_NUM_THREADS": "1",
    "OPENCV_FOR_THREADS_NUM": "1",
    "PYTHONHASHSEED": "0",  # so that a set of texts has the same order in each
    "NO_ALBUMENTATIONS_UPDATE": "1",  # or each asks PyPI for a newer version
}


class Ended(NamedTuple):
    """A row has ended two processes."""

    how: str


class Unfit(Exception):
    """What a process has imported earlier keeps it from this work. Another is tried."""


class PluginProcesses:
    """Safe for threads. A process is started when a call finds none idle, so there are no more than callers."""

    def __init__(self) -> None:
        self._idle: list[PluginProcess] = []

    def share[T](self, work: Callable[[PluginProcess, range], T], count: int) -> Iterator[tuple[range, T | Ended]]:
        """Gives `work` a process and all the rows. If that dies, it gets one at a time, up to the first that kills."""
        outcome = self._try(work, rows := range(count))
        if not isinstance(outcome, Ended):
            yield rows, outcome
            return
        # A process can be killed from outside, so one death proves nothing. The idle ones may have died with it.
        self.close()
        for row in rows:
            yield rows[row : row + 1], (outcome := self._try(work, rows[row : row + 1]))
            if isinstance(outcome, Ended):
                return

    def _try[T](self, work: Callable[[PluginProcess, range], T], rows: range) -> T | Ended:
        while True:
            process = self._take_idle() or PluginProcess()
            try:
                outcome = work(process, rows)
            except (ConnectionError, EOFError, json.JSONDecodeError):
                return Ended(process.end(patience=1.0))
            except Unfit:
                process.end()
            except BaseException:
                process.end()
                raise
            else:
                self._idle.append(process)
                return outcome

    def close(self) -> None:
        """Ends the idle processes."""
        while process := self._take_idle():
            process.end()

    def _take_idle(self) -> PluginProcess | None:
        with suppress(IndexError):
            return self._idle.pop()
        return None


class PluginProcess:
    """One process, used by one thread at a time. Nothing that it sends is unpickled."""

    def __init__(self) -> None:
        environment = {**_ENVIRONMENT, **os.environ}
        self.answered = False
        self.imported: set[str] = set()
        try:
            ours, theirs = socket.socketpair()
            with ours, theirs, ExitStack() as on_failure:
                self.shared = shared = SharedArrays(_nameless_file())
                on_failure.callback(shared.close)
                given = [theirs.fileno(), shared.fd]
                command = [sys.executable, "-u", "-c", _START, *map(str, [*given, *sys.path])]
                self._process = spawn(command, pass_fds=given, env=environment)
                self._calls, self._answers = ours.makefile("wb"), ours.makefile("rb")
                on_failure.pop_all()
        except OSError as error:
            raise BusyError(f"this worker cannot start a process for plugins just now: {error.strerror}") from None
        self._answered = select.poll()
        self._answered.register(self._answers, select.POLLIN)

    def ask(self, handler: str, *arguments: Any) -> Any:
        """The plain data that the function "module:attribute" returns there. It is given `shared` first."""
        pickle.dump((handler, arguments, self.shared.end), self._calls)
        self._calls.flush()
        while not self._answered.poll(_LOOK_MILLISECONDS):
            check_wanted()
            if self._process.poll() is not None:  # a child of the plugin's keeps the socket open
                raise EOFError
        outcome, end = json.loads(self._answers.readline())
        self.shared.reach(end)
        self.answered = True
        return outcome

    def end(self, patience: float = 0.0) -> str:
        """Says how it ended."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(patience)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self.shared.close()
        assert self._process.stdin
        for stream in (self._calls, self._answers, self._process.stdin):
            with suppress(OSError):
                stream.close()
        status = self._process.wait()
        return signal.Signals(-status).name if -status in set(signal.Signals) else f"exit status {status}"


def _nameless_file() -> int:
    if sys.platform == "linux":
        return memfd.create("plugin-arrays")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())
