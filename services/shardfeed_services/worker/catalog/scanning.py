"""Runs a format's scanner over a source."""

from __future__ import annotations

import errno
import functools
from pathlib import Path
from typing import Any

from google.protobuf.json_format import MessageToDict

from shardfeed.errors import DataError, ShardfeedError
from shardfeed.v1 import dataset_pb2 as pb
from shardfeed_services.worker.catalog.fingerprint import fingerprint
from shardfeed_services.worker.formats import format_named
from shardfeed_services.worker.index.entries import NO_ROOM
from shardfeed_services.worker.index.inputs import MAX_EXPANSION
from shardfeed_services.worker.index.source_index import Copy, SourceIndex
from shardfeed_services.worker.index.writer import IndexWriter, Report
from shardfeed_services.worker.storage.base import ABSENT
from shardfeed_services.worker.storage.probe import Inspector
from shardfeed_services.worker.storage.roots import Roots


class _AsBefore(IndexWriter):
    """Lists only the names of the files and folders that an earlier scan recorded."""

    known: set[str]

    def listdir(self, folder: str | Path) -> list[str]:
        resolved = self.probe(Path(folder)).resolved
        return [name for name in super().listdir(folder) if f"{resolved}/{name}" in self.known]


def scan(
    source: pb.Source, origin: pb.Origin, roots: Roots, drafts: Path, report: Report, only: Copy | None = None
) -> SourceIndex:
    """Drafts of a source's index and of the record of its files, which has the fingerprint."""
    scanner = format_named(source.format)
    options, max_expansion, upright = _parse(scanner, origin.options.SerializeToString(deterministic=True))
    path = Path(source.path)
    out = (_AsBefore if only else IndexWriter)(path, roots, drafts, report, max_expansion)
    if only and isinstance(out, _AsBefore):
        out.known = {
            name.rstrip("/") for named, file in only.walk() if file.size != ABSENT for name in (named, file.path)
        }
    before = Inspector(roots).look(source.path)
    try:
        scanner.scan(path, options, out)
        for field in (writer.field for writer in out.fields.values()):
            if upright is not None and field.kind in (pb.Field.IMAGE, pb.Field.IMAGES):
                field.upright = upright
        entry, record = out.finish(source.format)
    except Exception as error:
        if isinstance(error, OSError) and error.errno in (*NO_ROOM, errno.EACCES):
            raise
        if Inspector(roots).look(source.path) != before:
            raise _changed(source.path) from error
        if isinstance(error, ShardfeedError) or type(error) is ValueError:
            raise
        raise DataError(f"{path} cannot be read as {source.format}: {type(error).__name__}: {error}") from error
    index = SourceIndex(entry, Copy(record))
    record.manifest["fingerprint"], record.manifest["hashed_whole"] = hash_unchanged(index, roots, arrivals=True)
    return index


def hash_unchanged(
    index: SourceIndex, roots: Roots, everything: bool = False, arrivals: bool = False
) -> tuple[str, bool]:
    """`fingerprint`, or a DataError if a file is no longer as recorded once it has been read."""
    try:
        return fingerprint(index, everything)
    finally:
        if path := index.copy.changed(roots, arrivals=arrivals):
            raise _changed(path)


@functools.lru_cache(16)
def _parse(scanner: Any, encoded: bytes) -> tuple[Any, float, bool | None]:
    """A format's options, and the two options that all formats take. Thousands of sources share the result."""
    origin = pb.Origin()
    origin.options.ParseFromString(encoded)
    options = MessageToDict(origin.options)
    max_expansion = options.pop("max_expansion", MAX_EXPANSION)
    if not isinstance(max_expansion, int | float) or not max_expansion >= 0:
        raise ValueError(f"max_expansion must be a number that is 0 or more, not {max_expansion!r}")
    if not isinstance(upright := options.pop("upright", None), bool | None):
        raise ValueError(f"upright must be True or False, not {upright!r}")
    return scanner.parse(options), max_expansion, upright


def _changed(path: str) -> DataError:
    return DataError(f"{path} changed while it was being scanned; register it again once nothing is writing to it")
