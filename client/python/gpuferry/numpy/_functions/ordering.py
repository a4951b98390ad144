"""Sorting, searching and sets."""

import functools
import operator
from typing import Any

import numpy as np

from gpuferry.numpy._core import rules
from gpuferry.numpy._core.registry import define, register, xp
from gpuferry.numpy._core.specs import NoRemoteForm, Spec, spec_like
from gpuferry.numpy._core.value import emit, literal, remotes, spell
from gpuferry.numpy._functions.indexing import sized_by_daemon
from gpuferry.numpy._functions.joining import flat_unless


def _sorted(host: Any, x: Spec, axis: Any = -1, descending: Any = False, **options: Any) -> Spec:
    result = host(x.probe(), axis, **options)
    return spec_like(result, (x.size,) if axis is None or not x.shape else x.shape)


define("sort argsort", _sorted, refused=["order"])
define("searchsorted", rules.in_miniature(np.zeros))
define("digitize interp isin", rules.miniature)
for _name in ["unique", "unique_all", "unique_counts", "unique_inverse", "unique_values"]:
    sized_by_daemon(_name)


@register()
def lexsort(keys: Any, axis: Any = -1) -> Any:
    keys = remotes(*keys)
    if len({key.shape for key in keys}) > 1:
        raise ValueError("all keys need to be the same shape")
    spec = spec_like(np.lexsort([key._spec.probe() for key in keys], axis), keys[0].shape)
    return emit(keys[0]._session, spec, f"lexsort({spell(tuple(keys))},{operator.index(axis)})")


def _partitioned(sort: str, a: Any, kth: Any, axis: Any = -1, *args: Any, **kwargs: Any) -> Any:
    """What is sorted is partitioned around any element."""
    x, axis = flat_unless(a, axis)
    for k in np.ravel(literal(kth)):
        if not -x.shape[axis] <= operator.index(k) < x.shape[axis]:
            raise ValueError(f"kth(={k}) out of bounds ({x.shape[axis]})")
    return getattr(xp, sort)(x, axis)


register("partition")(functools.partial(_partitioned, "sort"))
register("argpartition")(functools.partial(_partitioned, "argsort"))


@register()
def union1d(ar1: Any, ar2: Any) -> Any:
    return xp.unique(xp.concatenate([ar1, ar2], None))


@register()
def intersect1d(
    ar1: Any, ar2: Any, assume_unique: bool = False, return_indices: bool = False
) -> Any:
    if return_indices:
        raise NoRemoteForm("the daemon's gives no indices")
    a, b = remotes(ar1, ar2)
    values = xp.unique(a).astype(xp.result_type(a, b), copy=False)
    return values[xp.isin(values, b)]


@register()
def setdiff1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Any:
    a, b = remotes(ar1, ar2)
    values = a.ravel() if assume_unique else xp.unique(a)
    return values[xp.isin(values, b, invert=True)]
