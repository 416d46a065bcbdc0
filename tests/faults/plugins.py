"""A transform that lets a test hold a request inside a worker."""

import os
import time
from pathlib import Path


def held(value, rng, gate):
    """Changes nothing. It waits while the folder `gate` has a file named "all", this worker's pid, or "blank"."""
    names, deadline = ["all", str(os.getpid())] + ["blank"] * (not value.any()), time.monotonic() + 120
    while (closed := [name for name in names if os.path.exists(f"{gate}/{name}")]) and time.monotonic() < deadline:
        Path(gate, f"entered-{closed[0]}").touch()
        time.sleep(0.02)
    return value
