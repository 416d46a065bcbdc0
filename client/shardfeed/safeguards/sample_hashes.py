"""Hashes of samples' values. A split by content follows them, so they are a stored format: tests pin it."""

from __future__ import annotations

import itertools
import math
import threading
from collections.abc import Iterable, Iterator
from hashlib import blake2b

import numpy as np

from shardfeed.arrays import Array, Ints, Seeds
from shardfeed.cluster.client import Cluster
from shardfeed.collate.columns import JoinedColumn
from shardfeed.loader import random_access
from shardfeed.transport.fetcher import Fetcher
from shardfeed.v1 import worker_pb2
from shardfeed.v1.dataset_pb2 import Field
from shardfeed.v1.worker_pb2 import BatchSpec, Column
from shardfeed.views.base import View

BYTES_AT_ONCE = 16 << 20
_ROWS_AT_ONCE = 1 << 14


def hashes(values: Iterable[bytes]) -> Seeds:
    """64 bits for each."""
    return np.fromiter((int.from_bytes(blake2b(value, digest_size=8).digest(), "little") for value in values), "<u8")


def of_samples(cluster: Cluster, view: View, fields: Iterable[str], positions: Ints) -> Seeds:
    """The sum of the hashes of each sample's values. The fields' names and order, and missing values, have no part."""
    sums = np.zeros(len(positions), np.uint64)
    for name in fields:
        field = view.fields[name]
        if field.kind == Field.ARRAY and not field.shape:
            nullable = any(branch.stored(name).null_count for branch in view.branches)
            for rows, values in _scalars(cluster, view, name, positions):
                given = values == values if nullable else slice(None)  # a null comes as NaN
                sums[rows[given]] += hashes(_scalar(value, field) for value in values[given].tolist())
            continue
        column = Column(
            name=name, form=worker_pb2.ENCODED if field.kind in (Field.IMAGE, Field.IMAGES) else worker_pb2.VALUES
        )
        fetcher = Fetcher(cluster, view, BatchSpec(columns=[column]))
        for rows in _pieces(cluster, view, name, positions):
            joined = JoinedColumn(fetcher.fetch(positions[rows], threading.Event()), 0)
            if field.kind == Field.ARRAY:
                arrays = joined.padded(np.arange(len(rows) + 1), fetcher.pool)
                sums[rows] += hashes(_array(alone[0]) for alone in arrays)
            else:
                sums[rows] += hashes(joined.items())
    return sums


def _scalars(cluster: Cluster, view: View, name: str, positions: Ints) -> Iterator[tuple[Ints, Array]]:
    """Those of `positions` that have a value, by their places in it, and the values."""
    fetcher = Fetcher(cluster, view, BatchSpec(columns=[Column(name=name)], mask_errors=True))
    for start in range(0, len(positions), _ROWS_AT_ONCE):
        rows = np.arange(start, min(start + _ROWS_AT_ONCE, len(positions)))
        while len(rows) and (fetched := fetcher.fetch(positions[rows], threading.Event())).bad:
            rows = np.delete(rows, list(fetched.bad))
        if len(rows):
            yield rows, JoinedColumn(fetched, 0).end_to_end()


def _pieces(cluster: Cluster, view: View, name: str, positions: Ints) -> Iterator[Ints]:
    """Those of `positions` that have a value, by their places in it, in pieces of about BYTES_AT_ONCE."""
    field = view.fields[name]
    unit = np.dtype(field.dtype or np.uint8).itemsize * abs(math.prod(field.shape[1:]))
    usual = field.total_bytes // sum(branch.datasets[0].count for branch in view.branches)
    for start in range(0, len(positions), _ROWS_AT_ONCE):
        lengths = random_access.indexed_lengths(cluster, view, name, positions[start : start + _ROWS_AT_ONCE])
        rows = np.flatnonzero(lengths >= 0)
        piece = np.maximum(lengths[rows] * unit, usual).cumsum() // BYTES_AT_ONCE
        for first, end in itertools.pairwise([*np.flatnonzero(np.diff(piece, prepend=-1)), len(rows)]):
            yield rows[first:end] + start


def _scalar(value: float, field: Field) -> bytes:
    """A label counts as its class's name, since a new class renumbers the others."""
    value = int(value) if isinstance(value, bool) or (isinstance(value, float) and value.is_integer()) else value
    if isinstance(value, int) and 0 <= value < len(field.classes):
        return field.classes[value].encode()
    return repr(value).encode()


def _array(values: Array) -> bytes:
    """Equal numbers give equal bytes in any dtype, since one that is inferred may widen as the data grows."""
    if values.dtype != np.uint8 and values.dtype.kind != "c":
        with np.errstate(invalid="ignore"):
            whole = values.astype("<i8")
        if not (whole == values).all():
            values = values.astype("<f8")
        else:
            values = whole if (whole >> 8).any() else whole.astype(np.uint8)
    return f"{values.dtype.kind}{values.shape}".encode() + values.tobytes()
