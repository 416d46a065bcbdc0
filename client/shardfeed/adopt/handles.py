"""Open files within a dataset object. They are sent as their paths, and each process opens its own, to read."""

from __future__ import annotations

import mmap
import operator
import os
import sys
from typing import Any

import numpy as np


def reopen(value: Any) -> Any:
    """How pickle is to rebuild an HDF5 handle or a memory map, or NotImplemented for anything else."""
    h5py = sys.modules.get("h5py")
    if h5py and isinstance(value, h5py.File | h5py.Group | h5py.Dataset):
        if not value:
            return type(None), ()  # closed, and of no more use here either
        path = os.path.abspath(value.file.filename)
        if value.file.mode != "r":
            raise ValueError(f'{path} is open for writing, which locks the workers out; open it with mode "r"')
        return (
            (h5py.File, (path, "r")) if isinstance(value, h5py.File) else (operator.getitem, (_File(path), value.name))
        )
    if isinstance(value, _File):
        return sys.modules["h5py"].File, (value.path, "r")
    # A slice of a map does not know its own offset, and a map that is copied on writing may differ from its file.
    if isinstance(value, np.memmap) and isinstance(value.base, mmap.mmap) and value.filename and value.mode != "c":
        order = "C" if value.flags.c_contiguous else "F"
        return np.memmap, (os.fspath(value.filename), value.dtype, "c", value.offset, value.shape, order)
    return NotImplemented


class _File:
    def __init__(self, path: str) -> None:
        self.path = path
