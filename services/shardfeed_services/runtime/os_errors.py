"""Tells the errors that a file itself causes from those of the storage, the network or the machine."""

from __future__ import annotations

import errno

# These say what is, or is not, at a path. Any other number could be gone on the next try.
_LASTING = frozenset(
    {
        errno.EACCES,
        errno.EINVAL,
        errno.EISDIR,
        errno.ELOOP,
        errno.ENAMETOOLONG,
        errno.ENOENT,
        errno.ENOTDIR,
        errno.ENXIO,
        errno.EPERM,
        errno.ESPIPE,
    }
)


def may_pass(error: BaseException | None) -> bool:
    """Whether a fault such as EIO, ESTALE or a timeout is behind `error`. It must not be taken for bad data."""
    while error:
        if isinstance(error, TimeoutError | ConnectionError):
            return True
        if isinstance(error, OSError) and isinstance(error.errno, int):
            return error.errno not in _LASTING
        error = error.__cause__
    return False
