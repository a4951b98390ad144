"""Functions that rearrange an array without copying it."""

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from gpuferry.numpy._core import rules
from gpuferry.numpy._core.registry import daemon_function, define, register, xp
from gpuferry.numpy._core.specs import Spec, broadcast, spec_of
from gpuferry.numpy._core.value import Value, emit, literal, remotes, spell


def _reshaped(host: Any, x: Spec, shape: Any, **options: Any) -> Spec:
    writeable = x.writeable or bool(options.get("copy"))
    return spec_of(host(x.ghost, shape, **options).shape, x.dtype, False, writeable)


def _is_read_only(a: Any) -> bool:
    """Only the daemon knows whether a view of it is possible, so its results are copies."""
    return isinstance(a, Value) and not a._spec.writeable


define("transpose permute_dims matrix_transpose swapaxes moveaxis squeeze flip", rules.view)
define("broadcast_to diagonal linalg.diagonal linalg.matrix_transpose", rules.view)
_expand_dims = daemon_function("expand_dims", rules.view)
_reshape = daemon_function("reshape", _reshaped, parameters="a shape")


@register()
def reshape(a: Any, /, shape: Any, order: Any = "C", *, copy: bool | None = None) -> Any:
    if copy is None and _is_read_only(a):
        copy = True
    if order in ("C", "A", None) and copy is None:
        return _reshape(a, shape)
    return _reshape(a, shape, order="C" if order in ("A", None) else order, copy=copy)


@register()
def ravel(a: Any, order: Any = "C") -> Any:
    (a,) = remotes(a)
    order = "C" if order in ("K", "A", None) else order
    if order not in ("C", "F") or _is_read_only(a):
        return reshape(a, a.size, order, copy=True)
    return emit(a._session, spec_of((a.size,), a.dtype), f"ravel({a._name},{spell(order)})")


@register()
def expand_dims(a: Any, axis: Any = 0) -> Any:
    return _expand_dims(a, axis)


def _at_least(host: Any) -> Any:
    def function(*arrays: Any) -> Any:
        shaped = [(x, host(x._spec.ghost).shape) for x in remotes(*arrays)]
        results = tuple(x if x.shape == shape else reshape(x, shape) for x, shape in shaped)
        return results[0] if len(results) == 1 else results

    return function


for _name in ["atleast_1d", "atleast_2d", "atleast_3d"]:
    register(_name)(_at_least(getattr(np, _name)))


@register()
def broadcast_arrays(*args: Any, subok: bool = False) -> tuple[Any, ...]:
    arrays = remotes(*args) if args else []
    shape = broadcast(*(x.shape for x in arrays))
    return tuple(xp.asarray(x) if x.shape == shape else xp.broadcast_to(x, shape) for x in arrays)


@register()
def flipud(m: Any) -> Any:
    return xp.flip(m, 0)


@register()
def fliplr(m: Any) -> Any:
    return xp.flip(m, 1)


@register()
def rot90(m: Any, k: Any = 1, axes: Any = (0, 1)) -> Any:
    (m,) = remotes(m)
    first, second = normalize_axis_tuple(literal(axes), m.ndim)
    m = m[...]
    for _ in range(operator.index(k) % 4):
        m = xp.swapaxes(xp.flip(m, second), first, second)
    return m


@register()
def rollaxis(a: Any, axis: int, start: int = 0) -> Any:
    (a,) = remotes(a)
    order = np.rollaxis(np.empty(range(a.ndim)), axis, start).shape
    return xp.transpose(a, order)


def along(x: Any, axis: Any, index: Any) -> Any:
    return x[(slice(None),) * normalize_axis_index(operator.index(axis), x.ndim) + (index,)]


@register()
def unstack(x: Any, /, *, axis: int = 0) -> tuple[Any, ...]:
    (x,) = remotes(x)
    if x.ndim == 0:
        raise ValueError("Input array must be at least 1-d.")
    return tuple(along(x, axis, i) for i in range(x.shape[normalize_axis_index(axis, x.ndim)]))


@register()
def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    (x,), cuts = remotes(ary), literal(indices_or_sections)
    if not isinstance(cuts, tuple):
        if cuts <= 0:
            raise ValueError("number sections must be larger than 0.")
        each, longer = divmod(x.shape[axis], int(cuts))
        cuts = [i * each + min(i, longer) for i in range(1, int(cuts))]
    return [along(x, axis, slice(*ends)) for ends in zip([0, *cuts], [*cuts, None], strict=True)]


@register()
def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    (x,), cuts = remotes(ary), literal(indices_or_sections)
    if not isinstance(cuts, tuple) and x.shape[axis] % cuts:
        raise ValueError("array split does not result in an equal division")
    return array_split(x, cuts, axis)


@register()
def hsplit(ary: Any, indices_or_sections: Any) -> list[Any]:
    return split(ary, indices_or_sections, min(xp.ndim(ary) - 1, 1))


@register()
def vsplit(ary: Any, indices_or_sections: Any) -> list[Any]:
    return split(ary, indices_or_sections, 0)


@register()
def dsplit(ary: Any, indices_or_sections: Any) -> list[Any]:
    return split(ary, indices_or_sections, 2)


@register("lib.stride_tricks.sliding_window_view")
def sliding_window_view(x: Any, window_shape: Any, axis: Any = None, **options: Any) -> Any:
    """A read-only gather, which fuses with what reads it."""
    (x,), widths, axis = remotes(x), literal(window_shape), literal(axis)
    np.lib.stride_tricks.sliding_window_view(x._spec.ghost, widths, axis, **options)
    widths = widths if isinstance(widths, tuple) else (widths,)
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim, None, True)
    for one, width in zip(axes, widths, strict=True):
        starts = xp.arange(x.shape[one] - width + 1, device=x.device)
        x = along(x, one, starts[:, None] + xp.arange(width, device=x.device))
        x = xp.moveaxis(x, one + 1, -1)
    return xp.broadcast_to(x, x.shape)


@register()
def apply_along_axis(func1d: Any, axis: int, arr: Any, *args: Any, **kwargs: Any) -> Any:
    lanes = xp.moveaxis(arr, axis, -1)
    axis, outer = normalize_axis_index(axis, lanes.ndim), lanes.shape[:-1]
    results = xp.stack([func1d(lanes[i], *args, **kwargs) for i in np.ndindex(outer)])
    results = results.reshape(outer + results.shape[1:])
    own = range(len(outer), results.ndim)
    return xp.moveaxis(results, own, range(axis, axis + len(own)))
