"""The Pieces service. Its specification is pieces.proto."""

from __future__ import annotations

import grpc
import numpy as np

from shardfeed.schema.pieces import COLUMNS
from shardfeed.v1 import pieces_pb2 as pb
from shardfeed.v1.dataset_pb2 import Field, Source
from shardfeed.v1.pieces_pb2_grpc import add_PiecesServicer_to_server
from shardfeed_services.worker.catalog.pieces import Pieces
from shardfeed_services.worker.index.writer import IndexWriter


class PieceService:
    """Methods just raise our errors; the server turns them into statuses."""

    def __init__(self, pieces: Pieces) -> None:
        self._pieces = pieces

    def add_to(self, server: grpc.Server) -> None:
        """Has `server` serve it."""
        add_PiecesServicer_to_server(self, server)

    def Find(self, request: pb.PieceNames, _: object) -> pb.FoundPieces:
        return pb.FoundPieces(pieces=[index.source for index in map(self._pieces.open, request.names) if index])

    def Store(self, request: pb.StoreRequest, _: object) -> Source:
        def write(out: IndexWriter) -> None:
            for values in request.fields:
                sizes = np.frombuffer(values.sizes, np.int64).reshape(request.count)
                shapes = np.frombuffer(values.shapes, np.int64).reshape(request.count, len(values.field.shape))
                out.field(values.field).store(values.data, sizes, shapes if values.field.kind == Field.ARRAY else None)

        return self._pieces.make(request.name, COLUMNS, request.count, write).source
