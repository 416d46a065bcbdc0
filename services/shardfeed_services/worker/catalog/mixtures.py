"""Refuses files that a folder or a glob sweeps up together, but that are not shards of one dataset."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from shardfeed.errors import DataError
from shardfeed_services.worker.formats.base import SPLITS, TRAINING_SPLITS, Probe
from shardfeed_services.worker.formats.text.csv_layout import HEAD_CHARACTERS, layout_of
from shardfeed_services.worker.formats.text.names import head_of

_COMPRESSED = re.compile(r"\.(gz|gzip|zst|zstd|zz|zlib)$", re.IGNORECASE)
_SUBMISSION = re.compile(r"(sample|example|gender)[_ -]?submission|submission\.", re.IGNORECASE)
_TABLES_COMPARED = 64
_WAY_OUT = "Give a narrower path or glob, or a list of paths to join them on purpose"


def numberless(name: str) -> str:
    """What the names of numbered shards have in common."""
    return re.sub(r"\d+", "#", name)


def refuse_mixed_splits(subject: str, paths: Sequence[Path]) -> None:
    """Joining `train.bin` and `val.bin` would train on held-out data, and nothing would show it."""
    shared = len(os.path.commonpath(paths))
    examples: dict[bool, Path] = {}
    for path in paths:
        if splits := SPLITS.intersection(re.findall("[a-z]+", str(path)[shared:].lower())):
            examples.setdefault(splits <= TRAINING_SPLITS, path)
    if len(examples) > 1:
        raise DataError(
            f"{subject} holds both training and held-out data: {examples[True]} and {examples[False]}. "
            "Register one split with a narrower path or glob, or give a list of paths to join them on purpose"
        )


def refuse_copies(subject: str, sources: Sequence[str]) -> None:
    """`a.tar` beside `a.tar.gz` would serve each row twice."""
    seen: dict[str, str] = {}
    for source in sources:
        other = seen.setdefault(re.sub(r"\.tgz$", ".tar", _COMPRESSED.sub("", source)), source)
        if other != source:
            raise DataError(
                f"{subject} holds both {other} and {source}, which by their names have the same rows. {_WAY_OUT}"
            )


def refuse_submissions(subject: str, paths: Sequence[Path]) -> None:
    """A contest's form for answers has the columns of its training table, with labels that are made up."""
    examples = {bool(_SUBMISSION.match(path.name)): path for path in paths}
    if len(examples) > 1:
        raise DataError(f"{subject} holds {examples[True]}, a form for answers, beside {examples[False]}. {_WAY_OUT}")


def refuse_other_tables(
    subject: str, paths: Sequence[Path], format_: str, options: Mapping[str, Any], probe: Callable[[Path], Probe]
) -> None:
    """Text tables that differ both in their names and in their columns. A record of JSON may leave out keys."""
    kinds = {numberless(path.name): path for path in paths}
    if format_ not in ("csv", "jsonl") or len(kinds) < 2 or options.keys() & {"columns", "fill", "names"}:
        return
    tables = {path: _columns(probe(path), format_, options) for path in [*kinds.values()][:_TABLES_COMPARED]}
    widest = max(tables, key=lambda path: len(tables[path]))
    for path, columns in tables.items():
        if columns - tables[widest] or (format_ == "csv" and columns and columns != tables[widest]):
            raise DataError(
                f"{subject} holds different tables: {widest} has the columns {sorted(tables[widest])[:20]}, and "
                f"{path} has {sorted(columns)[:20]}. {_WAY_OUT}, or pick columns=[...]"
            )


def _columns(file: Probe, format_: str, options: Mapping[str, Any]) -> set[str]:
    """Those that its first lines name. What is wrong with a file is left for the scan to say."""
    names: set[str] = set()
    with suppress(DataError, ValueError, TypeError, LookupError, RecursionError):
        head = head_of(file, 4 * HEAD_CHARACTERS).decode(options.get("encoding", "utf-8"), "replace")[:HEAD_CHARACTERS]
        if format_ == "jsonl":
            for line in filter(str.strip, head.split("\n")):
                names.update(record if isinstance(record := json.loads(line), dict) else ())
        elif "\0" not in head:
            names.update(layout_of(head, file.path.name, options.get("delimiter"), options.get("header")).names)
    return names - {"", "Unnamed: 0"}
