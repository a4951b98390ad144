"""Reductions, running totals, differences and histograms."""

import functools
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from gpuferry.numpy._core import rules
from gpuferry.numpy._core.registry import define, emit_all, register, xp
from gpuferry.numpy._core.specs import NoRemoteForm, Spec, spec_like
from gpuferry.numpy._core.value import NUMBERS, Value, remote, remotes, spell
from gpuferry.numpy._functions.indexing import sized_by_daemon
from gpuferry.numpy._functions.joining import with_extent
from gpuferry.numpy._functions.views import along

_QUANTILE_METHODS = ("linear", "lower", "higher", "nearest", "midpoint")


def _quantiles(host: Any, *args: Any, **kwargs: Any) -> Any:
    if kwargs.get("method", "linear") not in _QUANTILE_METHODS:
        raise NoRemoteForm(f"the daemon's takes only the methods {', '.join(_QUANTILE_METHODS)}")
    if host.__name__.startswith("nan") and args[0].size == 0:
        raise NoRemoteForm("for an empty array, NumPy leaves out the axes of q")
    return rules.miniature(host, *args, **kwargs)


def _running(host: Any, x: Spec, axis: Any = None, **options: Any) -> Spec:
    result = host(x.probe(), axis=axis, **options)
    shape = (x.size,) if axis is None or not x.shape else x.shape
    axis = normalize_axis_index(axis or 0, len(shape))
    extent = shape[axis] + bool(options.get("include_initial"))
    return spec_like(result, with_extent(shape, axis, extent))


def _between_variables(host: Any, x: Spec, y: Spec | None = None, **options: Any) -> Spec:
    counts, samples = [], set()
    for spec in filter(None, [x, y]):
        if len(spec.shape) > 2:
            raise ValueError("the array has more than 2 dimensions")
        rows, columns = np.atleast_2d(spec.ghost).shape
        if not options.get("rowvar", True) and len(spec.shape) == 2 and (spec is x or rows != 1):
            rows, columns = columns, rows
        counts.append(rows)
        samples.add(columns)
    if len(samples) > 1:
        raise ValueError(f"the variables have {min(samples)} and {max(samples)} observations")
    rows = [np.arange(3).astype(spec.dtype) for spec in filter(None, [x, y])]
    result = host(*rows, dtype=options.get("dtype"))
    return spec_like(result, (sum(counts),) * 2 if sum(counts) != 1 else ())


define("all amax amin any argmax argmin count_nonzero mean prod ptp std sum var", rules.reduction)
define("max min", rules.reduction, positional=1)  # Of a 0-d array, max(x, 0) is Python's.
define("median nanargmax nanargmin nanmean nanmedian nanprod nanstd nansum nanvar", rules.reduction)
define("nanmax nanmin", rules.reduction, refused=["initial", "where"])
define("average", rules.miniature)
define("nanpercentile nanquantile percentile quantile", _quantiles, refused=["weights"])
define("cumprod cumsum cumulative_prod cumulative_sum", _running)
define("corrcoef cov", _between_variables, refused=["aweights", "fweights"])
_bincount = sized_by_daemon("bincount", parameters="x weights minlength")


@register()
def allclose(a: Any, b: Any, *args: Any, **kwargs: Any) -> bool:
    return bool(xp.all(xp.isclose(a, b, *args, **kwargs)))


@register()
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> bool:
    a, b = remotes(a1, a2)
    if a.shape != b.shape:
        return False
    return bool(xp.all((a == b) | ((a != a) & (b != b)) if equal_nan else a == b))


def _skipping_nan(name: str, neutral: int, a: Any, *args: Any, **kwargs: Any) -> Any:
    (x,) = remotes(a)
    x = xp.where(xp.isnan(x), neutral, x) if x.dtype.kind in "fc" else x
    return getattr(xp, name)(x, *args, **kwargs)


register("nancumsum")(functools.partial(_skipping_nan, "cumsum", 0))
register("nancumprod")(functools.partial(_skipping_nan, "cumprod", 1))


@register()
def diff(a: Any, n: Any = 1, axis: Any = -1, prepend: Any = None, append: Any = None) -> Any:
    x, n = remotes(a)[0], operator.index(n)
    if n == 0:
        return x
    if n < 0 or x.ndim == 0:
        raise ValueError("diff takes an order of 0 or more, and an array with an axis")
    axis = normalize_axis_index(operator.index(axis), x.ndim)
    if prepend is not None or append is not None:
        parts = [remote(part, x._session) for part in (prepend, x, append) if part is not None]
        slab = with_extent(x.shape, axis, 1)
        x = xp.concatenate([p if p.ndim else xp.broadcast_to(p, slab) for p in parts], axis)
    subtract = xp.not_equal if x.dtype == bool else xp.subtract
    for _ in range(n):
        x = subtract(along(x, axis, slice(1, None)), along(x, axis, slice(-1)))
    return x


@register()
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    (y,) = remotes(y)
    if x is not None:
        x = remote(x, y._session)
        if x.ndim == 1:
            x = x.reshape(with_extent((1,) * y.ndim, normalize_axis_index(axis, y.ndim), len(x)))
        dx = diff(x, axis=axis)
    return (dx * (along(y, axis, slice(1, None)) + along(y, axis, slice(-1))) / 2.0).sum(axis)


@register()
def gradient(f: Any, *spacings: Any, axis: Any = None, edge_order: int = 1) -> Any:
    if edge_order != 1 or any(map(xp.ndim, spacings)):
        raise NoRemoteForm("the daemon's takes only even spacing and an edge_order of 1")
    (f,) = remotes(f)
    axes = range(f.ndim) if axis is None else normalize_axis_tuple(axis, f.ndim)
    if len(spacings) not in (0, 1, len(axes)):
        raise TypeError("invalid number of arguments")
    f, slopes = f if f.dtype.kind in "fc" else f.astype(float), []
    for one, step in zip(axes, (spacings or (1.0,)) * len(axes), strict=False):
        if f.shape[one] < 2:
            raise ValueError("a gradient needs at least 2 elements along each axis")
        x = xp.moveaxis(f, one, 0)
        parts = (x[1:2] - x[:1]) / step, (x[2:] - x[:-2]) / (2.0 * step), (x[-1:] - x[-2:-1]) / step
        slopes.append(xp.concatenate([xp.moveaxis(p, 0, one) for p in parts], one, dtype=f.dtype))
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


@register()
def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    (x,) = remotes(a)
    if isinstance(bins, str) or x.dtype.kind == "c":
        raise NoRemoteForm("the daemon's takes only real numbers, and no named rule for its bins")
    bins = remote(bins, x._session) if xp.ndim(bins) else operator.index(bins)
    weights = None if weights is None else remote(weights, x._session)
    if weights is not None and weights.shape != x.shape:
        raise ValueError("weights should have the same shape as a.")
    range = (
        None
        if range is None
        else tuple(e if type(e) in NUMBERS else np.asarray(e)[()] for e in range)
    )
    is_count = not isinstance(bins, Value)
    with np.errstate(all="ignore"):
        counts, edges = np.histogram(
            x._spec.probe(),
            min(bins, 1) if is_count else bins._spec.probe(),
            range,
            density,
            None if weights is None else weights._spec.probe(),
        )
    count = bins if is_count else len(bins) - 1
    specs = spec_like(counts, (count,)), spec_like(edges, (count + 1,))
    return emit_all(
        x._session, specs, f"histogram{spell((x, bins, range, bool(density), weights))}"
    )
