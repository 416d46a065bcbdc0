"""The Pieces service. Its specification is pieces.proto."""

from __future__ import annotations

import functools
from collections.abc import Iterator

import grpc
import numpy as np

from shardfeed.errors import NotFoundError, UnavailableError
from shardfeed.schema.pieces import COLUMNS, DERIVED
from shardfeed.v1 import pieces_pb2 as pb
from shardfeed.v1.dataset_pb2 import Field, Source
from shardfeed.v1.pieces_pb2_grpc import add_PiecesServicer_to_server
from shardfeed_services.worker.catalog.news import with_news
from shardfeed_services.worker.catalog.service import Catalog
from shardfeed_services.worker.derive.computing import Computation, MissingCode, ReadSize
from shardfeed_services.worker.index.writer import IndexWriter, Report
from shardfeed_services.worker.read.request import Reads

_MOST_REPEATS = 1024


class PieceService:
    """Methods just raise our errors; the server turns them into statuses."""

    def __init__(self, catalog: Catalog, reads: Reads) -> None:
        self._catalog = catalog
        self._pieces = catalog.pieces
        self._reads = reads
        self._read_size = functools.lru_cache(16)(lambda spec: ReadSize())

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

    def Compute(self, request: pb.ComputeRequest, context: grpc.ServicerContext) -> Iterator[pb.ComputeReply]:
        size = self._read_size(request.spec.SerializeToString(deterministic=True))
        work = Computation(request, self._reads, size, context.is_active)
        if not work.count or len(request.fields) != len(request.spec.batch.columns) or request.repeats > _MOST_REPEATS:
            raise ValueError(f"the request needs rows, a field for each column, and at most {_MOST_REPEATS} repeats")
        self._check_held(request)
        if (makers := work.makers()) != dict(request.makers):
            raise NotFoundError(f"it has {makers}, but the first worker has {dict(request.makers)}")

        def make(report: Report) -> Source:
            return self._pieces.make(
                request.name, DERIVED, work.count, lambda out: work.write(out, report), lambda: report(0, 0)
            ).source

        try:
            piece = yield from with_news("piece", make, lambda done, _: pb.ComputeReply(done=done))
        except MissingCode as missing:
            yield pb.ComputeReply(missing_code=missing.args)
        else:
            yield pb.ComputeReply(piece=piece)

    def _check_held(self, request: pb.ComputeRequest) -> None:
        try:
            for dataset, ids in zip(request.spec.datasets, request.ids, strict=True):
                self._catalog.index(dataset).check_held(np.frombuffer(ids, np.int64))
        except UnavailableError as error:
            raise NotFoundError(str(error)) from None
