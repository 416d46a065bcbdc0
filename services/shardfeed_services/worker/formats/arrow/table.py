"""What the formats that pyarrow reads share. It is optional and slow to import, so only a scan imports it."""

from __future__ import annotations

import json
from abc import abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from shardfeed.errors import DataError
from shardfeed_services.worker.formats.base import Format
from shardfeed_services.worker.formats.tables.options import TableOptions
from shardfeed_services.worker.index.writer import IndexWriter, OpenFile


class TableFormat(Format[TableOptions]):
    """A format that gives record batches."""

    options = TableOptions

    @abstractmethod
    def batches(self, file: OpenFile, options: TableOptions, out: IndexWriter) -> Iterator[tuple[Any, Any]]:
        """Each record batch, with the mapping of the file in which its values may lie."""

    def scan(self, path: Path, options: TableOptions, out: IndexWriter) -> None:
        import pyarrow as pa

        from shardfeed_services.worker.formats.tables.writer import TableWriter

        with out.open(path) as file, TableWriter(path, options, out) as table:
            for batch, mapping in _explained(self.batches(file, options, out), path):
                try:
                    table.add(batch, file=file.number, mapping=mapping)
                except (pa.ArrowException, UnicodeError, OverflowError) as error:
                    raise damaged(path, error) from None


def _explained(batches: Iterator[tuple[Any, Any]], path: Path) -> Iterator[tuple[Any, Any]]:
    """Checks each batch, since Arrow trusts the offsets in it, and turns pyarrow's errors into ours."""
    import pyarrow as pa

    try:
        for batch, mapping in batches:
            batch.validate(full=True)
            json.loads((batch.schema.metadata or {}).get(b"huggingface", b"{}"))
            yield batch, mapping
    except (pa.ArrowException, OSError, UnicodeError, json.JSONDecodeError) as error:
        raise damaged(path, error) from None


def damaged(path: Path, error: Exception) -> DataError:
    return DataError(f"{path} is truncated or damaged ({str(error).strip()[:300]}); copy or write it again")
