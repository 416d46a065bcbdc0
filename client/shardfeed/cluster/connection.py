"""Authenticated gRPC calls: to any server by address, and to whichever coordinator answers."""

from __future__ import annotations

import ipaddress
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self, cast

import grpc

from shardfeed.cluster import fork_guard
from shardfeed.cluster.home import token_file
from shardfeed.errors import AuthError, ShardfeedError, UnavailableError, from_rpc

type Metadata = tuple[tuple[str, str], ...]

DEFAULT_PORT = 7400
DEFAULT_TIMEOUT_SECONDS = 300.0
_ATTEMPT_SECONDS = 10.0

# Both ends of a connection use these.
TRANSPORT_OPTIONS: list[tuple[str, int]] = [
    # gRPC's own threads answer pings, so a busy peer answers and a frozen or cut-off one does not.
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", 500),
    # Large frames and reads: rows are megabytes. gRPC widens the window by itself where a link is long.
    ("grpc.http2.max_frame_size", (1 << 24) - 1),
    ("grpc.http2.lookahead_bytes", 1 << 20),
]
_CHANNEL_OPTIONS = [
    *TRANSPORT_OPTIONS,
    ("grpc.keepalive_time_ms", 1000),
    ("grpc.keepalive_timeout_ms", 2000),
    ("grpc.http2.ping_timeout_ms", 2000),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.min_reconnect_backoff_ms", 2000),  # despite its name, the time allowed for one attempt to connect
    ("grpc.dns_min_time_between_resolutions_ms", 1000),
    ("grpc.max_receive_message_length", -1),
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),
    ("grpc.use_local_subchannel_pool", 1),
    ("SingleThreadedUnaryStream", 1),  # the caller's thread receives, so the GIL changes hands less often
]


def is_loopback(host: str) -> bool:
    """Whether a host, given with no port, is this machine alone."""
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def check_token(token: str | None, name: str = "token") -> None:
    """Raises unless a header can hold it. The libraries' own errors would quote it."""
    if not all("!" <= character <= "~" for character in token or ""):
        raise ValueError(f"the {name} cannot travel in a header; use printable ASCII with no spaces")


class Deadline:
    """When to stop trying again. If it is found long past, this process was suspended, and gets that time back once."""

    def __init__(self, seconds: float) -> None:
        self._end = time.monotonic() + seconds
        self._refund = seconds

    @property
    def left(self) -> float:
        return max(0.0, self._end - time.monotonic())

    def passed(self) -> bool:
        now = time.monotonic()
        if now > self._end:
            self._end, self._refund = now + min(now - self._end, self._refund), 0.0
        return now >= self._end


class Connection:
    """Channels to a cluster. Safe for threads; a forked child opens its own.

    With no `token`, the one that this user's servers generated is used, and is sent to loopback alone. `ca` holds
    the PEM certificates to trust and turns on TLS; empty bytes trust the public authorities. Unless it is
    `patient`, it tries each coordinator once, whatever the timeout.
    """

    def __init__(
        self, coordinators: Sequence[str], token: str | None = None, ca: bytes | None = None, patient: bool = True
    ) -> None:
        check_token(token)
        self._patient = patient
        self.coordinators = list(coordinators)
        self._token = token
        self._ca = ca
        self._preferred = 0
        self._closed = threading.Event()
        self._stubs: dict[tuple[int, str, Callable[..., Any]], Any] = {}
        self._channels: dict[tuple[int, str], grpc.Channel] = {}

    def token(self, address: str) -> str:
        """The token that may be sent to `address`."""
        if self._token:
            return self._token
        if not is_loopback(address.rpartition(":")[0]):
            raise AuthError(f"{address} is not on this machine and no token was given; set SHARDFEED_TOKEN")
        try:
            return token_file().read_text().strip()
        except FileNotFoundError:
            raise AuthError(
                f"no token was given and no server has generated {token_file()}; "
                "start one with `shardfeed serve`, or set SHARDFEED_TOKEN"
            ) from None

    def metadata(self, address: str) -> Metadata:
        """What every call to `address` carries."""
        return (("authorization", f"Bearer {self.token(address)}"),)

    def stub[T](self, address: str, service: Callable[[grpc.Channel], T]) -> T:
        """A plain stub of `service` at `address`."""
        if self._closed.is_set():
            raise ShardfeedError("this connection to the cluster is closed")
        key = (os.getpid(), address, service)
        if key not in self._stubs:
            self._stubs[key] = service(self._channel(address))
        return cast(T, self._stubs[key])

    @contextmanager
    def at(self, address: str, service: Callable[[grpc.Channel], Any]) -> Iterator[Any]:
        """A stub of `service` at `address`. It sends the token, and its failures leave the block as our errors."""
        try:
            with fork_guard.calls:
                yield _Authorized(self.stub(address, service), self.metadata(address))
        except grpc.RpcError as error:
            raise from_rpc(error, address) from None

    def ask[T](
        self,
        service: Callable[[grpc.Channel], Any],
        question: Callable[[Any], T],
        timeout: float = DEFAULT_TIMEOUT_SECONDS,
    ) -> T:
        """Runs `question` with a stub of each coordinator in turn, until one answers or `timeout` has passed.

        Each coordinator is tried at least once. `question` must be safe to repeat.
        """
        timeout *= self._patient
        deadline = Deadline(timeout)
        pause = 0.02
        while True:
            for _ in self.coordinators:
                turn = self._preferred
                try:
                    with self.at(self.coordinators[turn], service) as stub:
                        return question(stub)
                except UnavailableError as error:
                    self._preferred = (turn + 1) % len(self.coordinators)
                    failure = str(error)  # the error itself would make a cycle with this frame
            if deadline.passed():
                within = f" within {timeout:g} s" if timeout else ""
                raise UnavailableError(f"the coordinator did not answer{within}: {failure}")
            self._closed.wait(pause)
            pause = min(2 * pause, 0.25)

    def call(
        self,
        service: Callable[[grpc.Channel], Any],
        method: str,
        request: object,
        timeout: float = DEFAULT_TIMEOUT_SECONDS,
    ) -> Any:
        """`ask`, for one quick unary call."""
        return self.ask(service, lambda stub: getattr(stub, method)(request, timeout=_ATTEMPT_SECONDS), timeout)

    def close(self) -> None:
        """Ends every call in flight."""
        self._closed.set()
        for (pid, _), channel in list(self._channels.items()):
            if pid == os.getpid():
                channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _channel(self, address: str) -> grpc.Channel:
        key = (os.getpid(), address)
        if key in self._channels:
            return self._channels[key]
        if self._ca is None:
            channel = grpc.insecure_channel(address, _CHANNEL_OPTIONS)
        else:
            channel = grpc.secure_channel(address, grpc.ssl_channel_credentials(self._ca or None), _CHANNEL_OPTIONS)
        return self._channels.setdefault(key, channel)


class _Authorized:
    """A stub whose calls carry the token."""

    def __init__(self, stub: Any, metadata: Metadata) -> None:
        self._stub = stub
        self._metadata = metadata

    def __getattr__(self, name: str) -> Callable[..., Any]:
        method = getattr(self._stub, name)
        return lambda request, timeout=None: method(request, timeout=timeout, metadata=self._metadata)
