"""`shardfeed serve`: a whole cluster on this machine."""

from __future__ import annotations

import dataclasses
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

from shardfeed.cluster.connection import DEFAULT_PORT
from shardfeed.cluster.home import home, short_temp_folder, writable
from shardfeed.feed import Feed
from shardfeed_services.cli import flags
from shardfeed_services.cli.flags import flag
from shardfeed_services.runtime.addresses import EVERYWHERE, host_port, port_of
from shardfeed_services.runtime.lifecycle import ignore_warning_signals, start_logging
from shardfeed_services.runtime.security import connect
from shardfeed_services.runtime.settings import DEFAULT_HTTP_PORT, LOOPBACK, Security
from shardfeed_services.supervisor.cluster import Blueprint, Services

_DRAIN_SECONDS = 20.0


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
    host: flags.Host = LOOPBACK,
    port: flags.Port = DEFAULT_PORT,
    http_port: flags.HttpPort = DEFAULT_HTTP_PORT,
    worker_port: Annotated[
        int, flag("--worker-port", "The first of the workers' consecutive ports; 0 takes free ones.", min=0, max=65000)
    ] = 0,
    advertise: Annotated[
        str | None, flag("--advertise", "The name under which clients reach this machine.", metavar="HOST")
    ] = None,
    redis: Annotated[
        str | None, flag("--redis", "The URL of a Redis, with no password in it.", show_default="an embedded one")
    ] = None,
    storage: flags.Storage = None,
    plugins: flags.Plugins = None,
    cache_bytes: flags.CacheBytes = None,
    threads: flags.Threads = None,
    token_file: flags.TokenFile = None,
    read_token_file: flags.ReadTokenFile = None,
    redis_password_file: flags.RedisPasswordFile = None,
    tls_cert: flags.TlsCert = None,
    tls_key: flags.TlsKey = None,
    tls_ca: flags.TlsCa = None,
    plaintext: flags.Plaintext = False,
    log_level: flags.LogLevel = flags.Level.WARNING,
    as_json: flags.Json = False,
) -> None:
    """Run Redis, a coordinator and workers on this machine, and restart any that dies."""
    start_logging(log_level)
    ignore_warning_signals()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    security = flags.server_security(host, token_file, read_token_file, tls_cert, tls_key, tls_ca, plaintext)
    paths = [os.path.abspath(os.path.expanduser(path)) for path in paths or []]
    folders = [root.absolute() for root in roots or [*map(_folder_of, paths)] or [Path.cwd()]]
    worker = flags.given(
        advertise=advertise, storage=storage, plugins=plugins, cache_bytes=cache_bytes, threads=threads
    )
    if flags.importable(plugins):
        worker["python_path"] = sys.path
    state = home() / "redis"
    read_only = redis is None and not writable(state)
    blueprint = Blueprint(
        security=dataclasses.asdict(security),
        coordinator={
            "host": host,
            "port": port,
            "http_port": http_port,
            "read_only": str(state) if read_only else None,
        },
        worker=worker | {"host": host, "roots": folders, "home": home()},
        # Other machines' `serve` may share the Redis.
        worker_names=[f"{socket.gethostname()}-{number}" for number in range(workers)],
        worker_ports=[worker_port + number for number in range(workers)] if worker_port else None,
        redis_url=redis and flags.redis_url(redis, redis_password_file),
        redis_folder=None if read_only else str(state),
        redis_seed=str(state) if read_only else None,
        log_level=log_level,
        stop_seconds=_DRAIN_SECONDS,
    )
    scratch = Path(tempfile.mkdtemp(prefix="shardfeed-", dir=short_temp_folder()))
    with suppress(KeyboardInterrupt), Services(blueprint, scratch) as services:
        while not (addresses := services.poll()):
            time.sleep(0.01)
        with Feed(connect(security, [addresses["address"]])) as feed:
            datasets = {str(data.name): len(data) for data in map(feed.register, paths)}
        if advertise or host in EVERYWHERE:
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
