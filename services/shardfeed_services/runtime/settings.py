"""What a coordinator and a worker are started with. The CLI fills these from flags and the environment.

The supervisor imports this, so it imports nothing of the client, which would bring NumPy and gRPC.
"""

from __future__ import annotations

import secrets
import socket
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from shardfeed_services.runtime.addresses import EVERYWHERE
from shardfeed_services.runtime.resources import cpu_count, memory_limit

LOOPBACK = "127.0.0.1"
DEFAULT_HTTP_PORT = 7480


def default_cache_bytes(workers: int = 1) -> int:
    """Each worker's room for decoded images: together a quarter of the memory, which the page cache needs too."""
    return memory_limit() // (4 * workers)


def default_worker_name() -> str:
    """Differs between workers of one host."""
    return f"{socket.gethostname()}-{secrets.token_hex(3)}"


@dataclass(frozen=True)
class Security:
    """Who may call a server, and how calls are protected on the way."""

    token: str | None = field(default=None, repr=False)
    read_token: str | None = field(default=None, repr=False)
    tls_cert: Path | None = None
    tls_key: Path | None = None
    tls_ca: Path | None = None  # trusted when calling other services; None trusts the public authorities
    plaintext: bool = False


@dataclass(frozen=True)
class WorkerSettings:
    """One worker. A port of 0 is a free one."""

    security: Security
    coordinators: list[str]
    roots: list[Path]
    home: Path
    host: str = LOOPBACK
    port: int = 0
    http_port: int = 0  # metrics and probes
    advertise: str | None = None  # the host:port, or only the host, at which clients reach it
    name: str = field(default_factory=default_worker_name)
    storage: str = field(default_factory=socket.gethostname)  # workers with the same storage see the same files
    plugins: list[str] = field(default_factory=list)
    allow_code: bool = False  # whether it runs functions that holders of the admin token send
    cache_bytes: int = field(default_factory=default_cache_bytes)
    cache_room: Callable[[], int] | None = None  # what `cache_bytes` has become, if others share the memory
    threads: int = field(default_factory=cpu_count)

    def __post_init__(self) -> None:
        if not self.advertise and self.host in EVERYWHERE:
            object.__setattr__(self, "advertise", socket.gethostname())


@dataclass(frozen=True)
class CoordinatorSettings:
    """One coordinator. A port of 0 is a free one."""

    security: Security
    redis_url: str = field(repr=False)  # may hold a password; a supervisor puts its own Redis in place of ""
    host: str = LOOPBACK
    port: int = 0
    http_port: int = 0
    split_ledger: Path | None = None  # remembers splits for a cluster whose Redis does not outlive it
    read_only: str | None = None  # the folder of which Redis runs on a passing copy, since it cannot be written to
