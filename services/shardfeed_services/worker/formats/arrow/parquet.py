"""Parquet files."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from shardfeed.errors import DataError
from shardfeed_services.worker.formats.arrow.table import TableFormat
from shardfeed_services.worker.formats.base import Probe
from shardfeed_services.worker.formats.tables.options import TableOptions
from shardfeed_services.worker.index.writer import IndexWriter, OpenFile

_BLOCK_BYTES = 32 << 20
_PARQUET_ROWS = 1024
_IMG2DATASET = {"url", "key", "status", "error_message"}


class Parquet(TableFormat):
    """Values are encoded and compressed, so all are unpacked."""

    name = "parquet"

    def recognises(self, probe: Probe, options: Mapping[str, Any]) -> bool:
        is_summary = probe.path.name in ("_metadata", "_common_metadata")
        return not is_summary and (
            probe.head.startswith(b"PAR1") or (probe.is_file and probe.path.suffix == ".parquet")
        )

    def batches(self, file: OpenFile, options: TableOptions, out: IndexWriter) -> Iterator[tuple[Any, Any]]:
        import pyarrow.parquet as pq

        reader = pq.ParquetFile(file.stream, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True)
        names = options.needed(reader.schema_arrow.names, Path(file.name))
        groups = [reader.metadata.row_group(number) for number in range(reader.num_row_groups)]
        sizes = [_group_size(group, names) for group in groups]
        out.expect(max(sum(sizes), reader.metadata.num_rows))
        # img2dataset keeps a row with no image for each download that failed.
        present = set(reader.schema_arrow.names)
        downloads = present >= _IMG2DATASET and not present.isdisjoint(("jpg", "png", "webp"))
        done = 0
        for number, (group, size) in enumerate(zip(groups, sizes, strict=True)):
            # Repeated strings take next to no room in the file, but their full size in a batch.
            rows = max(1, min(_PARQUET_ROWS, _BLOCK_BYTES * group.num_rows // max(size, 1)))
            status = reader.read_row_group(number, ["status"])["status"].to_pylist() if downloads else []
            for batch in reader.iter_batches(rows, [number], None if options.columns is None else names, False):
                done += batch.num_rows
                out.progress(done, reader.metadata.num_rows)
                fetched, status = [each == "success" for each in status[: len(batch)]], status[len(batch) :]
                if not all(fetched):
                    out.note("the rows of the downloads that failed in img2dataset are left out")
                    batch = batch.filter(fetched)
                yield batch, None
        if done != reader.metadata.num_rows:
            raise DataError(f"{file.name} is damaged: it holds {done} rows, but states {reader.metadata.num_rows}")


def _group_size(group: Any, names: list[str]) -> int:
    """The least that these columns of a row group take once they are decoded."""
    prefixes = tuple(f"{name}." for name in names)
    chunks = (
        each for each in map(group.column, range(group.num_columns)) if f"{each.path_in_schema}.".startswith(prefixes)
    )
    return sum(max(each.total_uncompressed_size, each.num_values, 0) for each in chunks)
