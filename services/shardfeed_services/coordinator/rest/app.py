"""The coordinator's HTTP application."""

from collections.abc import Callable
from importlib.resources import files

from fastapi import APIRouter, FastAPI, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest

from shardfeed.errors import UnavailableError
from shardfeed_services.coordinator.rest.dataset_routes import dataset_routes
from shardfeed_services.coordinator.rest.guard import RequestGuard
from shardfeed_services.coordinator.rest.job_routes import job_routes
from shardfeed_services.coordinator.rest.metrics import ClusterCollector
from shardfeed_services.coordinator.rest.problems import PROBLEMS, handle_errors
from shardfeed_services.coordinator.rest.status import Status, read_status
from shardfeed_services.coordinator.rest.worker_routes import worker_routes
from shardfeed_services.coordinator.state import State
from shardfeed_services.runtime.settings import Security

_PROBES = ("/healthz", "/readyz")
# These hold no data: the page asks for that with the token.
_DASHBOARD = {
    "/": ("index.html", "text/html"),
    "/dashboard.css": ("dashboard.css", "text/css"),
    "/dashboard.js": ("dashboard.js", "text/javascript"),
    "/panels.js": ("panels.js", "text/javascript"),
    "/drawing.js": ("drawing.js", "text/javascript"),
}


def build_app(state: State, security: Security, serving: Callable[[], bool]) -> RequestGuard:
    """`serving` says whether Redis answered when it was last asked."""
    app = FastAPI(
        title="Shardfeed",
        version="1",
        summary="Datasets, workers and jobs. The read-only token may only GET.",
        docs_url=None,  # FastAPI's own pages load scripts from the internet
        redoc_url=None,
        redirect_slashes=False,
        responses=PROBLEMS,
        generate_unique_id_function=lambda route: route.name,
    )
    handle_errors(app)
    for router in (dataset_routes(state), worker_routes(state), job_routes(state.jobs), _monitoring(state, serving)):
        app.include_router(router)
    for path, (name, kind) in _DASHBOARD.items():
        page = files("shardfeed_services.coordinator.rest").joinpath("dashboard", name).read_bytes()
        app.add_api_route(path, _constant(page, kind), include_in_schema=False)
    generate = app.openapi

    def openapi() -> dict[str, object]:
        """FastAPI does not know that the guard asks for the token, nor that invalid requests get a Problem."""
        schema = generate()
        schema["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        schema["security"] = [{"token": []}]
        for path in _PROBES:
            schema["paths"][path]["get"]["security"] = []
        return schema

    app.openapi = openapi  # type: ignore[method-assign]
    return RequestGuard(app, security, public={*_PROBES, *_DASHBOARD})


def _constant(content: bytes, kind: str) -> Callable[[], Response]:
    return lambda: Response(content, media_type=kind)


def _monitoring(state: State, serving: Callable[[], bool]) -> APIRouter:
    router = APIRouter(tags=["monitoring"])
    registry = CollectorRegistry()
    registry.register(ClusterCollector(state))
    ProcessCollector(registry=registry)

    # The probes are coroutines, so they are answered when every thread is taken.
    @router.get("/healthz", response_class=PlainTextResponse)
    async def check_health() -> str:
        """Answers while the process runs."""
        return "ok\n"

    @router.get("/readyz", response_class=PlainTextResponse)
    async def check_readiness() -> str:
        """Answers 503 while Redis is away."""
        if not serving():
            raise UnavailableError("Redis cannot be used")
        return "ok\n"

    @router.get("/metrics", response_class=PlainTextResponse)
    def get_metrics() -> Response:
        """Prometheus's text format."""
        return Response(generate_latest(registry), media_type="text/plain; version=0.0.4")

    @router.get("/v1/status")
    def get_status() -> Status:
        """What the dashboard and `shardfeed status` show."""
        return read_status(state)

    return router
