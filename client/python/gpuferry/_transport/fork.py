"""gRPC's threads and locks do not survive a fork, so a child that inherits them must not call."""

import os

from gpuferry.errors import Code, failure

_user: int | None = None  # the process that first opened a channel


def is_child() -> bool:
    return _user not in (None, os.getpid())


def check() -> None:
    """Call this before using gRPC, or taking any lock that another thread may have held."""
    global _user
    if is_child():
        raise failure(
            Code.FAILED_PRECONDITION,
            "this process was forked after gpuferry had connected, and gRPC does not survive "
            "that; fork first, or use multiprocessing's 'spawn' or 'forkserver'",
        )
    _user = os.getpid()
