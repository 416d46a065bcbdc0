"""What tells a dataset object's samples from another's: its plain data, less what differs between runs of a script."""

from __future__ import annotations

import hashlib
import os
import re
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

_SELECTING = ("dataset", "datasets", "indices")  # as in torch's Subset and ConcatDataset
_OF_THE_RUN = re.compile(r"(^|_)(pid|rank|epoch|time|cache|device|workers|args|cfg|config|opts?)($|_)")
_PLACE = re.compile(r"(root|dir|directory|folder|path|file|filename)$")
_MOST_MEMBERS = 1000  # of a collection that has to be walked one by one


def contents(dataset: Any, selection_only: bool) -> str:
    """A hash. Code, callables, single floats and the folder in which the data lies have no part in it."""
    walk = _Walk(selection_only)
    walk.add_value(dataset, top=True)
    return walk.hash.hexdigest()


class _Walk:
    def __init__(self, selection_only: bool) -> None:
        self.hash = hashlib.sha256()
        self._selection_only = selection_only
        self._seen: dict[int, object] = {}
        self._paths: list[str] = []

    def add_value(self, value: Any, top: bool = False) -> None:
        """The paths within it count from the folder that they share."""
        outer, self._paths = self._paths, []
        self._add(value, top)
        if len(self._paths) > 1:
            first, last = min(self._paths), max(self._paths)
            shared = next((at for at, letter in enumerate(first) if letter != last[at]), len(first))
            start = first.rfind(os.sep, 0, shared) + 1
            self._write([path[start:] for path in self._paths])
        self._paths = outer

    def _write(self, value: object) -> None:
        self.hash.update(ascii(value).encode())

    def _add(self, value: Any, top: bool = False) -> None:
        if isinstance(value, os.PathLike) or (isinstance(value, str) and os.sep in value):
            self._paths.append(os.fsdecode(value))
        elif isinstance(value, np.generic):
            self._add(value.item())
        elif type(value) in (bool, int, float, str, bytes, range):
            self._write((value,))
        elif isinstance(value, tuple):
            self._add_members(value)
        elif id(value) not in self._seen and (top or not callable(value)):
            self._seen[id(value)] = value
            self._add_object(value)

    def _add_object(self, value: Any) -> None:
        library = type(value).__module__.partition(".")[0]
        torch = sys.modules.get("torch")
        if isinstance(value, list):
            self._add_members(value)
        elif isinstance(value, set | frozenset):
            self._add_members(sorted(each for each in value if isinstance(each, str)))
            self._add_members(sorted(each for each in value if isinstance(each, int)))
        elif isinstance(value, dict):  # one that was made from a set has another order in each run
            keys = sorted((key for key in value if isinstance(key, str | int)), key=str)
            self._add_members(keys)
            self._add_members([value[key] for key in keys])
        elif isinstance(value, np.memmap) or library == "h5py":
            self._write((getattr(value, "name", None), getattr(value, "shape", None)))
        elif isinstance(value, np.ndarray):
            self._add_array(value)
        elif torch and isinstance(value, torch.Tensor):
            if value.layout == torch.strided:
                self._add_array(value.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy())
        elif library == "pandas" and hasattr(value, "to_numpy"):
            self._add_array(value.to_numpy())
        elif library == "datasets":
            if (indices := getattr(value, "_indices", None)) is not None:
                self._add_array(indices.column(0).to_numpy())
        elif hasattr(type(value), "__len__") and hasattr(type(value), "__getitem__") and not isinstance(value, Mapping):
            self._add_dataset(value)

    def _add_array(self, array: Any) -> None:
        if array.dtype.hasobject or array.dtype.kind == "U":
            for column in array.T if array.ndim == 2 else [array.reshape(-1)]:
                self._add_members(column.tolist())
        else:
            self._write((array.dtype.str, array.shape))
            self.hash.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)

    def _add_members(self, members: Any) -> None:
        kinds = set(map(type, members))
        self._write(len(members))
        if kinds <= {bool, int, float}:
            self._write(list(members))
        elif kinds <= {tuple, list} and len(set(map(len, members))) == 1 and len(members[0]) < len(members):
            for column in zip(*members, strict=True):
                self._add_members(column)
        else:
            whole = all(issubclass(kind, str | np.generic | os.PathLike) for kind in kinds)
            for member in members[:: 1 if whole else -(-len(members) // _MOST_MEMBERS)]:
                self._add(member)

    def _add_dataset(self, dataset: Any) -> None:
        self._write(type(dataset).__name__)
        for name, value in sorted(getattr(dataset, "__dict__", {}).items()):
            if self._selection_only and name not in _SELECTING:
                continue
            is_place = isinstance(value, str) and (os.sep in value or _PLACE.search(name))
            if not (is_place or isinstance(value, float | os.PathLike) or _OF_THE_RUN.search(name)):
                self.add_value(value)
