"""What is known of an array without its values, and NumPy arrays that stand in for it.

NumPy itself decides dtypes and errors: it is called on stand-ins, which have next to no elements.
"""

import functools
import math
from typing import Any

import numpy as np
import numpy.typing as npt

from gpuferry._memory.arrays import Array, Dtype, Shape, wire_dtype
from gpuferry.errors import DtypeError

_MAX_ELEMENTS = 1 << 42


class NoRemoteForm(DtypeError):
    """The daemon cannot do this, though NumPy can."""


class Spec:
    """Compared by identity, which makes it a cheap key. `spec_of` makes equal ones one."""

    __slots__ = ("dtype", "ghost", "is_scalar", "shape", "size", "writeable")

    def __init__(self, shape: Shape, dtype: Dtype, is_scalar: bool, writeable: bool) -> None:
        self.shape, self.dtype, self.size = shape, dtype, math.prod(shape)
        self.is_scalar, self.writeable = is_scalar, writeable
        # Has the whole shape on one element, so it answers for views at no cost.
        self.ghost: Array = np.ndarray(shape, dtype, np.zeros(1, dtype), 0, (0,) * len(shape))
        self.ghost.flags.writeable = writeable
        if self.size > _MAX_ELEMENTS:
            raise ValueError(f"the shape {shape} has more than 2**42 elements")

    def probe(self) -> Array:
        """Ones, with at most one along each axis."""
        return np.ones([min(extent, 1) for extent in self.shape], self.dtype)


@functools.lru_cache(4096)
def spec_of(shape: Shape, dtype: Dtype, is_scalar: bool = False, writeable: bool = True) -> Spec:
    return Spec(shape, remote_dtype(dtype), is_scalar and not shape, writeable)


def remote_dtype(dtype: npt.DTypeLike) -> Dtype:
    try:
        return wire_dtype(dtype)
    except DtypeError:
        raise NoRemoteForm(f"the GPU cannot hold dtype {np.dtype(dtype)}") from None


def spec_like(result: Any, shape: Shape | None = None) -> Spec:
    """Of what NumPy gave for stand-ins, perhaps with the true shape."""
    is_scalar, result = not isinstance(result, np.ndarray), np.asarray(result)
    return spec_of(result.shape if shape is None else shape, result.dtype, is_scalar)


def spec_of_view(ghost: Any) -> Spec:
    if isinstance(ghost, np.ndarray):
        return spec_of(ghost.shape, ghost.dtype, False, ghost.flags.writeable)
    return spec_of((), ghost.dtype, True)


def broadcast(*shapes: Shape) -> Shape:
    result = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, extent in enumerate(shape, len(result) - len(shape)):
            if result[axis] == 1:
                result[axis] = extent
            elif extent not in (1, result[axis]):
                listed = " ".join(map(str, shapes))
                raise ValueError(f"operands could not be broadcast together with shapes {listed}")
    return tuple(result)


def fits(value: Shape, target: Shape) -> bool:
    """Whether an assignment can broadcast it."""
    padded = (1,) * (len(value) - len(target)) + target
    return all(a in (1, b) for a, b in zip(reversed(value), reversed(padded), strict=False))


def check_writeable(spec: Spec) -> None:
    if not spec.writeable:
        raise ValueError("assignment destination is read-only")
