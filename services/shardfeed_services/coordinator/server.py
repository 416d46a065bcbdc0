"""Runs one coordinator."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable
from contextlib import ExitStack, closing

from redis import RedisError

from shardfeed.cluster.client import Cluster
from shardfeed.errors import UnavailableError
from shardfeed_services.coordinator.grpc_api import ADMIN_METHODS, CoordinatorService
from shardfeed_services.coordinator.registration.flights import MAX_CALLERS
from shardfeed_services.coordinator.rest.app import build_app
from shardfeed_services.coordinator.rest.history import PERIOD_SECONDS, record_throughput
from shardfeed_services.coordinator.self_connection import SelfConnection
from shardfeed_services.coordinator.state import State
from shardfeed_services.coordinator.store.clock import TICK_SECONDS, Timing
from shardfeed_services.coordinator.store.database import check_version, open_database
from shardfeed_services.runtime.grpc_server import grpc_server
from shardfeed_services.runtime.http_server import http_server
from shardfeed_services.runtime.security import connect
from shardfeed_services.runtime.settings import CoordinatorSettings

log = logging.getLogger(__name__)

# A heartbeat that restores datasets carries a line for each of their sources.
MAX_REQUEST_BYTES = 128 << 20
_TIMING = Timing()


def run_coordinator(
    settings: CoordinatorSettings,
    ready: Callable[[str, str], None],
    stop: threading.Event,
    timing: Timing = _TIMING,
) -> None:
    """Serves until `stop` is set. `ready` gets the gRPC and HTTP addresses once they are bound, even without Redis."""
    with ExitStack() as stack:
        db = stack.enter_context(closing(open_database(settings.redis_url)))
        connection = SelfConnection(connect(settings.security, []))
        state = State(db, stack.enter_context(closing(Cluster(connection))), settings, timing)
        connection.servicer = service = CoordinatorService(state)
        serving = _tick(state, None)
        rpc = stack.enter_context(
            grpc_server(
                settings.host,
                settings.port,
                settings.security,
                [service.add_to, state.jobs.add_to],
                admin_methods=ADMIN_METHODS,
                threads=MAX_CALLERS + 128,
                max_request_bytes=MAX_REQUEST_BYTES,
            )
        )
        rpc.set_serving(serving)
        app = build_app(state, settings.security, lambda: serving)
        http = stack.enter_context(http_server(app, settings.host, settings.http_port, settings.security))
        for chore in (
            (state.sweep, timing.sweep),
            (lambda: record_throughput(db, state.jobs), PERIOD_SECONDS),
            (lambda: db.connection_pool.disconnect(inuse_connections=False), timing.idle_connection),
        ):
            threading.Thread(target=_repeat, args=[*chore, stop], name="chore", daemon=True).start()
        ready(rpc.address, http.address)
        while not stop.wait(TICK_SECONDS):
            if serving != (serving := _tick(state, serving)):
                rpc.set_serving(serving)


def _tick(state: State, was_serving: bool | None) -> bool:
    """Whether Redis answers. An old server, or state in another format, ends the coordinator. None: the first time."""
    try:
        if not was_serving:
            check_version(state.db)
        state.tick()
    except (UnavailableError, RedisError) as error:
        if was_serving is not False:
            log.warning("%s. Waiting for it.", str(error).rstrip("."))
        return False
    if was_serving is False:
        log.info("Redis answers.")
    return True


def _repeat(chore: Callable[[], None], seconds: float, stop: threading.Event) -> None:
    while not stop.wait(seconds):
        try:
            chore()
        except UnavailableError:
            pass  # the next turn will do
        except Exception:
            log.exception("A periodic task failed.")
