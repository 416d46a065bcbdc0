"""The connection to Redis, which holds all of the coordinator's state."""

from __future__ import annotations

import re
import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

import redis
from redis.backoff import NoBackoff
from redis.client import Pipeline
from redis.connection import parse_url
from redis.exceptions import NoPermissionError
from redis.retry import Retry
from redis.sentinel import Sentinel

from shardfeed.errors import ConflictError, UnavailableError

# redis-py types each reply as "a value, or an awaitable of it", differently in each release.
type Database = Any

_OLDEST_MAJOR_VERSION = 7
_CLAIM_MILLISECONDS = 5000
_TIMEOUTS = {"socket_timeout": 3.0, "socket_connect_timeout": 1.0}
# Callers repeat whole requests; a command repeated underneath them might run twice.
_OPTIONS: dict[str, Any] = {**_TIMEOUTS, "protocol": 2, "retry": Retry(NoBackoff(), 0), "max_connections": 2048}
_OUTAGES = (redis.ConnectionError, redis.TimeoutError, redis.ReadOnlyError, redis.OutOfMemoryError, NoPermissionError)
_OUTAGE_TEXTS = ("MISCONF", "MASTERDOWN", "NOREPLICAS", "BUSY ")
# Sets the claim's time to live, if it is still the caller's. A time of 0 releases it.
_KEEP = "if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('PEXPIRE', KEYS[1], ARGV[2]) end"


def open_database(url: str) -> Database:
    """A client that connects when first used, and raises UnavailableError while Redis cannot serve.

    Besides redis-py's URLs, it takes `redis+sentinel://[:password@]host:port,host:port/master[/db]`, and the same
    with `rediss`. There, `?sentinel_password=` is the Sentinels' own password.
    """
    scheme, _, rest = url.partition("://")
    if scheme not in ("redis", "rediss", "unix", "redis+sentinel", "rediss+sentinel"):
        raise ValueError(
            "the Redis URL must start with redis://, rediss://, unix://, redis+sentinel:// or rediss+sentinel://"
        )
    if scheme.endswith("+sentinel") and not re.search(r"/[^/]", rest.partition("?")[0]):
        raise ValueError("the Sentinel URL names no master; write redis+sentinel://host:26379,host:26379/MASTER")
    # A piece of such a password would be taken for the host or the port, and then be quoted in errors.
    if not re.match(r"[^/?#]+[/?#].*@|[^/?#]*[?#].*@", re.sub(r"[?&]\w+=[^&]*", "", rest)):
        with suppress(ValueError):
            return _through_sentinel(url) if scheme.endswith("+sentinel") else _Client.from_url(url, **_OPTIONS)
    raise ValueError(
        "the Redis URL cannot be read; check its host, port and options, and percent-encode any / ? # [ or ] in its "
        "password, or give that in SHARDFEED_REDIS_PASSWORD"
    )


def check_version(db: Database) -> None:
    """ConflictError if the server is too old for the commands that jobs use. Valkey calls itself Redis 7.2."""
    try:
        server = db.info("server")
    except (UnavailableError, redis.ResponseError) as error:
        if isinstance(error.__cause__ or error, redis.ResponseError):  # a managed server may withhold INFO
            return
        raise
    version = str(server.get("redis_version", _OLDEST_MAJOR_VERSION))
    if int(version.partition(".")[0]) < _OLDEST_MAJOR_VERSION:
        raise ConflictError(
            f"the server {server.get('executable', 'at the Redis URL')} is Redis {version}, but Shardfeed needs Redis "
            f"{_OLDEST_MAJOR_VERSION}.0 or later, or Valkey; upgrade it, or run `shardfeed serve` with no --redis"
        )


def _through_sentinel(url: str) -> Database:
    parts = urlsplit(url.replace("[", "%5B").replace("]", "%5D"))  # urlsplit takes only one IPv6 host
    login, _, hosts = parts.netloc.rpartition("@")
    master, _, db = parts.path.strip("/").partition("/")
    options = parse_url(f"redis://{login}@/{db}?{parts.query}")  # type: ignore[no-untyped-call]
    tls = {name: value for name, value in options.items() if name.startswith("ssl_")}
    tls |= {"ssl": True} if url.startswith("rediss") else {}
    own = {**_OPTIONS, **tls, "password": options.pop("sentinel_password", None)}
    addresses = [urlsplit("//" + host.replace("%5B", "[").replace("%5D", "]")) for host in hosts.split(",")]
    sentinel = Sentinel([(it.hostname or "", it.port or 26379) for it in addresses], sentinel_kwargs=own)
    return sentinel.master_for(master, redis_class=_Client, **(_OPTIONS | options | tls))


@contextmanager
def claim(db: Database, key: str) -> Iterator[bool]:
    """Tries to hold `key` through the block, and says whether it does. It lapses soon after this process dies."""
    token, done = secrets.token_hex(8), threading.Event()

    def keep() -> None:
        while not done.wait(_CLAIM_MILLISECONDS / 4000):
            with suppress(UnavailableError):
                db.eval(_KEEP, 1, key, token, _CLAIM_MILLISECONDS)

    if not db.set(key, token, nx=True, px=_CLAIM_MILLISECONDS):
        yield False
        return
    threading.Thread(target=keep, name="claim", daemon=True).start()
    try:
        yield True
    finally:
        done.set()
        with suppress(UnavailableError):
            db.eval(_KEEP, 1, key, token, 0)


@contextmanager
def _outages() -> Iterator[None]:
    """Turns the failures that waiting or an operator can cure into UnavailableError."""
    try:
        yield
    except redis.RedisError as error:
        if isinstance(error, _OUTAGES) or any(text in str(error) for text in _OUTAGE_TEXTS):
            raise UnavailableError(f"Redis cannot be used: {error}") from error
        raise


class _Pipeline(Pipeline):
    def immediate_execute_command(self, *args: Any, **options: Any) -> Any:
        with _outages():
            return super().immediate_execute_command(*args, **options)  # type: ignore[no-untyped-call]

    def execute(self, raise_on_error: bool = True) -> list[Any]:
        with _outages():
            return super().execute(raise_on_error)


class _Client(redis.Redis):
    def execute_command(self, *args: Any, **options: Any) -> Any:
        with _outages():
            return super().execute_command(*args, **options)  # type: ignore[no-untyped-call]

    def pipeline(self, transaction: Any = True, shard_hint: Any = None) -> Pipeline:
        return _Pipeline(self.connection_pool, self.response_callbacks, transaction, shard_hint)
