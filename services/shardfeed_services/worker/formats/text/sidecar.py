"""Reads a small table that describes other data, such as an image folder's metadata."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path
from typing import Any

from shardfeed.errors import DataError
from shardfeed_services.worker.formats.tables.options import TableOptions
from shardfeed_services.worker.formats.text.blocks import pieces
from shardfeed_services.worker.formats.text.csv_format import SUFFIXES, CsvOptions, csv_rows
from shardfeed_services.worker.formats.text.names import suffix_of
from shardfeed_services.worker.index.writer import IndexWriter


def read_batches(path: Path, options: CsvOptions, out: IndexWriter) -> Iterator[Any]:
    """The rows of a CSV, TSV or JSONL file, as pyarrow record batches of one schema. It opens the file itself.

    A broken line is a DataError, since nothing says which sample it was about. Members of objects are columns, and
    values that have no one type are JSON text. Of `options`, only those that say how to read text apply.
    """
    from shardfeed_services.worker.formats.text.json_table import JsonTable

    with out.open(path) as file:
        if suffix_of(path) in SUFFIXES:
            own = {it.name for it in fields(CsvOptions)} - {it.name for it in fields(TableOptions)}
            given: dict[str, Any] = {name: getattr(options, name) for name in own}
            given["header"] = options.header is not False
            found = csv_rows(file, CsvOptions(**given), out)
        else:
            found = JsonTable(functools.partial(pieces, file, options.encoding, out), file.name).rows()
        for rows in found:
            for cause in rows.bad.values():
                raise DataError(f"{path}: {cause}; correct or remove the line")
            yield rows.batch
