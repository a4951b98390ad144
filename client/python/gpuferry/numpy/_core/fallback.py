"""Runs on this machine what the daemon has no form for, and says so once."""

import functools
import types
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from gpuferry._memory.arrays import Array
from gpuferry.numpy._core import places
from gpuferry.numpy._core.specs import NoRemoteForm, remote_dtype
from gpuferry.numpy._core.value import Value, fetch, holds_remote, session_for, upload

# Their purpose is to move values to or from this machine.
_LOCAL_BY_NATURE = frozenset(
    """array2string array_repr array_str base_repr binary_repr format_float_positional
    format_float_scientific frombuffer fromfile fromiter fromregex fromstring genfromtxt load
    loadtxt save savetxt savez savez_compressed""".split()  # noqa: SIM905
)

_warned: set[str] = set()


class FallbackWarning(UserWarning):
    """A call ran on this machine, with its arrays downloaded."""


def _mapped(obj: Any, convert: Callable[[Any], Any]) -> Any:
    if not isinstance(obj, list | tuple):
        return convert(obj)
    items = [_mapped(item, convert) for item in obj]
    return type(obj)(*items) if hasattr(obj, "_fields") else type(obj)(items)


def run_locally(
    name: str,
    host: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    why: object = "the daemon has no form of it",
) -> Any:
    """Arrays that it changes are written back, and its results go to the GPU if they can."""
    operands = [*args, *kwargs.values()]

    def warn() -> None:
        strict = any(one[0] == "error" and one[2] is FallbackWarning for one in warnings.filters)
        if name not in _LOCAL_BY_NATURE and (strict or name not in _warned):
            message = f"numpy.{name} runs on this machine, and not on the GPU: {why}"
            warnings.warn(message, FallbackWarning, stacklevel=places.stack_level())
            _warned.add(name)

    downloads: list[tuple[Any, Array, bytes]] = []
    # The writes of an nditer would come after the check for them.
    may_write = name not in _LOCAL_BY_NATURE and name != "nditer"

    def download(obj: Any) -> Any:
        if not isinstance(obj, Value):
            return obj
        warn()
        copy = fetch(obj)
        if may_write:
            downloads.append((obj, copy, copy.tobytes()))
        else:
            copy.flags.writeable = False
        return copy[()] if obj._spec.is_scalar else copy

    def local(obj: Any) -> Any:
        return _mapped(obj, download) if holds_remote([obj]) else obj

    def send_back(obj: Any) -> Any:
        if type(obj) is not np.ndarray:
            return obj
        try:
            remote_dtype(obj.dtype)
        except NoRemoteForm:
            return obj
        warn()
        own = next((value for value, copy, _ in downloads if copy is obj), None)
        return upload(session_for(operands), obj) if own is None else own

    result = host(*map(local, args), **{key: local(value) for key, value in kwargs.items()})
    for value, copy, before in downloads:
        if copy.tobytes() != before:
            value[...] = copy
    return _mapped(result, send_back)


def _local_form(name: str, host: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(host, updated=())
    def function(*args: Any, **kwargs: Any) -> Any:
        return run_locally(name, host, args, kwargs)

    return function


def _vectorize(*args: Any, **kwargs: Any) -> Any:
    if not args and "pyfunc" not in kwargs:  # a decorator with options
        return functools.partial(_vectorize, **kwargs)
    return _local_form("vectorize", np.vectorize(*args, **kwargs))


def missing(module: types.ModuleType, name: str) -> Any:
    """For the __getattr__ of our modules. Constants, classes and submodules are NumPy's own."""
    if name.startswith("_"):
        raise AttributeError(f"module 'gpuferry.{module.__name__}' has no attribute {name!r}")
    host = getattr(module, name)
    if host is np.vectorize:
        return _vectorize
    if not callable(host) or (isinstance(host, type) and host is not np.nditer):
        return host
    full_name = f"{module.__name__}.{name}".removeprefix("numpy.")

    function = _local_form(full_name, host)
    if isinstance(host, np.ufunc):
        for method in ("accumulate", "at", "outer", "reduce", "reduceat"):
            vars(function)[method] = _local_form(f"{full_name}.{method}", getattr(host, method))
    return function
