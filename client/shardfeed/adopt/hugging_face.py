"""A `datasets.Dataset` that lies on disk, as its Arrow files and a selection of their rows."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardfeed.arrays import Ints
from shardfeed.items import leaves
from shardfeed.v1.dataset_pb2 import Dataset, Field
from shardfeed.views import subsets
from shardfeed.views.base import View
from shardfeed.views.whole import Whole

# The steps that a table may have gone through, and still hold its file's values under the same names.
_HARMLESS = ("slice", "drop", "select", "replace_schema_metadata")
_GIVEN_AS = {None: leaves.PYTHON, "numpy": leaves.ARRAY, "torch": leaves.TENSOR}


@dataclass(frozen=True)
class _Stretch:
    path: str
    rows: range


def in_place(dataset: Any, register: Callable[[list[str], list[str]], Dataset]) -> View | None:
    """None unless the files hold just what the dataset gives. `register` takes the files and the columns."""
    library = sys.modules.get("datasets")
    if type(dataset) is not getattr(library, "Dataset", None):
        return None
    form = dataset.format
    if form["type"] not in _GIVEN_AS or form["format_kwargs"] or form["output_all_columns"]:
        return None
    columns = list(form["columns"])
    stretches = _stretches(dataset.data, library)
    if not stretches or not all(_is_plain(dataset, name, form["type"], library) for name in columns):
        return None
    stored = Dataset()
    stored.CopyFrom(register(sorted({each.path for each in stretches}), columns))
    fields = {field.name: field for field in stored.fields}
    if fields.keys() != set(columns) or any(field.bad_count for field in stored.fields):
        return None
    for name, field in fields.items():
        if field.kind == Field.ARRAY:
            field.given_as = _GIVEN_AS[form["type"]]
        elif field.kind == Field.IMAGE:
            field.given_as = leaves.PIL + "RGB"
        field.classes[:] = getattr(dataset.features[name], "names", field.classes)
    ids = _ids(stored, stretches)
    if dataset._indices is not None:
        ids = ids[dataset._indices.column(0).to_numpy()]
    whole = Whole(stored)
    return whole if np.array_equal(ids, np.arange(len(whole))) else subsets.select(whole, ids)


def _stretches(table: Any, library: Any) -> list[_Stretch] | None:
    """The rows of files that make up a table, in order."""
    found = []
    for row in table.blocks if isinstance(table, library.table.ConcatenationTable) else [[table]]:
        block = row[0]
        if len(row) > 1 or not isinstance(block, library.table.MemoryMappedTable):
            return None
        rows = range(sys.maxsize)
        for step, arguments, _ in block.replays:
            if step not in _HARMLESS:
                return None
            if step == "slice":
                rows = rows[arguments[0] :]
        found.append(_Stretch(os.path.realpath(block.path), rows[: len(block)]))
    return found


def _is_plain(dataset: Any, name: str, given_as: str | None, library: Any) -> bool:
    """Whether a column is served as the dataset would give it."""
    feature, column = dataset.features[name], dataset.data.column(name)
    if column.null_count:
        return False
    if isinstance(feature, library.Image):
        embedded = not any(chunk.field("bytes").null_count for chunk in column.chunks)
        return embedded and feature.decode and feature.mode in (None, "RGB") and given_as is None
    nested = hasattr(feature, "feature")
    while hasattr(feature, "feature"):
        feature = feature.feature
    if isinstance(feature, library.ClassLabel):
        return True
    dtype = feature.dtype if isinstance(feature, library.Value) else ""
    if dtype in ("string", "large_string"):
        return not nested
    # Its formats turn all integers to int64 and all floats to float32.
    numbers = ("bool", "int", "uint", "float") if given_as is None else ("bool", "int64", "float32")
    return dtype.startswith(numbers)


def _ids(stored: Dataset, stretches: list[_Stretch]) -> Ints:
    """The sample id of each row of the table."""
    starts = np.cumsum([0, *(source.count for source in stored.sources)]).tolist()
    first = {os.path.realpath(source.path): start for source, start in zip(stored.sources, starts, strict=False)}
    return np.concatenate([np.arange(it.rows.start, it.rows.stop) + first[it.path] for it in stretches])
