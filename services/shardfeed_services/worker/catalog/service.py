"""The datasets that a worker can read, and the service through which the coordinator has it index them."""

from __future__ import annotations

import functools
import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import cachetools
import grpc

from shardfeed.cluster.connection import Connection
from shardfeed.errors import AccessError, DataError, NotFoundError, UnavailableError
from shardfeed.schema.pieces import PIECE_FORMATS
from shardfeed.v1 import catalog_pb2 as pb
from shardfeed.v1 import catalog_pb2_grpc
from shardfeed.v1.dataset_pb2 import Dataset, Origin, Progress, Source
from shardfeed_services.runtime.os_errors import may_pass
from shardfeed_services.worker.catalog import sweeping
from shardfeed_services.worker.catalog.copies import Copies, registered_hash, send_index
from shardfeed_services.worker.catalog.digests import begin_digests, known_digests
from shardfeed_services.worker.catalog.discovery import find_sources
from shardfeed_services.worker.catalog.news import with_news
from shardfeed_services.worker.catalog.retries import Retry
from shardfeed_services.worker.catalog.store import IndexStore, summary
from shardfeed_services.worker.index.columns import Manifest
from shardfeed_services.worker.index.guard import OwnPart, Uncompared
from shardfeed_services.worker.index.reader import Index
from shardfeed_services.worker.index.source_index import Copy
from shardfeed_services.worker.storage.files import look_or_absent
from shardfeed_services.worker.storage.probe import Probe
from shardfeed_services.worker.storage.roots import Roots

_DIGESTS_KEPT, _DIGESTS_SECONDS = 64, 5.0

log = logging.getLogger(__name__)


@dataclass
class _Prepared:
    index: Index
    holding: pb.Holding
    retry: Retry
    peers: Sequence[str]
    deleted: threading.Event
    mending: threading.Lock = field(default_factory=threading.Lock)


