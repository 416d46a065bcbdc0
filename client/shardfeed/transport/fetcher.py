"""Reads the rows at some positions of a view, from all the datasets behind it."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shardfeed.arrays import Ints, Seeds
from shardfeed.cluster.client import Cluster
from shardfeed.cluster.connection import DEFAULT_TIMEOUT_SECONDS
from shardfeed.hashing import mix
from shardfeed.items.packed import PACKED
from shardfeed.schema.fields import decodes
from shardfeed.transforms.padding import Pad
from shardfeed.transforms.sample import column_schemas, functions_of
from shardfeed.transport.failover import Costs, Reader
from shardfeed.transport.makers import Makers
from shardfeed.transport.objects import with_objects
from shardfeed.transport.parts import AskedRows, Part
from shardfeed.v1 import worker_pb2
from shardfeed.v1.dataset_pb2 import Field
from shardfeed.v1.transform_pb2 import Function
from shardfeed.v1.worker_pb2 import BatchSpec, ReadSpec
from shardfeed.views.base import Branch, View

# First guesses at a row's size, until replies have shown it.
_DECODED_PER_STORED_BYTE = 8
_SHORT_ROW_BYTES = 16


@dataclass(frozen=True)
class FetchedColumn:
    """What one column of a reply holds."""

    name: str
    kind: Field.Kind
    is_array: bool
    dtype: str | None
    """That of its values, if it is known ahead."""
    pad: Pad
    is_json: bool = False
    decoded: bool = False
    """It holds lists of images that the workers have decoded."""
    is_packed: bool = False


@dataclass(frozen=True)
class Fetched:
    """Rows as they came from the workers. The parts have the rows that are not in `bad`, which gives the causes."""

    columns: Sequence[FetchedColumn]
    parts: list[Part]
    ids: Ints
    sources: Ints | None
    bad: dict[int, str]

    def repeating(self, origins: Ints) -> Fetched:
        """Row i becomes a copy of the good row origins[i]. Only a bad row may have another's number there."""
        parts, targets = list(self.parts), np.flatnonzero(origins != np.arange(len(origins)))
        if len(targets):
            owners, within = np.empty((2, len(origins)), np.int64)
            for number, part in enumerate(parts):
                owners[part.places], within[part.places] = number, np.arange(len(part.places))
            owners, within = owners[origins[targets]], within[origins[targets]]
            parts += [parts[n].copies(within[owners == n], targets[owners == n]) for n in np.unique(owners).tolist()]
        bad = {row: cause for row, cause in self.bad.items() if origins[row] == row}
        sources = None if self.sources is None else self.sources[origins]
        return Fetched(self.columns, parts, self.ids[origins], sources, bad)

    def replacing(self, rows: Ints, others: Fetched) -> Fetched:
        """`others` take the places of `rows`, which are all the bad ones, in rising order."""
        ids, sources = self.ids.copy(), None
        ids[rows] = others.ids
        if self.sources is not None and others.sources is not None:
            sources = self.sources.copy()
            sources[rows] = others.sources
        parts = [*self.parts, *(Part(rows[part.places], part.reply, part.data) for part in others.parts)]
        return Fetched(self.columns, parts, ids, sources, {int(rows[row]): cause for row, cause in others.bad.items()})


class Fetcher:
    """Safe for threads. `place` is (rank, world size), and `shared` allows rows to come through shared memory."""

    def __init__(
        self,
        cluster: Cluster,
        view: View,
        spec: BatchSpec,
        *,
        place: tuple[int, int] = (0, 1),
        shared: bool = True,
        timeout: float = DEFAULT_TIMEOUT_SECONDS,
    ) -> None:
        self.view = view
        self.spec = spec
        self.pool = cluster.slots
        self.costs = Costs()
        self._makers = Makers()
        asked = [column for column in (*spec.columns, *spec.others) if column.form != worker_pb2.KEYS]
        self._fields = {column.name: view.fields[column.name] for column in asked if column.name in view.fields}
        self._columns = [
            FetchedColumn(
                column.name,
                schema.kind,
                schema.kind in (Field.ARRAY, Field.IMAGE),
                schema.dtype,
                Pad.of(column, schema),
                schema.kind == Field.TEXT and _is_json(view, column),
                schema.kind == Field.IMAGES and column.form != worker_pb2.ENCODED,
                is_packed=schema.given_as == PACKED,
            )
            for column, schema in zip(spec.columns, column_schemas(spec, self._fields), strict=True)
        ]
        self.functions: list[Function] = []
        """All the sent code that its reads run."""
        self._readers = [self._reader(cluster, branch, place, shared, timeout) for branch in view.branches]
        self.seeded = bool(spec.transforms or self.functions)
        """Whether its rows depend on their seeds."""

    def fetch(
        self,
        positions: Ints,
        stop: threading.Event,
        *,
        seeds: Seeds | None = None,
        windows: Ints | None = None,
        steps: Sequence[int] = (),
    ) -> Fetched:
        """`steps` gives the rows of each step, if they are to be padded."""
        count, mixed = len(positions), self.view.mixed
        if seeds is None and self.functions:
            seeds = mix(0, positions)
        everything = AskedRows(np.arange(count), (), seeds, windows)
        parts: list[Part] = []
        bad: dict[int, str] = {}
        ids = np.empty(count, np.int64)
        sources = np.empty(count, np.int64) if mixed else None
        for found in self.view.resolve(positions):
            taken = slice(None) if found.rows is None else found.rows
            rows = everything[taken]
            ids[taken] = found.ids[0]
            if sources is not None:
                sources[taken] = found.branch
            rows = AskedRows(rows.places, found.ids, rows.seeds, rows.windows)
            given, faults = self._readers[found.branch].read(rows, () if mixed else steps, stop)
            parts += given
            bad |= faults
        return Fetched(self._columns, parts, ids, sources, dict(sorted(bad.items())))

    def _reader(self, cluster: Cluster, branch: Branch, place: tuple[int, int], shared: bool, timeout: float) -> Reader:
        inputs, row_bytes, decoded = [], 0.0, False
        for column in (*self.spec.columns, *self.spec.others):
            field = self._fields.get(column.name, Field())
            is_stored = column.form != worker_pb2.KEYS and column.name in self._fields
            number, name = branch.fields[column.name] if is_stored else (0, "")
            inputs.append(ReadSpec.Input(dataset=number, field=name))
            dataset = branch.datasets[number]
            stored = sum(each.total_bytes for each in dataset.fields if each.name == name) / dataset.count
            decoded |= decodes(column, field)
            scale = _DECODED_PER_STORED_BYTE if decodes(column, field) else 4 if -1 in field.shape else 1
            row_bytes += _SHORT_ROW_BYTES + (column.form != worker_pb2.LENGTHS) * stored * scale
        spec = ReadSpec(datasets=[dataset.id for dataset in branch.datasets], batch=self.spec, inputs=inputs)
        spec = with_objects(spec, branch, self._fields)
        self.functions += [each for each in functions_of(spec.batch.transforms) if each not in self.functions]
        return Reader(
            cluster.connection,
            [cluster.table(dataset, *place) for dataset in branch.datasets],
            spec,
            cluster.slots,
            shared=shared,
            row_bytes=row_bytes,
            decodes=decoded,
            timeout=timeout,
            costs=self.costs,
            makers=self._makers,
        )


def _is_json(view: View, column: worker_pb2.Column) -> bool:
    """Whether the text `null` is a null in every dataset of the view."""
    stored = column.form == worker_pb2.VALUES and column.name in view.fields
    return stored and all(branch.stored(column.name).encoding == "JSON" for branch in view.branches)
