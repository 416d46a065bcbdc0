"""The flags that several commands share, and the secrets that are never flags."""

import dataclasses
import functools
import inspect
import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

import typer

from shardfeed.cluster.connection import DEFAULT_PORT, is_loopback
from shardfeed.cluster.home import home, writable
from shardfeed.cluster.home import token_file as generated_token_file
from shardfeed_services.runtime.security import resolve
from shardfeed_services.runtime.settings import (
    DEFAULT_HTTP_PORT,
    LOOPBACK,
    CoordinatorSettings,
    Security,
    WorkerSettings,
)

# By hand, since a Sentinel URL lists several hosts, and since urllib's errors would quote the password.
_URL = re.compile(r"(?P<scheme>[a-z+]+)://(?:(?P<user>[^:@/]*)(?::(?P<password>[^/]*))?@)?(?P<rest>.*)")


def flag(name: str, help: str, **more: Any) -> Any:
    """An option with its variable: `--http-port` is also SHARDFEED_HTTP_PORT."""
    return typer.Option(name, help=help, envvar="SHARDFEED_" + name[2:].replace("-", "_").upper(), **more)


def _pem_or_secret(name: str, help: str) -> Any:
    return flag(name, help, exists=True, dir_okay=False, rich_help_panel="Security")


class Level(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


Json = Annotated[bool, flag("--json", "Print JSON on standard output.")]
LogLevel = Annotated[Level, flag("--log-level", "The least that is logged.")]
Port = Annotated[int, flag("--port", "The gRPC port; 0 takes a free one.", min=0, max=65535)]
HttpPort = Annotated[int, flag("--http-port", "The HTTP port; 0 takes a free one.", min=0, max=65535)]
Plugins = Annotated[list[str] | None, flag("--plugin", "A module with transforms or formats. May be repeated.")]

TokenFile = Annotated[Path | None, _pem_or_secret("--token-file", "Holds the token, in place of SHARDFEED_TOKEN.")]
TlsCa = Annotated[Path | None, _pem_or_secret("--tls-ca", "The authority that signed the servers' certificates (PEM).")]

Format = Annotated[str | None, flag("--format", "The format's name.", show_default="recognised by the bytes")]
FormatOptions = Annotated[
    list[str] | None,
    flag("--option", "An option of the format, as in `dtype=uint16` or `shape=[3,32,32]`.", metavar="NAME=VALUE"),
]


@dataclasses.dataclass(frozen=True)
class Server:
    """The flags of every command that listens."""

    host: Annotated[
        str, flag("--host", "Where to listen. Beyond loopback this needs a token, and TLS or --plaintext.")
    ] = LOOPBACK
    token_file: TokenFile = None
    read_token_file: Annotated[
        Path | None,
        _pem_or_secret("--read-token-file", "Holds a read-only token; or set SHARDFEED_READ_TOKEN."),
    ] = None
    tls_cert: Annotated[
        Path | None, _pem_or_secret("--tls-cert", "This server's certificate chain (PEM). Turns on TLS.")
    ] = None
    tls_key: Annotated[Path | None, _pem_or_secret("--tls-key", "The certificate's private key (PEM).")] = None
    tls_ca: TlsCa = None
    plaintext: Annotated[
        bool, flag("--plaintext", "Allow listening beyond loopback with no TLS.", rich_help_panel="Security")
    ] = False

    @functools.cached_property
    def security(self) -> Security:
        """What the server runs with, from the flags and the environment."""
        token = secret("SHARDFEED_TOKEN", self.token_file)
        read_token = secret("SHARDFEED_READ_TOKEN", self.read_token_file)
        if not token and is_loopback(self.host) and not writable(home()):
            token = _stored_token()
        return resolve(Security(token, read_token, self.tls_cert, self.tls_key, self.tls_ca, self.plaintext), self.host)


@dataclasses.dataclass(frozen=True)
class Coordinator:
    """The flags of every command that runs a coordinator."""

    port: Port = DEFAULT_PORT
    http_port: HttpPort = DEFAULT_HTTP_PORT
    redis_password_file: Annotated[
        Path | None, _pem_or_secret("--redis-password-file", "Holds Redis's password; or set SHARDFEED_REDIS_PASSWORD.")
    ] = None

    def settings(self, server: Server, redis: str | None, read_only: str | None = None) -> CoordinatorSettings:
        url = "" if redis is None else _redis_url(redis, self.redis_password_file)
        return CoordinatorSettings(server.security, url, server.host, self.port, self.http_port, read_only=read_only)


@dataclasses.dataclass(frozen=True)
class Worker:
    """The flags of every command that runs workers."""

    storage: Annotated[
        str | None, flag("--storage", "The same on all workers that see the same files.", show_default="the host name")
    ] = None
    plugins: Plugins = None
    allow_code: Annotated[
        bool, flag("--allow-code", "Run any Python code that a holder of the admin token sends, as this user.")
    ] = False
    cache_bytes: Annotated[
        int | None,
        flag("--cache-bytes", "A worker's room for decoded images.", min=0, show_default="a quarter of the memory"),
    ] = None
    threads: Annotated[
        int | None, flag("--threads", "A worker's threads for decoding.", min=1, show_default="the CPUs")
    ] = None

    def settings(self, server: Server, **more: Any) -> WorkerSettings:
        """`more` holds other fields of the settings. One that is None keeps its default."""
        chosen = vars(self) | more
        chosen.update(plugins=importable(self.plugins), host=server.host, home=home())
        return WorkerSettings(server.security, **{name: value for name, value in chosen.items() if value is not None})


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Lets a command take a dataclass of flags, such as `Server`, as one parameter. Typer sees its fields instead."""
    groups: dict[str, Any] = {}
    flat: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command, eval_str=True).parameters.items():
        if parameter.annotation in (Server, Coordinator, Worker):
            groups[name] = parameter.annotation
            flat += inspect.signature(parameter.annotation).parameters.values()
        else:
            flat.append(parameter)

    def run(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{field.name: values.pop(field.name) for field in dataclasses.fields(group)})
        command(**values)

    run.__name__, run.__doc__ = command.__name__, command.__doc__
    run.__signature__ = inspect.Signature([it.replace(kind=it.KEYWORD_ONLY) for it in flat])  # type: ignore[attr-defined]
    return run


def secret(variable: str, file: Path | None) -> str | None:
    """A secret from its file, or else from its variable. Arguments are no place for one: other users see them."""
    if file is None:
        return os.environ.get(variable, "").strip() or None
    if text := file.read_text().strip():
        return text
    raise ValueError(f"{file} is empty, but should hold the value of {variable}")


def _stored_token() -> str:
    """The token that was generated while the home could still be written to."""
    with suppress(FileNotFoundError, PermissionError):
        if token := generated_token_file().read_text().strip():
            return token
    raise ValueError(
        f"{home()} is read-only and holds no token; set SHARDFEED_TOKEN, or SHARDFEED_HOME to a writable folder"
    )


def _redis_url(url: str, password_file: Path | None) -> str:
    """`url` with its password. Refuses one that came with a password on the command line."""
    parts = _URL.fullmatch(url)
    if not parts:
        raise ValueError("--redis must be a URL, such as redis://host:6379")
    if (parts["password"] or "password=" in parts["rest"]) and any(url in argument for argument in sys.argv):
        raise ValueError(
            "--redis holds a password, which every user of this machine can read in the process list; "
            "put the URL in SHARDFEED_REDIS, or the password in SHARDFEED_REDIS_PASSWORD"
        )
    if password := secret("SHARDFEED_REDIS_PASSWORD", password_file):
        return f"{parts['scheme']}://{parts['user'] or ''}:{quote(password, safe='')}@{parts['rest']}"
    return url


def addresses(given: list[str]) -> list[str]:
    """Each host:port of a flag that may be repeated and may hold several, with commas between."""
    found = [address.strip() for several in given for address in several.split(",") if address.strip()]
    for address in found or [""]:
        host, _, port = address.rpartition(":")
        if not host or not port.isdigit() or "/" in host:
            raise ValueError(f"{address!r} is not an address; give HOST:PORT, such as 127.0.0.1:7400")
    return found


def importable(plugins: list[str] | None) -> list[str]:
    """The modules of `--plugin`, which may also lie in the current folder."""
    if plugins:
        sys.path.append(os.getcwd())
    return plugins or []
