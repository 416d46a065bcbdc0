"""Every error that is not a plain ValueError or TypeError, and the gRPC status that each travels as."""

from __future__ import annotations

from typing import cast

import grpc


class ShardfeedError(Exception):
    """The root of Shardfeed's errors."""


class AuthError(ShardfeedError):
    """The token is missing or wrong."""


class AccessError(ShardfeedError):
    """A path lies outside the workers' roots or cannot be opened, or the token may only read."""


class NotFoundError(ShardfeedError):
    """No such path, dataset, job or worker."""


class DataError(ShardfeedError):
    """Data is damaged, is not understood, or has changed since it was registered."""


class ConflictError(ShardfeedError):
    """Two things that must agree do not: ranks of a job, a checkpoint and a loader, a name and a path."""


class LimitError(ShardfeedError):
    """A request is past a stated limit."""


class UnavailableError(ShardfeedError):
    """A server could not be reached, or could not serve, in time."""


class BusyError(UnavailableError):
    """A server has no room for the request just now."""


class DeviceError(ShardfeedError):
    """The GPU or the framework that was asked for cannot be used."""


_STATUS: dict[type[Exception], grpc.StatusCode] = {
    AuthError: grpc.StatusCode.UNAUTHENTICATED,
    AccessError: grpc.StatusCode.PERMISSION_DENIED,
    NotFoundError: grpc.StatusCode.NOT_FOUND,
    DataError: grpc.StatusCode.DATA_LOSS,
    ConflictError: grpc.StatusCode.FAILED_PRECONDITION,
    LimitError: grpc.StatusCode.OUT_OF_RANGE,
    UnavailableError: grpc.StatusCode.UNAVAILABLE,
    BusyError: grpc.StatusCode.RESOURCE_EXHAUSTED,
    ValueError: grpc.StatusCode.INVALID_ARGUMENT,
}
_ERRORS = {code: error for error, code in _STATUS.items()} | {
    grpc.StatusCode.DEADLINE_EXCEEDED: UnavailableError,
    grpc.StatusCode.CANCELLED: UnavailableError,
}


def status_of(error: Exception) -> grpc.StatusCode:
    """The status under which a server reports `error`."""
    return next((_STATUS[kind] for kind in type(error).__mro__ if kind in _STATUS), grpc.StatusCode.INTERNAL)


def from_rpc(error: grpc.RpcError, address: str) -> Exception:
    """The error that a failed call to `address` stands for."""
    # A failed call raises itself, so its traceback makes a cycle that would keep every caller's buffers.
    error.__traceback__ = None
    # A stream that broke before its first reply stays in its channel, request and all, until this is asked for.
    cast(grpc.Call, error).initial_metadata()
    code, details = error.code(), error.details() or ""
    # gRPC itself refuses an oversized message with the status that our servers use for "busy".
    kind = LimitError if "larger than max" in details else _ERRORS.get(code, ShardfeedError)
    return kind(f"{address}: {details}" if kind in (UnavailableError, ShardfeedError) else details)
