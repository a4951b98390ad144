"""Reductions, statistics, sorting, searching and sets, against NumPy."""

import numpy as np
import pytest
from samples import DTYPES, INEXACT, INTEGERS, check_each, lines, sample, samples
from session import ProgramError

REDUCTIONS = "sum prod min max any all count_nonzero ptp nansum nanprod nanmin nanmax"
MOMENTS = "mean var std nanmean nanvar nanstd average median nanmedian"
POSITIONS = "argmin argmax nanargmin nanargmax cumsum cumprod"

EXACT = """
    x.sum(dtype=complex128), sum(x != 0, 0, int8)
    sum(x != 0, dtype=bool), prod(x != 0, dtype=float32)
    sum(x, where=x != 1, initial=2), prod(x, where=x == 2, initial=3)
    amax(x, initial=1), amin(x, where=x != 0, initial=1)
    any(x, where=x != 1), all(x, where=x != 0)
    max(x, where=x != 0)
    sum(x, (0, 0))
    argmax(x, (0,))
    cumulative_sum(x)
    cumulative_sum(x, axis=-1, include_initial=True), cumsum(x, dtype=complex128)
    cumulative_prod(x, axis=0, include_initial=True), cumsum(x != 0, dtype=uint8)
    diff(x), diff(x, 2, 0), diff(x, 9), diff(x, prepend=1), diff(x, axis=0, append=x)
    diff(x, 0)
    diff(x, -1)
    isclose(x, flip(x)), isclose(x, x + 1e-6, equal_nan=True)
    isclose(x, 1, atol=1), isclose(x, inf)
    allclose(x, x), allclose(x, x, equal_nan=True), allclose(x, 0, 0, 2)
    array_equal(x, x), array_equal(x, x, True), array_equal(x, flip(x)), array_equal(x, x[None])
    sort(x), sort(x, 0), sort(flip(x), stable=True)
    sort(x, None), argsort(x, axis=None, kind='stable')
    argsort(x, stable=True), x.argsort(0, 'stable'), argsort(flip(x), stable=True)
    sort(x.ravel(), descending=True), argsort(x.ravel(), descending=True, stable=True)
    sort(x, 1, descending=True), argsort(x, 1, descending=True, stable=True)
    sort(x, kind='bogo')
    v = x[::-1]; v.sort(0); x
    lexsort((x.ravel(), x.ravel()[::-1] != 0)), lexsort([x[None], flip(x[None])], axis=-1)
    s = sort(x, None); searchsorted(s, x), s.searchsorted(x, 'right'), searchsorted(s, 0.5)
    v = x.ravel(); searchsorted(v, [-1, 2], sorter=argsort(v)), searchsorted(sort(v), nan)
    searchsorted(x, 1, 'middle')
    isin(x, [0, 2, nan]), isin([1, 5], x), isin(x, x.ravel()[:5], invert=True)
    isin(x, []), isin(1, x)
    sort(unique(x, equal_nan=False)), sort(unique_values(x))
    unique_all(x)
    u = unique_counts(x); u.values, u.counts
    u = unique_inverse(x[x == x]); u.values, u.inverse_indices
"""

OF_REAL_ARRAYS = """
    unique(x)
    unique(x, True, True, True)
    unique(x, return_counts=True)
    digitize(x, [-1, 0, 2]), digitize(x, [2, 0, 0], True), digitize(x, [1]), digitize(x, [])
    digitize(x, [0, 2, 1])
    histogram(x)
    histogram(x, 4, (-2, 2))
    histogram(x, [-2, 0, 0.5, 3], weights=ones_like(x, int32) * 2)
    histogram(x, 3, range=(1, 1), weights=full(x.shape, 0.5, float32))
    histogram(x, [1, 0])
    histogram(x, 0)
    histogram(x, 2, (1, 0))
    histogram(x, 2, (0, inf))
    bincount(x.ravel())
    v = abs(x.ravel()); bincount(v, minlength=9), bincount(v, arange(v.size) / 4)
"""

