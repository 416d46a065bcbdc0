"""Runs plugins outside the worker, so that one which crashes, hangs or holds the GIL harms only its own request."""

from __future__ import annotations

import os
import pickle
import select
import signal
import socket
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Any, TypeAlias

from shardfeed.arrays import Array
from shardfeed.errors import BusyError
from shardfeed_services.runtime.lifeline import spawn
from shardfeed_services.worker.code_version import LoadedCode
from shardfeed_services.worker.transforms.plugins import child
from shardfeed_services.worker.transforms.plugins.shared_arrays import SharedArrays
from shardfeed_services.worker.transforms.pool import check_wanted

_LOOK_MILLISECONDS = 250
_START = f"import sys; sys.path[:] = sys.argv[3:]; import {child.__name__} as m; m.main(*map(int, sys.argv[1:3]))"

Row: TypeAlias = tuple[list[Array], int]
"""A sample's values, and the seed of its generator."""
Outcome: TypeAlias = tuple[str, Any]


class PluginProcesses:
    """Safe for threads. A process is started when a call finds none idle, so there are no more than callers."""

    def __init__(self, sources: LoadedCode) -> None:
        self._sources = sources
        self._idle: list[_Process] = []

    def call(
        self, reference: str, arguments: dict[str, Any], rows: Sequence[Row], again: bool = False
    ) -> list[Outcome]:
        """What `child.main` answers for each row, or ("ended", how) for the first that ends a process twice."""
        process = self._take_idle() or _Process()
        try:
            try:
                outcomes = process.call(reference, arguments, rows)
            finally:
                if reference not in process.imported:
                    self._sources.check()
                    process.imported.add(reference)
        except (ConnectionError, EOFError, pickle.UnpicklingError):
            ending = process.end(patience=1.0)
        except BaseException:
            process.end()
            raise
        else:
            self._idle.append(process)
            return outcomes
        if again:
            return [("ended", ending)]
        # A process can be killed from outside, so one death proves nothing. The idle ones may have died with it.
        self.close()
        outcomes = []
        for row in rows:
            outcomes += self.call(reference, arguments, [row], again=True)
            if outcomes[-1][0] == "ended":
                break
        return outcomes

    def close(self) -> None:
        """Ends the idle processes."""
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
        self.imported: set[str] = set()
        try:
            ours, theirs = socket.socketpair()
            with ours, theirs, ExitStack() as on_failure:
                self._shared = shared = SharedArrays()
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

    def call(self, reference: str, arguments: dict[str, Any], rows: Sequence[Row]) -> list[Outcome]:
        shared = self._shared
        shared.reach(0)
        tickets = [(list(map(shared.put, values)), seed) for values, seed in rows]
        pickle.dump((reference, arguments, tickets, shared.end), self._calls)
        self._calls.flush()
        while not self._answered.poll(_LOOK_MILLISECONDS):
            check_wanted()
            if self._process.poll() is not None:  # a child of the plugin's keeps the socket open
                raise EOFError
        outcomes, end = pickle.load(self._answers)
        shared.reach(end)
        return [(kind, [shared.view(each).copy() for each in it] if kind == "values" else it) for kind, it in outcomes]

    def end(self, patience: float = 0.0) -> str:
        """Says how it ended."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(patience)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._shared.close()
        assert self._process.stdin
        for stream in (self._calls, self._answers, self._process.stdin):
            with suppress(OSError):
                stream.close()
        status = self._process.wait()
        return signal.Signals(-status).name if -status in set(signal.Signals) else f"exit status {status}"
