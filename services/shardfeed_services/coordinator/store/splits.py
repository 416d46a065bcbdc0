"""The ledger of splits, in which data is recognised by its place, its sources or its samples."""

from __future__ import annotations

import os
import posixpath
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from shardfeed.errors import AccessError, NotFoundError
from shardfeed.limits import MAX_READ_WITNESSES
from shardfeed.v1.coordinator_pb2 import SplitRecord
from shardfeed.v1.dataset_pb2 import Dataset
from shardfeed_services.coordinator.store.clock import read_clock
from shardfeed_services.coordinator.store.database import Database
from shardfeed_services.coordinator.store.datasets import Datasets
from shardfeed_services.coordinator.store.naming import Place, list_some
from shardfeed_services.merging import dataset_fingerprint

MAX_RECORDS_OF_ONE_CONTENT = 64

# Unrelated datasets may share a blank image or an empty text, and any number of small values.
_SHARED_WITNESSES = 8
_TELLING_BYTES = 16
_SHARD_TOTAL = re.compile(r"(?<=-of-)[0-9]+")


class Splits:
    """The ledger is in Redis, or else in `folder`, which the short-lived clusters of one user share."""

    def __init__(self, db: Database, datasets: Datasets, folder: Path | None) -> None:
        self._db = db
        self._datasets = datasets
        self._first_format = _Shelf(db, "shardfeed:splits", folder, "v1")  # Place.key -> "count fingerprint"
        self._shelf = _Shelf(db, "shardfeed:splits:v2", folder, "v2")  # "Place.key-fingerprint-id" -> SplitRecord
        self._loaded: dict[str, SplitRecord] = {}  # a record never changes

    def find(self, split: SplitRecord) -> list[SplitRecord]:
        """The earlier splits of what may be some of the same samples, oldest first."""
        dataset, place = self._datasets.get(split.dataset), self._datasets.place(split.dataset)
        sources = {source.fingerprint for source in dataset.sources if source.count}
        read = sum(field.total_bytes for field in dataset.fields if field.name in split.fields)
        contents = {it.content for it in split.witnesses if it.content and read >= _TELLING_BYTES * dataset.count}
        related = [
            record
            for record in (*self._of_first_format(dataset), *self._records())
            if record.place == place.key
            or any(source.fingerprint in sources for source in record.sources)
            or len(contents.intersection(it.content for it in record.witnesses)) >= _SHARED_WITNESSES
        ]
        return sorted(related, key=lambda record: (record.time, record.fingerprint != dataset.fingerprint))

    def add(self, split: SplitRecord) -> None:
        """Remembers a split."""
        dataset, place = self._datasets.get(split.dataset), self._datasets.place(split.dataset)
        if not re.fullmatch("[0-9a-f]{32}", split.id) or not split.by:
            raise ValueError(f"a split has the id {split.id[:40]!r} and by={split.by[:40]!r}; expected both to be set")
        most = MAX_READ_WITNESSES + len(dataset.sources)
        if len(split.witnesses) > most or any(witness.id >= dataset.count for witness in split.witnesses):
            raise ValueError(f"a split's witnesses must be up to {most} of the dataset's {dataset.count} samples")
        prefix = f"{place.key}-{dataset.fingerprint}-"
        if sum(name.startswith(prefix) for name in self._shelf.names()) < MAX_RECORDS_OF_ONE_CONTENT:
            del split.sources[:]
            split.sources.extend(_sources(dataset))
            split.fingerprint, split.count, split.time = dataset.fingerprint, dataset.count, read_clock(self._db).wall
            split.place, split.paths = place.key, list_some(place.resolved)
            self._shelf.add(prefix + split.id, split.SerializeToString())

    def forget(self, place: Place) -> None:
        """Drops the splits that were made at this place."""
        for shelf in (self._first_format, self._shelf):
            for name in shelf.names():
                if name.startswith(place.key):
                    shelf.remove(name)

    def _records(self) -> list[SplitRecord]:
        known = self._loaded
        self._loaded = loaded = {
            name: known.get(name) or SplitRecord.FromString(self._shelf.read(name)) for name in self._shelf.names()
        }
        return list(loaded.values())

    def _of_first_format(self, dataset: Dataset) -> Iterator[SplitRecord]:
        """Such a record lists no sources. They are those of a version that is still known, or else some of these."""
        names = self._first_format.names()
        versions = {}
        for dataset_id in self._datasets.ids() if names else ():
            with suppress(NotFoundError):
                version = self._datasets.get(dataset_id)
                versions[self._datasets.place(dataset_id).key, version.fingerprint] = version
        for name in names:
            if content := self._first_format.read(name).decode():
                count, _, fingerprint = content.partition(" ")
                known = versions.get((name, fingerprint))
                yield SplitRecord(
                    place=name,
                    fingerprint=fingerprint,
                    count=int(count),
                    paths=list_some(list(known.origin.paths)) if known else "",
                    sources=_sources(known) if known else _sources_before_growth(dataset, int(count), fingerprint),
                )


def _sources(dataset: Dataset) -> list[SplitRecord.Source]:
    return [
        SplitRecord.Source(name=posixpath.basename(source.path), fingerprint=source.fingerprint, count=source.count)
        for source in dataset.sources
    ]


def _sources_before_growth(dataset: Dataset, count: int, fingerprint: str) -> list[SplitRecord.Source]:
    """The first or last sources, if they have this fingerprint. An old name is known only if it told their number."""
    ends = np.cumsum([0, *(source.count for source in dataset.sources)])
    for run in (slice(ends.searchsorted(count, "right") - 1), slice(ends.searchsorted(dataset.count - count), None)):
        if dataset_fingerprint(dataset.sources[run]) == fingerprint:
            sources = _sources(dataset)[run]
            for source in sources:
                total = _SHARD_TOTAL.search(source.name)
                if total and int(total[0]) == len(dataset.sources):
                    source.name = _SHARD_TOTAL.sub(str(len(sources)).zfill(len(total[0])), source.name)
                else:
                    source.name = ""
            return sources
    return []


class _Shelf:
    """Named values that are written once: a hash in Redis, or the files of `folder` that have one extension."""

    def __init__(self, db: Database, key: str, folder: Path | None, extension: str) -> None:
        self._db, self._key, self._folder, self._extension = db, key, folder, extension

    def names(self) -> list[str]:
        if not self._folder:
            return [name.decode() for name in self._db.hkeys(self._key)]
        with self._on_disk():
            return [path.stem for path in self._folder.glob(f"*.{self._extension}")]

    def read(self, name: str) -> bytes:
        """Empty if it has just been removed."""
        if not self._folder:
            return self._db.hget(self._key, name) or b""
        with self._on_disk(), suppress(FileNotFoundError):
            return self._file(name).read_bytes()
        return b""

    def add(self, name: str, value: bytes) -> None:
        if not self._folder:
            self._db.hsetnx(self._key, name, value)
            return
        with self._on_disk():
            self._folder.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=self._folder) as draft, suppress(FileExistsError):
                draft.write(value)
                draft.flush()
                os.fsync(draft.fileno())
                os.link(draft.name, self._file(name))  # whole or not at all, and never over another

    def remove(self, name: str) -> None:
        if not self._folder:
            self._db.hdel(self._key, name)
            return
        with self._on_disk():
            self._file(name).unlink(missing_ok=True)

    def _file(self, name: str) -> Path:
        assert self._folder
        return self._folder / f"{name}.{self._extension}"

    @contextmanager
    def _on_disk(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise AccessError(f"splits cannot be recorded under {self._folder}: {error.strerror}") from None
