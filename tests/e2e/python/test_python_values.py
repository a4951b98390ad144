"""Scalars, dtypes and device arrays in the Python package give what NumPy gives."""

import enum
import itertools
import operator
from collections.abc import Iterable

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpuferry

DTYPES = list(map(np.dtype, "?bhilBHILefd"))


def same(actual, expected):
    assert_array_equal(np.asarray(actual), np.asarray(expected), strict=True)


def test_numpy_scalars_keep_their_dtype_and_numbers_adapt(client):
    for x in np.uint8([200]), np.float32([0.1]):
        for k in [50, 50.0, True, *(dtype.type(100) for dtype in DTYPES)]:
            same(client.evaluate("x + k", x=x, k=k), x + k)
            same(client.evaluate("x + k", x=x, k=np.array(k)), x + np.array(k))
            same(next(client.map_arrays("x + k", [{"x": x, "k": k}])), x + k)
    x = np.uint8([200, 100])
    same(client.evaluate("x + total", x=x, total=client.evaluate("sum(x)", x=x)), x + x.sum())
    for other in np.datetime64(1, "ns"), np.timedelta64(1, "ns"), np.longdouble(1):
        with pytest.raises(gpuferry.DtypeError, match="not supported"):
            client.evaluate("x + k", x=x, k=other)


def test_out_takes_a_result_that_only_a_scalar_widens(client):
    x, k = np.float32([1, 2, 3]), np.float64(0.1)
    for dtype in np.float32, np.float64:
        same(client.evaluate("x * k", x=x, k=k, out=np.zeros(3, dtype)), (x * k).astype(dtype))
    with pytest.raises(gpuferry.DtypeError, match="out is float32"):
        client.evaluate("x * k", x=x.astype(float), k=k, out=x)


def test_integers_of_any_size_and_those_that_decide_the_dtype(client):
    x, n = np.float32([1, 2]), np.int32([1, 2])
    for k in 1, 2**63, -(2**70):
        same(client.evaluate("x * k", x=x, k=k), x * k)
    same(client.evaluate("x - k", x=np.uint64([0]), k=2**64 - 1), np.uint64([1]))
    same(client.evaluate("x + k", x=np.uint8([1]), k=np.uint64(2**63)), np.uint64([2**63 + 1]))
    for k in 2, -2, 3:
        same(client.evaluate("n * 10 ** k", n=n, k=k), n * 10**k)


