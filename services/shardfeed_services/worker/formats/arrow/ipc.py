"""Arrow files and streams, and the folders that Hugging Face `datasets` saves."""

from __future__ import annotations

import json
import struct
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from shardfeed.errors import DataError
from shardfeed_services.worker.formats.arrow.flatbuffer import FlatBuffer
from shardfeed_services.worker.formats.arrow.table import TableFormat, damaged
from shardfeed_services.worker.formats.base import Probe
from shardfeed_services.worker.formats.tables.options import TableOptions
from shardfeed_services.worker.index.writer import IndexWriter, OpenFile

_FILE_MAGIC, _STREAM_START = b"ARROW1", b"\xff\xff\xff\xff"
_SCHEMA = 1  # among the types of message
_MAX_MANIFEST_BYTES = 16 << 20


class Arrow(TableFormat):
    """Uncompressed strings and lists are served in place."""

    name = "arrow"

    def recognises(self, probe: Probe, options: Mapping[str, Any]) -> bool:
        if probe.is_dir:
            return "dataset_dict.json" in probe.names or {"state.json", "dataset_info.json"} <= set(probe.names)
        named = probe.is_file and probe.path.suffix in (".arrow", ".arrows", ".feather")
        return probe.head.startswith(_FILE_MAGIC) or _starts_stream(probe.head) or (named and probe.head[:4] != b"PAR1")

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
            raise damaged(probe.path / "state.json", error) from None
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
        names = options.needed(reader.schema.names, Path(file.name))
        for batch in reader if is_stream else map(reader.get_batch, range(reader.num_record_batches)):
            out.progress(source.tell(), file.size)
            out.expect(batch.num_rows)
            yield batch if options.columns is None else batch.select(names), mapping


def _starts_stream(head: bytes) -> bool:
    """Whether the first message is a schema. The four bytes that mark a message are also the integer -1."""
    try:
        mark, size, root = struct.unpack_from("<4sii", head)
        if mark != _STREAM_START or size % 8 or not 4 < root < size:
            return False
        message = FlatBuffer(head[8:])
        return message.byte(1) == _SCHEMA and message.child(2) is not None
    except struct.error:
        return False
