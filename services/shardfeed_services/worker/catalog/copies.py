"""Finds an index for this worker's copy of a registered source, and makes sure that the copy holds what was registered.

The fingerprint of a large source only samples its bytes. So a copy serves only if it is the very files that were
registered, in the same version, or once it has been read in full: against the digests of those files, or else against
a hash of all their samples, which a copy in another layout has too.
"""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from shardfeed.cluster.connection import Connection
from shardfeed.errors import DataError, NotFoundError, ShardfeedError, UnavailableError
from shardfeed.v1 import catalog_pb2 as pb
from shardfeed.v1.catalog_pb2_grpc import CatalogStub
from shardfeed.v1.dataset_pb2 import Origin, Source
from shardfeed_services.worker.catalog import transfer
from shardfeed_services.worker.catalog.scanning import hash_unchanged
from shardfeed_services.worker.catalog.store import IndexStore
from shardfeed_services.worker.index.guard import Uncompared
from shardfeed_services.worker.index.source_index import Copy, SourceIndex

_CALL_SECONDS = 24 * 3600.0
# A peer that had nothing for this many sources in a row has other files, and is asked for no more indexes.
_MAX_MISSES = 16

log = logging.getLogger(__name__)


def send_index(store: IndexStore, source: Source, origin: Origin) -> Iterator[pb.IndexChunk]:
    """Answers CopyIndex. The record comes first, so that a receiver can decline the index."""
    copies = sorted((it for it in store.copies(source, origin) if it.holds(source)), key=lambda it: it.digests is None)
    if (index := next(filter(None, map(store.open, copies)), None)) is None:
        raise NotFoundError(f"this worker has no index of {source.path} as it was registered")
    yield from transfer.send(index.copy.entry)
    yield from transfer.send(index.entry)


def registered_hash(store: IndexStore, source: Source, origin: Origin) -> Iterator[pb.SourceHash]:
    """Answers HashSource."""
    if not (known := _known_hash(store, source, origin)):
        if (index := store.registered(source, origin)) is None:
            raise NotFoundError(f"this worker does not have the copy of {source.path} that was registered")
        yield pb.SourceHash()
        known = _with_hash(store, index, origin).manifest["whole"]
    yield pb.SourceHash(hash=known)


