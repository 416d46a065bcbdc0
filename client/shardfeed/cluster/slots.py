"""Reusable memory for batches, which a worker on this host can write into.

Invariants:
- A slot is leased as one array, and returns to the pool when that array and every view of it are gone. So a batch
  that is kept never changes, and nothing ever waits for a slot.
- A slot that someone else may still use is retired, not reused: one whose request got no answer (a frozen worker can
  wake and write), and one that existed when this process forked.
- A slot is a memfd. It has no name in any file system, takes no room in /dev/shm, can be opened only by those who
  may inspect this process, and is freed by the kernel when the last process that maps it lets go.
"""

from __future__ import annotations

import mmap
import os
import secrets
import sys
import weakref
from collections import deque
from collections.abc import Callable

import numpy as np

from shardfeed.arrays import Array
from shardfeed.cluster import memfd
from shardfeed.v1 import worker_pb2

NAME_PREFIX = "shardfeed-"
# Reuse matters because a fresh page costs several times its copy. Pages that are never touched cost nothing.
_SMALLEST_BYTES = 1 << 20
_SPARE_SLOTS = 16
_SPARE_BYTES = 1 << 30
# Loaders hold about five slots each. Many more mean that the caller keeps batches.
_CROWDED_SLOTS = 48

_forks = 0


def _count_fork() -> None:
    global _forks
    _forks += 1


os.register_at_fork(after_in_parent=_count_fork, after_in_child=_count_fork)


class Slot:
    """One writable mapping. `offer` tells a worker how to open it, on systems that can share it."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.offer: worker_pb2.Slot | None = None
        self._pid = os.getpid()
        self._forks = _forks
        self._unanswered = False
        self._callbacks: list[Callable[[], None]] = []
        fd = -1
        if sys.platform == "linux":
            nonce = secrets.token_hex(16)
            fd = memfd.create(NAME_PREFIX + nonce)
            os.fchmod(fd, 0o600)
            os.ftruncate(fd, size)
            memfd.seal(fd)
            self.offer = worker_pb2.Slot(pid=self._pid, fd=fd, nonce=nonce)
        self._map = mmap.mmap(fd, size)
        self.address: int = np.frombuffer(self._map, np.uint8).ctypes.data

    @property
    def reusable(self) -> bool:
        return self._forks == _forks and not self._unanswered

    def hold(self) -> None:
        """The slot is offered to a worker. Unless `answered` follows, it is never leased again."""
        self._unanswered = True

    def answered(self) -> None:
        self._unanswered = False

    def on_close(self, callback: Callable[[], None]) -> None:
        """Runs `callback` just before the slot is unmapped."""
        self._callbacks.append(callback)

    def close(self) -> None:
        if self._pid == os.getpid():
            for callback in self._callbacks:
                callback()
        self._map.close()
        if self.offer:
            os.close(self.offer.fd)


class _Lease:
    """The base of every array in a slot. While it lives, the slot is taken."""

    def __init__(self, slot: Slot) -> None:
        self.slot = slot
        self.__array_interface__ = {
            "data": (slot.address, False),
            "shape": (slot.size,),
            "typestr": "|u1",
            "version": 3,
        }


def slot_of(array: object) -> Slot | None:
    """The slot that holds an array, if one does."""
    while isinstance(array, np.ndarray):
        array = array.base
    return array.slot if isinstance(array, _Lease) else None


class SlotPool:
    """Takes no lock, since slots come back from finalizers, which can run in any thread at any time."""

    def __init__(self) -> None:
        self._spare: deque[Slot] = deque()
        self._leased: set[Slot] = set()
        self._closed = False

    @property
    def crowded(self) -> bool:
        """Batches should now be copied out of their slots, so that a kept one costs only its own size."""
        return len(self._leased) > _CROWDED_SLOTS

    def lease(self, size: int) -> Array:
        """At least `size` bytes, with any content."""
        size = max(_SMALLEST_BYTES, 1 << (size - 1).bit_length())
        slot = self._take_spare(size) or Slot(size)
        self._leased.add(slot)
        lease = _Lease(slot)
        weakref.finalize(lease, self._give_back, slot).atexit = False
        return np.asarray(lease)

    def close(self) -> None:
        """Frees the spare slots now, and the others when their arrays are gone."""
        self._closed = True
        self._trim()

    def _take_spare(self, size: int) -> Slot | None:
        # The latest first: it is the likeliest to be in the processor's cache.
        for slot in reversed(self._spare.copy()):
            if size <= slot.size <= 4 * size and self._claim(slot):
                if slot.reusable:
                    return slot
                slot.close()
        return None

    def _claim(self, slot: Slot) -> bool:
        try:
            self._spare.remove(slot)
        except (ValueError, IndexError):
            return False
        return True

    def _give_back(self, slot: Slot) -> None:
        self._leased.discard(slot)
        if slot.reusable:
            self._spare.append(slot)
            self._trim()
        else:
            slot.close()

    def _trim(self) -> None:
        room = 0 if self._closed else _SPARE_BYTES
        for count, slot in enumerate(reversed(self._spare.copy())):
            room -= slot.size
            if (room < 0 or count >= _SPARE_SLOTS) and self._claim(slot):
                slot.close()
