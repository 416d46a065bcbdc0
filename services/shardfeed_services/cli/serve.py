"""`shardfeed serve`: a whole cluster on this machine."""

from __future__ import annotations

import json
import os
import re
import signal
import socket
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated
from urllib.parse import quote

import typer

from shardfeed.cluster.home import home, short_temp_folder, writable
from shardfeed.feed import Feed
from shardfeed_services.cli import flags
from shardfeed_services.cli.flags import flag
from shardfeed_services.runtime.addresses import EVERYWHERE, host_port, port_of
from shardfeed_services.runtime.lifecycle import ignore_warning_signals, start_logging
from shardfeed_services.runtime.security import connect
from shardfeed_services.runtime.settings import Security
from shardfeed_services.supervisor.cluster import Blueprint, Supervisor

_DRAIN_SECONDS = 20.0


@flags.with_groups
def serve(
    paths: Annotated[list[str] | None, typer.Argument(help="Data to register, each as a dataset of its own.")] = None,
    roots: Annotated[
        list[Path] | None,
        flag(
            "--root",
            "A folder that the workers may read. May be repeated.",
            exists=True,
            file_okay=False,
            show_default="the folders of PATHS, or else the current one",
        ),
    ] = None,
    workers: Annotated[int, flag("--workers", "How many workers to run.", min=1, max=256)] = 1,
    *,
    server: flags.Server,
    coordinator: flags.Coordinator,
    worker_port: Annotated[
        int, flag("--worker-port", "The first of the workers' consecutive ports; 0 takes free ones.", min=0, max=65000)
    ] = 0,
    advertise: Annotated[
        str | None, flag("--advertise", "The name under which clients reach this machine.", metavar="HOST")
    ] = None,
    redis: Annotated[
        str | None, flag("--redis", "The URL of a Redis, with no password in it.", show_default="an embedded one")
    ] = None,
    worker: flags.Worker,
    log_level: flags.LogLevel = flags.Level.WARNING,
    as_json: flags.Json = False,
) -> None:
    """Run Redis, a coordinator and workers on this machine, and restart any that dies."""
    start_logging(log_level)
    ignore_warning_signals()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    security = server.security
    paths = [os.path.abspath(os.path.expanduser(path)) for path in paths or []]
    folders = [root.absolute() for root in roots or [*map(_folder_of, paths)] or [Path.cwd()]]
    state = home() / "redis"
    read_only = redis is None and not writable(state)
    blueprint = Blueprint(
        coordinator.settings(server, redis, str(state) if read_only else None),
        worker.settings(server, coordinators=[], roots=folders, port=worker_port, advertise=advertise),
        # Other machines' `serve` may share the Redis.
        worker_names=[f"{socket.gethostname()}-{number}" for number in range(workers)],
        share_cache=worker.cache_bytes is None,
        python_path=sys.path if worker.plugins else None,
        redis_folder=None if read_only else state,
        log_level=log_level,
        stop_seconds=_DRAIN_SECONDS,
    )
    scratch = Path(tempfile.mkdtemp(prefix="shardfeed-", dir=short_temp_folder()))
    with suppress(KeyboardInterrupt), Supervisor(blueprint, scratch) as supervisor:
        while not (addresses := supervisor.poll()):
            time.sleep(0.01)
        with Feed(connect(security, [addresses["address"]])) as feed:
            datasets = {str(data.name): len(data) for data in map(feed.register, paths)}
        if advertise or server.host in EVERYWHERE:
            name = advertise or socket.gethostname()
            addresses = {kind: host_port(name, port_of(address)) for kind, address in addresses.items()}
        if as_json:
            print(json.dumps(addresses | {"roots": [*map(str, folders)], "datasets": datasets}), flush=True)
        else:
            _announce(addresses, security, folders, datasets)
        while True:
            signal.pause()


def _folder_of(path: str) -> Path:
    """The deepest folder that holds all that a path or a pattern can match."""
    if not os.path.exists(path):
        fixed, *pattern = re.split(r"[*?\[{]", path)
        path = os.path.dirname(fixed) if pattern else path
    folder = Path(path) if os.path.isdir(path) else Path(path).parent
    if not folder.is_dir():
        raise ValueError(f"{path} does not exist")
    return folder


def _announce(addresses: dict[str, str], security: Security, roots: list[Path], datasets: dict[str, int]) -> None:
    link = f"{'https' if security.tls_cert else 'http'}://{addresses['http_address']}/"
    if sys.stdout.isatty():  # anything else may be a log
        link += f"#token={quote(security.token or '', safe='')}"
    lines = [
        f'Ready. Connect with shardfeed.connect("{addresses["address"]}"), and stop with Ctrl-C.',
        f"  dashboard  {link}",
        *(f"  root       {root}" for root in roots),
        *(f"  dataset    {name}: {count:,} samples" for name, count in datasets.items()),
    ]
    print("\n".join(lines), flush=True)