class Copies:
    """The search for one dataset's sources."""

    def __init__(self, store: IndexStore, connection: Connection, origin: Origin, peers: Sequence[str]) -> None:
        self.peers = list(peers)
        """Those that have answered whenever they were asked for a hash."""
        self._store = store
        self._connection = connection
        self._origin = Origin(options=origin.options)
        self._misses = dict.fromkeys(peers, 0)

    def obtain(self, registered: Source) -> SourceIndex:
        """An index from this home, a peer or a scan. Raises DataError unless the copy holds what was registered."""
        if index := self._store.registered(registered, self._origin) or self._from_peers(registered):
            return index
        try:
            index = self.scan(registered)
        except (DataError, ValueError):
            if (index := self._store.migrated(registered, self._origin)) is None:
                raise
        return index if index.copy.holds(registered) else self._compare_samples(registered, index)

    def scan(self, registered: Source) -> SourceIndex:
        """The index of what lies at a source's path now. Raises DataError unless it has the registered fingerprint."""
        index = self._store.scan(registered, self._origin)
        found = index.source
        if found.fingerprint != registered.fingerprint:
            raise DataError(
                f"{found.path} holds {found.count} samples with the fingerprint {found.fingerprint}, but was "
                f"registered with {registered.count} and {registered.fingerprint}; make the copies equal, or register "
                "it again"
            )
        return index

    def record_with_digests(self, source: Source, version: str) -> Copy | None:
        """A peer's record of the same files in this version, if one has their digests. It is kept in this home."""
        store, origin = self._store, self._origin
        for peer in self.peers:
            with (
                suppress(ShardfeedError),
                store.turn("fetch", source, origin) as drafts,
                self._fetch(peer, source) as chunks,
            ):
                theirs = Copy(transfer.receive(chunks, drafts / "theirs"))
                if theirs.manifest["version"] == version and theirs.digests is not None:
                    return store.keep(theirs, source, origin)
        return None

    def _from_peers(self, source: Source) -> SourceIndex | None:
        """The peer that last had an index is asked first."""
        store, origin, misses = self._store, self._origin, self._misses
        for peer in sorted((peer for peer in misses if misses[peer] < _MAX_MISSES), key=misses.__getitem__):
            try:
                with store.turn("scan", source, origin) as drafts, self._fetch(peer, source) as chunks:
                    theirs = Copy(transfer.receive(chunks, drafts / "theirs"))
                    theirs.manifest["scanned"] = False
                    if not (theirs.holds(source) and (copy := store.renew(theirs, source, origin, drafts))):
                        raise DataError("its files are not the same")
                    if not (index := store.open(copy)):
                        entry = transfer.receive(chunks, drafts / "index")
                        store.entries.commit("sources", entry.manifest, entry.folder)
                        index = store.open(copy)
            except ShardfeedError as error:
                log.debug("no index of %s from %s: %s", source.path, peer, error)
                misses[peer] += _MAX_MISSES if isinstance(error, UnavailableError) else 1
            else:
                misses[peer] = 0
                return index
        return None

    @contextmanager
    def _fetch(self, peer: str, source: Source) -> Iterator[Iterator[pb.IndexChunk]]:
        with self._connection.at(peer, CatalogStub) as stub:
            call = stub.CopyIndex(pb.ScanRequest(source=source, origin=self._origin), timeout=_CALL_SECONDS)
            try:
                yield call
            finally:
                call.cancel()

    def _compare_samples(self, registered: Source, index: SourceIndex) -> SourceIndex:
        store, origin = self._store, self._origin
        wanted = _known_hash(store, registered, origin) or self._ask_peers(registered, index)
        if not wanted and not any(
            it.holds(registered) and it.digests is not None for it in store.copies(registered, origin)
        ):
            raise Uncompared(
                f"{registered.path} is another copy than was registered, or has been touched since, and no running "
                "worker has the registered one to compare it with; start one that has, or register it again"
            )
        if not wanted or (copy := _with_hash(store, index, origin)).manifest["whole"] != wanted:
            raise DataError(
                f"{registered.path} has the same keys and sizes as the copy that was registered, but other bytes; "
                "make the copies equal, or register it again"
            )
        stamps = [registered.stamp, *filter(None, [registered.times]), *copy.manifest["stamps"]]
        with store.turn("hash", registered, origin) as drafts:
            return SourceIndex(index.entry, store.amend(copy, drafts, stamps=stamps))

    def _ask_peers(self, registered: Source, index: SourceIndex) -> str | None:
        request = pb.ScanRequest(source=registered, origin=self._origin)
        for peer in self.peers.copy():
            try:
                with self._connection.at(peer, CatalogStub) as stub:
                    replies = stub.HashSource(request, timeout=_CALL_SECONDS)
                    first = next(replies)
                    with suppress(DataError):  # no fault of the peer's, and the caller meets it again
                        _with_hash(self._store, index, self._origin)  # while the peer works on its own
                    theirs: str = [first, *replies][-1].hash
            except NotFoundError:
                continue
            except ShardfeedError as error:
                log.debug("no hash of %s from %s: %s", registered.path, peer, error)
                self.peers.remove(peer)
                continue
            self.peers.sort(key=peer.__ne__)
            return theirs
        return None


def _known_hash(store: IndexStore, registered: Source, origin: Origin) -> str | None:
    return next(
        (
            it.manifest["whole"]
            for it in store.copies(registered, origin)
            if it.holds(registered) and it.manifest["whole"]
        ),
        None,
    )


def _with_hash(store: IndexStore, index: SourceIndex, origin: Origin) -> Copy:
    """A record of the same files that has the hash of all their samples."""
    own = index.copy.manifest
    with store.entries.turn(f"hash-{own['version']}", index.source.path) as drafts:
        for copy in store.copies(index.source, origin):
            if copy.manifest["whole"] and all(copy.manifest[name] == own[name] for name in ("index", "version")):
                return copy
        log.info("Reading all of %s, to compare it with another copy", index.source.path)
        if not all(map(index.entry.checked, index.entry.manifest["parts"])):
            store.entries.condemn(index.entry.key, index.entry.folder)
            raise DataError(f"the index of {index.source.path} is damaged, and will be made again")
        return store.amend(index.copy, drafts, whole=hash_unchanged(index, store.roots, everything=True)[0])
