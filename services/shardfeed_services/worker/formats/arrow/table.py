"""What the formats that pyarrow reads share. It is optional and slow to import, so only a scan imports it."""

from __future__ import annotations

import json
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shardfeed.errors import DataError
from shardfeed_services.worker.formats.base import Format
from shardfeed_services.worker.index.writer import IndexWriter, OpenFile

_BLOCK_ROWS = 16384


@dataclass(frozen=True)
class TableOptions:
    """`columns` picks some. Those in `as_json` are served as JSON text, which can hold nulls and uneven lists."""

    columns: tuple[str, ...] | None = None
    as_json: tuple[str, ...] = ()


class TableFormat(Format[TableOptions]):
    """A format that gives record batches."""

    options = TableOptions

    @abstractmethod
    def batches(self, file: OpenFile, options: TableOptions, out: IndexWriter) -> Iterator[tuple[Any, Any]]:
        """Each record batch, with the mapping of the file in which its values may lie."""

    def scan(self, path: Path, options: TableOptions, out: IndexWriter) -> None:
        try:
            import pyarrow as pa
        except ImportError:
            raise DataError(f"reading {path} needs pyarrow on the workers: pip install pyarrow") from None
        from shardfeed_services.worker.formats.arrow.columns import Columns

        with out.open(path) as file:
            columns = None
            for batch, mapping in _explained(self.batches(file, options, out), path):
                columns = columns or Columns(batch.schema, options.as_json, file.number, mapping, out)
                try:
                    for start in range(0, batch.num_rows, _BLOCK_ROWS):
                        columns.add(batch.slice(start, _BLOCK_ROWS))
                except (pa.ArrowException, UnicodeError, OverflowError) as error:
                    raise damaged(path, error) from None


def _explained(batches: Iterator[tuple[Any, Any]], path: Path) -> Iterator[tuple[Any, Any]]:
    """Checks each batch, since Arrow trusts the offsets in it, and turns pyarrow's errors into ours."""
    import pyarrow as pa

    try:
        for batch, mapping in batches:
            batch.validate(full=True)
            json.loads((batch.schema.metadata or {}).get(b"huggingface", b"{}"))
            if len(set(batch.schema.names)) < batch.num_columns:
                raise DataError(f"{path} has two columns of one name among {batch.schema.names}; rename one")
            yield batch, mapping
    except (pa.ArrowException, OSError, UnicodeError, json.JSONDecodeError) as error:
        raise damaged(path, error) from None


def damaged(path: Path, error: Exception) -> DataError:
    return DataError(f"{path} is truncated or damaged ({str(error).strip()[:300]}); copy or write it again")


def chosen(names: list[str], options: TableOptions, file: OpenFile) -> list[str]:
    nested = {name for name in options.as_json if name.partition(".")[0] in names}
    if unknown := sorted({*(options.columns or ()), *options.as_json} - {*names, *nested}):
        raise ValueError(f"{file.name} has no columns {unknown}; choose among {names}")
    return names if options.columns is None else list(options.columns)
