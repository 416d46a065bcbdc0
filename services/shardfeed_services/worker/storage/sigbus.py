"""Mappings of files that cannot kill this process.

Touching a page that was cut off its file, or that the disk cannot give, raises SIGBUS. That would end each worker
that the request was then tried on. The handler here puts zeros in place of the mapping and marks it spoiled, so the
read runs to its end and its result is thrown away. A read that goes well pays nothing.
"""

from __future__ import annotations

import ctypes
import mmap
import platform
import signal
import sys
import weakref

import numpy as np

from shardfeed_services.worker.storage.addresses import address_of

# These numbers and the two structures are Linux's on the machines below.
_MACHINES = ("x86_64", "aarch64")
_SA_SIGINFO = 4
_MAP_FIXED = 0x10

_libc = ctypes.CDLL(None)
_live: weakref.WeakValueDictionary[int, Mapping] = weakref.WeakValueDictionary()


class Mapping:
    """A whole file, read-only. Whoever reads `memory` holds this object, and looks at `spoiled` afterwards."""

    def __init__(self, descriptor: int, size: int) -> None:
        self.memory = np.frombuffer(mmap.mmap(descriptor, size, prot=mmap.PROT_READ), np.uint8)
        self.spoiled = False
        _live[id(self)] = self

    def blank(self) -> bool:
        """Replaces its pages with zeros, and says whether that worked."""
        self.spoiled = True
        start, size = ctypes.c_void_p(address_of(self.memory)), ctypes.c_size_t(len(self.memory))
        flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_FIXED
        return bool(_libc.mmap(start, size, mmap.PROT_READ, flags, -1, ctypes.c_long(0)) != -1)


class _Info(ctypes.Structure):
    _fields_ = (("numbers", ctypes.c_int * 3), ("address", ctypes.c_size_t))


_Handler = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.POINTER(_Info), ctypes.c_void_p)


class _Action(ctypes.Structure):
    _fields_ = (("handler", _Handler), ("mask", ctypes.c_byte * 128), ("flags", ctypes.c_int), ("_", ctypes.c_void_p))


def _handle(number: int, info: ctypes._Pointer[_Info], _: object) -> None:
    # Python may run here: the signal comes from this thread's own load of a byte, not from within the allocator.
    for reference in _live.valuerefs():
        mapping = reference()
        if mapping and 0 <= info.contents.address - address_of(mapping.memory) < len(mapping.memory):
            if mapping.blank():
                return
            break
    _libc.sigaction(number, ctypes.byref(_Action()), None)  # not ours: it is fatal, as usual
    signal.raise_signal(number)


_action = _Action(handler=_Handler(_handle), flags=_SA_SIGINFO)


def survive_bus_errors() -> None:
    """Installs the handler. Python's own `signal` would not do: it returns to the faulting load before it runs."""
    if sys.platform == "linux" and platform.machine() in _MACHINES:
        _libc.sigaction(signal.SIGBUS, ctypes.byref(_action), None)
