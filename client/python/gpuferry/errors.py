"""The exceptions that gpuferry raises, besides TypeError and ValueError for a wrong argument."""

from collections.abc import Mapping
from typing import Any

import grpc
import numpy as np

Code = grpc.StatusCode  # which every carrier uses


class Error(Exception):
    """A call failed. `code` is its gRPC status code."""

    code = Code.UNKNOWN
    trailers: Mapping[str, Any] = {}


class InvalidArgumentError(Error, ValueError):
    """The daemon refused an operand, a size or an expression."""


class IndexOutOfRangeError(InvalidArgumentError, IndexError):
    """An index or an axis in a program is out of range."""


class OperandTypeError(InvalidArgumentError, TypeError):
    """A function in a program does not take such an argument."""


class LinAlgError(InvalidArgumentError, np.linalg.LinAlgError):
    """A matrix is singular or not positive definite, or a method did not converge."""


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


# By the number of a gpuferry.v1.ErrorKind.
_KINDS = {
    "2": OperandTypeError,
    "3": IndexOutOfRangeError,
    "4": IndexOutOfRangeError,
    "6": LinAlgError,
}


def failure(code: Code, message: str, trailers: Mapping[str, Any] = Error.trailers) -> Error:
    """The exception for a status."""
    kind = _KINDS.get(trailers.get("gpuferry-error-kind", ""))
    error = (kind or _CLASSES.get(code, Error))(message)
    error.code, error.trailers = code, trailers
    return error
