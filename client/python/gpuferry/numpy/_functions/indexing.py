"""Functions that read or write through indices, or make them."""

import operator
from typing import Any

import numpy as np

from gpuferry.numpy._core import rules
from gpuferry.numpy._core.indexing import check_bounds
from gpuferry.numpy._core.registry import (
    daemon_function,
    emit_all,
    learn_shapes,
    register,
    store,
    xp,
)
from gpuferry.numpy._core.specs import (
    NoRemoteForm,
    broadcast,
    check_writeable,
    fits,
    spec_like,
    spec_of,
)
from gpuferry.numpy._core.value import NUMBERS, Value, emit, holds_remote, remote, remotes, spell
from gpuferry.numpy._functions.creation import shape_of
from gpuferry.numpy._functions.joining import flat_unless, with_extent


def sized_by_daemon(name: str, **options: Any) -> Any:
    function = daemon_function(name, rules.dtypes_only, **options)
    return register(name)(lambda *args, **kwargs: learn_shapes(function(*args, **kwargs)))


for _name in ["argwhere", "flatnonzero", "nonzero"]:
    sized_by_daemon(_name)


def _positions(indices: Any, x: Any, axis: int, extent: int, mode: Any) -> Any:
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"mode must be 'raise', 'wrap' or 'clip', not {mode!r}")
    if not (isinstance(indices, Value) or holds_remote(indices)):
        indices = np.asarray(indices, None if np.size(indices) else np.intp)
        if mode == "raise":
            check_bounds(indices, extent, axis)
    indices = remote(indices, x._session)
    if indices.dtype.kind not in "biu":
        raise TypeError(f"indices must be integers, not {indices.dtype}")
    if indices.size and not extent:
        raise IndexError("cannot index an empty axis")
    return indices


@register()
def take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: Any = "raise") -> Any:
    x, axis = flat_unless(a if isinstance(a, Value) else remotes(a, indices)[0], axis)
    indices = _positions(indices, x, axis, x.shape[axis], mode)
    spec = spec_of(with_extent(x.shape, axis, *indices.shape), x.dtype, True)
    return store(out, emit(x._session, spec, f'take({x._name},{indices._name},{axis},"{mode}")'))


def _lanes(x: Any, indices: Any, axis: int) -> tuple[int, ...]:
    if indices.dtype.kind not in "iu":
        raise IndexError("`indices` must be an integer array")
    if indices.ndim != x.ndim:
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    try:
        return broadcast(with_extent(x.shape, axis, 1), indices.shape)
    except ValueError as error:
        raise IndexError(*error.args) from None


@register()
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Any:
    x, indices = remotes(arr, indices)
    x, axis = flat_unless(x, axis)
    spec = spec_of(_lanes(x, indices, axis), x.dtype)
    return emit(x._session, spec, f"take_along_axis({x._name},{indices._name},{axis})")


def _written(name: str, x: Any) -> Any:
    if not isinstance(x, Value):
        raise NoRemoteForm(f"{name} writes an array that is not on the GPU")
    check_writeable(x._spec)
    return x


def _values_for(x: Any, values: Any) -> Any:
    return remote(values, x._session, x.dtype)


@register()
def put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    x = _written("put_along_axis", arr)
    indices, values = remote(indices, x._session), _values_for(x, values)
    lanes, own = flat_unless(x, axis)
    if not fits(values.shape, shape := _lanes(lanes, indices, own)):
        raise ValueError(f"values of shape {values.shape} could not be broadcast to {shape}")
    x._session.write(f"put_along_axis{spell((x, indices, values, None if axis is None else own))}")


@register()
def put(a: Any, ind: Any, v: Any, mode: Any = "raise") -> None:
    x = _written("put", a)
    arguments = x, _positions(ind, x, 0, x.size, mode), _values_for(x, v), mode
    x._session.write(f"put{spell(arguments)}")


@register()
def putmask(a: Any, /, mask: Any, values: Any) -> None:
    x = _written("putmask", a)
    arguments = x, xp.asarray(mask, bool, device=x.device), _values_for(x, values)
    if arguments[1].size != x.size:
        raise ValueError("putmask: mask and data must be the same size")
    x._session.write(f"putmask{spell(arguments)}")


@register()
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    if isinstance(dst, np.ndarray):
        return np.copyto(
            dst, src if type(src) in NUMBERS else np.asarray(src), casting, np.asarray(where)
        )
    x = _written("copyto", dst)
    src = src if type(src) in NUMBERS else remote(src, x._session)
    np.copyto(np.empty(1, x.dtype), src if type(src) in NUMBERS else np.ones(1, src.dtype), casting)
    x[...] = src if where is True else xp.where(where, xp.asarray(src, x.dtype, device=x.device), x)


@register()
def fill_diagonal(a: Any, val: Any, wrap: bool = False) -> None:
    x = _written("fill_diagonal", a)
    if x.ndim != 2 or wrap:
        raise NoRemoteForm("the daemon's fills only a matrix, without wrapping")
    put(x, xp.arange(min(x.shape), device=x.device) * (x.shape[1] + 1), val)


@register()
def compress(condition: Any, a: Any, axis: Any = None, out: Any = None) -> Any:
    condition, x = remotes(condition, a)
    if condition.ndim != 1:
        raise ValueError("condition must be a 1-d array")
    return take(x, xp.flatnonzero(condition), axis, out)


@register()
def extract(condition: Any, arr: Any) -> Any:
    condition, x = remotes(condition, arr)
    return take(x, xp.flatnonzero(condition))


@register()
def unravel_index(indices: Any, shape: Any, order: str = "C") -> Any:
    (flat,), shape = remotes(indices), shape_of(shape)
    if order == "F":
        return unravel_index(flat, shape[::-1])[::-1]
    probes = np.unravel_index(np.zeros_like(flat._spec.probe()), shape, order)  # type: ignore[call-overload]
    specs = tuple(spec_like(probe, flat.shape) for probe in probes)
    return emit_all(flat._session, specs, f"unravel_index({flat._name},{shape})")


@register()
def ix_(*args: Any) -> Any:
    lines = [xp.flatnonzero(x) if x.dtype == bool else x for x in remotes(*args)]
    if any(line.ndim != 1 for line in lines):
        raise ValueError("Cross index must be 1 dimensional")
    lines = [line if line.size else line.astype(np.intp) for line in lines]
    return xp.meshgrid(*lines, copy=False, sparse=True, indexing="ij")


@register()
def diag_indices(n: Any, ndim: int = 2) -> Any:
    return (xp.arange(n),) * ndim


@register()
def tril_indices(n: Any, k: Any = 0, m: Any = None) -> Any:
    return xp.nonzero(xp.tri(n, m, k, bool))


@register()
def triu_indices(n: Any, k: Any = 0, m: Any = None) -> Any:
    return xp.nonzero(~xp.tri(n, m, operator.index(k) - 1, bool))


@register()
def diag_indices_from(arr: Any) -> Any:
    return (xp.arange(len(arr), device=arr.device if isinstance(arr, Value) else None),) * arr.ndim


@register()
def tril_indices_from(arr: Any, k: Any = 0) -> Any:
    return xp.nonzero(xp.tril(xp.ones_like(arr, bool), k))


@register()
def triu_indices_from(arr: Any, k: Any = 0) -> Any:
    return xp.nonzero(xp.triu(xp.ones_like(arr, bool), k))
