"""Ways to learn a result's Spec from NumPy that serve many functions."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from gpuferry._memory.arrays import Array, Dtype, Shape
from gpuferry.numpy._core.registry import Rule, rebuilt
from gpuferry.numpy._core.specs import Spec, broadcast, fits, spec_like, spec_of_view

_LITERAL_EXTENTS = 4  # Smaller ones may mean something, as to a cross product.


def call_with(convert: Callable[[Spec], Any], host: Any, args: Any, kwargs: Any) -> Any:
    def one(obj: Any) -> Any:
        return convert(obj) if isinstance(obj, Spec) else obj

    return host(*map(one, args), **{key: one(obj) for key, obj in kwargs.items()})


def each_result(result: Any, convert: Callable[[Any], Spec]) -> Any:
    if isinstance(result, list | tuple):
        return rebuilt(result, map(convert, result))
    return convert(result)


def _specs_in(args: Any, kwargs: Any) -> list[Spec]:
    return [obj for obj in (*args, *kwargs.values()) if isinstance(obj, Spec)]


def view(host: Any, *args: Any, **kwargs: Any) -> Any:
    """For what only rearranges strides."""
    return each_result(call_with(lambda spec: spec.ghost, host, args, kwargs), spec_of_view)


def pointwise(host: Any, *args: Any, **kwargs: Any) -> Spec:
    """The result has the shape that the arrays broadcast to."""
    shape = broadcast(*(spec.shape for spec in _specs_in(args, kwargs)))
    return spec_like(call_with(Spec.probe, host, args, kwargs), shape)


def reduction(host: Any, x: Spec, axis: Any = None, **kwargs: Any) -> Spec:
    for other in _specs_in((), kwargs):
        if len(other.shape) > len(x.shape) or not fits(other.shape, x.shape):
            raise ValueError(f"the shape {other.shape} does not broadcast to {x.shape}")
    for name in {"ddof", "correction"} & kwargs.keys():
        kwargs[name] *= 0  # which one element allows
    result = call_with(Spec.probe, host, [x], {"axis": axis, **kwargs})
    every = range(len(x.shape))
    axes = every if axis is None or not x.shape else normalize_axis_tuple(axis, len(x.shape))
    kept = [i for i in every if kwargs.get("keepdims") or i not in axes]
    return spec_like(result, tuple(1 if i in axes else x.shape[i] for i in kept))


def in_miniature(fill: Callable[[Shape, Dtype], Array]) -> Rule:
    """For results whose extents are among those of the operands.

    NumPy runs on small arrays whose extents are equal, and ordered, just as the true ones are.
    """

    def rule(host: Any, *args: Any, **kwargs: Any) -> Any:
        extents = {extent for spec in _specs_in(args, kwargs) for extent in spec.shape}
        true = [*range(_LITERAL_EXTENTS), *sorted(x for x in extents if x >= _LITERAL_EXTENTS)]

        def small(spec: Spec) -> Array:
            return fill(tuple(map(true.index, spec.shape)), spec.dtype)

        def enlarged(number: re.Match[str]) -> str:
            return str(true[int(number[0])]) if int(number[0]) < len(true) else number[0]

        try:
            result = call_with(small, host, args, kwargs)
        except ValueError as error:
            if isinstance(error, IndexError):  # whose numbers are axes
                raise
            raise type(error)(re.sub(r"\b\d+\b", enlarged, str(error))) from None
        return each_result(result, lambda x: spec_like(x, tuple(true[i] for i in np.shape(x))))

    return rule


miniature = in_miniature(np.ones)


def dtypes_only(host: Any, *args: Any, **kwargs: Any) -> Any:
    """For results whose shapes depend on data, and are learnt from the daemon."""
    result = call_with(lambda spec: np.zeros_like(spec.probe()), host, args, kwargs)
    return each_result(result, spec_like)
