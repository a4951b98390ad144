"""Expressions give what NumPy gives for the same text, as docs/expressions.md promises."""

import itertools
import math
import random
import re
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from messages import dtype_number, evaluate

from gpuferry.v1 import gpuferry_pb2 as pb

DTYPES = {"b": "bool", "u": "uint8", "i": "int32", "l": "int64"}
DTYPES |= {"h": "float16", "f": "float32", "d": "float64"}
SCALARS = {"k": 3, "r": -0.3, "t": True}
OPERATORS = ["+", "-", "*", "/", "//", "%", "<", "<=", ">", ">=", "==", "!=", "&", "|", "^"]
EXACT = ["abs", "sign", "sqrt", "floor", "ceil", "trunc", "rint", "isnan", "isinf", "isfinite"]
EXACT += list(DTYPES.values())
INEXACT = ["cbrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "erf", "erfc"]
INEXACT += [
    f"{arc}{name}{h}" for arc in ["", "arc"] for name in ["sin", "cos", "tan"] for h in ["", "h"]
]
ULPS = 8


def sample(dtype, seed, count=1003):
    rng = np.random.default_rng(seed)
    if dtype == "bool":
        return rng.random(count) < 0.5
    if dtype.startswith("float"):
        info = np.finfo(dtype)
        special = [0, -0.0, np.inf, -np.inf, np.nan, info.max, info.smallest_subnormal, 1, -1, 2.5]
        values = rng.normal(size=count) * 10 ** rng.uniform(-2, 3, count)
    else:
        info = np.iinfo(dtype)
        special = [0, 1, 2, info.min, info.max, info.max - 1, max(info.min, -1)]
        values = rng.integers(max(info.min, -200), 200, count)
    return np.where(
        rng.random(count) < 0.3, rng.choice(np.array(special, dtype), count), values.astype(dtype)
    )


ARRAYS = {
    name + suffix: sample(dtype, [i, len(suffix)])
    for i, (name, dtype) in enumerate(DTYPES.items())
    for suffix in ["", "2"]
}


def saturating(dtype):
    """NumPy leaves a float that no integer holds undefined."""
    info = np.iinfo(dtype)
    clamp = np.vectorize(
        lambda x: 0 if x != x else int(max(info.min, min(info.max, float(x)))), [dtype]
    )
    return lambda x: clamp(x) if np.result_type(x).kind == "f" else getattr(np, dtype)(x)


def by_element(function):
    return lambda x: np.vectorize(function, [float])(x).astype(np.sqrt(x).dtype)


NUMPY = {**vars(np), "erf": by_element(math.erf), "erfc": by_element(math.erfc)}
NUMPY |= {name: saturating(name) for name in ["uint8", "int32", "int64"]}
NUMPY |= {"bool": lambda x: np.asarray(x).astype(bool)}


def by_numpy(text):
    """The result, or None where NumPy refuses or uses a dtype that expressions do not have."""
    names = {**NUMPY, **ARRAYS, **SCALARS}
    *bindings, last = text.split("; ")
    try:
        with np.errstate(all="ignore"):
            exec("; ".join(bindings), names)
            result = np.asarray(eval(last, names))
    except (TypeError, OverflowError, ValueError):
        return None
    return None if result.dtype == np.int8 else result


def used_by(text):
    words = compile(text, "", "exec").co_names
    return {name: ARRAYS[name] for name in words if name in ARRAYS}


def check(stub, text, ulps=0):
    want = by_numpy(text)
    if want is None:
        with pytest.raises(grpc.RpcError, match="column"):
            evaluate(stub, text, **used_by(text), **SCALARS)
        return
    got = evaluate(stub, text, **used_by(text), **SCALARS)
    assert (got.dtype, got.shape) == (want.dtype, want.shape), text
    right = (got == want) | ((got != got) & (want != want))
    if want.dtype.kind == "f" and not re.search(r"m[ai][xn]|clip", text):
        right &= (want != 0) | (np.signbit(got) == np.signbit(want))
    if ulps and want.dtype.kind == "f":
        with np.errstate(all="ignore"):
            step = np.maximum(
                abs(want) * np.finfo(want.dtype).eps, np.finfo(want.dtype).smallest_subnormal
            )
            right |= np.isfinite(want) & (abs(np.nan_to_num(got, nan=np.nan) - want) <= ulps * step)
    assert right.all(), (text, got[~right][:3], want[~right][:3], np.flatnonzero(~right)[:3])


def check_all(daemon, texts, ulps=0):
    with ThreadPoolExecutor(8) as pool:  # so that compilations overlap
        checks = [pool.submit(check, daemon.stub, text, ulps) for text in texts]
    failures = [str(one.exception()).split("\n")[0] for one in checks if one.exception()]
    assert not failures, "\n".join(failures)


def test_every_pair_of_types_promotes_as_in_numpy(daemon):
    forms = [f"{{}} {operator} {{}}" for operator in OPERATORS]
    forms += ["{} ** ({} * 0)", "hypot({}, {})", "maximum({}, {})", "where(b, {}, {})"]
    arrays = {name: dtype_number(dtype) for name, dtype in DTYPES.items()}
    names = [*DTYPES, "3", "0.5", "True"]
    for form, x, y in itertools.product(forms, names, names):
        text = form.format(x, y)
        if x == "b" and "**" in form:
            continue  # refused
        request = pb.CheckExpressionRequest(expression={"text": text}, arrays=arrays)
        try:
            got = daemon.stub.CheckExpression(request).dtype
        except grpc.RpcError as error:
            got = None if error.details().startswith("column") else error
        want = by_numpy(text)
        assert got == (None if want is None else dtype_number(want.dtype)), text


def test_each_exact_operation_on_each_dtype(daemon):
    forms = [f"{{0}} {operator} {{0}}2" for operator in OPERATORS]
    forms += [f"{name}({{0}})" for name in EXACT]
    forms += ["-{0}", "~{0}", "{0} ** 2", "minimum({0}, {0}2)", "maximum({0}, {0}2)"]
    forms += ["copysign({0}, {0}2)", "clip({0}, 1, 100)", "where({0}, {0}2, k)"]
    forms += ["{0} < 300", "{0} // 0", "{0} % 0", "{0} * ((k > 1) * 0.5)", "{0} * (t + t - -t)"]
    texts = [form.format(name) for form in forms for name in DTYPES]
    texts += [f"{name} ** {power}" for name in "fd" for power in ["(1 / 2)", "(k - 1)", "-1"]]
    check_all(daemon, texts)


def test_each_function_is_within_the_tolerance(daemon):
    forms = [f"{name}({{0}})" for name in INEXACT] + [
        "arctan2({0}, {0}2)",
        "hypot({0}, {0}2)",
        "{0} ** {0}2",
        "{0} ** r",
    ]
    check_all(
        daemon,
        [form.format(name) for form in forms for name in "hfd"]
        + ["u ** u2", "l ** u", "exp(u)", "log(i)"],
        ULPS,
    )


def random_text(rng, depth, names):
    """Each part of it is one that NumPy accepts."""
    if depth == 0:
        return rng.choice(names)
    while True:
        x, z = (random_text(rng, rng.randrange(depth), names) for _ in range(2))
        y = rng.choice(
            [
                random_text(rng, depth - 1, names),
                rng.choice([*SCALARS, "2", "1e-3", "(k * r)", "(k > r)"]),
            ]
        )
        x, y = rng.sample([x, y], 2)
        choices = [
            f"({x} {rng.choice(OPERATORS)} {y})",
            f"{x} {rng.choice('+-*/')} {y}",
            f"{rng.choice(EXACT)}({z})",
            f"where({z}, {x}, {y})",
            f"-{z}",
            f"({z} * 1) ** 2",
            f"abs({rng.choice(['minimum', 'maximum'])}({x}, {y}))",
            f"abs(clip({z}, 1, k))",
        ]
        text = rng.choices(choices, [6, 2, 3, 1, 1, 1, 1, 1])[0]
        if "bool" not in text[:4] and by_numpy(text) is not None:
            return text


def test_random_expressions(daemon):
    rng = random.Random(1)
    texts = [random_text(rng, 4, list(ARRAYS)) for _ in range(150)]
    check_all(daemon, texts[:100])
    check_all(
        daemon, [f"y = {text}; {rng.choice(INEXACT)}(y) + 0 * y" for text in texts[100:]], ULPS
    )


def test_a_long_expression(daemon):
    check(daemon.stub, "y = f; " + 40 * "y = sqrt(abs(y)) / f2 % 7; " + "y")


def test_reductions(daemon):
    texts = [f"{kind}({name})" for kind in ["min", "max", "sum"] for name in "builhfd"]
    check_all(daemon, [*texts, "mean(b)", "mean(u)", "mean(i)", "mean(f)", "max(clip(i, -9, -5))"])
    for name in "hfd":
        x = (np.random.default_rng(1).random(50_001) - 1.1).astype(DTYPES[name])
        exact = math.fsum(x.astype(float))
        for kind, want in [
            ("sum", exact),
            ("mean", exact / len(x)),
            ("min", x.min()),
            ("max", x.max()),
        ]:
            got = evaluate(daemon.stub, f"{kind}(x)", x=x)
            assert (got.dtype, float(got)) == (
                x.dtype,
                pytest.approx(float(x.dtype.type(want)), rel=1e-13),
            )


def test_what_numpy_leaves_open(daemon):
    stub, none = daemon.stub, np.float32([])
    assert evaluate(stub, "sum(x)", x=none) == 0
    assert np.isnan(evaluate(stub, "mean(x)", x=none))
    assert evaluate(stub, "x > 0", x=none.reshape(0, 3)).shape == (0, 3)
    with pytest.raises(grpc.RpcError, match="no min or max"):
        evaluate(stub, "min(x)", x=none)
    x = np.float32([np.inf, 2, -np.inf])
    assert (evaluate(stub, "min(x)", x=x), evaluate(stub, "max(-abs(x))", x=x)) == (-np.inf, -2)
    x, y = np.int32([2, 1, -1, -1, 0]), np.int32([-1, -5, -3, -2, -1])
    assert list(evaluate(stub, "x ** y", x=x, y=y)) == [0, 1, -1, 1, 0]
    x = np.float32([1 + 2**-12])
    assert evaluate(stub, "fma(x, x, -1) - (x * x - 1)", x=x) == 2**-24


def test_bfloat16_rounds_to_nearest_even_at_each_step(daemon):
    x = np.float32([1 + 2**-8, 1 + 3 * 2**-8, 3.4e38, np.nan, 256])
    got = evaluate(daemon.stub, "float32(bfloat16(x) + 0)", x=x)
    np.testing.assert_array_equal(got, [1, 1 + 2**-6, np.inf, np.nan, 256])
    assert evaluate(daemon.stub, "float32(bfloat16(x) + 1 + 1)", x=x)[-1] == 256
    request = {"raw": bytes([0x80, 0x3F, 0xC0, 0xBF]), "dtype": pb.DTYPE_BFLOAT16}  # 1 and -1.5
    reply = daemon.stub.Evaluate(
        pb.EvaluateRequest(expression={"text": "x * 2"}, arrays={"x": request})
    )
    assert (reply.result.dtype, reply.result.raw) == (
        pb.DTYPE_BFLOAT16,
        bytes([0, 0x40, 0x40, 0xC0]),
    )
