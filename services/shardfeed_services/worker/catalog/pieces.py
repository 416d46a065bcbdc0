"""Keeps pieces: the sources that lie in no file. A piece is one entry, an index that holds all its values."""

from __future__ import annotations

import logging
import math
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path

from shardfeed.cluster.connection import Connection
from shardfeed.errors import DataError, NotFoundError, ShardfeedError, UnavailableError
from shardfeed.schema.pieces import COLUMNS, NUMBER_FIELD, NUMBERS, piece_name
from shardfeed.v1.catalog_pb2 import IndexChunk
from shardfeed.v1.catalog_pb2_grpc import CatalogStub
from shardfeed.v1.dataset_pb2 import Field, Source
from shardfeed_services.worker.catalog import transfer
from shardfeed_services.worker.catalog.fingerprint import fingerprint
from shardfeed_services.worker.index.columns import Run
from shardfeed_services.worker.index.entries import Entries, Entry
from shardfeed_services.worker.index.source_index import Copy, SourceIndex
from shardfeed_services.worker.index.writer import IndexWriter
from shardfeed_services.worker.storage.roots import Roots

_SHELF = "pieces"
_COPY_SECONDS = 3600.0

log = logging.getLogger(__name__)


class Pieces:
    """Safe for threads, and for any number of workers on one home."""

    def __init__(self, entries: Entries, roots: Roots) -> None:
        self._entries = entries
        self._roots = roots

    def open(self, name: str) -> SourceIndex | None:
        """A piece, if it is stored here."""
        if (entry := self._entries.load(f"{_SHELF}/{_checked(name)}")) is None:
            return None
        self._entries.touch(entry.key)
        return _index(entry, name)

    def make(
        self,
        name: str,
        format_name: str,
        count: int,
        write: Callable[[IndexWriter], None],
        waiting: Callable[[], None] = lambda: None,
    ) -> SourceIndex:
        """A piece of `count` samples, which `write` gives unless it is stored. It is kept whole or not at all."""
        if index := self.open(name):
            return index
        with self._turn(name, waiting) as drafts:
            if index := self.open(name):
                return index
            out = IndexWriter(Path(f"the {format_name} values"), self._roots, drafts, lambda *_: None, math.inf)
            write(out)
            entry, record = out.finish(format_name)
            source = Source.FromString(entry.manifest["source"])
            source.count = count  # also if every sample is bad, so that it has no field
            entry.manifest["source"] = source.SerializeToString(deterministic=True)
            entry.manifest["record"] = record.manifest | {"scanned": False}
            entry.manifest["record"]["fingerprint"] = fingerprint(_index(entry, name))[0]
            return _index(self._entries.commit(_SHELF, entry.manifest, entry.folder, name), name)

    def obtain(self, recorded: Source, connection: Connection, peers: list[str]) -> SourceIndex:
        """A dataset's piece, from this home or a peer. `peers` is kept in the order in which they are worth asking."""
        if recorded.format == NUMBERS:
            name = piece_name(NUMBERS, recorded.count)
            return self.make(name, NUMBERS, recorded.count, lambda out: _write_numbers(out, recorded.count))
        if index := self._as_recorded(recorded):
            return index
        with self._turn(recorded.stamp) as drafts:
            if index := self._as_recorded(recorded):
                return index
            for attempt, peer in enumerate(peers.copy()):
                try:
                    index = self._copy(recorded, connection, peer, drafts / str(attempt))
                except ShardfeedError as error:
                    log.debug("no piece %s from %s: %s", recorded.stamp, peer, error)
                    if isinstance(error, UnavailableError):
                        peers.remove(peer)
                else:
                    peers.sort(key=peer.__ne__)
                    return index
        maker = "with_columns" if recorded.format == COLUMNS else "derive"
        raise DataError(f"{recorded.path} is lost or damaged, and no other worker has it; call {maker}() again")

    def send(self, name: str) -> Iterator[IndexChunk]:
        """Answers CopyPiece. A damaged piece is removed, so that it is made again."""
        index = self.open(name)
        if index and not all(map(index.entry.checked, index.entry.manifest["parts"])):
            self._entries.condemn(index.entry.key, index.entry.folder)
            index = None
        if index is None:
            raise NotFoundError(f"this worker has no piece {name}")
        return transfer.send(index.entry)

    def _as_recorded(self, recorded: Source) -> SourceIndex | None:
        index = self.open(recorded.stamp)
        return index if index and index.source.fingerprint == recorded.fingerprint else None

    def _copy(self, recorded: Source, connection: Connection, peer: str, draft: Path) -> SourceIndex:
        with connection.at(peer, CatalogStub) as stub:
            entry = transfer.receive(stub.CopyPiece(Source(stamp=recorded.stamp), timeout=_COPY_SECONDS), draft)
        if entry.manifest["record"]["fingerprint"] != recorded.fingerprint:
            raise DataError("it holds other values")
        return _index(self._entries.commit(_SHELF, entry.manifest, entry.folder, recorded.stamp), recorded.stamp)

    def _turn(self, name: str, waiting: Callable[[], None] = lambda: None) -> AbstractContextManager[Path]:
        return self._entries.turn(f"piece-{_checked(name)}", f"the piece {name}", waiting)


def _index(entry: Entry, name: str) -> SourceIndex:
    """The record of a piece's files, of which there are none, lies in its own manifest."""
    record = entry.manifest["record"]
    record = record | {"path": "", "stamps": [name], "version": record.get("fingerprint")}
    return SourceIndex(entry, Copy(Entry.of_draft(record, entry.folder)))


def _write_numbers(out: IndexWriter, count: int) -> None:
    field = out.field(Field(name=NUMBER_FIELD, dtype="int64"))
    for numbers in Run(count, 0, 1).chunks():
        field.store(numbers)


def _checked(name: str) -> str:
    if not re.fullmatch(r"[0-9a-f]{32}", name):
        raise ValueError(f"a piece is named {name[:64]!r}; expected 32 hex digits")
    return name
