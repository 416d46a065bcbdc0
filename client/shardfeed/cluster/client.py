"""One client's hold on a cluster: its connection, and what its loaders share."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

from shardfeed.cluster.connection import DEFAULT_TIMEOUT_SECONDS, Connection
from shardfeed.cluster.routes import Peers, RouteTable
from shardfeed.cluster.slots import SlotPool
from shardfeed.items.form import refuse_objects
from shardfeed.schema.pieces import numbers_piece
from shardfeed.v1 import coordinator_pb2, dataset_pb2, view_pb2
from shardfeed.v1.coordinator_pb2_grpc import CoordinatorStub
from shardfeed.views.base import View
from shardfeed.views.wire import from_proto

_ARRAY_CHUNK_BYTES = 1 << 20
_CACHED = 256


class Closable(Protocol):
    def close(self) -> None: ...


class Cluster:
    """`private` marks a cluster from `local()`, which ranks on other hosts do not share."""

    def __init__(self, connection: Connection, private: bool = False) -> None:
        self.connection = connection
        self.private = private
        self.slots = SlotPool()
        self.users: weakref.WeakSet[Closable] = weakref.WeakSet()
        """Closed before the connection is."""
        self._peers = Peers()
        self._datasets: dict[str, dataset_pb2.Dataset] = {}
        self._tables: dict[tuple[str, int, int], RouteTable] = {}
        self._lock = threading.Lock()

    def call(self, method: str, request: object, timeout: float = DEFAULT_TIMEOUT_SECONDS) -> Any:
        """One unary call to the Coordinator service."""
        return self.connection.call(CoordinatorStub, method, request, timeout)

    def dataset(self, dataset_id: str) -> dataset_pb2.Dataset:
        """One version of a dataset."""
        dataset = self._datasets.get(dataset_id)
        if dataset is None:
            dataset = self.call("GetDataset", coordinator_pb2.DatasetRef(id=dataset_id))
            self._remember(self._datasets, dataset_id, dataset)
        return dataset

    def record_pieces(self, name: str, pieces: Sequence[dataset_pb2.Source]) -> dataset_pb2.Dataset:
        """The dataset of these sources that lie in no files. It waits for as long as workers take to copy them."""
        request = coordinator_pb2.RecordPiecesRequest(name=name, pieces=pieces)
        dataset: dataset_pb2.Dataset = self.connection.ask(CoordinatorStub, lambda stub: stub.RecordPieces(request))
        return dataset

    def numbers(self, name: str, count: int, fingerprint: str) -> dataset_pb2.Dataset:
        """A dataset, held by every worker, of `count` samples that have only their number, as the field "index".

        Its fingerprint follows `count` and `fingerprint`. Others under the same name are its next version.
        """
        return self.record_pieces(name, [numbers_piece(count, fingerprint)])

    def table(self, dataset: dataset_pb2.Dataset, rank: int, ranks: int) -> RouteTable:
        """Where one of `ranks` ranks reads a dataset."""
        table = self._tables.get((dataset.id, rank, ranks))
        if table is None:
            table = RouteTable(self.connection, self._peers, dataset, rank, ranks)
            self._remember(self._tables, (dataset.id, rank, ranks), table)
        return table

    def view(self, message: view_pb2.View) -> View:
        """The view that a message describes."""
        return from_proto(message, self.dataset, self.array)

    def save_view(self, name: str, view: View, derived: bool = False) -> None:
        refuse_objects(view, "save", "the coordinator stores no code; call from_dataset in each process")
        arrays: dict[str, bytes] = {}
        message = view.to_proto(arrays)
        self.put_arrays(arrays)
        self.call("SaveView", coordinator_pb2.SaveViewRequest(name=name, view=message, derived=derived))

    def earlier_splits(self, split: coordinator_pb2.SplitRecord) -> list[coordinator_pb2.SplitRecord]:
        """The recorded splits of what may be some of the same samples, oldest first."""
        return self.connection.ask(CoordinatorStub, lambda stub: list(stub.FindSplits(split, DEFAULT_TIMEOUT_SECONDS)))

    def array(self, digest: str) -> bytes:
        """A stored array."""
        request = coordinator_pb2.ArrayRefs(digests=[digest])
        return self.connection.ask(
            CoordinatorStub,
            lambda stub: b"".join(chunk.data for chunk in stub.GetArrays(request, DEFAULT_TIMEOUT_SECONDS)),
        )

    def put_arrays(self, arrays: dict[str, bytes], timeout: float = DEFAULT_TIMEOUT_SECONDS) -> None:
        """Stores those of `arrays`, given by digest, that the coordinator lacks."""

        def put(stub: Any) -> None:
            missing = stub.FindMissingArrays(coordinator_pb2.ArrayRefs(digests=arrays), DEFAULT_TIMEOUT_SECONDS)
            for digest in missing.digests:
                stub.PutArray(_chunks(digest, arrays[digest]), DEFAULT_TIMEOUT_SECONDS)

        if arrays:
            self.connection.ask(CoordinatorStub, put, timeout)

    def close(self) -> None:
        for user in list(self.users):
            user.close()
        self.connection.close()
        self.slots.close()

    def _remember(self, cache: dict[Any, Any], key: object, value: object) -> None:
        with self._lock:
            cache[key] = value
            if len(cache) > _CACHED:
                del cache[next(iter(cache))]


def _chunks(digest: str, data: bytes) -> Iterator[coordinator_pb2.ArrayChunk]:
    for start in range(0, max(1, len(data)), _ARRAY_CHUNK_BYTES):
        yield coordinator_pb2.ArrayChunk(digest=digest, data=data[start : start + _ARRAY_CHUNK_BYTES])
