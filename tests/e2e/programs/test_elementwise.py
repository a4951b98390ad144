"""Element-wise functions give what NumPy gives, for every dtype."""

import itertools

import numpy as np
import pytest
from samples import DTYPES, INEXACT, lines
from session import with_numpy

UNARY = """positive negative conj real imag signbit isnan isinf isfinite logical_not bitwise_invert
    fabs nan_to_num round rint floor ceil trunc isreal iscomplex bitwise_count"""
BINARY = """add subtract less less_equal greater greater_equal equal not_equal logical_and
    logical_or logical_xor bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift
    minimum maximum fmax fmin fmod nextafter heaviside copysign isclose"""
TRANSCENDENTAL = """sqrt exp expm1 log log1p log2 log10 sin cos tan sinh cosh tanh asin acos atan
    asinh acosh atanh"""
SPECIAL = [0.0, -0.0, 0.5, -0.5, 1, -1, 2.5, -2.5, np.inf, -np.inf, np.nan]


def grid(parts, dtype):
    return np.array([complex(*pair) for pair in itertools.product(parts, parts)], dtype)


def edges(dtype):
    kind = np.dtype(dtype).kind
    if kind == "c":
        return grid([0, -0.5, 2.5, np.inf, np.nan], dtype)
    if kind == "f":
        info = np.finfo(dtype)
        return np.array([*SPECIAL, info.max, info.tiny, -info.smallest_subnormal], dtype)
    if kind == "b":
        return np.array([False, True])
    info = np.iinfo(dtype)
    return np.array([0, 1, 2, 7, max(info.min, -1), max(info.min, -7), info.min, info.max], dtype)


def tolerance(*dtypes):
    narrowest = min(np.result_type(np.float16, dtype).type(0).real.itemsize for dtype in dtypes)
    return 16 * float(np.finfo(f"f{narrowest}").eps)


@pytest.mark.parametrize("dtype", DTYPES)
def test_exact_functions(session, dtype):
    x = edges(dtype)
    for name in UNARY.split():
        session.check(f"{name}(x)", x=x)
    for name in BINARY.split():
        session.check(f"{name}(x[:, None], x)", x=x)
    for text in ["clip(x, 1, None)", "clip(x, max=1)", "x.clip(min=x[::-1])", "where(x, x, 1)"]:
        session.check(text, x=x)


@pytest.mark.parametrize("dtype", DTYPES)
def test_rounded_functions(session, dtype):
    x = np.array([1, 2, 3, 5], dtype)
    if x.dtype.kind in "fc":
        x *= 0.7 - 0.3j if x.dtype.kind == "c" else 0.7
    unary = f"{TRANSCENDENTAL} exp2 abs sign square reciprocal angle deg2rad rad2deg sinc"
    texts = [f"{name}(x)" for name in unary.split()]
    binary = "multiply true_divide pow float_power logaddexp logaddexp2 atan2 hypot floor_divide"
    texts += [f"{name}(x[:, None], x)" for name in binary.split()]
    for text in [*texts, "x ** 2", "x ** 0.5", "x ** -3.0", "1j ** x", "angle(x, deg=True)"]:
        session.check(text, rtol=tolerance(dtype), atol=tolerance(dtype), x=x)


@pytest.mark.parametrize("first", DTYPES)
def test_promotion(session, first):
    x = np.array([0, 1, 3], first)
    for second in DTYPES:
        text = "x + y, x < y, where(x, y, x), fmax(x, y), x.astype(y.dtype)"
        session.check(text, x=x, y=np.array([2, 1, 0], second))
    for scalar in ["True", "2", "2.5", "2j", "complex64(2j)", "pi * 1j"]:
        session.check(f"x + {scalar}, {scalar} * x, x == {scalar}, isclose(x, {scalar})", x=x)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize("name", [*TRANSCENDENTAL.split(), "abs", "sign"])
