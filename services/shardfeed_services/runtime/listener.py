"""The port on which a gRPC or HTTP server listens."""

from __future__ import annotations

import os
import socket
from dataclasses import dataclass

from shardfeed.errors import ShardfeedError
from shardfeed_services.runtime.addresses import EVERYWHERE, host_port


@dataclass(frozen=True)
class Listener:
    """A bound port."""

    host: str
    port: int

    @property
    def address(self) -> str:
        """The host:port at which this machine calls it."""
        return host_port("localhost" if self.host in EVERYWHERE else self.host, self.port)


def listen(host: str, port: int) -> socket.socket:
    """A listening socket, or an error that names the cause."""
    try:
        both = host in EVERYWHERE and socket.has_dualstack_ipv6()  # as gRPC does, for 0.0.0.0 too
        family = socket.AF_INET6 if both or ":" in host else socket.AF_INET
        bound = "::" if both else host.strip("[]")
        listener = socket.create_server((bound, port), family=family, backlog=1024, dualstack_ipv6=both)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise ShardfeedError(
            f"cannot listen on {host_port(host, port)}: {cause}; choose another host or port, or 0 for a free port"
        ) from None
    # Connections inherit this. Without it, each answer on a kept connection waits for a delayed ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
