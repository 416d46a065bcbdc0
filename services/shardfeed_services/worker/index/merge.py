"""Joins the indexes of the sources that a worker holds, so that a read costs the same for one source or thousands."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from shardfeed.v1 import dataset_pb2 as pb
from shardfeed_services.worker.index.columns import ColumnWriter, Manifest, Run, StringsWriter, Tables
from shardfeed_services.worker.index.fields import BAD
from shardfeed_services.worker.index.files import FilesWriter
from shardfeed_services.worker.index.source_index import SourceIndex
from shardfeed_services.worker.storage.base import File


def merge(dataset: pb.Dataset, held: Iterable[tuple[int, SourceIndex]], folder: Path) -> Manifest:
    """Writes the merged index of (position in the dataset, index) pairs, which it takes one at a time and in order.

    Its rows are the held samples, end to end. File i, for each field i, gathers the sources' small stored values.
    The sources' own files follow, and with them their large blobs, which are named by their index's key.
    """
    tables = Tables(folder)
    fields = [_Field(field, number, tables) for number, field in enumerate(dataset.fields)]
    files, keys = FilesWriter(tables), StringsWriter(tables)
    sources, borrowed = [], []
    row = 0
    for position, index in held:
        first_file = len(fields) + len(files)
        files.copy(index.copy.files)
        blobs = {}
        for number, part in enumerate(index.entry.manifest["owned"]):
            if isinstance(part, str):
                blobs[~number] = len(fields) + files.add("", "", File("", 0))
                borrowed.append([blobs[~number], index.entry.key, part, *index.entry.manifest["parts"][part]])
        witnesses = [first_file + number for number in index.entry.manifest["witnesses"]]
        sources.append([position, row, first_file, keys.rows if len(index.keys) else -1, witnesses])
        if index.source.count:
            keys.copy(index.keys)
            for field in fields:
                field.add(index, row, first_file, blobs)
        row += index.source.count
    return {
        "sources": sources,
        "borrowed": borrowed,
        "fields": {field.name: field.finish() for field in fields},
        "keys": keys.finish(),
        "files": files.finish(),
        "tables": tables.blob.finish(),
    }


class _Field:
    def __init__(self, field: pb.Field, number: int, tables: Tables) -> None:
        self.name = field.name
        self._number = number
        self._values = tables.new_blob()
        self._files, self._offsets, self._sizes, self._bad_rows = (ColumnWriter(tables) for _ in range(4))
        self._dims = {axis: ColumnWriter(tables) for axis, length in enumerate(field.shape) if length == -1}
        self._causes = StringsWriter(tables)

    def add(self, index: SourceIndex, first_row: int, first_file: int, blobs: dict[int, int]) -> None:
        if self.name not in index.entry.manifest["fields"]:
            self._add_missing(index.source.count, first_row)
            return
        columns = index.field(self.name)
        self._sizes.copy(columns.sizes)
        for axis, column in self._dims.items():
            column.copy(columns.dims[axis])
        self._bad_rows.copy(columns.bad_rows, first_row)
        self._causes.copy(columns.causes)

        values_file, shift = index.values_file(self.name), 0
        if values_file not in blobs:
            blobs, shift = {**blobs, values_file: self._number}, self._values.size
            self._values.write(index.entry.manifest["owned"][~values_file])
        piece = next(columns.files.pieces())
        if isinstance(piece, Run) and piece.rows == index.source.count and not piece.step:
            self._files.extend(Run(piece.rows, blobs.get(piece.first, first_file + piece.first), 0))
            self._offsets.copy(columns.offsets, shift if piece.first == values_file else 0)
            return
        renumbered = np.array([blobs.get(~own, 0) for own in range(-min(blobs))])
        for rows in Run(index.source.count, 0, 1).chunks():
            files = columns.files.take(rows)
            self._files.extend(np.where(files < 0, renumbered.take(~files, mode="clip"), files + first_file))
            self._offsets.extend(columns.offsets.take(rows) + shift * (files == values_file))

    def _add_missing(self, count: int, first_row: int) -> None:
        self._files.extend(Run(count, self._number, 0))
        self._sizes.extend(Run(count, BAD, 0))
        for column in (self._offsets, *self._dims.values()):
            column.extend(Run(count, 0, 0))
        self._bad_rows.add(first_row)
        self._causes.add(b"no sample of its source has this field")

    def finish(self) -> Manifest:
        self._values.spill(b"\0")  # an empty file could not be mapped
        return {
            "values": self._values.finish(),
            "columns": [each.finish() for each in (self._files, self._offsets, self._sizes, *self._dims.values())],
            "bad_rows": self._bad_rows.finish(),
            "causes": self._causes.finish(),
        }