CLOSE = """
    var(x, ddof=1), std(x, correction=1.5), x.var(ddof=99), nanvar(x, ddof=1)
    mean(x, where=x != 1), var(x, where=x != 1), mean(x, dtype=complex128)
    var(x, mean=mean(x, keepdims=True))
    average(x, -1, arange(x.shape[-1]) + 1, True)
    average(x, (2, 0), ones((2, 3), int8), keepdims=True)
    average(x, returned=True)
    cov(x[0]), cov(x[0], rowvar=False, bias=True), cov(x[0, :, 0]), cov(x[0], x[1], ddof=0)
    corrcoef(x[:, :, 0]), corrcoef(x[0, :, 0], x[1, :, 1])
    cov(x)
"""

QUANTILES = """
    quantile(x, 0.3), quantile(x, [0, 0.5, 1], 1), quantile(x, 1), percentile(x, 50, (0, 2))
    percentile(x, [[10], [99.5]], -1, keepdims=True), quantile(x, float32(0.25), 0)
    nanquantile(x, 0.3, 1), nanpercentile(x, 75)
    quantile(x, 0.4, 1, method='lower'), quantile(x, [0.4, 0.5], method='higher')
    quantile(x, [0.5, 0.9], 1, method='nearest'), quantile(x, [0, 0.4], method='midpoint')
    quantile(x, 1.5)
    percentile(x, [nan])
"""

INTERPOLATIONS = """
    interp(x, [-2, 0, 1.5], [3, -1, 7]), interp(x, [-2, 0, 2], [3, -1, 7], -5, right=9)
    interp(x, [-1, 1], [1j, 2]), interp(x, [-2, 0, 2], [inf, inf, 1]), interp(1, [1], [4], 0, 9)
    interp(x, [7, 0.5, -1], [1, 2, 3], period=2.5)
    interp(x, [], [])
    interp(x, [1, 2], [1])
"""


def is_real(x):
    return x.dtype.kind != "c"


def calls(name):
    yield from (f"{name}(x)", f"{name}(x, 1)", f"{name}(flip(x).T, axis=-1)")
    if not name.startswith("cum"):
        yield f"{name}(x, keepdims=True), {name}(x, 1, keepdims=True)"
    if name not in POSITIONS.split():
        yield f"{name}(x, (0, -1), keepdims=True), {name}(x, (2, 0)), {name}(x, ())"


@pytest.mark.parametrize("name", f"{REDUCTIONS} {MOMENTS} {POSITIONS}".split())
def test_reductions_along_any_axes(session, name):
    arrays = list(samples())
    if name == "average":  # NumPy divides by the result's size.
        arrays = [x for x in arrays if x.size]
    if name == "median":  # Some versions of NumPy fail to join the axes of an empty array.
        arrays = [x for x in arrays if x.size or x.ndim < 3]
    if name in ("nanmean", "nanvar", "nanstd"):  # NumPy lets only a 0-d float have an axis.
        arrays = [x for x in arrays if x.ndim or x.dtype.kind == "i"]
    for text in calls(name):
        if name in ("min", "max"):  # Of a 0-d array and a number, these would be Python's.
            text = text.replace(name, f"np.{name}")
        check_each(session, text, arrays, close=name in MOMENTS.split() or "prod" in name)


@pytest.mark.parametrize("text", lines(EXACT))
def test_exact_functions(session, text):
    check_each(session, text, samples())


@pytest.mark.parametrize("text", lines(OF_REAL_ARRAYS))
def test_functions_of_real_arrays(session, text):
    check_each(session, text, filter(is_real, samples()))


@pytest.mark.parametrize("text", lines(CLOSE))
def test_moments(session, text):
    check_each(session, text, [sample(dtype, (3, 4, 2)) for dtype in DTYPES], close=True)


