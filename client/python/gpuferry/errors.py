"""The exceptions that gpuferry raises, besides TypeError and ValueError for a wrong argument."""

from gpuferry._memory.arrays import DtypeError
from gpuferry._transport.grpc_status import (
    DeadlineExceededError,
    Error,
    InvalidArgumentError,
    NotFoundError,
    ResourceExhaustedError,
    UnauthenticatedError,
    UnavailableError,
    failure,
)

__all__ = [
    "DeadlineExceededError",
    "DtypeError",
    "Error",
    "InvalidArgumentError",
    "NotFoundError",
    "ResourceExhaustedError",
    "UnauthenticatedError",
    "UnavailableError",
    "failure",
]

for _name in __all__:
    globals()[_name].__module__ = __name__  # as tracebacks and pickles name them