def test_complex_branch_cuts_and_special_values(session, name, dtype):
    z = grid(SPECIAL, dtype)
    text = f"{name}(z)"
    got, expected = session.evaluate(text, z=z), with_numpy(text, z=z)
    if name == "expm1":  # NumPy's own departs from the standard at infinity.
        expected = with_numpy("exp(z) - 1", z=z)
    if name == "acosh":  # So does that of some C libraries here.
        expected[(z.real == 0) & np.isnan(z.imag)] = complex(np.nan, np.pi / 2)
    finite = np.isfinite(z) & np.isfinite(expected)
    for ours, theirs in [(got.real, expected.real), (got.imag, expected.imag)]:
        # Beside a NaN, the sign of an infinity is left open.
        ours, theirs = (np.where(np.isnan(expected), abs(part), part) for part in (ours, theirs))
        np.testing.assert_allclose(ours, theirs, tolerance(dtype), tolerance(dtype))
        if name != "expm1":
            np.testing.assert_array_equal(np.signbit(ours[finite]), np.signbit(theirs[finite]))


def test_complex_functions_of_huge_and_tiny_numbers(session):
    z = grid([1e-310, -1e-170, 1e-9, 1, -0.999999, 30, -710, 1e170, -1.7e308], "complex128")
    for name in set(TRANSCENDENTAL.split()) - {"log1p", "expm1"}:
        got, expected = session.evaluate(f"{name}(z)", z=z), with_numpy(f"{name}(z)", z=z)
        for ours, theirs in [(got.real, expected.real), (got.imag, expected.imag)]:
            np.testing.assert_allclose(ours, theirs, 1e-13, 1e-300, err_msg=name)
    session.check("log1p(z) / z, expm1(z) / z", rtol=1e-15, z=np.array([1e-20j]))


@pytest.mark.parametrize("dtype", INEXACT[:3])
def test_floats_in_range_are_cast_as_numpy_casts_them(session, dtype):
    for integer in DTYPES[1:9]:
        info = np.iinfo(integer)
        with np.errstate(over="ignore"):
            ends = np.array([info.min, info.max, info.max / 2, -0.9, 0.9, 99.9]).astype(dtype)
        x = np.concatenate([ends, np.nextafter(ends, np.zeros_like(ends))])
        x = np.array([v for v in x if np.isfinite(v) and info.min <= int(v) <= info.max], dtype)
        session.check(f"x.astype({integer})", x=x)


def test_options(session):
    operands = {"x": np.float32([0.25, -1.75, np.nan, np.inf]), "u": np.uint8([255, 14, 25, 0])}
    for text in lines("""
        round(u, -1), round(x, decimals=1), round(x[:2] * (1 + 3j), 1), round(int8(u // 2), -1)
        x * np.pow(2, 3), np.pow(u, 2), add(1, 2), negative(2.5)
        nan_to_num(x, nan=1, posinf=2), nan_to_num(-x, neginf=3), isposinf(x), isneginf(-x)
        isclose(x, x, equal_nan=True), isclose(x, 0.3, 0.2), isclose(u, 20, atol=5.5)
        add(u, u, dtype=int16), divide(u, 3, dtype=float32), less(u, x, dtype=bool)
        add(x, 1, dtype=int32)
        y = x[::-1]; z = add(x, u, out=y); z[0] = 5; x, y
        y = zeros((2, 4)); sqrt(u, out=(y,)); multiply(2, 3, out=x); x, y
        negative(u, out=x, where=u > 20); x
        y = zeros(2); sum(u.reshape(2, 2), 0, out=y); y
        add(x, 1, out=u)
        add(x, 1, out=x[:2])
        add(x, 1, out=1)
        u + 256
        int8(u) ** -1
        u ** -1
        x & 1
        floor(x * 1j)
        sin()
    """):
        session.check(text, **operands)


def test_bfloat16_steps_to_its_neighbour(session):
    x = np.float32([1, 1, 0, np.inf, -3])
    got = session.evaluate("float32(nextafter(bfloat16(x), bfloat16([2, 0, -1, 0, 0])))", x=x)
    steps = np.uint32([0x3F81, 0x3F7F, 0x8001, 0x7F7F, 0xC03F]) << 16
    np.testing.assert_array_equal(got, steps.view(np.float32))
