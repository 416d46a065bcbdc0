"""The connection through which the coordinator acts as a client of its own cluster."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import grpc

from shardfeed.cluster.connection import DEFAULT_TIMEOUT_SECONDS, Connection, Metadata


class SelfConnection(Connection):
    """Workers are called through `to_workers`. Calls to the coordinator are plain calls of `servicer`, once it is set.

    So they take no second server thread, and the coordinator's certificate need not name the host that it runs on.
    """

    def __init__(self, to_workers: Connection) -> None:
        super().__init__([])
        self.servicer: object = None
        self._to_workers = to_workers

    def ask[T](
        self,
        service: Callable[[grpc.Channel], Any],
        question: Callable[[Any], T],
        timeout: float = DEFAULT_TIMEOUT_SECONDS,
    ) -> T:
        return question(_DirectStub(self.servicer))

    def stub[T](self, address: str, service: Callable[[grpc.Channel], T]) -> T:
        return self._to_workers.stub(address, service)

    def metadata(self, address: str) -> Metadata:
        return self._to_workers.metadata(address)

    def close(self) -> None:
        self._to_workers.close()


class _DirectStub:
    def __init__(self, servicer: object) -> None:
        self._servicer = servicer

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return lambda request, timeout=None: getattr(self._servicer, name)(request, None)
