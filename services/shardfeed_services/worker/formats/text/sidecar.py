"""Reads a small table that describes other data, such as an image folder's metadata."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from shardfeed_services.worker.index.writer import IndexWriter


def read_batches(path: Path, out: IndexWriter) -> Iterator[Any]:
    """The rows of a CSV, TSV or JSONL file, as pyarrow record batches of one schema. It opens the file itself."""
    from pyarrow import csv, json

    with out.open(path) as file:
        if path.suffix.lower() in (".csv", ".tsv"):
            dialect = csv.ParseOptions("\t" if path.suffix.lower() == ".tsv" else ",", newlines_in_values=True)
            yield from csv.read_csv(file.stream, parse_options=dialect).to_batches()
        else:
            yield from json.read_json(file.stream).to_batches()
