"""Arrow files and streams, the folders that Hugging Face `datasets` saves, and Parquet."""

from __future__ import annotations

import json
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shardfeed.errors import DataError
from shardfeed_services.worker.formats.base import Format, Probe
from shardfeed_services.worker.index.writer import IndexWriter, OpenFile

_FILE_MAGIC, _STREAM_START = b"ARROW1", b"\xff\xff\xff\xff"
_MAX_MANIFEST_BYTES = 16 << 20
_BLOCK_BYTES = 32 << 20
_BLOCK_ROWS = 16384
_PARQUET_ROWS = 1024


@dataclass(frozen=True)
class TableOptions:
    """`columns` picks some. Those in `as_json` are served as JSON text, which can hold nulls and uneven lists."""

    columns: tuple[str, ...] | None = None
    as_json: tuple[str, ...] = ()


class _Table(Format[TableOptions]):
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
                    raise _damaged(path, error) from None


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
        raise _damaged(path, error) from None


def _damaged(path: Path, error: Exception) -> DataError:
    return DataError(f"{path} is truncated or damaged ({str(error).strip()[:300]}); copy or write it again")


def _chosen(names: list[str], options: TableOptions, file: OpenFile) -> list[str]:
    nested = {name for name in options.as_json if name.partition(".")[0] in names}
    if unknown := sorted({*(options.columns or ()), *options.as_json} - {*names, *nested}):
        raise ValueError(f"{file.name} has no columns {unknown}; choose among {names}")
    return names if options.columns is None else list(options.columns)


class Arrow(_Table):
    """Uncompressed strings and lists are served in place."""

    name = "arrow"

    def recognises(self, probe: Probe, options: Mapping[str, Any]) -> bool:
        if probe.is_dir:
            return "dataset_dict.json" in probe.names or {"state.json", "dataset_info.json"} <= set(probe.names)
        named = probe.is_file and probe.path.suffix in (".arrow", ".arrows", ".feather")
        return (
            named or probe.head.startswith(_FILE_MAGIC) or (probe.head[:4] == _STREAM_START and not probe.path.suffix)
        )

    def sources(self, probe: Probe, options: Mapping[str, Any]) -> Iterable[Path]:
        """A saved dataset lists its shards. Other .arrow files beside them are caches, with other columns."""
        if not probe.is_dir:
            return [probe.path]
        if "dataset_dict.json" in probe.names:
            splits = [each for each in probe.children() if each.is_dir]
            if len(splits) != 1:
                names = [each.path.name for each in splits]
                raise DataError(f"{probe.path} holds the splits {names}; register the folder of one of them")
            return self.sources(splits[0], options)
        if "state.json" not in probe.names:
            return [each.path for each in probe.children() if each.is_file and self.recognises(each, options)]
        try:
            state = json.loads(probe.child("state.json").read(_MAX_MANIFEST_BYTES))
            shards = [probe.child(each["filename"]) for each in state["_data_files"]]
        except (ValueError, TypeError, LookupError, RecursionError) as error:
            raise _damaged(probe.path / "state.json", error) from None
        if missing := [each.path.name for each in shards if not each.is_file]:
            raise DataError(f"{probe.path} lacks the shards {missing[:5]}, which its state.json lists; copy it again")
        return [each.path for each in shards]

    def batches(self, file: OpenFile, options: TableOptions, out: IndexWriter) -> Iterator[tuple[Any, Any]]:
        import pyarrow as pa

        from shardfeed_services.worker.formats.arrow.framing import expanded_size

        is_stream = file.read(0, len(_FILE_MAGIC)) != _FILE_MAGIC
        mapping = pa.py_buffer(file.map())
        source = pa.BufferReader(mapping)
        reader = pa.ipc.open_stream(source) if is_stream else pa.ipc.open_file(source)
        out.expect(expanded_size(mapping, is_stream, file.name))
        names = _chosen(reader.schema.names, options, file)
        for batch in reader if is_stream else map(reader.get_batch, range(reader.num_record_batches)):
            out.progress(source.tell(), file.size)
            out.expect(batch.num_rows)
            yield batch if options.columns is None else batch.select(names), mapping


class Parquet(_Table):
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
        names = _chosen(reader.schema_arrow.names, options, file)
        if partitions := [each.partition("=")[0] for each in Path(file.name).parent.parts if "=" in each]:
            out.note(f"the partition columns {partitions} are only in the names of folders, and are no fields")
        groups = [reader.metadata.row_group(number) for number in range(reader.num_row_groups)]
        sizes = [_group_size(group, names) for group in groups]
        out.expect(max(sum(sizes), reader.metadata.num_rows))
        done = 0
        for number, (group, size) in enumerate(zip(groups, sizes, strict=True)):
            # Repeated strings take next to no room in the file, but their full size in a batch.
            rows = max(1, min(_PARQUET_ROWS, _BLOCK_BYTES * group.num_rows // max(size, 1)))
            for batch in reader.iter_batches(rows, [number], None if options.columns is None else names, False):
                done += batch.num_rows
                out.progress(done, reader.metadata.num_rows)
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


FORMATS = [Arrow(), Parquet()]
