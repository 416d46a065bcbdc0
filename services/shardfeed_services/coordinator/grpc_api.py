"""The Coordinator service. Its specification is coordinator.proto."""

from __future__ import annotations

from collections.abc import Iterator

import grpc
from google.protobuf.empty_pb2 import Empty

from shardfeed.v1 import coordinator_pb2 as pb
from shardfeed.v1.coordinator_pb2_grpc import add_CoordinatorServicer_to_server
from shardfeed.v1.dataset_pb2 import Dataset
from shardfeed.v1.view_pb2 import View
from shardfeed_services.coordinator.state import State

ADMIN_METHODS = [
    f"/shardfeed.v1.Coordinator/{method}" for method in ("Register", "RecordPieces", "SaveView", "Heartbeat")
]


class CoordinatorService:
    """Methods just raise our errors; the server turns them into statuses."""

    def __init__(self, state: State) -> None:
        self._state = state

    def add_to(self, server: grpc.Server) -> None:
        """Has `server` serve it."""
        add_CoordinatorServicer_to_server(self, server)

    def Register(self, request: pb.RegisterRequest, _: object) -> Iterator[pb.RegisterReply]:
        return self._state.flights.register(request.origin, request.name)

    def RecordPieces(self, request: pb.RecordPiecesRequest, _: object) -> Dataset:
        return self._state.pieces.record(request.name, request.pieces)

    def GetDataset(self, request: pb.DatasetRef, _: object) -> Dataset:
        return self._state.datasets.get(request.id)

    def Lookup(self, request: pb.LookupRequest, _: object) -> View:
        return self._state.datasets.lookup(request.name)

    def SaveView(self, request: pb.SaveViewRequest, _: object) -> Empty:
        self._state.save_view(request.name, request.view, request.derived)
        return Empty()

    def FindMissingArrays(self, request: pb.ArrayRefs, _: object) -> pb.ArrayRefs:
        return pb.ArrayRefs(digests=self._state.arrays.missing(request.digests))

    def PutArray(self, chunks: Iterator[pb.ArrayChunk], _: object) -> Empty:
        self._state.arrays.put(chunks)
        return Empty()

    def GetArrays(self, request: pb.ArrayRefs, _: object) -> Iterator[pb.ArrayChunk]:
        return self._state.arrays.chunks(request.digests)

    def FindSplits(self, request: pb.SplitRecord, _: object) -> Iterator[pb.SplitRecord]:
        yield from self._state.splits.find(request)

    def AddSplit(self, request: pb.SplitRecord, _: object) -> Empty:
        self._state.check_lasting("record the split")
        self._state.splits.add(request)
        return Empty()

    def GetRoutes(self, request: pb.RoutesRequest, _: object) -> pb.Routes:
        return self._state.routing.routes(request.dataset, request.rank)

    def ListWorkers(self, request: Empty, _: object) -> pb.Routes:
        workers = [it for it in self._state.workers.all() if it.up and it.state != "drained"]
        return pb.Routes(workers=[pb.Routes.Worker(id=it.id, address=it.address) for it in workers])

    def Heartbeat(self, request: pb.HeartbeatRequest, _: object) -> pb.HeartbeatReply:
        return self._state.heartbeat(request)
