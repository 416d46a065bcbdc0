"""JSON lines, and JSON arrays of objects."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shardfeed_services.worker.formats.base import Format, Probe
from shardfeed_services.worker.formats.parsing.compression import is_compressed
from shardfeed_services.worker.formats.tables.options import TableOptions, template_parts
from shardfeed_services.worker.formats.text.blocks import is_utf8, pieces, write_hopefully
from shardfeed_services.worker.formats.text.names import check_encoding, head_of, suffix_of
from shardfeed_services.worker.index.escapes import JSON
from shardfeed_services.worker.index.writer import IndexWriter, OpenFile

if TYPE_CHECKING:
    from shardfeed_services.worker.formats.text.json_table import JsonTable

_HEAD_BYTES = 1 << 20
_RECORDS = re.compile(rb"\s*(\[\s*\{|\{[^\n]*\}\s*\n\s*\{)")
_ONE_LINE = re.compile(rb"\{[^\n]*\}\r?\n")


@dataclass(frozen=True)
class JsonlOptions(TableOptions):
    encoding: str = "utf-8"

    def __post_init__(self) -> None:
        check_encoding(self.encoding)


class Jsonl(Format[JsonlOptions]):
    """Text and JSON values are served from the file, or from its unpacked copy."""

    name = "jsonl"
    options = JsonlOptions
    priority = -5
    found_in_folders = False

    def recognises(self, probe: Probe, options: Mapping[str, Any]) -> bool:
        """A .json file that is one object describes data, unless it is compressed, or numbered and one line."""
        suffix = suffix_of(probe.path) if probe.is_file else None
        if suffix in (".jsonl", ".ndjson", ".jsonlines") or (suffix == ".json" and is_compressed(probe.head)):
            return True
        if suffix not in (".json", ".txt", "") or probe.head.lstrip(b"\xef\xbb\xbf \t\r\n")[:1] not in (b"{", b"["):
            return suffix == ".json" and "encoding" in options
        head = head_of(probe, _HEAD_BYTES)
        return bool(_RECORDS.match(head) or (_ONE_LINE.fullmatch(head) and re.search(r"\d", probe.path.name)))

    def scan(self, path: Path, options: JsonlOptions, out: IndexWriter) -> None:
        with out.open(path) as file:
            if is_utf8(options.encoding) and not is_compressed(file.read(0, min(4, file.size))):
                write_hopefully(functools.partial(_write, path, file, options, out), out)
            else:
                with out.unpack(pieces(file, options.encoding, out)) as unpacked:
                    write_hopefully(functools.partial(_write, path, unpacked, options, out), out)


def _write(path: Path, file: OpenFile, options: JsonlOptions, out: IndexWriter, hopeful: bool) -> None:
    from shardfeed_services.worker.formats.tables.writer import TableWriter
    from shardfeed_services.worker.formats.text.json_table import JsonTable

    text = functools.partial(pieces, file, "utf-8", out)
    table = JsonTable(text, str(path), _needed(options), options.as_json, hopeful)
    with TableWriter(path, _flattened(options, table, path), out, JSON) as writer:
        for rows in table.rows():
            writer.add(rows.batch, bad=rows.bad, file=file.number, **rows.where(rows.places))
    for name, kind in table.types.items():
        if kind is None and name in out.fields:
            out.fields[name].field.encoding = "JSON"
            out.note(f"the column {name!r} is served as JSON text")


def _needed(options: JsonlOptions) -> list[str] | None:
    if options.columns is None:
        return None
    in_paths = [name for each in (options.files or {}).values() for _, name, _ in template_parts(each)]
    return [*options.columns, *in_paths, *(name for each in options.stack.values() for name in each)]


def _flattened(options: JsonlOptions, table: JsonTable, path: Path) -> JsonlOptions:
    """The options as they apply to batches in which members are columns, and JSON is text."""

    def within(name: str) -> list[str]:
        return [each for each in table.types if f"{each}.".startswith(f"{name}.")] or [name]

    columns = options.columns and tuple(each for name in options.columns for each in within(name))
    if table.keys:
        replace(options, columns=columns).needed([*table.keys, *table.types], path)
    fill = {name: json.dumps(it) if table.types.get(name, "") is None else it for name, it in options.fill.items()}
    return replace(options, columns=columns, as_json=(), fill=fill)
