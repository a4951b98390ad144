"""Client's methods as functions. They use `client`, a device array's own, or the default."""

import os
import threading
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, cast

from gpuferry import _arguments
from gpuferry._memory.arrays import Array
from gpuferry._transport import fork
from gpuferry._transport.address import DEFAULT
from gpuferry.client import Client
from gpuferry.device_array import DeviceArray

_lock = threading.Lock()
_client: Client | None = None


def default_client() -> Client:
    """The client of $GPUFERRY_SERVER. A new one is made if that has changed or it was closed."""
    global _client
    fork.check()
    address = os.environ.get("GPUFERRY_SERVER") or DEFAULT
    with _lock:
        if _client is None or _client.closed or _client.address != address:
            _client = Client(address)
        return _client


def choose(client: Any, *operands: Any) -> Client:
    """The given client; or else that of a device array among the operands; or else the default."""
    if client is None:
        for one in operands:
            if isinstance(one, DeviceArray):
                return cast(Client, one.client)
            if hasattr(type(one), "_as_device_array"):
                return cast(Client, one.device)
        return default_client()
    if not isinstance(client, Client):
        raise TypeError(f"client must be a gpuferry.Client, not {type(client).__name__}")
    return client


def fused_multiply_add(
    a: Any, b: Any, c: Any, out: Any = None, *, client: Client | None = None
) -> Any:
    """a * b + c, rounded once. See Client.fused_multiply_add."""
    return choose(client, a, b, c, out).fused_multiply_add(a, b, c, out)


def evaluate(
    expression: str,
    operands: Mapping[str, Any] | None = None,
    /,
    *,
    out: Any = None,
    client: Client | None = None,
    **named: Any,
) -> Any:
    """Computes an expression, such as "sum(x * y + k)". See Client.evaluate."""
    given = operands.values() if isinstance(operands, Mapping) else ()
    return choose(client, *given, *named.values(), out).evaluate(
        expression, operands, out=out, **named
    )


def map_arrays(
    expression: str,
    items: Iterable[Mapping[str, Any]],
    /,
    *,
    client: Client | None = None,
    **fixed: Any,
) -> Iterator[Any]:
    """Evaluates an expression on each item, lazily and in order. See Client.map_arrays."""
    return choose(client, *fixed.values()).map_arrays(expression, items, **fixed)


def as_device_array(
    obj: Any, kind: str | None = None, copy: bool = True, *, client: Client | None = None
) -> DeviceArray:
    """`obj` if the GPU can reach it, or else a new array of `kind`. See Client.as_device_array."""
    return choose(client, obj).as_device_array(obj, kind, copy)


def copy_from_numpy(device_array: DeviceArray, array: Array) -> None:
    """Fills a device array from a C-contiguous ndarray of the same dtype and size."""
    _arguments.device_array(device_array).client.copy_from_numpy(device_array, array)


def copy_to_numpy(device_array: DeviceArray, array: Array) -> None:
    """Fills a C-contiguous ndarray from a device array of the same dtype and size."""
    _arguments.device_array(device_array).client.copy_to_numpy(device_array, array)
