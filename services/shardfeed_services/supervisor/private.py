"""The supervisor behind `shardfeed.local()`: `python -m shardfeed_services.supervisor.private FOLDER SOCKET LOCK`.

It reads a blueprint as JSON from standard input, and inherits a listening socket and the lock on its folder. Each user
of the cluster holds a connection to that socket, and is sent a line of JSON: the addresses and the token, or an
error. When the last connection ends, so does the cluster.
"""

from __future__ import annotations

import json
import os
import selectors
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path

from shardfeed_services.runtime.lifecycle import SCHEDULER_SIGNALS, one_line, start_logging
from shardfeed_services.supervisor.cluster import Blueprint, Services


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


def main() -> None:
    # A scheduler signals every process of a job, and the trainer may still want batches while it saves a checkpoint.
    # The children inherit this.
    for number in SCHEDULER_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    folder, listener, lock = sys.argv[1:]
    users = _Users(socket.socket(fileno=int(listener)))
    try:
        blueprint = Blueprint(**json.load(sys.stdin))
        start_logging(blueprint.log_level)
        if blueprint.cpus and sys.platform == "linux":
            os.sched_setaffinity(0, blueprint.cpus)  # the threads and children inherit it
        with Services(blueprint, Path(folder), held=[int(lock)]) as services:
            addresses = None
            while users.attend(None if addresses else 0.01):
                if not addresses and (addresses := services.poll()):
                    users.tell(**addresses, token=blueprint.security["token"])
    except Exception as error:
        users.tell(error=one_line(error))
        users.attend(0)
        os._exit(1)
    os._exit(0)


if __name__ == "__main__":
    main()
