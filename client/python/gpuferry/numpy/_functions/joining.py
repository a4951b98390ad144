"""Functions that copy arrays into a new one."""

import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from gpuferry.numpy._core import rules
from gpuferry.numpy._core.fallback import run_locally
from gpuferry.numpy._core.registry import add, define, learn_shapes, register, store, xp
from gpuferry.numpy._core.specs import NoRemoteForm, spec_of
from gpuferry.numpy._core.value import (
    NUMBERS,
    Value,
    emit,
    literal,
    remote,
    remotes,
    session_for,
    spell,
)
from gpuferry.numpy._functions.creation import shape_of, slice_values
from gpuferry.numpy._functions.views import along

_PAD_MODES = ("constant", "edge", "reflect", "symmetric", "wrap")

define("roll", rules.pointwise)


def with_extent(shape: tuple[int, ...], axis: int, *extents: int) -> tuple[int, ...]:
    return shape[:axis] + extents + shape[axis + 1 :]


def flat_unless(x: Any, axis: Any) -> tuple[Any, int]:
    """The array and its axis, for a function that flattens when given none."""
    (x,) = remotes(x)
    if axis is None or x.ndim == 0:
        x, axis = x.ravel(), axis or 0
    return x, normalize_axis_index(operator.index(axis), x.ndim)


def _listed(arrays: Any) -> list[Any]:
    if not hasattr(arrays, "__getitem__"):
        raise TypeError("arrays to join must be passed as a sequence, such as a list or tuple")
    if not len(arrays):
        raise ValueError("need at least one array to concatenate")
    return list(arrays)


def _parts(arrays: Any) -> list[Any]:
    return remotes(*_listed(arrays))


def _adapted_parts(arrays: Any, dtype: Any = None) -> list[Any]:
    """Python numbers among them adapt to `dtype`, or else to the arrays', as in arithmetic."""
    session = session_for(items := _listed(arrays))
    parts = [x if type(x) in NUMBERS else remote(x, session) for x in items]
    if dtype is None:
        dtype = xp.result_type(*parts)
        return [remote(x, session, dtype) for x in parts]
    return [
        remote(x, session, np.result_type(dtype, x)) if type(x) in NUMBERS else x for x in parts
    ]


