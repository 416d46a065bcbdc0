"""`shardfeed coordinator` and `shardfeed worker`: one service each, in this process."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Annotated

from shardfeed_services.cli import flags
from shardfeed_services.cli.flags import flag
from shardfeed_services.runtime.imports import lasting_imports
from shardfeed_services.runtime.lifecycle import exit_within, start_logging, stop_on_signals


@flags.with_groups
def coordinator(
    redis: Annotated[str, flag("--redis", "The URL of the Redis that holds the state, with no password in it.")],
    server: flags.Server,
    own: flags.Coordinator,
    log_level: flags.LogLevel = flags.Level.INFO,
    as_json: flags.Json = False,
) -> None:
    """Run one coordinator. Several may share a Redis."""
    start_logging(log_level)
    stop = stop_on_signals()
    settings = own.settings(server, redis)
    with lasting_imports():
        from shardfeed_services.coordinator.server import run_coordinator

    def ready(address: str, http_address: str) -> None:
        text = f"The coordinator is listening on {address}, and for HTTP on {http_address}."
        print(json.dumps({"address": address, "http_address": http_address}) if as_json else text, flush=True)

    run_coordinator(settings, ready, stop)
    exit_within(2, 0)


@flags.with_groups
def worker(
    coordinators: Annotated[list[str], flag("--coordinator", "A coordinator. May be repeated.", metavar="HOST:PORT")],
    roots: Annotated[
        list[Path], flag("--root", "A folder that it may read. May be repeated.", exists=True, file_okay=False)
    ],
    server: flags.Server,
    own: flags.Worker,
    port: flags.Port = 0,
    http_port: flags.HttpPort = 0,
    advertise: Annotated[
        str | None, flag("--advertise", "Where clients reach it, if not where it listens.", metavar="HOST[:PORT]")
    ] = None,
    name: Annotated[
        str | None,
        flag("--name", "Unique in the cluster. Keep it over restarts to keep its shards.", show_default="a new one"),
    ] = None,
    log_level: flags.LogLevel = flags.Level.INFO,
    as_json: flags.Json = False,
) -> None:
    """Run one worker. It reads only under its roots, and drains on SIGTERM."""
    start_logging(log_level)
    stop = stop_on_signals()
    peers, folders = flags.addresses(coordinators), [root.absolute() for root in roots]
    settings = own.settings(
        server, coordinators=peers, roots=folders, port=port, http_port=http_port, advertise=advertise, name=name
    )
    with lasting_imports():
        from shardfeed_services.runtime.numba_cache import ensure_numba_cache

        ensure_numba_cache()
        from shardfeed_services.worker.server import run_worker

    def ready(address: str) -> None:
        text = f"Worker {settings.name} is listening on {address}."
        print(json.dumps({"name": settings.name, "address": address}) if as_json else text, flush=True)

    run_worker(settings, ready, stop)
    exit_within(2, 0)
