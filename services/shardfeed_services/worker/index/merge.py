"""Joins the indexes of the sources that a worker holds, so that a read costs the same for one source or thousands."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from shardfeed.schema.image_names import joined_across
from shardfeed.schema.nulls import NULL
from shardfeed.v1 import dataset_pb2 as pb
from shardfeed_services.merging import form_of, is_empty, is_null_in, is_vacant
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
    joined = joined_across(dataset.sources)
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
            stored = {joined.get(each.name, each.name): each for each in index.source.fields}
            for field in fields:
                if (own := stored.get(field.name)) is None:
                    field.add_absent(dataset.sources[position], row)
                elif field.takes(own, index.source.count):
                    field.add(index, own, row, first_file, blobs)
                else:
                    field.add_blank(index, own, row)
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
        self._field = field
        self._dtypes = [[0, field.dtype]]
        self._number = number
        self._values = tables.new_blob()
        self._files, self._offsets, self._sizes, self._bad_rows = (ColumnWriter(tables) for _ in range(4))
        self._dims = {axis: ColumnWriter(tables) for axis, length in enumerate(field.shape) if length == -1}
        self._causes = StringsWriter(tables)

    def takes(self, own: pb.Field, count: int) -> bool:
        """Whether a source's values are of the dataset's form. If not, they are all bad, null or empty lists."""
        blank = is_vacant(own, count) or is_empty(own)
        return not blank or form_of(own) == form_of(self._field)

    def add(self, index: SourceIndex, own: pb.Field, first_row: int, first_file: int, blobs: dict[int, int]) -> None:
        self._note_dtype(first_row, own.dtype if own.total_bytes else self._field.dtype)
        columns = index.field(own.name)
        self._sizes.copy(columns.sizes)
        for axis, column in self._dims.items():
            column.copy(columns.dims[axis])
        self._bad_rows.copy(columns.bad_rows, first_row)
        self._causes.copy(columns.causes)

        values_file, shift = index.values_file(own.name), 0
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

    def add_absent(self, source: pb.Source, first_row: int) -> None:
        """A source that does not store the field: it is a partition there, or null, or missing."""
        partition = next((each for each in source.partitions if each.name == self.name), None)
        if partition is not None and partition.HasField("value"):
            value, dtype = partition.value, self._field.dtype
            data = np.array(int(value), dtype).tobytes() if dtype else value.encode()
            self._note_dtype(first_row, dtype)
            self._sizes.extend(Run(source.count, len(data), 0))
            self._add_constant(source.count, data)
            return
        self._sizes.extend(Run(source.count, BAD, 0))
        self._add_constant(source.count, b"")
        is_null = partition is not None or is_null_in(source, self.name)
        self._bad_rows.add(first_row)
        self._causes.add(NULL.encode() if is_null else b"no sample of its source has this field")

    def add_blank(self, index: SourceIndex, own: pb.Field, first_row: int) -> None:
        """A source whose samples say nothing of the field's type. Each list becomes the dataset's own empty one."""
        columns, count = index.field(own.name), index.source.count
        empty = b"" if self._field.kind == pb.Field.ARRAY else b"[]"
        starts, last = np.fromiter(columns.bad_rows, np.int64), -2
        for rows in Run(count, 0, 1).chunks():
            sizes = columns.sizes.take(rows)
            nulls = (sizes == len("null")) & bool(own.json_nulls)
            self._sizes.extend(np.where(nulls | (sizes < 0), BAD, len(empty)))
            faulty = rows[nulls | (sizes < 0)]
            causes = np.where(nulls[faulty - rows[0]], -1, np.searchsorted(starts, faulty, "right") - 1)
            for at in np.flatnonzero(np.diff(causes, prepend=last)).tolist():
                last = int(causes[at])
                self._bad_rows.add(first_row + int(faulty[at]))
                self._causes.add(NULL.encode() if last < 0 else columns.causes[last])
        self._add_constant(count, empty)

    def _add_constant(self, count: int, data: bytes) -> None:
        self._files.extend(Run(count, self._number, 0))
        self._offsets.extend(Run(count, self._values.size, 0))
        self._values.write(data)
        for column in self._dims.values():
            column.extend(Run(count, 0, 0))

    def _note_dtype(self, first_row: int, dtype: str) -> None:
        """Values stay where they lie, in their own dtype, and are widened as they are read."""
        if dtype != self._dtypes[-1][1]:
            self._dtypes.append([first_row, dtype])

    def finish(self) -> Manifest:
        self._values.spill(b"\0")  # an empty file could not be mapped
        return {
            "values": self._values.finish(),
            "dtypes": self._dtypes if len(self._dtypes) > 1 else [],
            "columns": [each.finish() for each in (self._files, self._offsets, self._sizes, *self._dims.values())],
            "bad_rows": self._bad_rows.finish(),
            "causes": self._causes.finish(),
        }
