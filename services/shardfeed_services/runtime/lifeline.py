"""Ties a child process to its parent.

The child's standard input is a pipe that only the parent writes to. The parent cuts this lifeline by closing it, and
the kernel cuts it when the parent ends, however that happens, on Linux and macOS alike. Settings and tokens travel down
the same pipe, never in arguments.
"""

from __future__ import annotations

import os
import subprocess
import threading
from collections.abc import Callable, Sequence
from typing import Any

Process = subprocess.Popen[bytes]

_AWAIT_CUT = 'trap "" TERM; read _'


def spawn(command: Sequence[str], **options: Any) -> Process:
    """Starts a process with a lifeline, in a session of its own so that the terminal's signals miss it."""
    return subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0, start_new_session=True, **options)


def when_cut(action: Callable[[], object]) -> None:
    """In a Python child: runs `action` on a thread once the lifeline is cut. Standard input is empty from now on."""
    lifeline = os.dup(0)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)

    def watch() -> None:
        while os.read(lifeline, 1):
            pass
        action()

    threading.Thread(target=watch, name="lifeline", daemon=True).start()


def terminated_when_cut(*command: str) -> list[str]:
    """Wraps, for `spawn`, a program that knows nothing of lifelines: a shell beside it signals their process group."""
    return ["/bin/sh", "-c", f'exec 3<&0; ({_AWAIT_CUT} <&3; kill 0) & exec "$@"', "shardfeed-lifeline", *command]


def run_when_cut(*command: str) -> list[str]:
    """Wraps, for `spawn`, a program that is to run only once the lifeline is cut."""
    return ["/bin/sh", "-c", f'{_AWAIT_CUT}; exec "$@"', "shardfeed-lifeline", *command]
