"""The exceptions that gpuferry raises, besides TypeError and ValueError for a wrong argument."""

from collections.abc import Mapping
from typing import Any

import grpc

Code = grpc.StatusCode  # which every carrier uses


class Error(Exception):
    """A call failed. `code` is its gRPC status code."""

    code = Code.UNKNOWN
    trailers: Mapping[str, Any] = {}


class InvalidArgumentError(Error, ValueError):
    """The daemon refused an operand, a size or an expression."""


class NotFoundError(Error, LookupError):
    """The buffer was freed, has expired, or was lost in a restart."""


class ResourceExhaustedError(Error):
    """The daemon is at one of its limits."""


class UnavailableError(Error, ConnectionError):
    """The daemon cannot be reached, is shutting down or has lost its GPU."""


class UnauthenticatedError(Error, PermissionError):
    """The token or the client's certificate is missing or wrong."""


class DeadlineExceededError(Error, TimeoutError):
    """The client's timeout passed, or a stream stood still."""


class DtypeError(TypeError, ValueError):
    """An array's dtype is not supported, or differs from that of its counterpart."""


_CLASSES: dict[Code, type[Error]] = {
    Code.INVALID_ARGUMENT: InvalidArgumentError,
    Code.OUT_OF_RANGE: InvalidArgumentError,
    Code.NOT_FOUND: NotFoundError,
    Code.RESOURCE_EXHAUSTED: ResourceExhaustedError,
    Code.UNAVAILABLE: UnavailableError,
    Code.UNAUTHENTICATED: UnauthenticatedError,
    Code.DEADLINE_EXCEEDED: DeadlineExceededError,
}


def failure(code: Code, message: str) -> Error:
    """The exception for a status."""
    error = _CLASSES.get(code, Error)(message)
    error.code = code
    return error
