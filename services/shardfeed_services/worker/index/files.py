"""The record of all that a scan looked at, by which any later change is noticed."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable, Iterator

from shardfeed.arrays import Array, Ints
from shardfeed_services.worker.index.columns import Column, ColumnWriter, Manifest, Strings, StringsWriter, Tables
from shardfeed_services.worker.storage.base import File


class FilesWriter:
    """Takes the records of files. Names are kept relative to a base folder, since millions can share it."""

    def __init__(self, tables: Tables) -> None:
        self._names, self._targets, self._versions = (StringsWriter(tables) for _ in range(3))
        self._sizes = ColumnWriter(tables)

    def __len__(self) -> int:
        return self._names.rows

    def add(self, base: str, path: str, file: File) -> int:
        """Records what was found at `path`, and gives its number. `base` ends with a separator."""
        self._names.add(os.fsencode(path.removeprefix(base)))
        self._targets.add(b"" if file.path == path else os.fsencode(file.path))
        self._sizes.add(file.size)
        self._versions.add(file.version)
        return len(self) - 1

    def copy(self, files: Files) -> None:
        """Appends all the records of another index."""
        self._names.copy(files.names)
        self._targets.copy(files.targets)
        self._sizes.copy(files.sizes)
        self._versions.copy(files.versions)

    def finish(self) -> Manifest:
        """Stores it, and says how `Files` can find it."""
        strings = {"names": self._names, "targets": self._targets, "versions": self._versions}
        return {"sizes": self._sizes.finish()} | {name: column.finish() for name, column in strings.items()}


class Files:
    """The stored records of files."""

    def __init__(self, manifest: Manifest, tables: Array) -> None:
        self.names = Strings(manifest["names"], tables)
        self.targets = Strings(manifest["targets"], tables)
        self.sizes = Column(manifest["sizes"], tables)
        self.versions = Strings(manifest["versions"], tables)

    def __len__(self) -> int:
        return len(self.names)

    def entry(self, base: str, number: int) -> tuple[str, File]:
        """One record, with the path by which the scan named it."""
        return _record(base, self.names[number], self.targets[number], self.sizes[number], self.versions[number])

    def get(self, base: str, number: int) -> File:
        """One record."""
        return self.entry(base, number)[1]

    def take(self, bases: Iterable[str], numbers: Ints) -> list[File]:
        """Many records, each with its own base."""
        names, targets, versions = (each.take(numbers) for each in (self.names, self.targets, self.versions))
        return [file for _, file in map(_record, bases, names, targets, self.sizes.take(numbers).tolist(), versions)]

    def walk(self, base: str) -> Iterator[tuple[str, File]]:
        """Every record, with the path by which the scan named it."""
        return map(functools.partial(_record, base), self.names, self.targets, self.sizes, self.versions)


def _record(base: str, name: bytes, target: bytes, size: int, version: bytes) -> tuple[str, File]:
    path = os.path.join(base, os.fsdecode(name))
    return path, File(os.fsdecode(target) or path, size, version)
