"""A worker's HTTP side: health, readiness and metrics."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily
from prometheus_client.registry import Collector
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from shardfeed.v1.coordinator_pb2 import WorkerStats
from shardfeed_services.runtime.security import role
from shardfeed_services.runtime.settings import Security

_COUNTERS = {
    "samples": "Rows sent.",
    "bytes": "Bytes sent.",
    "read_seconds": "Time spent reading rows, summed over requests.",
    "decode_seconds": "Time spent decoding and transforming, summed over requests.",
    "cache_hits": "Images found in the cache of decoded ones.",
    "cache_misses": "Images that had to be decoded.",
    "bad_samples": "Samples that could not be read or decoded.",
}


class _Counters(Collector):
    def __init__(self, stats: Callable[[], WorkerStats]) -> None:
        self._stats = stats

    def collect(self) -> Iterator[CounterMetricFamily]:
        stats = self._stats()
        for name, meaning in _COUNTERS.items():
            yield CounterMetricFamily(f"shardfeed_worker_{name}", meaning, getattr(stats, name))


def probes(security: Security, stats: Callable[[], WorkerStats], is_ready: Callable[[], bool]) -> Starlette:
    registry = CollectorRegistry()
    registry.register(_Counters(stats))
    ProcessCollector(registry=registry)

    async def health(_: Request) -> Response:
        return PlainTextResponse("ok")

    async def readiness(_: Request) -> Response:
        return PlainTextResponse("ok") if is_ready() else PlainTextResponse("not ready", 503)

    async def metrics(request: Request) -> Response:
        if role(security, request.headers.get("authorization")) is None:
            return PlainTextResponse("the token is missing or wrong", 401, {"WWW-Authenticate": "Bearer"})
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    return Starlette(routes=[Route("/healthz", health), Route("/readyz", readiness), Route("/metrics", metrics)])
