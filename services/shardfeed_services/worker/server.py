"""Puts a worker together and runs it."""

from __future__ import annotations

import functools
import os
import re
import resource
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from shardfeed.cluster.client import Cluster
from shardfeed.limits import IN_WORKER
from shardfeed.v1 import worker_pb2
from shardfeed.v1.catalog_pb2_grpc import add_CatalogServicer_to_server
from shardfeed_services.runtime import security
from shardfeed_services.runtime.grpc_server import grpc_server
from shardfeed_services.runtime.http_server import http_server
from shardfeed_services.runtime.listener import Listener
from shardfeed_services.runtime.resources import memory_limit
from shardfeed_services.runtime.settings import Security, WorkerSettings
from shardfeed_services.worker.admission import Admission
from shardfeed_services.worker.allocator import Allocator
from shardfeed_services.worker.catalog.service import Catalog
from shardfeed_services.worker.derive.service import PieceService
from shardfeed_services.worker.health import probes
from shardfeed_services.worker.heartbeat import Heartbeat
from shardfeed_services.worker.read.batch_stream import MAX_STREAMS, Streams
from shardfeed_services.worker.read.request import Reads
from shardfeed_services.worker.storage.roots import Roots
from shardfeed_services.worker.storage.sigbus import survive_bus_errors
from shardfeed_services.worker.transforms.plugins.functions import Functions
from shardfeed_services.worker.transforms.processor import Processor

MAX_REQUEST_BYTES = 64 << 20
_CALL_THREADS = 256  # they mostly wait: the work itself is limited to the CPUs
_DRAIN_SECONDS = 10.0
_MAX_REPLY_MEMORY = 8 << 30
_REQUEST_COPIES = 3  # as received, as parsed, and as arrays


def run_worker(settings: WorkerSettings, ready: Callable[[str], None], stop: threading.Event) -> None:
    """Serves until `stop` is set, then drains. `ready` is given the address of its gRPC port."""
    with suppress(ValueError):  # macOS has a hard limit that cannot be reached
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    os.environ[IN_WORKER] = "1"
    survive_bus_errors()
    allocator = Allocator()
    with ExitStack() as stack:
        # No thread waits for an absent coordinator, since it could outlast the caller that it works for.
        connection = security.connect(settings.security, settings.coordinators, patient=False)
        cluster = stack.enter_context(closing(Cluster(connection)))
        processor = stack.enter_context(
            Processor(settings.threads, settings.cache_bytes, settings.plugins, settings.allow_code)
        )
        catalog = Catalog(settings.home, Roots(settings.roots), connection)
        reads = Reads(catalog, processor, settings.threads)
        listener = stack.enter_context(
            grpc_server(
                settings.host,
                settings.port,
                settings.security,
                [
                    _Service(reads, Streams(cluster), processor.functions, settings.security).add_to,
                    functools.partial(add_CatalogServicer_to_server, catalog),
                    PieceService(catalog, reads).add_to,
                ],
                admin_methods=["/shardfeed.v1.Worker/PutCode", "/shardfeed.v1.Catalog/", "/shardfeed.v1.Pieces/"],
                threads=_CALL_THREADS,
                max_request_bytes=MAX_REQUEST_BYTES,
                grace_seconds=_DRAIN_SECONDS,
            )
        )

        def forget(dataset: str) -> None:
            processor.forget(dataset)
            reads.mappings.clear()

        heartbeat = Heartbeat(settings, _advertised(settings, listener), cluster, catalog, reads.stats, forget)
        app = probes(settings.security, reads.stats, lambda: heartbeat.known and not stop.is_set())
        stack.enter_context(http_server(app, settings.host, settings.http_port, settings.security))
        heartbeat.start()
        ready(listener.address)
        while not stop.wait(1):
            reads.slots.sweep()
            processor.functions.sweep()
            reads.mappings.sweep()
            if settings.cache_room:
                processor.resize_cache(settings.cache_room())
            allocator.sweep()
        listener.set_serving(False)
        heartbeat.leave()


def _advertised(settings: WorkerSettings, listener: Listener) -> str:
    given = settings.advertise
    if given and re.fullmatch(r"(\[.*]|[^:]*):\d+", given):
        return given
    return (Listener(given, listener.port) if given else listener).address


class _Service:
    """The Worker service. Read serializes its own reply, so the generated servicer would not do."""

    def __init__(self, reads: Reads, streams: Streams, functions: Functions, tokens: Security) -> None:
        self._functions, self._tokens = functions, tokens
        self._reads = reads
        self._streams = streams
        self._admission = Admission(min(_MAX_REPLY_MEMORY, memory_limit() // 4))

    def add_to(self, server: grpc.Server) -> None:
        handlers: dict[str, grpc.RpcMethodHandler[Any, Any]] = {
            # On the wire every call is a stream. Taken as one, a call is admitted before its request is received.
            "Read": grpc.stream_stream_rpc_method_handler(self._read),
            "StreamBatches": grpc.unary_stream_rpc_method_handler(
                self._stream, worker_pb2.BatchesRequest.FromString, worker_pb2.Batch.SerializeToString
            ),
            "PutCode": grpc.stream_unary_rpc_method_handler(
                self._put_code, worker_pb2.CodePiece.FromString, worker_pb2.CodeReceipt.SerializeToString
            ),
        }
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("shardfeed.v1.Worker", handlers)])

    def _read(self, messages: Iterator[bytes], context: grpc.ServicerContext) -> Iterator[bytes]:
        with self._admission.admit(context.peer(), context.add_callback) as reserve:
            message = next(messages, b"")
            reserve(_REQUEST_COPIES * len(message))
            try:
                request = worker_pb2.ReadRequest.FromString(message)
            except DecodeError:
                raise ValueError("the request is not a ReadRequest message") from None
            yield from self._reads.read(request, reserve, context.is_active, lambda: self._is_admin(context))

    def _is_admin(self, context: grpc.ServicerContext) -> bool:
        return security.role(self._tokens, dict(context.invocation_metadata()).get("authorization")) == "admin"

    def _put_code(self, pieces: Iterator[worker_pb2.CodePiece], _: grpc.ServicerContext) -> worker_pb2.CodeReceipt:
        return worker_pb2.CodeReceipt(digest=self._functions.put(piece.data for piece in pieces))

    def _stream(self, request: worker_pb2.BatchesRequest, context: grpc.ServicerContext) -> Iterator[worker_pb2.Batch]:
        with self._admission.admit(context.peer(), context.add_callback, MAX_STREAMS // 2) as reserve:
            yield from self._streams.batches(request, reserve, context.add_callback)
