"""The gRPC server that coordinator and worker both run: ports, TLS, the token check and errors."""

from __future__ import annotations

import functools
import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NoReturn

import grpc
from google.protobuf import descriptor_pool
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from shardfeed.cluster.connection import TRANSPORT_OPTIONS
from shardfeed.errors import AccessError, AuthError, BusyError, ShardfeedError, status_of
from shardfeed_services.runtime.addresses import host_port
from shardfeed_services.runtime.listener import Listener, listen
from shardfeed_services.runtime.resources import shortage
from shardfeed_services.runtime.security import role
from shardfeed_services.runtime.settings import Security

log = logging.getLogger(__name__)

# Calls that may wait for a thread. A waiting call's request has not been read, so it costs little memory.
MAX_WAITING_CALLS = 4096
# Calls that have come faster than the polling thread takes them. By itself gRPC cancels some at random from 1,000 on,
# health checks too. This is above a server's threads and waiting calls together, so the gate is what refuses a burst.
_MAX_UNSEEN_CALLS = 8192
# Percent-encoding can triple this, and the metadata that carries it holds 8 KB.
_MAX_DETAILS_BYTES = 2400
_SERVER_OPTIONS = [
    *TRANSPORT_OPTIONS,
    ("grpc.so_reuseport", 0),  # otherwise a second server on a port silently takes half of the connections
    ("grpc.keepalive_time_ms", 30_000),  # ends the calls of a client whose host has vanished
    ("grpc.keepalive_timeout_ms", 30_000),
    ("grpc.server.max_pending_requests", _MAX_UNSEEN_CALLS),
    ("grpc.server.max_pending_requests_hard_limit", _MAX_UNSEEN_CALLS),
]


@dataclass(frozen=True)
class GrpcListener(Listener):
    """A running gRPC server."""

    _health: health.HealthServicer

    def set_serving(self, serving: bool) -> None:
        """Sets what health checks are told. It starts as serving."""
        statuses = health_pb2.HealthCheckResponse
        self._health.set("", statuses.SERVING if serving else statuses.NOT_SERVING)


@contextmanager
def grpc_server(
    host: str,
    port: int,
    security: Security,
    services: Sequence[Callable[[grpc.Server], None]],
    *,
    admin_methods: Collection[str] = (),
    threads: int = 32,
    max_request_bytes: int = 4 << 20,
    grace_seconds: float = 1.0,
) -> Iterator[GrpcListener]:
    """Serves inside the block; on leaving it, calls in flight get `grace_seconds` to end.

    `admin_methods` are full names that the read-only token may not call; one that ends in "/" is a whole service.
    Servicers just raise: their exceptions become statuses here.
    """
    pool = _CountingPool(threads)
    # Health checks and refusals have threads of their own, so they are answered when all the others are taken.
    side_pool = ThreadPoolExecutor(4, "grpc-side")
    gate = _Gate(security, admin_methods, pool, side_pool)
    options = [*_SERVER_OPTIONS, ("grpc.max_receive_message_length", max_request_bytes)]
    server = grpc.server(pool, interceptors=[gate], options=options)
    checks = health.HealthServicer()
    recorder: Any = _ServiceNames(server)
    health_pb2_grpc.add_HealthServicer_to_server(checks, recorder)
    for add in services:
        add(recorder)
    reflection.enable_server_reflection([*recorder.names, reflection.SERVICE_NAME], server, descriptor_pool.Default())
    bound = _bind_grpc(server, host, port, security)
    server.start()
    try:
        yield GrpcListener(host, bound, checks)
    finally:
        checks.enter_graceful_shutdown()
        server.stop(grace_seconds).wait(grace_seconds + 1)
        pool.shutdown(wait=False, cancel_futures=True)
        side_pool.shutdown(wait=False, cancel_futures=True)


def _bind_grpc(server: grpc.Server, host: str, port: int, security: Security) -> int:
    # gRPC gives no cause when it cannot bind, and is content if it gets only one of a name's addresses.
    listen(host, port).close()
    address = host_port(host, port)
    try:
        if security.tls_cert and security.tls_key:
            pair = (security.tls_key.read_bytes(), security.tls_cert.read_bytes())
            return server.add_secure_port(address, grpc.ssl_server_credentials([pair]))
        return server.add_insecure_port(address)
    except RuntimeError:
        raise ShardfeedError(
            f"cannot listen on {address}; check that the port is free, and that any TLS key and certificate "
            "are PEM files that belong together"
        ) from None


