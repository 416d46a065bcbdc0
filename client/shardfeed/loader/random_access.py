"""Random access to a view: rows, columns, lengths and keys by position."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import numpy as np

from shardfeed.arrays import Array, Ints
from shardfeed.batch import Batch
from shardfeed.cluster.client import Cluster
from shardfeed.cluster.connection import DEFAULT_TIMEOUT_SECONDS
from shardfeed.collate.batches import padded_batches
from shardfeed.collate.columns import JoinedColumn
from shardfeed.items.form import refuse_lengths
from shardfeed.loader.options import BatchOptions, BatchRecipe
from shardfeed.order.steps import Steps
from shardfeed.transport.fetcher import Fetcher
from shardfeed.transport.step_rows import fetch_steps
from shardfeed.v1 import worker_pb2
from shardfeed.v1.dataset_pb2 import Field
from shardfeed.v1.worker_pb2 import BatchSpec, Column
from shardfeed.views.base import View

_ROWS_AT_ONCE = 1 << 18
# A user's code may be slow, and each request has a deadline. They grow for as long as they are quick.
_FIRST_CODE_ROWS = 32
_NEVER = threading.Event()


def get(cluster: Cluster, view: View, positions: Ints, **options: Any) -> Batch:
    """One batch. A random transform draws by the sample's position, so the result is the same each time."""
    if not len(positions):
        raise ValueError("positions is empty; expected at least one")
    recipe = BatchRecipe(cluster, view, BatchOptions(**options))
    bounds = np.array([0, len(positions)])
    steps = Steps(0, 0, 0, positions, positions, np.ones(len(positions), np.bool_), bounds, bounds[1:])
    with closing(recipe.open_delivery()) as delivery:
        steps, fetched, _ = fetch_steps(fetcher := recipe.fetcher(cluster), steps, _NEVER)
        batches = padded_batches(steps, fetched, cluster.slots, None, fetcher.seeded)
        [batch] = delivery.deliver(map(delivery.stage, batches))
    return batch


def column(cluster: Cluster, view: View, field: str, positions: Ints) -> Array:
    """A scalar field, or a text field as an array of str."""
    fetcher = Fetcher(cluster, view, BatchSpec(columns=[Column(name=field)]))
    if view.fields[field].kind == Field.ARRAY:
        return _scalars(fetcher, positions, view.fields[field].dtype)
    values = JoinedColumn.objects if view.fields[field].kind == Field.TEXT else JoinedColumn.items
    return np.array([value for piece in _pieces(fetcher, positions) for value in values(piece)], object)


def lengths(
    cluster: Cluster,
    view: View,
    field: str,
    positions: Ints,
    *,
    strict: bool = False,
    timeout: float = DEFAULT_TIMEOUT_SECONDS,
    stop: threading.Event = _NEVER,
) -> Ints:
    """Each sample's length, from the index. That of a bad sample is 0, or an error if `strict`."""
    found = indexed_lengths(cluster, view, field, positions, timeout, stop)
    if strict and (found < 0).any():
        get(cluster, view, positions[found < 0][:1], fields=field, timeout=timeout)
    return found.clip(0)


def indexed_lengths(
    cluster: Cluster,
    view: View,
    field: str,
    positions: Ints,
    timeout: float = DEFAULT_TIMEOUT_SECONDS,
    stop: threading.Event = _NEVER,
) -> Ints:
    """Each sample's length, or -1 for a bad sample."""
    refuse_lengths(view, field, "lengths(), like a mix by tokens,")
    fetcher = Fetcher(cluster, view, BatchSpec(columns=[Column(name=field, form=worker_pb2.LENGTHS)]), timeout=timeout)
    return _scalars(fetcher, positions, "int64", stop)


def keys(cluster: Cluster, view: View, positions: Ints) -> list[str]:
    """The samples' own keys or file names."""
    fetcher = Fetcher(cluster, view, BatchSpec(columns=[Column(form=worker_pb2.KEYS)]))
    return [key for piece in _pieces(fetcher, positions) for key in piece.objects()]


def _pieces(fetcher: Fetcher, positions: Ints, stop: threading.Event = _NEVER) -> Iterator[JoinedColumn]:
    start, count = 0, _FIRST_CODE_ROWS if fetcher.functions else _ROWS_AT_ONCE
    while start < len(positions):
        began = time.monotonic()
        piece = JoinedColumn(fetcher.fetch(positions[start : (start := start + count)], stop), 0)
        count = min(_ROWS_AT_ONCE, count * 2 if time.monotonic() - began < 1 else count)
        yield piece


def _scalars(fetcher: Fetcher, positions: Ints, dtype: str, stop: threading.Event = _NEVER) -> Array:
    pieces = [piece.end_to_end() for piece in _pieces(fetcher, positions, stop)]
    return np.concatenate([np.empty(0, dtype), *pieces])
