"""Clients' shared memory, as this worker maps it. An unused mapping is dropped, so no client need say goodbye."""

from __future__ import annotations

import mmap
import os
import re
import sys
import time

import numpy as np

from shardfeed.arrays import Array
from shardfeed.cluster import memfd
from shardfeed.cluster.slots import NAME_PREFIX
from shardfeed.v1.worker_pb2 import Slot

_IDLE_SECONDS = 20.0  # mapping a slot again costs a fault for each page
_MAX_SLOTS = 1024
_MAX_SLOT_BYTES = 1 << 31


class ClientSlots:
    """Safe for threads. A mapping lives until the last request that writes to it is done."""

    def __init__(self) -> None:
        self._mapped: dict[str, tuple[Array, float, str]] = {}

    def open(self, slot: Slot) -> Array | None:
        """The slot's bytes, or None if it is on another host, in another container or another user's."""
        known = self._mapped.get(slot.nonce)
        memory = known[0] if known else _map(slot)
        if memory is not None and (known or len(self._mapped) < _MAX_SLOTS):
            self._mapped[slot.nonce] = memory, time.monotonic(), _path(slot)
        return memory

    def sweep(self) -> None:
        """Lets go of the slots of clients that have ended or paused."""
        for nonce, (_, used, path) in self._mapped.copy().items():
            if time.monotonic() - used > _IDLE_SECONDS or not _is_slot(path, nonce):
                self._mapped.pop(nonce, None)


def _path(slot: Slot) -> str:
    return f"/proc/{slot.pid}/fd/{slot.fd}"


def _is_slot(path: str, nonce: str) -> bool:
    try:
        return os.readlink(path) == f"/memfd:{NAME_PREFIX}{nonce} (deleted)"
    except OSError:
        return False


def _map(slot: Slot) -> Array | None:
    if sys.platform != "linux" or not re.fullmatch("[0-9a-f]{32}", slot.nonce):
        return None
    descriptors = []
    try:
        # The caller chose the pid and the number, so nothing is really opened until it proves to be the caller's memfd.
        descriptors.append(os.open(_path(slot), os.O_PATH))
        pinned = f"/proc/self/fd/{descriptors[0]}"
        if not _is_slot(pinned, slot.nonce):
            return None
        descriptors.append(fd := os.open(pinned, os.O_RDWR))
        # Writing to memory that has been cut short would kill this process.
        if not memfd.is_sealed(fd):
            return None
        return np.frombuffer(mmap.mmap(fd, min(os.fstat(fd).st_size, _MAX_SLOT_BYTES)), np.uint8)
    except (OSError, ValueError):
        return None
    finally:
        for descriptor in descriptors:
            os.close(descriptor)
