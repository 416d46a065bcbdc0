"""Tables with a transaction log keep the files of deleted and rewritten rows. Only the log says which files count."""

from __future__ import annotations

import io
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from shardfeed.errors import DataError, LimitError
from shardfeed_services.worker.storage.files import real_path
from shardfeed_services.worker.storage.probe import Probe
from shardfeed_services.worker.storage.roots import Roots

MAX_LOG_BYTES = 256 << 20
"""Of one file of a log."""

_EXPORT = "write the current rows to plain Parquet with the table's own library, and register that"
_COMMIT = re.compile(r"(\d{20})\.json")
_CHECKPOINT = re.compile(r"(\d{20})\.checkpoint(?:\.\d{10}\.(\d{10}))?\.parquet")
_ICEBERG = re.compile(r"(v\d+|\d+-[0-9a-f-]{36})(\.gz)?\.metadata\.json(\.gz)?")
# What these add to a table either shows in its log, where it is checked, or leaves the Parquet files as they are.
_PLAIN_FEATURES = {"deletionVectors", "columnMapping", "timestampNtz", "vacuumProtocolCheck", "variantType"}

Counts = Callable[[Path], bool]
"""Whether a file, named from the table's folder, is part of the table."""


class TableLogs:
    """Finds the log of each folder once. For one search only."""

    def __init__(self, roots: Roots) -> None:
        self._roots = roots
        self._tables: dict[Path, tuple[Path, Counts] | None] = {}

    def counts(self, path: Path) -> bool:
        """False if a log in a folder above the file leaves it out. DataError if that log cannot be followed."""
        table = self._table(path.parent, holds_files=True)
        return table is None or table[1](path.relative_to(table[0]))

    def _table(self, folder: Path, holds_files: bool = False) -> tuple[Path, Counts] | None:
        if folder not in self._tables:
            self._tables[folder] = None
            if self._roots.contain(real_path(folder)):
                counts = _read_log(Probe(folder, self._roots), holds_files)
                self._tables[folder] = (folder, counts) if counts else self._table(folder.parent)
        return self._tables[folder]


def _read_log(table: Probe, holds_files: bool) -> Counts | None:
    try:
        if (log := table.inner("_delta_log")) and log.names:
            return _delta(log)
        if (log := table.inner("_spark_metadata")) and log.names:
            return _spark_stream(log)
        if holds_files and (counts := _databricks(table)):
            return counts
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise DataError(f"the log of the table {table.path} cannot be read ({error!r}); {_EXPORT}") from None
    metadata = table.inner("metadata")
    if metadata and any(map(_ICEBERG.fullmatch, metadata.names)):
        raise _not_followed(table.path, "an Iceberg table")
    if table.inner(".hoodie"):
        raise _not_followed(table.path, "a Hudi table")
    return None


def _not_followed(table: Path, kind: str) -> DataError:
    return DataError(f"{table} is {kind}, so its files as they lie may hold deleted or outdated rows; {_EXPORT}")


def _delta(log: Probe) -> Counts:
    table = log.path.parent
    files: dict[str, Any] = {}
    metadata: dict[str, Any] = {}
    features: set[str] = set()
    for actions in _delta_versions(log):
        for action in actions:  # a version that removes a file and adds it again has changed it
            if action.get("remove"):
                files.pop(unquote(action["remove"]["path"]), None)
        for action in actions:
            if action.get("add"):
                files[unquote(action["add"]["path"])] = action["add"].get("deletionVector")
            metadata = action.get("metaData") or metadata
            features = set(action["protocol"].get("readerFeatures") or ()) if action.get("protocol") else features
    if any(files.values()):
        raise _not_followed(table, "a Delta table with deletion vectors")
    if dict(metadata.get("configuration") or {}).get("delta.columnMapping.mode", "none") != "none":
        raise _not_followed(table, "a Delta table with column mapping")
    if unknown := features - _PLAIN_FEATURES:
        raise _not_followed(table, f"a Delta table with the features {sorted(unknown)}")
    if any(re.match(r"/|\w+:/", name) for name in files):
        raise _not_followed(table, "a Delta table whose log names files elsewhere")
    return lambda path: str(path) in files


def _delta_versions(log: Probe) -> Iterator[list[dict[str, Any]]]:
    """The actions of the latest whole checkpoint, and then those of each later commit."""
    checkpoints: dict[tuple[int, int], list[str]] = {}
    for found in filter(None, map(_CHECKPOINT.fullmatch, log.names)):
        checkpoints.setdefault((int(found[1]), int(found[2] or 1)), []).append(found[0])
    start = max((each for each, parts in checkpoints.items() if len(parts) == each[1]), default=(-1, 0))
    for name in checkpoints.get(start, ()):
        import pyarrow.parquet as pq

        file = pq.ParquetFile(io.BytesIO(_whole(log.child(name))))
        for batch in file.iter_batches(4096, columns=["add.path", "add.deletionVector", "metaData", "protocol"]):
            yield batch.to_pylist()
    commits = [found for found in map(_COMMIT.fullmatch, log.names) if found and int(found[1]) > start[0]]
    for expected, found in enumerate(commits, start[0] + 1):
        if int(found[1]) != expected:
            raise DataError(f"{log.path} lacks the commit {expected:020}.json; copy the table again, or {_EXPORT}")
        yield [json.loads(line) for line in _whole(log.child(found[0])).splitlines() if line.strip()]


def _spark_stream(log: Probe) -> Counts:
    """Each file is a version line and then a line for each file written. Those have unique names."""
    batches = (log.child(name) for name in log.names if name.removesuffix(".compact").isdigit())
    entries = (json.loads(line) for batch in batches for line in _whole(batch).splitlines()[1:])
    names = {unquote(entry["path"]).rpartition("/")[2] for entry in entries}
    return lambda path: path.name in names


def _databricks(folder: Probe) -> Counts | None:
    """A write leaves `_started_ID`, names its files `*-tid-ID-*`, and ends with `_committed_ID`."""
    started, committed = (
        {name.removeprefix(mark) for name in folder.names if name.startswith(mark)}
        for mark in ("_started_", "_committed_")
    )
    commits = (json.loads(_whole(folder.child(f"_committed_{each}"))) for each in committed)
    removed = {name for commit in commits for name in commit.get("removed", ())}
    unfinished = [f"-tid-{each}-" for each in started - committed]
    if not removed and not unfinished:
        return None
    return lambda path: path.name not in removed and not any(mark in path.name for mark in unfinished)


def _whole(file: Probe) -> bytes:
    if file.size > MAX_LOG_BYTES:
        raise LimitError(f"{file.path} has {file.size} bytes, and the limit for a log is {MAX_LOG_BYTES}; {_EXPORT}")
    return file.read(file.size)
