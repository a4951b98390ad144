"""The default device, and the array API standard's inspection API."""

from typing import Any

import numpy as np

from gpuferry.client import Client
from gpuferry.numpy._core.session import Session

_OF_NUMPY = np.__array_namespace_info__()


def set_default_device(device: Client | None) -> None:
    """Where new arrays go, in all threads. With None, that is $GPUFERRY_SERVER again."""
    _check(device)
    Session.default = device


class Info:
    """A device is a gpuferry.Client. All have the same dtypes."""

    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 64}

    def default_device(self) -> Client:
        return Session.of(None).client

    def devices(self) -> tuple[Client, ...]:
        return (self.default_device(),)

    def default_dtypes(self, *, device: Client | None = None) -> Any:
        _check(device)
        return _OF_NUMPY.default_dtypes()

    def dtypes(self, *, device: Client | None = None, kind: Any = None) -> Any:
        _check(device)
        return _OF_NUMPY.dtypes(kind=kind)


def _check(device: Any) -> None:
    if device is not None:
        Session.of(device)
