"""The datasets that a worker can read, and the service through which the coordinator has it index them."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from pathlib import Path

import grpc

from shardfeed.connection import Connection
from shardfeed.errors import AccessError, DataError, NotFoundError, ShardfeedError, UnavailableError
from shardfeed.v1 import catalog_pb2 as pb
from shardfeed.v1 import catalog_pb2_grpc
from shardfeed.v1.dataset_pb2 import Dataset, Origin, Progress, Source
from shardfeed_services.resources import shortage
from shardfeed_services.worker.copies import Comparison, registered_hash
from shardfeed_services.worker.formats.base import Probe
from shardfeed_services.worker.index import transfer
from shardfeed_services.worker.index.columns import Layout
from shardfeed_services.worker.index.reader import Index
from shardfeed_services.worker.index.store import Store
from shardfeed_services.worker.index.stored import SourceIndex
from shardfeed_services.worker.roots import Roots
from shardfeed_services.worker.shortfall import Shortfall, glance
from shardfeed_services.worker.sources import find_sources

_NEWS_SECONDS = 0.2
_COPY_SECONDS = 3600.0
_SWEEP_SECONDS = 3600.0
# A peer that had nothing for this many sources in a row has other files, and is asked no more.
_MAX_MISSES = 16

log = logging.getLogger(__name__)


class Catalog(catalog_pb2_grpc.CatalogServicer):
    """Safe for threads. Indexes outlive it on disk, so preparing a dataset again after a restart scans nothing."""

    def __init__(self, home: Path, roots: Roots, connection: Connection) -> None:
        self._roots = roots
        self._connection = connection
        self._store = Store(home, roots)
        self._prepared: dict[str, tuple[Index, pb.Holding, Shortfall]] = {}
        self._sweep_at = time.monotonic()

    def ListSources(self, request: Origin, context: grpc.ServicerContext) -> pb.SourceList:
        found = find_sources(request, self._roots)
        for source in found.sources:
            source.stamp = self._store.stamp(source, request)
        return found

    def ScanSource(self, request: pb.ScanRequest, context: grpc.ServicerContext) -> Iterator[pb.ScanReply]:
        if not Probe(Path(request.source.path), self._roots).exists:
            raise NotFoundError(f"{request.source.path} does not exist; check the path")
        result: Future[SourceIndex] = Future()
        abandoned = threading.Event()
        latest = (0, 0)

        def report(done: int, total: int) -> None:
            nonlocal latest
            latest = (done, total)
            if abandoned.is_set():
                raise UnavailableError("nobody is waiting for this scan any more")

        def scan() -> None:
            try:
                result.set_result(self._store.scan(request.source, request.origin, report))
            except BaseException as error:
                result.set_exception(error)

        threading.Thread(target=scan, name="scan", daemon=True).start()
        try:
            while not wait([result], _NEWS_SECONDS).done:
                done, total = (max(int(each), 0) for each in latest)
                yield pb.ScanReply(
                    progress=Progress(activity=f"Scanning {request.source.path}", done=done, total=total)
                )
        finally:
            abandoned.set()
        yield pb.ScanReply(source=result.result().source)

    def CopyIndex(self, request: pb.ScanRequest, context: grpc.ServicerContext) -> Iterator[pb.IndexChunk]:
        if (index := self._store.current(request.source, request.origin)) is None:
            raise NotFoundError(f"this worker has no current index of {request.source.path}")
        yield from transfer.send(index)
        if changed := index.changed(self._roots):
            raise DataError(f"{changed} changed while its index was being copied")

    def HashSource(self, request: pb.ScanRequest, context: grpc.ServicerContext) -> Iterator[pb.SourceHash]:
        return registered_hash(self._store, request.source, request.origin)

    def Prepare(self, request: pb.PrepareRequest, context: grpc.ServicerContext) -> pb.Holding:
        return self.prepare(request.dataset, request.peers)

    def prepare(self, dataset: Dataset, peers: Sequence[str]) -> pb.Holding:
        """Makes readable each source that this worker has with the registered content. Safe to repeat."""
        holding = pb.Holding(dataset=dataset.id)
        tokens, shortfall = {}, Shortfall()
        misses = dict.fromkeys(peers, 0)
        earlier = self._store.times_held(dataset.id)
        comparison = Comparison(self._store, self._connection, dataset.origin, peers)
        for position, source in enumerate(dataset.sources):
            seen = glance(source.path) if self._roots.contain(source.path) else None  # first, so no change is missed
            try:
                if not self._has(source):
                    continue
                index = self._copy(source, dataset.origin, misses) or self._store.scan(source, dataset.origin)
                comparison.check(source, index, earlier.get(position))
            except (AccessError, DataError, NotFoundError, ValueError) as error:
                if shortage(error):
                    raise
                holding.conflicts.append(str(error))
            else:
                tokens[position] = index.token
            finally:
                if seen is not None and position not in tokens:
                    shortfall.lacking.append((source.path, seen))
        holding.sources.extend(tokens)
        if holding.conflicts:
            shortfall.note_conflict(self.shortfalls().get(dataset.id))
        shortfall.asked = set(comparison.peers) if comparison.uncompared else None
        self._prepared[dataset.id] = (self._store.merge(dataset, tokens), holding, shortfall)
        if time.monotonic() >= self._sweep_at:  # only new indexes take more room, so this is often enough
            self._sweep_at = time.monotonic() + _SWEEP_SECONDS
            threading.Thread(target=self._sweep, name="sweep", daemon=True).start()
        return holding

    def index(self, dataset_id: str) -> Index:
        """A prepared dataset's index."""
        try:
            return self._prepared[dataset_id][0]
        except KeyError:
            raise UnavailableError(f"this worker has not prepared the dataset {dataset_id}") from None

    def dataset(self, dataset_id: str) -> Dataset:
        """A prepared dataset."""
        return self.index(dataset_id).dataset

    def holdings(self) -> list[pb.Holding]:
        """One for each prepared dataset."""
        return [holding for _, holding, _ in list(self._prepared.values())]

    def shortfalls(self) -> dict[str, Shortfall]:
        """By prepared dataset."""
        return {dataset: shortfall for dataset, (_, _, shortfall) in list(self._prepared.items())}

    def delete(self, dataset_id: str) -> None:
        """Forgets a dataset, and removes the indexes that no other one uses."""
        self._prepared.pop(dataset_id, None)
        self._store.delete(dataset_id)

    def _sweep(self) -> None:
        try:
            self._store.sweep()
        except OSError as error:
            log.warning("Unused indexes cannot be removed: %s", error)

    def _has(self, source: Source) -> bool:
        with suppress(AccessError, OSError):
            return Probe(Path(source.path), self._roots).exists
        return False

    def _copy(self, source: Source, origin: Origin, misses: dict[str, int]) -> SourceIndex | None:
        """The source's index from this home or from a peer. The peer that last had one is asked first."""
        for peer in sorted((peer for peer in misses if misses[peer] < _MAX_MISSES), key=misses.__getitem__):

            def fetch(draft: Path, peer: str = peer) -> Layout:
                with self._connection.at(peer, catalog_pb2_grpc.CatalogStub) as stub:
                    request = pb.ScanRequest(source=source, origin=Origin(options=origin.options))
                    call = stub.CopyIndex(request, timeout=_COPY_SECONDS)
                    try:
                        layout = transfer.receive(call, source, self._roots, draft)
                    finally:
                        call.cancel()
                misses[peer] = 0
                return layout

            try:
                return self._store.obtain(source, origin, fetch)
            except ShardfeedError as error:
                log.debug("no index of %s from %s: %s", source.path, peer, error)
                misses[peer] += _MAX_MISSES if isinstance(error, UnavailableError) else 1
        return None
