"""Finds numba a place for the worker's compiled code when the package and the user's home are both read-only."""

from __future__ import annotations

import os

import numba

from shardfeed.cluster.home import make_private_folder, short_temp_folder


def ensure_numba_cache() -> None:
    """Call it before the worker is imported. The choice passes to child processes."""
    try:
        numba.njit(cache=True)(ensure_numba_cache)  # this looks for a folder, and compiles nothing
    except RuntimeError:
        # Numba runs what it finds there, so no other user may write to it.
        folder = short_temp_folder() / f"shardfeed-numba-{os.getuid()}"
        make_private_folder(folder)
        os.environ["NUMBA_CACHE_DIR"] = str(folder)
        numba.config.reload_config()
