"""Transforms and a format that let a test hold work inside a worker, or that go wrong there."""

import ctypes
import errno
import os
import time
from pathlib import Path

from shardfeed.v1.dataset_pb2 import Field
from shardfeed_services.worker.formats.base import Format


class Stalling(Format):
    """Each byte is a sample. The scan waits while there is a file beside it with the suffix ".hold"."""

    name = "stalling"

    def recognises(self, probe, options):
        return False

    def scan(self, path, options, out):
        number, size = out.file(path)
        out.field(Field(name="value", dtype="uint8")).stride(number, 0, size)
        if (hold := path.with_suffix(".hold")).exists():
            hold.write_text("held")
        deadline = time.monotonic() + 120
        while hold.exists() and time.monotonic() < deadline:
            time.sleep(0.02)


FORMATS = [Stalling()]


def held(value, rng, gate):
    """Changes nothing. It waits while the folder `gate` has a file named "all", this worker's pid, or "blank"."""
    names, deadline = ["all", str(os.getppid())] + ["blank"] * (not value.any()), time.monotonic() + 120
    while (closed := [name for name in names if os.path.exists(f"{gate}/{name}")]) and time.monotonic() < deadline:
        Path(gate, f"entered-{closed[0]}").touch()
        time.sleep(0.02)
    return value


def noise(value, rng):
    return value ^ rng.integers(0, 256, value.shape, value.dtype)


def fatal(value, rng, how, on):
    """Changes nothing, but never returns from the sample whose values are `on`."""
    if value.tolist() == on:
        globals()[f"_{how}"]()
    return value


def _crash():
    ctypes.string_at(0)


def _exit():
    if not os.fork():  # a helper of its own, which holds all its descriptors
        time.sleep(120)
    os._exit(3)


def _run_short():
    raise OSError(errno.EMFILE, "Too many open files")


def _hang():
    ctypes.PyDLL(None).sleep(120)
