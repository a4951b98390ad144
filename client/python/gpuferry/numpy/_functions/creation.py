"""New arrays."""

import functools
import math
import operator
from typing import Any

import numpy as np

from gpuferry._memory.arrays import Shape
from gpuferry.device_array import DeviceArray
from gpuferry.numpy._core import rules
from gpuferry.numpy._core.registry import add, define, register, xp
from gpuferry.numpy._core.session import Session
from gpuferry.numpy._core.specs import NoRemoteForm, broadcast, fits, remote_dtype, spec_of
from gpuferry.numpy._core.value import (
    NUMBERS,
    Value,
    emit,
    fetch,
    holds_remote,
    literal,
    remote,
    remotes,
    session_for,
    spell,
)

define("tril triu", rules.miniature)


def shape_of(shape: Any) -> Shape:
    shape = literal(shape)
    extents = tuple(map(operator.index, shape if isinstance(shape, tuple) else [shape]))
    if min(extents, default=0) < 0:
        raise ValueError("negative dimensions are not allowed")
    return extents


@register("asarray", "asanyarray")
def asarray(
    a: Any,
    dtype: Any = None,
    order: Any = None,
    *,
    device: Any = None,
    copy: bool | None = None,
    like: Any = None,
) -> Any:
    dtype = None if dtype is None else remote_dtype(dtype)
    session = session_for([a, like], device)
    if isinstance(a, Value) and a._session is not session and copy is not False:
        a = fetch(a)
    exists = isinstance(a, Value | DeviceArray)
    if copy is False and not (exists and dtype in (None, a.dtype) and _is_on(a, session)):
        raise ValueError("unable to avoid a copy while creating an array as requested")
    x = remote(a, session, dtype)
    if dtype is None:
        dtype = x.dtype
    if dtype == x.dtype and not x._spec.is_scalar and not (copy and exists):
        if order in ("C", "F") and x.ndim > 0 and copy is None:
            return ascontiguousarray(x) if order == "C" else asfortranarray(x)
        return x
    return emit(session, spec_of(x.shape, dtype), f"array({x._name},{spell(dtype)})")


def _is_on(array: Any, session: Session) -> bool:
    return array._session is session if isinstance(array, Value) else array.kind == "device"


@register()
def array(
    object: Any,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: Any = "K",
    subok: bool = False,
    ndmin: int = 0,
    like: Any = None,
    device: Any = None,
) -> Any:
    x = asarray(object, dtype, device=device, copy=copy, like=like)
    return x if x.ndim >= ndmin else x[(None,) * (ndmin - x.ndim)]


@register()
def ascontiguousarray(a: Any, dtype: Any = None, *, like: Any = None) -> Any:
    x = array(a, dtype, copy=None, ndmin=1, like=like)
    if not x._spec.writeable:
        return copy(x)
    return emit(x._session, x._spec, f"ascontiguousarray({x._name})")


@register()
def asfortranarray(a: Any, dtype: Any = None, *, like: Any = None) -> Any:
    return ascontiguousarray(asarray(a, dtype, like=like).T).T


@register()
def copy(a: Any, order: Any = "K", subok: bool = False) -> Any:
    return asarray(a, copy=True)


@register()
def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Any:
    if not isinstance(x, Value):
        if copy is False:
            raise BufferError("an array cannot go to the GPU without a copy")
        x = np.from_dlpack(x, device="cpu")
    return asarray(x, device=device, copy=copy)


def _filled(name: str, shape: Any, dtype: Any = None, order: Any = "C", **where: Any) -> Any:
    spec = spec_of(shape_of(shape), remote_dtype(dtype))
    return emit(_session(**where), spec, f"{name}({spec.shape},{spell(spec.dtype)})")


def _session(*operands: Any, device: Any = None, like: Any = None) -> Session:
    return session_for([*operands, like], device)


