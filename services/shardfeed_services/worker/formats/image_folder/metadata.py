"""An image folder as Hugging Face lays it out: a table whose `file_name` names the image of each row."""

from __future__ import annotations

import posixpath
from array import array
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from shardfeed.errors import DataError
from shardfeed.v1 import dataset_pb2 as pb
from shardfeed_services.worker.formats.image_folder.tree import add_image
from shardfeed_services.worker.formats.text.csv_format import CsvOptions
from shardfeed_services.worker.formats.text.sidecar import read_batches
from shardfeed_services.worker.index.writer import IndexWriter

_NAME = "file_name"


class Metadata:
    """The rows of the tables at these paths within `root`. False if they name no images."""

    def __init__(self, root: Path, tables: Sequence[str], options: CsvOptions, out: IndexWriter) -> None:
        self._options = options
        self._root, self._out, self._path = root, out, root / tables[0]
        if len({posixpath.dirname(name) for name in tables}) < len(tables):
            raise DataError(f"{root} has several metadata files in one folder, among {list(tables[:5])}; keep one")
        batches = self._read(tables[0]) if len(tables) == 1 else self._joined(tables)
        first = next(batches, None)
        self._batches: Iterator[Any] = chain([first], batches)
        self.columns: list[str] = [] if first is None else first.schema.names
        self._images = {name: name.removesuffix(_NAME)[:-1] or "image" for name in self.columns if _names_files(name)}
        self._listed = array("q")

    def __bool__(self) -> bool:
        return bool(self._images)

    def add(self) -> Iterator[list[str]]:
        """Writes the images and the other columns. Yields the keys of each batch."""
        from shardfeed_services.worker.formats.tables.writer import TableWriter

        out = self._out
        # Upright as in `datasets`: boxes and points in the metadata refer to the picture as it is shown.
        images = {
            name: out.field(pb.Field(name=field, kind=pb.Field.IMAGE, upright=True))
            for name, field in self._images.items()
        }
        rest = [name for name in self.columns if name not in images]
        names = [f"metadata.{name}" if name in out.fields else name for name in rest]
        with TableWriter(self._root / self._path.name, self._options, out) as table:
            for batch in self._batches:
                paths = {name: batch[name].to_pylist() for name in images}
                for name, image in images.items():
                    for path in paths[name]:
                        add_image(image, found := out.file(f"{self._root}/{path}") if path else None)
                        self._listed.extend([hash(path)] if found else [])
                        out.progress(image.count)
                if rest:
                    table.add(batch.select(rest).rename_columns(names))
                yield [path or "" for path in next(iter(paths.values()))]
        if not self._listed:
            raise DataError(f"{self._path}: none of the files that it names is there; they are relative to its folder")

    def listed(self) -> int:
        """How many different files the rows have named."""
        return len(np.unique(self._listed))

    def _read(self, table: str) -> Iterator[Any]:
        """With each path made relative to the root."""
        import pyarrow as pa

        folder = posixpath.dirname(table)
        for batch in _batches(self._root / table, self._options, self._out):
            columns = dict(zip(batch.schema.names, batch.columns, strict=True))
            for name in filter(_names_files, columns):
                paths = (each and str(each).replace("\\", "/") for each in columns[name].to_pylist())
                within = [posixpath.normpath(f"./{folder}/{each}") if each else None for each in paths]
                columns[name] = pa.array(within, pa.string())
            yield pa.RecordBatch.from_pydict(columns, metadata=batch.schema.metadata)

    def _joined(self, tables: Sequence[str]) -> Iterator[Any]:
        import pyarrow as pa

        parts = [pa.Table.from_batches([batch]) for table in tables for batch in self._read(table)]
        try:
            yield from pa.concat_tables(parts, promote_options="permissive").to_batches() if parts else ()
        except pa.ArrowException as error:
            raise DataError(f"the metadata files in {self._root} disagree ({error}); make their types equal") from None


def _names_files(column: str) -> bool:
    return column == _NAME or column.endswith(f"_{_NAME}")


def _batches(path: Path, options: CsvOptions, out: IndexWriter) -> Iterator[Any]:
    if path.suffix != ".parquet":
        yield from read_batches(path, options, out)
        return
    import pyarrow.parquet as pq

    with out.open(path) as file:
        yield from pq.ParquetFile(file.stream).iter_batches(4096)
