"""Linux's files in memory. The C library is asked, since some builds of Python, such as conda's, lack these calls."""

from __future__ import annotations

import ctypes
import fcntl
import os

_CLOSE_ON_EXEC, _ALLOW_SEALING = 1, 2
_ADD_SEALS, _GET_SEALS, _SEAL_SHRINK = 1033, 1034, 2
_libc = ctypes.CDLL(None, use_errno=True)


def create(name: str) -> int:
    """The descriptor of a new, empty one."""
    fd: int = _libc.memfd_create(name.encode(), _CLOSE_ON_EXEC | _ALLOW_SEALING)
    if fd < 0:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    return fd


def seal(fd: int) -> None:
    """Keeps it from ever being cut short."""
    fcntl.fcntl(fd, _ADD_SEALS, _SEAL_SHRINK)


def is_sealed(fd: int) -> bool:
    return bool(fcntl.fcntl(fd, _GET_SEALS) & _SEAL_SHRINK)
