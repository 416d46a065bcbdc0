"""The supervisor behind `shardfeed.local()`: `python -m shardfeed_services.supervisor.private FOLDER SOCKET LOCK`.

It reads the arguments of `_blueprint` as a pickle from standard input, and inherits a listening socket and the lock on
its folder. It has no one parent, and so no lifeline. Each user of the cluster holds a connection to that socket
instead, and is sent a line of JSON: the addresses and the token, or an error. When the last connection ends, so does
the cluster.
"""

from __future__ import annotations

import json
import os
import pickle
import secrets
import selectors
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from shardfeed_services.runtime.lifecycle import SCHEDULER_SIGNALS, one_line, start_logging
from shardfeed_services.runtime.settings import CoordinatorSettings, Security, WorkerSettings
from shardfeed_services.supervisor.cluster import Blueprint, Supervisor


class _Users:
    """The connected users."""

    def __init__(self, listener: socket.socket) -> None:
        self._listener = listener
        self._users: set[socket.socket] = set()
        self._greeting = b""
        self._selector = selectors.DefaultSelector()
        self._selector.register(listener, selectors.EVENT_READ)

    def tell(self, **news: str) -> None:
        """Sends the news to every user, present and future."""
        self._greeting = json.dumps(news).encode() + b"\n"
        for user in self._users:
            _send(user, self._greeting)

    def attend(self, seconds: float | None) -> bool:
        """Deals with arrivals and departures. False once the last user has left."""
        for key, _ in self._selector.select(seconds):
            if key.fileobj is self._listener:
                user, _ = self._listener.accept()
                self._users.add(user)
                self._selector.register(user, selectors.EVENT_READ, user)
                _send(user, self._greeting)
            elif len(self._users) > 1:  # users send nothing, so this one has left
                self._users.remove(key.data)
                self._selector.unregister(key.data)
                key.data.close()
            else:
                # Its connection stays open until this process ends, so that it can wait for that.
                _send(key.data, b"last\n")
                self._listener.close()
                return False
        return True


def _send(user: socket.socket, line: bytes) -> None:
    with suppress(OSError):
        user.sendall(line)


def _blueprint(
    token: str, workers: int, worker: dict[str, Any], python_path: list[str] | None, cpus: list[int] | None
) -> Blueprint:
    """`worker` holds the `WorkerSettings` that the caller of `local()` chose."""
    if cpus and sys.platform == "linux":
        os.sched_setaffinity(0, cpus)  # the threads and children inherit it, and the workers' defaults count it
    return Blueprint(
        CoordinatorSettings(Security(token), "", split_ledger=worker["home"] / "splits"),
        WorkerSettings(Security(token), [], **worker),
        [f"worker-{number}" for number in range(workers)],
        share_cache="cache_bytes" not in worker,
        python_path=python_path,
    )


def main() -> None:
    # A scheduler signals every process of a job, and the trainer may still want batches while it saves a checkpoint.
    # The children inherit this.
    for number in SCHEDULER_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    folder, listener, lock = sys.argv[1:]
    users = _Users(socket.socket(fileno=int(listener)))
    try:
        token = secrets.token_hex(24)
        blueprint = _blueprint(token, **pickle.load(sys.stdin.buffer))
        start_logging(blueprint.log_level)
        with Supervisor(blueprint, Path(folder), held=[int(lock)]) as supervisor:
            addresses = None
            while users.attend(None if addresses else 0.01):
                if not addresses and (addresses := supervisor.poll()):
                    users.tell(**addresses, token=token)
    except Exception as error:
        users.tell(error=one_line(error))
        users.attend(0)
        os._exit(1)
    os._exit(0)


if __name__ == "__main__":
    main()