@register()
def full(shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C", **where: Any) -> Any:
    session, shape = _session(fill_value, **where), shape_of(shape)
    if type(fill_value) in NUMBERS:
        fill_value = np.full((), fill_value, dtype)
    value = remote(fill_value, session, None if dtype is None else remote_dtype(dtype))
    if not fits(value.shape, shape):
        raise ValueError(f"could not broadcast input array from shape {value.shape} into {shape}")
    if value.ndim > len(shape):
        value = value.reshape(value.shape[value.ndim - len(shape) :])
    spec = spec_of(shape, value.dtype if dtype is None else remote_dtype(dtype))
    return emit(session, spec, f"full({shape},{value._name},{spell(spec.dtype)})")


def _like(
    make: Any,
    a: Any,
    dtype: Any = None,
    order: Any = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Any:
    session = _session(a, device=device)
    if not isinstance(a, Value):
        a = remote(a, session) if holds_remote(a) else np.asarray(a)
    dtype = a.dtype if dtype is None else dtype
    return make(a.shape if shape is None else shape, dtype=dtype, device=session.client)


@register()
def full_like(a: Any, fill_value: Any, *args: Any, **kwargs: Any) -> Any:
    return _like(functools.partial(full, fill_value=fill_value), a, *args, **kwargs)


for _name in ["empty", "ones", "zeros"]:
    register(_name)(functools.partial(_filled, _name))
    register(_name + "_like")(functools.partial(_like, functools.partial(_filled, _name)))


def _number(obj: Any) -> Any:
    """On this machine, with its dtype."""
    return obj if obj is None or type(obj) in NUMBERS else np.asarray(obj)[()]


@register()
def arange(
    start: Any = None, stop: Any = None, step: Any = None, dtype: Any = None, **where: Any
) -> Any:
    session = _session(start, stop, step, **where)
    if stop is None:
        start, stop = None, start
    if stop is None:
        raise TypeError("arange() requires stop to be specified")
    bounds = [
        _number(x) for x in (0 if start is None else start, stop, 1 if step is None else step)
    ]
    if dtype is None:
        dtype = np.result_type(np.intp, *(np.asarray(x).dtype for x in bounds))
    dtype = remote_dtype(dtype)
    start, stop, step = map(literal, bounds)
    steps = (stop - start) / step
    if not math.isfinite(steps):
        raise ValueError("arange: cannot compute length")
    # A span that is tiny beside the step still has its start.
    count = max(
        math.ceil(steps), int(steps == 0 and start != stop and (stop > start) == (step > 0))
    )
    np.arange(start, start + step if count else start, step, dtype=dtype)
    text = f"arange({spell(start)},{spell(stop)},{spell(step)},{spell(dtype)})"
    return emit(session, spec_of((count,), dtype), text)


@register()
def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Any:
    session, num = _session(start, stop, device=device), operator.index(num)
    ends = [x if type(x) in NUMBERS else remote(x, session) for x in (start, stop)]
    first, last = (x._spec.probe() if isinstance(x, Value) else x for x in ends)
    with np.errstate(all="ignore"):
        dtype = np.linspace(first, last, min(num, 2), dtype=dtype, axis=axis).dtype
    spec = spec_of((num, *broadcast(*(getattr(x, "shape", ()) for x in ends))), dtype)
    text = (
        f"linspace({spell(ends[0])},{spell(ends[1])},{num},{bool(endpoint)},dtype={spell(dtype)})"
    )
    points = emit(session, spec, text)
    if axis != 0:
        points = xp.moveaxis(points, 0, axis)
    if not retstep:
        return points
    gaps = num - bool(endpoint)
    inexact = np.result_type(first, last, 1.0)  # In integers, the distance could wrap around.
    return points, xp.subtract(ends[1], ends[0], dtype=inexact) / gaps if gaps > 0 else math.nan


def _cast(x: Any, dtype: Any) -> Any:
    return x if dtype is None else x.astype(dtype, copy=False)


@register()
def logspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    base: Any = 10.0,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    if xp.ndim(base):
        raise NoRemoteForm("the daemon's takes only one base")
    return _cast(xp.power(base, linspace(start, stop, num, endpoint, axis=axis)), dtype)


def _matrix(name: str, N: Any, M: Any, k: Any, dtype: Any, where: Any) -> Any:
    spec = spec_of(shape_of((N, N if M is None else M)), remote_dtype(dtype))
    rows, columns = spec.shape
    diagonal = max(-rows, min(operator.index(k), columns))  # Further ones may not fit int64.
    arguments = f"{rows},{columns},{diagonal},{spec.dtype.name}"
    return emit(_session(**where), spec, f"{name}({arguments})")


@register()
def eye(
    N: Any, M: Any = None, k: Any = 0, dtype: Any = None, order: Any = "C", **where: Any
) -> Any:
    return _matrix("eye", N, M, k, dtype, where)


@register()
def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = None, **where: Any) -> Any:
    return _matrix("tri", N, M, k, dtype, where)


@register()
def identity(n: Any, dtype: Any = None, **where: Any) -> Any:
    return eye(n, dtype=dtype, **where)


@register()
def diag(v: Any, k: Any = 0) -> Any:
    (v,), k = remotes(v), operator.index(k)
    if v.ndim == 2:
        return xp.diagonal(v, k)
    if v.ndim != 1:
        raise ValueError("Input must be 1- or 2-d.")
    return emit(v._session, spec_of((len(v) + abs(k),) * 2, v.dtype), f"diag({v._name},{k})")


@register()
def diagflat(v: Any, k: Any = 0) -> Any:
    return diag(xp.ravel(v), k)


@register()
def meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Any:
    if indexing not in ("xy", "ij"):
        raise ValueError("Valid values for `indexing` are 'xy' and 'ij'.")
    axes = list(range(len(xi)))
    if indexing == "xy" and len(xi) > 1:
        axes[:2] = 1, 0
    grids = [
        x.reshape([x.size if other == axis else 1 for other in range(len(xi))])
        for x, axis in zip(remotes(*xi) if xi else (), axes, strict=True)
    ]
    if not sparse:
        grids = xp.broadcast_arrays(*grids)
    return tuple(grid.copy() if copy else grid for grid in grids)


@register()
def indices(dimensions: Any, dtype: Any = int, sparse: bool = False) -> Any:
    lines = [arange(extent, dtype=dtype) for extent in dimensions]
    grids = meshgrid(*lines, copy=False, sparse=sparse, indexing="ij")
    if sparse:
        return grids
    return xp.stack(grids) if grids else xp.empty(0, dtype)


@register()
def fromfunction(function: Any, shape: Any, *, dtype: Any = float, **kwargs: Any) -> Any:
    return function(*indices(shape, dtype), **kwargs)


@register()
def vander(x: Any, N: Any = None, increasing: bool = False) -> Any:
    (x,) = remotes(x)
    dtype = np.vander(x._spec.probe()).dtype
    powers = arange(len(x) if N is None else N, dtype=dtype, device=x.device)
    return x[:, None] ** (powers if increasing else powers[::-1])


def slice_values(part: slice) -> Any:
    start = 0 if part.start is None else part.start
    if isinstance(part.step, complex | np.complexfloating):
        return linspace(start, part.stop, int(abs(complex(part.step))))
    return arange(start, part.stop, part.step)


class _Grid:
    """As numpy.mgrid and numpy.ogrid."""

    def __init__(self, sparse: bool) -> None:
        self._sparse = sparse

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return slice_values(key)
        lines = list(map(slice_values, key))
        lines = [line.astype(xp.result_type(*lines), copy=False) for line in lines]
        grids = meshgrid(*lines, copy=False, sparse=self._sparse, indexing="ij")
        return grids if self._sparse else xp.stack(grids)


add("mgrid", _Grid(sparse=False))
add("ogrid", _Grid(sparse=True))
