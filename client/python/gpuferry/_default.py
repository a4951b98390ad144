"""The client behind the module-level functions."""

import os
import threading
from typing import Any

from gpuferry import _fork
from gpuferry._address import DEFAULT
from gpuferry.client import Client
from gpuferry.device_array import DeviceArray

_lock = threading.Lock()
_client: Client | None = None


def default_client() -> Client:
    """The client of $GPUFERRY_SERVER. A new one is made if that has changed or it was closed."""
    global _client
    _fork.check()
    address = os.environ.get("GPUFERRY_SERVER") or DEFAULT
    with _lock:
        if _client is None or _client.closed or _client.address != address:
            _client = Client(address)
        return _client


def choose(client: Any, *operands: Any) -> Client:
    """The given client; or else that of a device array among the operands; or else the default."""
    if client is None:
        owners = (one.client for one in operands if isinstance(one, DeviceArray))
        return next(owners, None) or default_client()
    if not isinstance(client, Client):
        raise TypeError(f"client must be a gpuferry.Client, not {type(client).__name__}")
    return client