@register("concatenate", "concat")
def concatenate(
    arrays: Any, /, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Any:
    if out is not None and dtype is not None:
        raise TypeError("concatenate() takes `out` or `dtype`, but not both")
    dtype = getattr(out, "dtype", dtype)
    parts = _adapted_parts(arrays, dtype) if axis is None else _parts(arrays)
    if axis is None:
        parts, axis = [part.ravel() for part in parts], 0
    kinds = list(dict.fromkeys(part._spec for part in parts))
    if not all(spec.shape for spec in kinds):
        raise ValueError("zero-dimensional arrays cannot be concatenated")
    axis = normalize_axis_index(operator.index(axis), parts[0].ndim)
    empty = [np.empty(with_extent(x.shape, axis, 0)[: len(x.shape)], x.dtype) for x in kinds]
    dtype = np.concatenate(empty, axis, dtype=dtype, casting=casting).dtype
    spec = spec_of(with_extent(parts[0].shape, axis, sum(x.shape[axis] for x in parts)), dtype)
    parts = [x if np.can_cast(x.dtype, dtype, "same_kind") else x.astype(dtype) for x in parts]
    text = f"concat({spell(parts)},{axis},{spell(spec.dtype)})"
    return store(out, emit(parts[0]._session, spec, text))


@register()
def stack(arrays: Any, axis: Any = 0, out: Any = None, *, dtype: Any = None, **options: Any) -> Any:
    parts = _parts(arrays)
    if len({part.shape for part in parts}) > 1:
        raise ValueError("all input arrays must have the same shape")
    shape, axis = parts[0].shape, normalize_axis_index(operator.index(axis), parts[0].ndim + 1)
    if dtype is not None:
        parts = [x.astype(dtype, casting=options.get("casting", "same_kind")) for x in parts]
    dtype = np.result_type(*{part.dtype for part in parts})
    spec = spec_of((*shape[:axis], len(parts), *shape[axis:]), dtype)
    return store(out, emit(parts[0]._session, spec, f"stack({spell(parts)},{axis})"))


@register()
def vstack(tup: Any, **options: Any) -> Any:
    return concatenate([xp.atleast_2d(x) for x in _parts(tup)], 0, **options)


@register()
def hstack(tup: Any, **options: Any) -> Any:
    parts = [xp.atleast_1d(x) for x in _parts(tup)]
    return concatenate(parts, min(parts[0].ndim - 1, 1), **options)


@register()
def dstack(tup: Any) -> Any:
    return concatenate([xp.atleast_3d(x) for x in _parts(tup)], 2)


@register()
def column_stack(tup: Any) -> Any:
    return concatenate([x if x.ndim > 1 else x.reshape(x.size, 1) for x in _parts(tup)], 1)


@register()
def append(arr: Any, values: Any, axis: Any = None) -> Any:
    return concatenate(remotes(arr, values), axis)


@register()
def block(arrays: Any) -> Any:
    def depth(obj: Any) -> int:
        return 1 + depth(obj[0]) if isinstance(obj, list) and obj else 0

    def rank(obj: Any) -> int:
        return max(map(rank, obj), default=0) if isinstance(obj, list) else int(xp.ndim(obj))

    def joined(obj: Any, levels: int) -> Any:
        if depth(obj) != levels:
            raise ValueError("List depths are mismatched.")
        if not levels:
            return xp.array(obj, ndmin=ndim)
        return concatenate([joined(item, levels - 1) for item in obj], -levels)

    ndim = max(rank(arrays), depth(arrays))
    return joined(arrays, depth(arrays))


class _Joiner:
    """As numpy.r_ and numpy.c_.

    Its settings, which a leading string overrides, are the axis to join along, the least number of
    axes, and where among the added axes an operand's own begin.
    """

    def __init__(self, name: str, *settings: int) -> None:
        self._name, self._settings = name, settings

    def __getitem__(self, key: Any) -> Any:
        items = key if type(key) is tuple else (key,)
        try:
            return self._join(*items)
        except NoRemoteForm as error:
            why = str(error)
        return run_locally(self._name, lambda *xs: getattr(np, self._name)[xs], items, {}, why)

    def _join(self, *items: Any) -> Any:
        given: list[int] = []
        if items and isinstance(items[0], str):
            if items[0] in ("r", "c"):
                raise NoRemoteForm("the daemon has no matrix class")
            given, items = [int(word) for word in items[0].split(",")][:3], items[1:]
        axis, ndmin, place = *given, *self._settings[len(given) :]

        def widened(x: Any) -> Any:
            added = max(ndmin - x.ndim, 0)
            before = place + added + 1 if place < 0 else place
            if added and x.ndim and not 0 <= before <= added:
                raise ValueError(f"{x.shape} cannot begin at axis {place} of {ndmin}")
            ones = (1,) * added
            return x.reshape(ones[:before] + x.shape + ones[before:])

        items = tuple(slice_values(x) if isinstance(x, slice) else x for x in items)
        return concatenate([widened(x) for x in _adapted_parts(items)], axis)


add("r_", _Joiner("r_", 0, 1, -1))
add("c_", _Joiner("c_", -1, 2, 0))


@register()
def tile(A: Any, reps: Any) -> Any:
    (x,), reps = remotes(A), shape_of(reps)
    ones = (1,) * max(x.ndim, len(reps))
    pairs = zip((ones + x.shape)[len(x.shape) :], (ones + reps)[len(reps) :], strict=True)
    spec = spec_of(tuple(map(math.prod, pairs)), x.dtype)
    return emit(x._session, spec, f"tile({x._name},{reps})")


@register()
def repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    x, axis = flat_unless(a, axis)
    counts = repeats if isinstance(repeats, Value) else np.asarray(repeats, np.intp)
    if counts.dtype.kind not in "biu":
        raise TypeError(f"repeats must be integers, not {counts.dtype}")
    if counts.shape not in ((), (1,), (x.shape[axis],)):
        raise ValueError(f"{counts.shape} repeats cannot be broadcast to ({x.shape[axis]},)")
    total = 0
    if isinstance(counts, np.ndarray):
        if (counts < 0).any():
            raise ValueError("repeats may not contain negative values.")
        total = int(counts.sum()) * (x.shape[axis] if counts.size == 1 else 1)
    sent = (
        counts.item()
        if isinstance(counts, np.ndarray) and counts.size == 1
        else remote(counts, x._session)
    )
    spec = spec_of(with_extent(x.shape, axis, total), x.dtype)
    result = emit(x._session, spec, f"repeat({x._name},{spell(sent)},{axis})")
    return learn_shapes(result) if isinstance(counts, Value) else result


@register()
def resize(a: Any, new_shape: Any) -> Any:
    x, shape = xp.ravel(a), shape_of(new_shape)
    if x.size == 0:
        return xp.zeros_like(x, shape=shape)
    return tile(x, -(-math.prod(shape) // x.size))[: math.prod(shape)].reshape(shape)


@register()
def pad(array: Any, pad_width: Any, mode: Any = "constant", **kwargs: Any) -> Any:
    if mode not in _PAD_MODES or kwargs.keys() - {"constant_values"} or isinstance(pad_width, dict):
        raise NoRemoteForm(f"the daemon's takes only the modes {', '.join(_PAD_MODES)}")
    (x,), widths = remotes(array), np.asarray(literal(pad_width))
    options = {name: literal(value) for name, value in kwargs.items()}
    np.pad(x._spec.probe(), np.minimum(widths, 1), mode, **options)
    widths = np.broadcast_to(widths, (x.ndim, 2)).tolist()
    spec = spec_of(tuple(n + sum(two) for n, two in zip(x.shape, widths, strict=True)), x.dtype)
    texts = [x._name, spell(widths), spell(mode), *map(spell, options.values())]
    return emit(x._session, spec, f"pad({','.join(texts)})") if x.ndim else x.copy()


@register()
def delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    x, axis = flat_unless(arr, axis)
    kept = xp.ones_like(x, bool, shape=x.shape[axis])
    kept[list(obj) if isinstance(obj, tuple) else obj] = False
    return along(x, axis, kept)


@register()
def insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    x, axis = flat_unless(arr, axis)
    if not isinstance(obj, int | np.integer):
        raise NoRemoteForm("the daemon's inserts at one place only")
    if not -x.shape[axis] <= obj <= x.shape[axis]:
        raise IndexError(f"index {obj} is out of bounds for axis {axis} with size {x.shape[axis]}")
    new = xp.moveaxis(xp.array(values, x.dtype, ndmin=x.ndim, device=x.device), 0, axis)
    new = xp.broadcast_to(new, with_extent(x.shape, axis, new.shape[axis]))
    before, after = xp.split(x, [obj], axis)
    return concatenate([before, new, after], axis)
