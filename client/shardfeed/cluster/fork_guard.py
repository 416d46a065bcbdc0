"""Keeps calls and forks apart. gRPC survives a fork only with no call in flight; otherwise the child may crash or hang.

Trainers fork without thinking of it, as a DataLoader does, while a loader's threads are reading ahead.
"""

from __future__ import annotations

import os
import threading

# A fork goes ahead after this long, since a call can last for as long as its timeout.
_WAIT_SECONDS = 10.0


class _Calls:
    """Every call is made inside `with calls`. A fork waits for those in flight, and new ones wait for the fork."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._changed = threading.Condition()
        self._running = self._forks = 0

    def __enter__(self) -> None:
        with self._changed:
            if self._forks:
                self._changed.wait_for(lambda: not self._forks, _WAIT_SECONDS)
            self._running += 1

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._running -= 1
            if self._forks:
                self._changed.notify_all()

    def hold(self) -> None:
        with self._changed:
            self._forks += 1
            self._changed.wait_for(lambda: self._running <= 0, _WAIT_SECONDS)

    def resume(self) -> None:
        with self._changed:
            self._forks -= 1
            self._changed.notify_all()


calls = _Calls()
os.register_at_fork(before=calls.hold, after_in_parent=calls.resume, after_in_child=calls.reset)