@pytest.mark.parametrize("text", lines(QUANTILES))
def test_quantiles(session, text):
    arrays = [sample(dtype, (3, 4, 2)) for dtype in INTEGERS + INEXACT]
    arrays += [sample("float32", (3, 4, 2), nans=True), sample("float64", (1, 1, 1))]
    check_each(session, text, arrays, close=True)


@pytest.mark.parametrize("text", lines(INTERPOLATIONS))
def test_interp(session, text):
    check_each(session, text, [np.array([*np.arange(-3, 3, 0.25), np.nan]), np.int8(1)], close=True)


@pytest.mark.parametrize("shape", [(40, 1), (40, 2), (200, 5), (9, 2, 3), (0, 2), (3, 0), (6,)])
def test_unique_along_an_axis(session, shape):
    arrays = [sample(dtype, shape) for dtype in ("bool", "int8", "float64")]
    check_each(session, "unique(x, True, True, True, axis=0)", arrays)
    check_each(session, "unique(x.T, axis=-1)", arrays)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_value_on_an_edge_goes_to_the_bin_above(session, dtype):
    x = np.linspace(-0.7, 2.3, 301, dtype=dtype)
    x = np.concatenate([x, np.nextafter(x, 9), np.nextafter(x, -9), x * np.inf, x * np.nan])
    session.check("histogram(x, 100, (-0.7, 2.3))", x=x)


def test_density(session):
    x = np.random.default_rng(0).normal(size=5000)
    session.check("histogram(x, 37, density=True)", x=x, rtol=1e-14)


@pytest.mark.parametrize("dtype", DTYPES[1:-2])
def test_sorting_takes_every_bit_pattern(session, dtype):
    x = np.frombuffer(np.random.default_rng(1).bytes(8 * 3000), dtype).reshape(3, -1).copy()
    if x.dtype.kind == "f":
        x[:, :8] = [0.0, -0.0, np.inf, -np.nan, -np.inf, 0.0, np.nan, -0.0]
    for order in ("stable=True", "stable=True, descending=True"):
        session.check(f"sort(x, {order}), argsort(x, {order}), argsort(x, 0, {order})", x=x)


def test_means_neither_overflow_nor_drift(session):
    assert session.evaluate("mean(full(1000, 2 ** 62))") == 2.0**62
    x = (np.random.default_rng(2).normal(size=(1 << 17, 2)) + 1e4).astype("float32")
    mean, variance, total = session.evaluate("mean(x, 0), var(x, 0), cumsum(x, 0)[-1]", x=x)
    exact = x.astype("float64")
    np.testing.assert_allclose(mean, exact.mean(0), 1e-7)
    np.testing.assert_allclose(variance, exact.var(0), 1e-7)
    np.testing.assert_allclose(total, exact.sum(0), 1e-7)


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
def test_a_zero_among_huge_factors(session, dtype):
    x = np.tile(np.arange(4000, dtype=dtype), (3, 1))
    x[1, 3999], x[2, 9] = np.inf, np.nan
    session.check("cumprod(x[0]), isnan(cumprod(x, axis=1))", x=x)
    session.check("prod(x[0]), isnan(prod(x, axis=1))", x=x)


def test_a_bin_keeps_its_own_precision(session):
    x, w = np.array([0, 1, 0, 1, 3]), np.array([1e30, 1e-30, 1e30, 1e-30, np.inf])
    session.check("bincount(x, w, 6)", x=x, w=w)


def test_weights_that_sum_to_zero_are_refused(session):
    with pytest.raises(ProgramError, match="sum to zero"):
        session.evaluate("average([1, 2], weights=[1, -1])")


@pytest.mark.parametrize("name", ["sum", "max", "argmin", "any", "count_nonzero"])
def test_a_reduction_fuses_with_its_input(session, name):
    session.run("", x=sample("float32", (64, 64)))
    assert len(session.explain(f"y = {name}(x * 2 + 1, axis=0)")) == 1
