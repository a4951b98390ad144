"""Reading an array without fetching more of it than is needed."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gpuferry._memory.arrays import Array
from gpuferry.numpy._core.registry import xp
from gpuferry.numpy._core.specs import spec_of
from gpuferry.numpy._core.value import Value, fetch

_BLOCK = 4096  # elements


def printed(x: Any, show: Callable[[Array], str]) -> str:
    """Of a large array NumPy shows only the edges, so only they are fetched."""
    options = np.get_printoptions()
    if x.size <= options["threshold"] or x.ndim == 0:
        return show(fetch(x)[()] if x._spec.is_scalar else fetch(x))
    edge, corners = options["edgeitems"], x
    for axis, extent in enumerate(x.shape):
        if extent > 2 * edge + 1:
            corners = xp.take(corners, [*range(edge + 1), *range(extent - edge, extent)], axis)
    with np.printoptions(threshold=0):
        return show(fetch(corners)).replace(f"shape={corners.shape}", f"shape={x.shape}")


def elements(x: Any) -> Iterator[Any]:
    """Those of a 1-d array. Reading one fetches its neighbours too."""
    session, spec, start, length = x._session, spec_of((), x.dtype, True), 0, _BLOCK
    while start < len(x):
        block, writes = x[start : start + length].copy(), session.writes
        length = min(8 * length, _BLOCK)
        values = functools.cache(functools.partial(fetch, block))
        for i in range(len(block)):
            element = object.__new__(Value.public)
            element._on_collect = functools.partial(id, block)  # which holds the block
            element._name, element._spec, element._session = f"{block._name}[{i}]", spec, session
            element._known = functools.partial(_item, values, i)
            yield element
            start += 1
            if session.writes != writes:  # The rest may have changed.
                length = 1
                break


def _item(values: Callable[[], Array], index: int) -> Any:
    return values()[index]


class Flat:
    """As numpy.flatiter."""

    def __init__(self, base: Any) -> None:
        self.base = base

    def __len__(self) -> int:
        return int(self.base.size)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.base.ravel())

    def __eq__(self, other: object) -> Any:
        return self.base.ravel() == other

    def __ne__(self, other: object) -> Any:
        return self.base.ravel() != other

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.base.ravel(), dtype, copy=copy)

    def __getitem__(self, index: Any) -> Any:
        return self.base.ravel()[index].copy()

    def __setitem__(self, index: Any, values: Any) -> None:
        xp.put(self.base, xp.arange(len(self), device=self.base.device)[index], values)
