"""Makes sure that this worker's copy of a source holds what was registered.

The fingerprint of a large source only samples its bytes. Files with the registered sizes and times are taken to be the
registered ones. Any other copy is hashed in full, and compared with the same hash of the registered copy.
"""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress

from shardfeed.connection import Connection
from shardfeed.errors import DataError, NotFoundError, ShardfeedError
from shardfeed.v1 import catalog_pb2 as pb
from shardfeed.v1.catalog_pb2_grpc import CatalogStub
from shardfeed.v1.dataset_pb2 import Origin, Source
from shardfeed_services.worker.index.fingerprint import fingerprint
from shardfeed_services.worker.index.store import Store
from shardfeed_services.worker.index.stored import SourceIndex

_HASH_SECONDS = 24 * 3600.0

log = logging.getLogger(__name__)


def registered_hash(store: Store, source: Source, origin: Origin) -> Iterator[pb.SourceHash]:
    """Answers HashSource."""
    if known := store.whole_hash(source, origin):
        yield pb.SourceHash(hash=known)
        return
    index = store.current(source, origin)
    if index is None or (index.source.fingerprint, index.source.times) != (source.fingerprint, source.times):
        raise NotFoundError(f"this worker does not have the copy of {source.path} that was registered")
    yield pb.SourceHash()
    yield pb.SourceHash(hash=_own_hash(store, index, origin))


class Comparison:
    """The checks of one dataset's sources."""

    def __init__(self, store: Store, connection: Connection, origin: Origin, peers: Sequence[str]) -> None:
        self.peers = list(peers)
        """Those that have answered whenever they were asked."""
        self.uncompared = False
        """Some copy has passed on its fingerprint alone, since no peer could give the registered one's hash."""
        self._store = store
        self._connection = connection
        self._origin = Origin(options=origin.options)

    def check(self, registered: Source, index: SourceIndex, earlier_times: str | None) -> None:
        """Raises DataError if they differ. `earlier_times` are those that this copy had when it was last held."""
        found = index.source
        if found.fingerprint != registered.fingerprint:
            raise DataError(
                f"{found.path} holds {found.count} samples with the fingerprint {found.fingerprint}, but was "
                f"registered with {registered.count} and {registered.fingerprint}; make the copies equal, or register "
                "it again"
            )
        if index.hashed_whole or found.times == registered.times:
            return
        if wanted := self._store.whole_hash(registered, self._origin) or self._ask_peers(registered, index):
            self._store.keep_whole_hash(registered, self._origin, lambda: wanted)
            if _own_hash(self._store, index, self._origin) != wanted:
                raise DataError(
                    f"{found.path} has the same keys and sizes as the copy that was registered, but other bytes; "
                    "make the copies equal, or register it again"
                )
        elif earlier_times not in (None, found.times):
            raise DataError(f"{found.path} has been written to since it was registered; register it again")
        else:
            self.uncompared = True

    def _ask_peers(self, registered: Source, index: SourceIndex) -> str | None:
        request = pb.ScanRequest(source=registered, origin=self._origin)
        for peer in self.peers.copy():
            try:
                with self._connection.at(peer, CatalogStub) as stub:
                    replies = stub.HashSource(request, timeout=_HASH_SECONDS)
                    first = next(replies)
                    with suppress(DataError):  # no fault of the peer's, and `check` meets it again
                        _own_hash(self._store, index, self._origin)  # while the peer works on its own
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


def _own_hash(store: Store, index: SourceIndex, origin: Origin) -> str:
    def read() -> str:
        log.info("Reading all of %s, to compare it with a copy that has other modification times", index.source.path)
        found, _ = fingerprint(index, everything=True)
        store.refuse_change(index)
        return found

    return store.keep_whole_hash(index.source, origin, read)
