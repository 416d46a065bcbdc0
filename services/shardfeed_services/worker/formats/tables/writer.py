"""Turns a table's record batches into fields. Only a scan imports it, since pyarrow is slow to load."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa

from shardfeed.arrays import Ints
from shardfeed.errors import DataError
from shardfeed.schema.nulls import NULL
from shardfeed.v1 import dataset_pb2 as pb
from shardfeed_services.worker.formats.tables import arrays
from shardfeed_services.worker.formats.tables.columns import Block, Column, column_for, holds_files, item
from shardfeed_services.worker.formats.tables.named_files import NamedFiles, field_for_paths
from shardfeed_services.worker.formats.tables.options import TableOptions, template_parts
from shardfeed_services.worker.formats.tables.partitions import partitions_of
from shardfeed_services.worker.index.writer import IndexWriter

_BLOCK_ROWS = 16384
_PANDAS_INDEX = re.compile(r"__index_level_\d+__|Unnamed: 0")


class TableWriter:
    """Writes the table at `path`, and applies all of `TableOptions`. Every batch must have the same schema.

        with TableWriter(path, options, out) as table:
            for batch in batches:
                table.add(batch)

    A batch may hold all the columns, or only `options.needed(...)`. A format that is written as text names its
    `escapes`, and its text is then hashed as it is added.
    """

    def __init__(self, path: Path, options: TableOptions, out: IndexWriter, escapes: int | None = None) -> None:
        self._path, self._options, self._out, self._escapes = path, options, out, escapes
        self._partitions = partitions_of(path)
        self._fill = {name: _whole(value) for name, value in options.fill.items()}
        self._served: list[str] | None = None
        self._absent: list[str] = []
        self._rows = 0
        self._features: Any = None
        self._columns: dict[str, Column] = {}
        self._files: dict[str, NamedFiles] = {}

    def add(
        self,
        batch: Any,
        *,
        bad: Mapping[int, str] | None = None,
        file: int = 0,
        offsets: Mapping[str, Ints] | None = None,
        escaped_sizes: Mapping[str, Ints] | None = None,
        mapping: Any = None,
    ) -> None:
        """Appends a batch's rows. Those in `bad` are bad in every field, for the causes given, whatever they hold.

        Values that lie as they are in the file numbered `file` are served from there. Either `offsets` says where:
        by the name of a field of text or bytes, an offset for each row, or -1 for a value that has to be stored. Or
        `mapping` is the whole file as a pyarrow buffer, into which the batch points. If text lies there with
        escapes, `escaped_sizes` has the room that each value takes, and all must have an offset.
        """
        for start in range(0, batch.num_rows, _BLOCK_ROWS):
            rows = batch.slice(start, _BLOCK_ROWS)
            columns = dict(zip(rows.schema.names, map(self._decoded, rows.columns), strict=True))
            first = self._served is None
            if first:
                self._begin(batch.schema, columns)
            causes = {row - start: cause for row, cause in (bad or {}).items() if 0 <= row - start < len(rows)}
            for name, column, feature in self._leaves_of(columns, len(rows)):
                field = f"{name}.path" if name in self._files else name
                if first:
                    self._declare(field, column.type, feature)
                if field in self._columns:
                    places = (
                        it[name][start : start + len(rows)] if it and name in it else None
                        for it in (offsets, escaped_sizes)
                    )
                    self._columns[field].add(column, Block(causes, file, mapping, self._escapes, *places))
            self._add_files(columns, len(rows), causes)
            self._rows += len(rows)

    def close(self) -> None:
        """Completes the fields."""
        for column in self._columns.values():
            column.close()
        for files in self._files.values():
            files.close()
        if self._rows and not self._out.fields:  # it has only nulls and partitions, and only a field counts samples
            self._out.field(pb.Field(name="", kind=pb.Field.BYTES, hidden=True)).bad(NULL, self._rows)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if kind is None:
            self.close()

    def _begin(self, schema: Any, columns: dict[str, Any]) -> None:
        options, out = self._options, self._out
        if len(columns) < len(schema.names):
            raise DataError(f"{self._path} has two columns of one name among {schema.names}; rename one")
        options.needed(schema.names, self._path)
        self._features = item(item(json.loads((schema.metadata or {}).get(b"huggingface", b"{}")), "info"), "features")
        stacked = {name for names in options.stack.values() for name in names}
        chosen = [name for name in columns if name not in stacked] if options.columns is None else options.columns
        self._served = [name for name in chosen if name in columns]
        if clash := sorted(options.stack.keys() & {*self._served, *(options.files or ())}):
            raise ValueError(f"stack makes {clash}, which {self._path} has already; choose another name")
        for name, (folder, value) in self._partitions.items():
            if name not in columns and (options.columns is None or name in options.columns):
                value = str(self._fill[name]) if value is None and name in self._fill else value
                asked = name in (options.columns or ())
                out.partitions.append(pb.Partition(name=name, folder="" if asked else folder, value=value))
        templates = {name: template_parts(each) for name, each in sorted((options.files or {}).items())}
        # A table that holds its files has paths only to say where they came from.
        if options.files is None and not any(holds_files(arrays.innermost(it.type)[0]) for it in columns.values()):
            for name in (name for name in self._served if name not in options.as_json):
                if field := field_for_paths(name, columns[name], [*columns, *templates], self._path.parent, out):
                    templates[field] = [("", name, "")]
                    out.note(f"the files that the column {name!r} names are served as {field!r}")
        self._files = {name: NamedFiles(name, each, self._path.parent, out) for name, each in templates.items()}
        others = {*self._partitions, *options.stack, *templates, *(f"{name}.path" for name in templates)}
        self._absent = [name for name in sorted(self._fill.keys() - others) if self._is_absent(name, columns)]

    def _declare(self, name: str, kind: Any, feature: Any) -> None:
        as_json = name in self._options.as_json
        if pa.types.is_null(kind) and not as_json:
            self._out.null_fields.append(name)
            return
        self._columns[name] = column = column_for(name, kind, feature, self._fill.get(name), as_json, self._out)
        column.writer.field.only_fill = name in self._absent
        column.writer.field.hidden = self._options.columns is None and bool(_PANDAS_INDEX.fullmatch(name))

    def _leaves_of(self, columns: dict[str, Any], rows: int) -> Iterator[tuple[str, Any, Any]]:
        for name in self._served or ():
            column = columns[name]
            if name in self._files and arrays.is_embedded_file(column.type):
                column = arrays.members_of(column)["path"]
            yield from self._leaves(name, column, item(self._features, name))
        for name, names in sorted(self._options.stack.items()):
            yield name, self._stacked(name, names, columns), None
        for name in self._absent:
            yield name, self._typed(name, pa.nulls(rows)), None

    def _leaves(self, name: str, column: Any, feature: Any) -> Iterator[tuple[str, Any, Any]]:
        """A struct gives a field for each member."""
        if name in self._options.as_json or not pa.types.is_struct(column.type) or holds_files(column.type):
            yield name, self._typed(name, column), feature
            return
        for member, values in arrays.members_of(column).items():
            yield from self._leaves(f"{name}.{member}", self._decoded(values), item(feature, member))

    def _typed(self, name: str, column: Any) -> Any:
        """A column of no type takes that of its fill."""
        if pa.types.is_null(column.type) and self._fill.get(name) is not None:
            return pa.repeat(self._fill[name], len(column))
        return column

    def _decoded(self, column: Any) -> Any:
        if isinstance(column, pa.DictionaryArray):
            self._out.expect(len(column) * column.dictionary.nbytes // max(len(column.dictionary), 1))
            column = column.dictionary_decode()
        if isinstance(column, pa.ExtensionArray) and not isinstance(column, pa.FixedShapeTensorArray):
            column = column.storage
        return column

    def _is_absent(self, name: str, columns: dict[str, Any]) -> bool:
        """Whether a field would be served if this file had it. Other files of the dataset may."""
        wanted = self._options.columns is None or name.startswith(tuple(f"{each}." for each in self._options.columns))
        return wanted and self._look_up(name, columns) is None

    def _look_up(self, name: str, columns: dict[str, Any]) -> Any:
        """A column, or a member of one, or None."""
        for outer, column in columns.items() if name not in columns else ():
            if name.startswith(f"{outer}.") and (members := arrays.members_of(column)):
                return self._look_up(name, {f"{outer}.{member}": self._decoded(it) for member, it in members.items()})
        return columns.get(name)

    def _find(self, name: str, columns: dict[str, Any]) -> Any:
        if (column := self._look_up(name, columns)) is None:
            raise ValueError(f"{self._path} holds no column {name!r}; choose among {list(columns)[:100]}")
        return column

    def _stacked(self, field: str, names: tuple[str, ...], columns: dict[str, Any]) -> Any:
        parts = [self._typed(name, self._find(name, columns)) for name in names]
        for name, part in zip(names, parts, strict=True):
            if not (arrays.dtype_of(part.type) or pa.types.is_null(part.type)):
                raise ValueError(f"stack names {name!r}, which is {part.type} in {self._path}; expected numbers")
        if not parts:
            raise ValueError(f"stack has no columns for {field!r}; expected at least one")
        dtype = np.result_type(*({arrays.dtype_of(part.type) for part in parts} - {""} or {"int64"}))
        values, nulls = np.zeros((len(parts[0]), len(parts)), dtype), np.zeros((len(parts[0]), len(parts)), np.bool_)
        for at, (name, part) in enumerate(zip(names, parts, strict=True)):
            if pa.types.is_null(part.type):
                nulls[:, at] = True
                continue
            fill = self._fill.get(name)
            if fill is not None and not arrays.can_fill(dtype.name, fill):
                raise ValueError(f"fill has {fill!r} for {name!r}, which is stacked as {dtype}; expected such a number")
            values[:, at] = arrays.numbers_of(part)
            if part.null_count and fill is None:
                nulls[:, at] = arrays.nulls_of(part)
            elif part.null_count:
                values[arrays.nulls_of(part), at] = fill
        return pa.FixedSizeListArray.from_arrays(pa.array(values.ravel(), mask=nulls.ravel()), len(parts))

    def _add_files(self, columns: dict[str, Any], rows: int, bad: Mapping[int, str]) -> None:
        def values_of(name: str) -> list[Any]:
            if name in self._partitions and name not in columns:
                return [self._partitions[name][1]] * rows
            fill = self._fill.get(name)
            return [fill if value in (None, "") else value for value in self._find(name, columns).to_pylist()]

        for files in self._files.values():
            files.add(values_of, rows, bad)


def _whole(value: Any) -> Any:
    """Whole numbers arrive as floats."""
    if isinstance(value, list):
        return list(map(_whole, value))
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**63 else value
