"""Recognises an LMDB, and opens its data file."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from shardfeed_services.worker.formats.base import Format, Probe
from shardfeed_services.worker.formats.lmdb.layouts import scan_environment
from shardfeed_services.worker.formats.lmdb.options import LmdbOptions
from shardfeed_services.worker.formats.lmdb.tree import header_size
from shardfeed_services.worker.index.writer import IndexWriter

_DATA_FILE = "data.mdb"


class Lmdb(Format[LmdbOptions]):
    """A source is one data file, whether it is named itself or by its folder."""

    name = "lmdb"
    options = LmdbOptions
    priority = 10

    def recognises(self, probe: Probe, options: Mapping[str, Any]) -> bool:
        if probe.is_dir:
            return probe.child(_DATA_FILE).is_file
        named = probe.path.name == _DATA_FILE or probe.path.suffix in (".lmdb", ".aselmdb")
        return probe.is_file and (named or header_size(probe.head) is not None)

    def sources(self, probe: Probe, options: Mapping[str, Any]) -> Iterable[Path]:
        return [probe.path / _DATA_FILE if probe.is_dir else probe.path]

    def scan(self, path: Path, options: LmdbOptions, out: IndexWriter) -> None:
        with out.open(path) as file:
            scan_environment(file, options, out)