class _ServiceNames:
    """Stands for a server while services add themselves, and notes their names for reflection."""

    def __init__(self, server: grpc.Server) -> None:
        self._server = server
        self.names: list[str] = []

    def add_generic_rpc_handlers(self, handlers: Sequence[grpc.GenericRpcHandler]) -> None:
        names = [handler.service_name() for handler in handlers if isinstance(handler, grpc.ServiceRpcHandler)]
        self.names += [name for name in names if name not in self.names]
        self._server.add_generic_rpc_handlers(handlers)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._server, name)


class _CountingPool(ThreadPoolExecutor):
    """Knows when its queue is full."""

    def __init__(self, threads: int) -> None:
        super().__init__(threads, "grpc")
        self._room = threads + MAX_WAITING_CALLS
        self._unfinished: set[Future[Any]] = set()

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future = super().submit(function, *args, **kwargs)
        self._unfinished.add(future)
        future.add_done_callback(self._unfinished.discard)
        return future

    def full(self) -> bool:
        return len(self._unfinished) >= self._room


class _Gate(grpc.ServerInterceptor):
    """Admits or refuses each call before its request is read. It runs on the server's one polling thread."""

    def __init__(
        self, security: Security, admin_methods: Collection[str], pool: _CountingPool, side_pool: ThreadPoolExecutor
    ) -> None:
        self._security = security
        self._admin_methods = frozenset(admin_methods)
        self._pool = pool
        self._side_pool = side_pool
        self._handlers: dict[str, Any] = {}

    def intercept_service(self, continuation: Callable[[Any], Any], details: grpc.HandlerCallDetails) -> Any:
        method = details.method
        service, _, name = method.rpartition("/")
        is_health = service == "/grpc.health.v1.Health"
        if not is_health:
            caller = role(self._security, dict(details.invocation_metadata).get("authorization"))
            if caller is None:
                return self._refusal(AuthError("the token is missing or wrong; set SHARDFEED_TOKEN to the cluster's"))
            if caller != "admin" and not self._admin_methods.isdisjoint((method, service + "/")):
                return self._refusal(AccessError(f"{name} needs the admin token, but this token may only read"))
            if self._pool.full():
                return self._refusal(BusyError(f"{MAX_WAITING_CALLS} calls are waiting already; try again shortly"))
        if method not in self._handlers:
            if (handler := continuation(details)) is None:
                return None
            self._handlers[method] = _translating(handler, method, self._side_pool if is_health else None)
        return self._handlers[method]

    def _refusal(self, error: Exception) -> Any:
        def refuse(_: object, context: grpc.ServicerContext) -> NoReturn:
            context.abort(status_of(error), str(error))

        refuse.experimental_thread_pool = self._side_pool  # type: ignore[attr-defined]
        # On the wire every call is a stream, and this kind of handler does not wait for a request.
        return grpc.stream_stream_rpc_method_handler(refuse)


def _translating(handler: Any, method: str, pool: ThreadPoolExecutor | None) -> Any:
    """`handler`, with its exceptions turned into statuses, and moved to `pool` if there is one."""
    kind = "_".join("stream" if it else "unary" for it in (handler.request_streaming, handler.response_streaming))
    behavior = getattr(handler, kind)

    def once(request: object, context: grpc.ServicerContext, *send: object) -> Any:
        try:
            return behavior(request, context, *send)
        except Exception as error:
            _fail(context, method, error)

    def stream(request: object, context: grpc.ServicerContext) -> Iterator[Any]:
        try:
            yield from behavior(request, context)
        except Exception as error:
            _fail(context, method, error)

    iterates = handler.response_streaming and not getattr(behavior, "experimental_non_blocking", False)
    wrapper: Any = functools.wraps(behavior)(stream if iterates else once)
    if pool:
        wrapper.experimental_thread_pool = pool
    make = getattr(grpc, f"{kind}_rpc_method_handler")
    return make(wrapper, handler.request_deserializer, handler.response_serializer)


def _fail(context: Any, method: str, error: Exception) -> NoReturn:
    if context.code() is not None or type(error) is grpc.RpcError:
        raise error  # the servicer aborted by itself, or the caller has gone: gRPC deals with both
    if lack := shortage(error):
        error = BusyError(f"the server is short of descriptors or memory just now ({lack}); try again shortly")
    text = str(error)
    if not isinstance(error, ShardfeedError | ValueError):
        log.error("%s failed", method, exc_info=error)
        text = f"{type(error).__name__}: {error}"
    encoded = text.encode(errors="backslashreplace")
    if len(encoded) > _MAX_DETAILS_BYTES:  # the subject comes first and the next step last, so the middle goes
        encoded = encoded[: _MAX_DETAILS_BYTES // 2] + b" ... " + encoded[-_MAX_DETAILS_BYTES // 2 :]
    context.abort(status_of(error), encoded.decode(errors="ignore"))
    raise error
