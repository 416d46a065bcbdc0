"""Any object with `__len__` and `__getitem__`, as a dataset of numbers that the workers turn into its items."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from shardfeed.adopt.contents import contents
from shardfeed.adopt.handles import reopen
from shardfeed.cluster.client import Cluster
from shardfeed.collate.columns import JoinedColumn
from shardfeed.errors import DataError
from shardfeed.hashing import derive, mix
from shardfeed.items.form import WHOLE, places_of, with_field
from shardfeed.items.getter import Getter
from shardfeed.items.packed import pack, unpack
from shardfeed.transforms.code import Code
from shardfeed.transport.fetcher import Fetcher
from shardfeed.v1.dataset_pb2 import Dataset
from shardfeed.v1.worker_pb2 import BatchSpec, Column
from shardfeed.views.base import View, fingerprint_of
from shardfeed.views.whole import Whole

_FIRST_ITEMS, _MOST_ITEMS, _MOST_BYTES = 4, 32, 256 << 20
_NEVER = threading.Event()


class _Items(Whole):
    """It holds the code, which can then be sent for as long as any view of it is in use."""

    def __init__(self, dataset: Dataset, code: Code) -> None:
        super().__init__(dataset)
        self._code = code


def check_has_positions(dataset: Any) -> None:
    """TypeError unless it can give any sample by its number."""
    name = type(dataset).__name__
    if isinstance(dataset, type | str | bytes) or hasattr(dataset, "__fspath__"):
        raise TypeError(f"from_dataset was given {dataset!r}; expected a dataset object. For files, use register")
    if isinstance(dataset, Mapping):
        raise TypeError(f"{name} is a mapping; expected one dataset, such as that of a key among {list(dataset)[:5]}")
    libraries = (sys.modules.get(module) for module in ("torch.utils.data", "datasets"))
    streams = isinstance(dataset, tuple(library.IterableDataset for library in libraries if library))
    lacking = [method for method in ("__len__", "__getitem__") if not hasattr(type(dataset), method)]
    if streams or (lacking and isinstance(dataset, Iterable)):
        raise TypeError(
            f"{name} is an iterable dataset: its samples have no positions, so they cannot be shuffled, shared among "
            "ranks or resumed exactly. Give from_dataset an object with __len__ and __getitem__, or register its files"
        )
    if lacking:
        raise TypeError(f"{name} has no {' or '.join(lacking)}; from_dataset needs __len__ and __getitem__")
    if not len(dataset):
        raise ValueError(f"{name} has a length of 0; expected at least one sample")


def run_on_workers(cluster: Cluster, dataset: Any, name: str | None, version: str | int | None) -> View:
    """The fingerprint leaves out the pickle, which differs from run to run, and the module, which may be __main__."""
    title = type(dataset).__name__
    code = Code(Getter(dataset), title, reopen)
    given = name or "", "" if version is None else str(version)
    identity = fingerprint_of("object", title, len(dataset), *given, contents(dataset, selection_only=bool(name)))
    stored = Dataset()
    stored.CopyFrom(cluster.numbers(f"object-{identity[:16]}", len(dataset), identity))
    stored.name = name or title
    stored.items.digest, stored.items.name = code.digest, title
    del stored.fields[:]
    for path, field in places_of(_some_items(cluster, Whole(stored))):
        stored.items.fields.append(field)
        stored.items.paths.append(pack(path))
    stored.fields.extend(stored.items.fields)
    _name_classes(stored, getattr(dataset, "classes", None))
    return _Items(stored, code)


def _name_classes(stored: Dataset, classes: Any) -> None:
    """torchvision's datasets list them, for the integer in (image, label)."""
    labels = [field for field in stored.fields if field.dtype == "int64" and not field.shape]
    if len(labels) == 1 and isinstance(classes, list | tuple) and all(isinstance(each, str) for each in classes):
        labels[0].classes.extend(classes)


def _some_items(cluster: Cluster, view: View) -> list[Any]:
    """Good items from all over the dataset. They are the same ones on every rank."""
    fetcher = Fetcher(cluster, with_field(view, WHOLE), BatchSpec(columns=[Column(name=WHOLE)]))
    spread = np.argsort(mix(0, np.arange(len(view)))) if len(view) < 1000 else mix(0, np.arange(99)) % len(view)
    positions = np.array([*dict.fromkeys([0, len(view) - 1, *spread.tolist()])][:_MOST_ITEMS])
    packed: list[bytes] = []
    causes: list[str] = []
    count = _FIRST_ITEMS
    while len(positions) and count:
        some, positions = positions[:count], positions[count:]
        while len(some) and (fetched := fetcher.fetch(some, _NEVER, seeds=mix(derive("form"), some))).bad:
            causes += fetched.bad.values()
            some = np.delete(some, list(fetched.bad))
        packed += JoinedColumn(fetched, 0).items() if len(some) else []
        size = sum(map(len, packed))
        count = max(0, _MOST_BYTES - size) * len(packed) // size if packed else count
    if not packed:
        raise DataError(causes[0])
    return list(map(unpack, packed))
