"""Imports a service quickly. Imports are most of the time that a cluster takes to start."""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

# Numba imports it, if it can, only to choose a loop for `np.correlate`. That takes a fifth of a worker's start.
_UNUSED = "scipy.linalg"


@contextmanager
def lasting_imports() -> Iterator[None]:
    """All that exists at the end of the block is taken to last, so the garbage collector never walks it."""
    gc.disable()
    hidden = sys.modules.setdefault(_UNUSED, None) is None  # type: ignore[arg-type]
    try:
        yield
    finally:
        if hidden:
            del sys.modules[_UNUSED]
        gc.freeze()
        gc.enable()
