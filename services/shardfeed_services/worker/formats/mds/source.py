"""Finds the shards of an MDS dataset, and scans them."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

from shardfeed.errors import DataError, LimitError
from shardfeed_services.merging import natural_key
from shardfeed_services.worker.formats.base import Format, Probe
from shardfeed_services.worker.formats.mds.encodings import DTYPES, Encoding, encoding_of
from shardfeed_services.worker.formats.mds.shard import COMPRESSIONS, Column, Shard, opened
from shardfeed_services.worker.index.writer import IndexWriter

INDEX = "index.json"
MAX_INDEX_BYTES = 128 << 20

_SHARD_NAME = re.compile(rf".*\.mds(\.({'|'.join(COMPRESSIONS)}))?")
_INDEX_START = re.compile(rb'"shards"\s*:\s*\[\s*(\]|\{.*"(column_\w+|raw_data)")', re.DOTALL)


@dataclass(frozen=True)
class MdsOptions:
    """`columns` are those to serve. `dtypes` says which bytes columns hold numbers, as in {"tokens": "int64"}."""

    columns: tuple[str, ...] | None = None
    dtypes: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.columns == ():
            raise ValueError("columns is empty; expected at least one name")
        if unknown := sorted(set(self.dtypes.values()) - set(DTYPES.values())):
            raise ValueError(f"dtypes has {unknown}; expected some of {list(DTYPES.values())}")


class Mds(Format[MdsOptions]):
    """A shard describes itself, so each is a source, and many are scanned at once."""

    name = "mds"
    options = MdsOptions
    priority = 10  # index.json is no JSON table

    def recognises(self, probe: Probe, options: Mapping[str, Any]) -> bool:
        if probe.is_dir:
            return INDEX in probe.names and _is_index(probe.child(INDEX))
        return _is_index(probe) or _SHARD_NAME.fullmatch(probe.path.name) is not None

    def sources(self, probe: Probe, options: Mapping[str, Any]) -> Iterable[Path]:
        if probe.is_dir:
            probe = probe.child(INDEX)
        if probe.path.name != INDEX:
            # Streaming's cache may keep a shard both ways.
            raw = probe.sibling(probe.path.stem)
            return [raw.path if raw.path.suffix == ".mds" and raw.is_file else probe.path]
        if not probe.is_file:
            return [probe.path]
        shards = _shards(probe)
        # Sources are put in the order of their paths. An index that has another order is scanned as one.
        in_order = all(natural_key(str(a)) < natural_key(str(b)) for a, b in pairwise(shards))
        return shards if shards and in_order else [probe.path]

    def scan(self, path: Path, options: MdsOptions, out: IndexWriter) -> None:
        paths = [path]
        if path.name == INDEX:
            with out.open(path):
                paths = _shards(out.probe(path))
        columns: list[Column] | None = None
        for each in paths:
            with opened(each, out) as file:
                shard = Shard(file)
                if columns is None:
                    columns, encodings = shard.columns, _encodings(shard.columns, options, out)
                elif shard.columns != columns:
                    raise DataError(f"{each} has other columns than {paths[0]}; register them as separate datasets")
                for block in shard.blocks():
                    for name, encoding in encodings.items():
                        encoding.add(block[name])
                    out.progress(shard.done, shard.count)
        for encoding in encodings.values() if columns else ():
            encoding.finish()


def _is_index(probe: Probe) -> bool:
    return probe.path.name == INDEX and _INDEX_START.search(probe.head) is not None


def _shards(index: Probe) -> list[Path]:
    """The files that an index lists, in its order. A shard's raw file is taken if it is there and whole."""
    if index.size > MAX_INDEX_BYTES:
        raise LimitError(f"{index.path} is past the limit of {MAX_INDEX_BYTES:,} bytes; register its shards by a glob")
    paths: dict[Path, None] = {}
    try:
        for shard in json.loads(index.read(index.size))["shards"]:
            if shard["format"] != "mds":
                raise DataError(
                    f"{index.path} lists Streaming's {shard['format']!r} shards, expected 'mds'; "
                    "register the shards themselves by a glob, or write them with MDSWriter"
                )
            file = index.sibling(shard["raw_data"]["basename"])
            if shard.get("zip_data") and file.size != shard["raw_data"]["bytes"]:
                file = index.sibling(shard["zip_data"]["basename"])
            paths[file.path] = None
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise DataError(f"{index.path} is damaged, or is no MDS index ({error!r}); copy it again") from None
    return list(paths)


def _encodings(columns: list[Column], options: MdsOptions, out: IndexWriter) -> dict[str, Encoding]:
    names = [column.name for column in columns]
    if unknown := sorted({*(options.columns or ()), *options.dtypes} - set(names)):
        raise DataError(f"{out.source} has no column {', '.join(map(repr, unknown))}; choose among {names}")
    return {
        column.name: encoding_of(column, options.dtypes.get(column.name), out)
        for column in columns
        if column.name in (options.columns or names)
    }
