"""Casts, and questions about an array that need none of its values."""

import functools
import warnings
from typing import Any

import numpy as np

from gpuferry.numpy._core import places
from gpuferry.numpy._core.registry import host_of, register, xp
from gpuferry.numpy._core.specs import remote_dtype, spec_of
from gpuferry.numpy._core.value import Value, emit, holds_remote, remotes, spell


@register()
def astype(x: Any, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Any:
    dtype = remote_dtype(dtype)
    x = xp.asarray(x, device=device) if device is not None else remotes(x)[0]
    if dtype == x.dtype and not copy:
        return x
    if x.dtype.kind == "c" and dtype.kind not in "bc":
        message = "Casting complex values to real discards the imaginary part"
        warnings.warn(message, np.exceptions.ComplexWarning, stacklevel=places.stack_level())
    spec = spec_of(x.shape, dtype, x._spec.is_scalar)
    cast = f"astype({x._name},{spell(dtype)})"
    return emit(x._session, spec, cast + "[()]" if spec.is_scalar else cast)


def _ghost(obj: Any) -> Any:
    if not isinstance(obj, Value):
        return obj
    return obj._spec.ghost[()] if obj._spec.is_scalar else obj._spec.ghost


def _stacked_ghost(obj: Any) -> Any:
    return _ghost(remotes(obj)[0] if holds_remote(obj) else obj)


def _ask_numpy(host: Any, ghost: Any, *args: Any, **kwargs: Any) -> Any:
    return host(*map(ghost, args), **{key: ghost(obj) for key, obj in kwargs.items()})


for _name in ["can_cast", "common_type", "isscalar", "iterable", "result_type"]:
    register(_name)(functools.partial(_ask_numpy, host_of(_name), _ghost))
for _name in ["iscomplexobj", "isrealobj", "ndim", "shape", "size"]:
    register(_name)(functools.partial(_ask_numpy, host_of(_name), _stacked_ghost))


@register()
def finfo(dtype: Any, /) -> Any:
    return np.finfo(dtype.dtype if isinstance(dtype, Value | np.ndarray) else dtype)


@register()
def iinfo(dtype: Any, /) -> Any:
    return np.iinfo(dtype.dtype if isinstance(dtype, Value | np.ndarray) else dtype)


@register()
def may_share_memory(a: Any, b: Any, /, max_work: Any = None) -> bool:
    """Only the daemon knows which arrays are views, so any two of one session may."""
    if isinstance(a, Value) or isinstance(b, Value):
        return getattr(a, "_session", None) is getattr(b, "_session", None)
    return bool(np.may_share_memory(a, b))


@register()
def shares_memory(a: Any, b: Any, /, max_work: Any = None) -> bool:
    if isinstance(a, Value) and may_share_memory(a, b):
        raise TypeError("only the daemon knows whether two arrays on the GPU share memory")
    return may_share_memory(a, b) and bool(np.shares_memory(a, b))
