"""A dataset's index on one worker: all that the read path knows of it."""

from __future__ import annotations

import os
from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardfeed.arrays import Array, Bools, Ints
from shardfeed.errors import UnavailableError
from shardfeed.schema.nulls import NULL
from shardfeed.v1 import dataset_pb2 as pb
from shardfeed_services.worker.index.columns import Strings
from shardfeed_services.worker.index.entries import Entry
from shardfeed_services.worker.index.escapes import escapes_of
from shardfeed_services.worker.index.files import Files
from shardfeed_services.worker.index.guard import FileGuard, OwnPart
from shardfeed_services.worker.index.inputs import base_of
from shardfeed_services.worker.index.source_index import FieldColumns
from shardfeed_services.worker.storage.base import File
from shardfeed_services.worker.storage.roots import Roots

# Added to the id of a sample that is not held, it leaves a negative row.
_NOT_HELD = -(1 << 62)


class Locations(NamedTuple):
    """Where some samples' values lie. A bad sample has size -1, and 0 for each dimension that varies."""

    files: NDArray[np.int32]
    offsets: Ints
    sizes: Ints
    shapes: Ints | None
    """Samples x dimensions; None unless the field's shape has a -1."""


class Index:
    """Read-only and safe for threads. It holds one mapping at most, however many sources and files there are.

    Ids are the dataset's. One out of range is a ValueError, and one in a source that is not held an UnavailableError.
    ARRAY values are little-endian and in C order, and may be unaligned.

    `folders` has the parts of each source's index, by its key. `digest` gives the hash that a file had, by its
    source's position and its number there. `damaged` is told when the index has to be opened or made again.
    """

    def __init__(
        self,
        dataset: pb.Dataset,
        merged: Entry,
        folders: Mapping[str, Path],
        roots: Roots,
        digest: Callable[[int, int], bytes | None],
        damaged: Callable[[OwnPart | None], None],
    ) -> None:
        self.dataset = dataset
        manifest, tables = merged.manifest, merged.tables
        self._tables_file = merged.tables_file
        self._count = dataset.count
        self._fields = {name: FieldColumns(each, tables) for name, each in manifest["fields"].items()}
        self._shapes = {field.name: tuple(field.shape) for field in dataset.fields}
        self._dtypes = {
            name: (np.array([row for row, _ in runs]), np.array([dtype for _, dtype in runs]))
            for name, each in manifest["fields"].items()
            if (runs := each.get("dtypes"))
        }
        self._escaped = {
            field.name: np.array(
                [sum(escapes_of(it) for it in each.fields if it.name == field.name) for each in dataset.sources],
                np.uint8,
            )
            for field in dataset.fields
            if field.escaped
        }
        self._cause_rows: dict[str, Ints] = {}
        self._keys = Strings(manifest["keys"], tables)
        self._files = Files(manifest["files"], tables)
        names = [each["values"] for each in manifest["fields"].values()]
        parts = {
            at: OwnPart(merged.key, merged.folder, name, *manifest["parts"][name]) for at, name in enumerate(names)
        }
        parts |= {number: OwnPart(key, folders[key], *rest) for number, key, *rest in manifest["borrowed"]}
        self._first_recorded = len(names)
        self.file_count = len(names) + len(self._files)

        counts = np.array([source.count for source in dataset.sources], np.int64)
        self._ends = counts.cumsum()
        self._starts = self._ends - counts
        self._shifts = np.full(len(counts), _NOT_HELD)
        self._first_keys = np.full(len(counts), -1)
        self._held: list[int] = []
        self._first_files: list[int] = []
        self._witnesses: dict[int, list[int]] = {}
        for position, first_row, first_file, first_key, witnesses in manifest["sources"]:
            self._shifts[position] = first_row - self._starts[position]
            self._first_keys[position] = first_key
            self._held.append(position)
            self._first_files.append(first_file)
            if witnesses:
                self._witnesses[position] = witnesses
        self._holds_all = len(self._held) == len(counts)
        held, firsts = self._held, self._first_files

        def digest_by_number(number: int) -> bytes | None:
            at = bisect_right(firsts, number) - 1
            return digest(held[at], number - firsts[at])

        self.guard = FileGuard(roots, parts, digest_by_number, damaged)

    def check_tables(self) -> None:
        """Raises if the index's own file has changed under it."""
        if self._tables_file:
            self.guard.check_tables(self._tables_file)

    def check_held(self, ids: Ints) -> None:
        """Raises unless all these samples can be read here."""
        self._rows(ids)

    def locate(self, field: str, ids: Ints) -> Locations:
        """Where a field of these samples lies."""
        columns = self._columns(field)
        rows = self._rows(ids)
        shapes = None
        if columns.dims:
            shapes = np.empty((len(rows), len(self._shapes[field])), np.int64)
            varying = iter(columns.dims)
            for axis, length in enumerate(self._shapes[field]):
                shapes[:, axis] = next(varying).take(rows) if length == -1 else length
        return Locations(
            columns.files.take(rows, np.int32), columns.offsets.take(rows), columns.sizes.take(rows), shapes
        )

    def keys(self, ids: Ints) -> list[str]:
        """The samples' own keys, or else "FILE NAME:RECORD NUMBER". Bytes that are not UTF-8 are escaped."""
        self._rows(ids)
        sources = self._ends.searchsorted(ids, "right")
        records, first_keys = ids - self._starts[sources], self._first_keys[sources]
        keyed = first_keys >= 0
        own = iter(self._keys.take((first_keys + records)[keyed]))
        names = {each: os.path.basename(self.dataset.sources[each].path) for each in set(sources[~keyed].tolist())}
        return [
            f"{names[source]}:{record}" if source in names else next(own).decode(errors="backslashreplace")
            for source, record in zip(sources.tolist(), records.tolist(), strict=True)
        ]

    def cause(self, field: str, id: int) -> str:
        """Why a sample's size is -1."""
        columns = self._columns(field)
        row = int(self._rows(np.array([id]))[0])
        return columns.causes[bisect_right(columns.bad_rows, row) - 1].decode() if columns.sizes[row] < 0 else ""

    def nulls(self, field: str, ids: Ints) -> Bools:
        """Which of these samples, all of size -1, are null."""
        columns = self._columns(field)
        if field not in self._cause_rows:
            self._cause_rows[field] = columns.bad_rows.take(np.arange(len(columns.bad_rows)))
        numbers, which = np.unique(self._cause_rows[field].searchsorted(self._rows(ids), "right"), return_inverse=True)
        return np.array([cause == NULL.encode() for cause in columns.causes.take(numbers - 1)])[which]

    def dtypes(self, field: str, ids: Ints) -> NDArray[np.str_] | None:
        """The dtype in which each sample is stored, or None if all the field's are in its own."""
        if field not in self._dtypes:
            return None
        starts, dtypes = self._dtypes[field]
        return dtypes[starts.searchsorted(self._rows(ids), "right") - 1]

    def escapes(self, field: str, ids: Ints) -> Array | None:
        """How each sample is escaped in its file, or None if none of the field's is."""
        return self._escaped[field][self._ends.searchsorted(ids, "right")] if field in self._escaped else None

    def source_path(self, id: int) -> str:
        """The path of the source that holds a sample."""
        return str(self.dataset.sources[int(self._ends.searchsorted(id, "right"))].path)

    def files(self, numbers: Ints) -> list[File]:
        """Files that `locate` named, in rising order, each in the last version that was known to be sound."""
        listed, known = numbers.tolist(), self.guard.known
        recorded = numbers[numbers.searchsorted(self._first_recorded) :]
        if len(recorded) <= 1:  # the usual request, which has no use for arrays
            return list(map(self.file, listed))
        held = (np.searchsorted(self._first_files, recorded, "right") - 1).tolist()
        bases = {each: self._base(each) for each in set(held)}
        found = self._files.take(map(bases.__getitem__, held), recorded - self._first_recorded)
        own = len(listed) - len(found)
        return [*map(known.__getitem__, listed[:own]), *map(known.get, listed[own:], found)]

    def file(self, number: int) -> File:
        """One of `files`."""
        return self.guard.known.get(number := int(number)) or self._files.get(
            self._base(bisect_right(self._first_files, number) - 1), number - self._first_recorded
        )

    def witnesses(self, ids: Ints) -> Iterable[int]:
        """The numbers of files, besides the located ones, whose change makes these samples stale."""
        if not self._witnesses:
            return ()
        sources = [0] if len(self._ends) == 1 else np.unique(self._ends.searchsorted(ids, "right")).tolist()
        return [number for source in sources for number in self._witnesses.get(source, ())]

    def _base(self, held: int) -> str:
        return base_of(self.dataset.sources[self._held[held]].path)

    def _columns(self, field: str) -> FieldColumns:
        if field not in self._fields:
            raise ValueError(f"{self.dataset.name} has no field {field!r}; it has {', '.join(self._fields)}")
        return self._fields[field]

    def _rows(self, ids: Ints) -> Ints:
        ids = np.asarray(ids, np.int64)
        if not len(ids):
            return ids
        if ids.view(np.uint64).max() >= self._count:  # unsigned, a negative id is a huge one
            wrong = ids[ids.view(np.uint64).argmax()]
            raise ValueError(f"{self.dataset.name} has no sample {wrong}; its ids run from 0 to {self._count - 1}")
        if self._holds_all:
            return ids
        rows: Ints = ids + self._shifts.take(self._ends.searchsorted(ids, "right"))
        if rows.min() < 0:
            lacking = self.source_path(int(ids[rows.argmin()]))
            raise UnavailableError(f"this worker cannot read {lacking} as it was registered in {self.dataset.name}")
        return rows