@pytest.mark.parametrize("dtype", "bhilBHIL")
def test_reductions_of_each_integer_dtype_over_several_calls(client, dtype):
    limits = np.iinfo(dtype)
    x = np.ones(10_000_000 // np.dtype(dtype).itemsize, dtype)
    x[0], x[-1] = limits.max, limits.min
    for name in "sum", "min", "max":
        same(client.evaluate(f"{name}(x)", x=x), getattr(x, name)())


@pytest.mark.parametrize("size", [0, 1, 5, 1_000_000])
def test_lone_values_are_broadcast(client, size):
    x, two = np.arange(size, dtype=np.float32), np.array(2, np.float32)
    for k in 2, 2.0, two[()], two, client.transfer_to_device(two):
        same(client.fused_multiply_add(x, k, 1), x * 2 + 1)
        same(client.evaluate("k - x", k=k, x=x), 2 - x)
    assert isinstance(client.fused_multiply_add(x, k, 1), gpuferry.DeviceArray)
    same(client.fused_multiply_add(np.float64(2), x, 2**70), x * np.float64(2) + 2**70)
    same(client.fused_multiply_add([1, 2], 2, 1), [3.0, 5.0])
    expected = x * 2 + 1
    same(client.fused_multiply_add(x, np.float64(2), 1, out=x), expected)


def test_names_are_normalized_as_python_does_keywords(client):
    micro, mu = "\N{MICRO SIGN}", "\N{GREEK SMALL LETTER MU}"
    for in_text in micro, mu:
        for given in micro, mu:
            same(client.evaluate(f"λ * {in_text}", {given: 2}, λ=[1, 2]), [2, 4])
    with pytest.raises(ValueError, match="twice"):
        client.evaluate(mu, {micro: 1, mu: 2})


@pytest.mark.parametrize("name", ["eq", "ne", "lt", "le", "gt", "ge"])
def test_a_device_array_compares_by_element(client, name):
    compare, x = getattr(operator, name), np.arange(3.0)
    device = client.transfer_to_device(x)
    for other in 1, 1.5, np.float32(1), [2, 1, 0], x[::-1]:
        same(compare(device, other), compare(x, other))
        same(compare(other, device), compare(other, x))


def test_device_arrays_keep_their_identity(client):
    a, b, freed = client.zeros(3), client.zeros(3), client.zeros(2)
    freed.free()
    assert ([None, "a", freed, b, a].index(a), a in [b], {a: 1, b: 2}[b]) == (4, False, 2)
    assert (bool(a), bool(a != b)) == (True, True)
    same(a <= b, [True] * 3)
    for as_mask in np.asarray, np.all, all:
        with pytest.raises(TypeError, match="same object"):
            as_mask(a == b)


def test_a_device_array_is_iterable_so_that_pandas_takes_its_values(client):
    device = client.transfer_to_device(np.arange(3.0))
    assert (isinstance(device, Iterable), list(device), max(device)) == (True, [0, 1, 2], 2)


def test_in_goes_by_identity_among_other_things(client):
    d, freed = client.zeros(3), client.zeros(3)
    freed.free()
    assert (d in [0, d], d in [(1, 2), d], 0 in [d, 0], freed in [0, freed]) == (True,) * 4
    assert client.zeros(1) not in [client.zeros(1)]


@pytest.mark.parametrize("shape", [(), (1,), (1, 1)])
def test_comparing_one_element_has_numpys_truth(client, shape):
    zero = client.zeros(shape)
    assert list(map(bool, [zero == 0, zero != 0, zero == 1, zero != 1])) == [1, 0, 0, 1]


@pytest.mark.parametrize(
    "text",
    [
        *["x * max(k, 0)", "x * min(k, 0.5, 2)", "x * max(np.nan, k)", "x * max(k, np.nan)"],
        *["x / max(x.sum(), 1)", "x / max(x.std(), 1e-8)", "x * max(-x.sum(), 0)"],
        *["x[: min(len(x), 2)]", "x[: round(len(x) * 0.7)]", "x * round(k)", "x * round(3)"],
        *["x * np.max(k, 0)", "x * np.round(k)"],
    ],
)
def test_min_max_and_round_of_numbers_are_pythons(client, text):
    x, k = np.float32([1, 2, 4, 8]), -2.5
    same(client.evaluate(text, x=x, k=k), eval(text))


def test_max_of_an_array_and_a_float_points_to_maximum(client):
    same(client.evaluate("max(z, 0.5)", z=np.array(2.5, "f4")), np.float32(2.5))
    for text in "max(x, 0.5)", "min(x, x)":
        with pytest.raises(gpuferry.InvalidArgumentError, match="minimum and maximum compare two"):
            client.evaluate(text, x=np.ones(2))


def test_a_number_has_the_precision_of_a_widened_fma(client):
    x = np.float32([1, 2])
    for k in np.float64(0.5), np.int64(3), np.int8(3):
        same(client.fused_multiply_add(x, k, 0.1), x * k + 0.1)


def test_a_subclass_of_a_number_does_not_adapt(client):
    subclasses = enum.IntEnum("Step", {"A": 100}).A, type("Metres", (float,), {})(0.1)
    for x, k in itertools.product([np.uint8([200]), np.float32([1])], subclasses):
        same(client.evaluate("x + k", x=x, k=k), x + k)


def test_equality_gives_a_mask_of_the_values_at_that_time(client):
    x = np.arange(3.0)
    device = client.transfer_to_device(x)
    mask = device == 1
    client.evaluate("x + 1", x=device, out=device)
    assert (mask.any(), mask.all(), mask.sum(), list(mask)) == (True, False, 1, list(x == 1))
    same(x[mask], [1.0])
    same(~mask & (device != 3), [True, False, False])
    with pytest.raises(TypeError, match="broadcast"):
        np.asarray(device == (1, 2))


def test_a_refused_scalar_does_not_decide_for_the_next(client):
    x, out = np.uint8([1, 2]), np.zeros(2, np.uint8)
    for _ in range(2):
        with pytest.raises(gpuferry.DtypeError, match="out is uint8"):
            client.evaluate("x + k", x=x, k=np.int64(1000), out=out)
        same(client.evaluate("x + k", x=x, k=np.int64(1), out=out), x + 1)


def test_a_scalar_does_not_narrow_a_list(client):
    for values, k in ([16777217.0, 0.1], np.float32(1)), ([0.1, 0.2], np.int64(2)):
        same(client.fused_multiply_add(values, k, 0), np.array(values) * k)