class Catalog(catalog_pb2_grpc.CatalogServicer):
    """Safe for threads. Indexes outlive it on disk, so preparing a dataset again after a restart scans nothing."""

    def __init__(self, home: Path, roots: Roots, connection: Connection) -> None:
        self._roots = roots
        self._connection = connection
        self._store = IndexStore(home, roots)
        self.pieces = self._store.pieces
        self._prepared: dict[str, _Prepared] = {}

    def ListSources(self, request: Origin, context: grpc.ServicerContext) -> pb.SourceList:
        found = find_sources(request, self._roots)
        for source in found.sources:
            if index := self._store.current(source, request):
                source.stamp = index.source.stamp
        return found

    def ScanSource(self, request: pb.ScanRequest, context: grpc.ServicerContext) -> Iterator[pb.ScanReply]:
        if not Probe(Path(request.source.path), self._roots).exists:
            raise NotFoundError(f"{request.source.path} does not exist; check the path")
        activity = f"Scanning {request.source.path}"
        index = yield from with_news(
            "scan",
            lambda report: self._store.scan(request.source, request.origin, report),
            lambda done, total: pb.ScanReply(progress=Progress(activity=activity, done=done, total=total)),
        )
        yield pb.ScanReply(source=index.source)

    def CopyIndex(self, request: pb.ScanRequest, context: grpc.ServicerContext) -> Iterator[pb.IndexChunk]:
        return send_index(self._store, request.source, request.origin)

    def HashSource(self, request: pb.ScanRequest, context: grpc.ServicerContext) -> Iterator[pb.SourceHash]:
        return registered_hash(self._store, request.source, request.origin)

    def Prepare(self, request: pb.PrepareRequest, context: grpc.ServicerContext) -> pb.Holding:
        return self.prepare(request.dataset, request.peers, request.registering)

    def CopyPiece(self, request: Source, context: grpc.ServicerContext) -> Iterator[pb.IndexChunk]:
        return self._store.pieces.send(request.stamp)

    def prepare(self, dataset: Dataset, peers: Sequence[str], registering: bool = False) -> pb.Holding:
        """Makes readable each source that this worker has with the registered content. Safe to repeat."""
        holding, retry, earlier = pb.Holding(dataset=dataset.id), Retry(), self._prepared.get(dataset.id)
        copies = Copies(self._store, self._connection, dataset.origin, peers)
        held: dict[int, Manifest] = {}
        without_digests, piece_peers = [], list(peers)
        for position, source in enumerate(dataset.sources):
            # First, so that no change is missed.
            seen = look_or_absent(source.path) if self._roots.contain(source.path) else None
            try:
                if source.format in PIECE_FORMATS:
                    held[position] = summary(self._store.pieces.obtain(source, self._connection, piece_peers))
                elif self._has(source):
                    index = copies.obtain(source)
                    held[position] = summary(index)
                    if index.copy.manifest["scanned"] and index.copy.manifest["digests"] is None:
                        without_digests.append((source, index.copy.size))
                    if registering and index.copy.changed(self._roots, files=False):
                        copies.scan(source)
            except (AccessError, DataError, NotFoundError, ValueError) as error:
                if may_pass(error):
                    raise
                holding.conflicts.append(str(error))
                holding.differs |= not isinstance(error, Uncompared)
                if isinstance(error, Uncompared):
                    retry.asked = set(copies.peers)
            if seen is not None and position not in held:
                retry.lacking.append(seen)
        holding.sources.extend(held)
        if holding.conflicts:
            retry.note_conflict(earlier.retry if earlier else None)
        deleted = earlier.deleted if earlier else threading.Event()
        self._prepared[dataset.id] = _Prepared(self._open(dataset, held, copies), holding, retry, peers, deleted)
        if without_digests:
            begin_digests(self._store, dataset.origin, without_digests, deleted)
        return holding

    def index(self, dataset_id: str) -> Index:
        """A prepared dataset's index, which has just been checked."""
        index = self._get(dataset_id).index
        index.check_tables()
        return index

    def dataset(self, dataset_id: str) -> Dataset:
        """A prepared dataset."""
        return self._get(dataset_id).index.dataset

    def holdings(self) -> list[pb.Holding]:
        """One for each prepared dataset."""
        return [each.holding for each in list(self._prepared.values())]

    def retries(self) -> dict[str, Retry]:
        """By prepared dataset."""
        return {dataset: each.retry for dataset, each in list(self._prepared.items())}

    def forget(self, dataset_id: str) -> None:
        """Stops serving a dataset. It touches no disk, so it never blocks."""
        if prepared := self._prepared.pop(dataset_id, None):
            prepared.deleted.set()

    def remove_indexes(self, dataset_id: str) -> None:
        """Removes the indexes of a dataset that was deleted, but for those that another one uses."""
        sweeping.delete(self._store, dataset_id)

    def sweep(self) -> None:
        """Removes the indexes that are of no more use."""
        sweeping.sweep(self._store)

    def _get(self, dataset_id: str) -> _Prepared:
        try:
            return self._prepared[dataset_id]
        except KeyError:
            raise UnavailableError(f"this worker has not prepared the dataset {dataset_id}") from None

    def _open(self, dataset: Dataset, held: dict[int, Manifest], copies: Copies) -> Index:
        store, versions = self._store, {position: each["version"] for position, each in held.items()}

        @cachetools.cached(cachetools.TTLCache(_DIGESTS_KEPT, _DIGESTS_SECONDS), lock=threading.Lock())
        def record(position: int) -> Copy | None:
            source, version = dataset.sources[position], versions[position]
            return known_digests(store, source, dataset.origin, version) or copies.record_with_digests(source, version)

        def digest(position: int, number: int) -> bytes | None:
            found = record(position)
            return found.digests[number].tobytes() if found and found.digests is not None else None

        folders = {each["index"]: each["at"] for each in held.values()}
        mend = functools.partial(self._mend, dataset.id)
        return Index(dataset, store.merge(dataset, held), folders, self._roots, digest, mend)

    def _mend(self, dataset_id: str, part: OwnPart | None) -> None:
        """Prepares a dataset again in the background, without the entry that a damaged part belongs to."""

        def mend(prepared: _Prepared) -> None:
            log.warning("An index of %s is damaged or lost, and is being made again", prepared.index.dataset.name)
            try:
                entry = self._store.entries.load(part.key) if part else None
                if part and entry and not entry.checked(part.name):  # unless another has mended it
                    self._store.entries.condemn(part.key, entry.folder)
                self.prepare(prepared.index.dataset, prepared.peers)
            except Exception as error:
                log.warning("Dataset %s cannot be prepared here: %s", dataset_id, error)
                prepared.mending.release()

        if (prepared := self._prepared.get(dataset_id)) and prepared.mending.acquire(blocking=False):
            threading.Thread(target=mend, args=[prepared], name="mend", daemon=True).start()

    def _has(self, source: Source) -> bool:
        with suppress(AccessError, OSError):
            return Probe(Path(source.path), self._roots).exists
        return False
