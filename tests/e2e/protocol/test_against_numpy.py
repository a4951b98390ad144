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
DTYPES |= {"c": "int8", "s": "int16", "w": "uint16", "v": "uint32", "q": "uint64"}
DTYPES |= {"h": "float16", "f": "float32", "d": "float64"}
INTEGERS = [name for name, dtype in DTYPES.items() if "int" in dtype]
SCALARS = {"k": 3, "r": -0.3, "t": True, "n": np.int8(-3), "m": np.uint64(5), "p": np.float32(0.1)}
OPERATORS = ["+", "-", "*", "/", "//", "%", "<", "<=", ">", ">=", "==", "!=", "&", "|", "^"]
OPERATORS += ["<<", ">>"]
EXACT = ["abs", "sign", "sqrt", "floor", "ceil", "trunc", "rint", "isnan", "isinf", "isfinite"]
EXACT += ["round", "square"]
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
        special = [0, 1, 2, info.min, info.max, info.max - 1, max(info.min, -1), info.bits]
        special += [info.bits - 1, info.max // 2, info.max // 2 + 1]
        values = rng.integers(max(info.min, -200), min(info.max, 200), count)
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
NUMPY |= {name: saturating(name) for name in map(DTYPES.get, INTEGERS)}
NUMPY |= {"bool": lambda x: np.asarray(x).astype(bool), "pow": pow, "np": np}


def by_numpy(text):
    """The result, or None where NumPy refuses."""
    names = {**NUMPY, **ARRAYS, **SCALARS}
    *bindings, last = text.split("; ")
    try:
        with np.errstate(all="ignore"):
            exec("; ".join(bindings), names)
            result = np.asarray(eval(last, names))
    except (TypeError, OverflowError, ValueError):
        return None
    return None if result.dtype == object else result


def used_by(text):
    words = compile(text, "", "exec").co_names
    return {name: ARRAYS[name] for name in words if name in ARRAYS}


def check(stub, text, ulps=0):
    want = by_numpy(text)
    if want is None:
        try:
            evaluate(stub, text, **used_by(text), **SCALARS)
            raise AssertionError(f"NumPy refuses {text}")
        except grpc.RpcError as error:
            if not error.details().startswith("column"):
                raise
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


BINARY = [f"({{}} {operator} {{}})" for operator in OPERATORS]
BINARY += [f"{name}({{}}, {{}})" for name in ["minimum", "maximum", "copysign"]]
BINARY += ["where(b2, {}, {})"]
BINARY_INEXACT = ["({} ** {})", "hypot({}, {})", "arctan2({}, {})"]


def test_every_pair_of_types_promotes_as_in_numpy(daemon):
    forms = [*BINARY, "{} ** ({} & False)", "{} ** ({} * 0)", "hypot({}, {})", "clip(c, {}, {})"]
    arrays = {name: dtype_number(dtype) for name, dtype in {**DTYPES, "b2": "bool"}.items()}
    names = [*DTYPES, "3", "0.5", "True", "int16(3)", "float32(3)"]
    for form, x, y in itertools.product(forms, names, names):
        text = form.format(x, y)
        request = pb.CheckExpressionRequest(expression={"text": text}, arrays=arrays)
        try:
            got = daemon.stub.CheckExpression(request).dtype
        except grpc.RpcError as error:
            got = None if error.details().startswith("column") else error
        want = by_numpy(text)
        assert got == (None if want is None else dtype_number(want.dtype)), text


@pytest.mark.parametrize("first", DTYPES)
def test_every_operation_on_every_pair_of_dtypes(daemon, first):
    """To spare compiles, one kernel compares many results with NumPy's and flags each wrong one."""

    def wrong(second):
        pair = {"x": ARRAYS[first], "y": ARRAYS[second + "2"], "b2": ARRAYS["b2"]}
        texts = {form.format("x", "y"): form.format(first, second + "2") for form in BINARY}
        wants = {text: by_numpy(same) for text, same in texts.items()}
        wants = [(text, want) for text, want in wants.items() if want is not None]
        found = []
        for at in range(0, len(wants), 13):  # An expression takes 16 arrays.
            batch = wants[at : at + 13]
            steps = "".join(
                f"z = {text}; bad = bad | ((z != w{i}) & ((z == z) | (w{i} == w{i}))) << {i}; "
                for i, (text, _) in enumerate(batch)
            )
            expected = {f"w{i}": want for i, (_, want) in enumerate(batch)}
            bad = evaluate(daemon.stub, f"bad = 0; {steps}bad", **pair, **expected)
            found += [(second, text) for i, (text, _) in enumerate(batch) if (bad >> i & 1).any()]
        return found

    with ThreadPoolExecutor(8) as pool:
        assert not list(itertools.chain(*pool.map(wrong, DTYPES)))


def test_inexact_operations_on_every_pair_of_dtypes(daemon):
    texts = [form.format(x, y + "2") for form in BINARY_INEXACT for x in DTYPES for y in DTYPES]
    # NumPy refuses negative powers of integers.
    texts = [re.sub(r"\*\* ([csil]2)", r"** (\1 & 63)", text) for text in texts]
    check_all(daemon, texts, ULPS)


def test_numbers_are_read_and_combined_as_in_python(daemon):
    texts = """
        d * 10**-5; f * 10**-k; d + 2**63; f / 2**64; d * 10**30; d * 10**40; d * -(7**60);
        q + 2**63; q & 0xFFFFFFFFFFFFFFFF; u & 0xFF; u | 0b1_01; s ^ 0o17; l + 1_000;
        d * 1_0.2_5e-0_1; i - 0xE+1; i << 2; i >> 1 + 1 & 3; l + (1 << 62); l + (2**100 >> 60);
        l + 2**100 // -3**40; l + -(2**70) % 1000; l + -9223372036854775808; d * (10**20 / 3);
        d * (2**53 + 1); f * 1e999; d + 1e-999; d + (2**64 + 1 > 2**64); l < 2**63;
        l >= -(2**70); q > -1; 2**64 != q; -1 < q; q == 2**64 - 1; c < 300; sum(u < 2**80);
        l + 2**63; q + -1; c + 128; l & ~5; l + (t << 4); pow(i, 2); pow(u, k); f * pow(2, -1);
        power(s, 2); b ** 2; b ** 3; b ** (k - 1); mod(i, 7); round(d, 2); round(f, 1);
        round(h, -1); round(s // 2, -1); round(i, 2); round(d, -2); 2**63; clip(u, -5, 300);
        clip(c, -500, u); clip(u, 300, 400); np.sqrt(f) * np.pi * np.e; maximum(i, 2,); u + m;
        u * n; h * p; d * p; q < n; l // m; bool(2**80) & b; d + float64(2**80)
    """
    check_all(daemon, [text.strip() for text in texts.split(";")])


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
        + [f"{name}({x})" for name in ["exp", "log", "sin"] for x in ["b", *INTEGERS]],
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
    texts = [f"{kind}({name})" for kind in ["min", "max", "sum"] for name in DTYPES]
    texts += [f"mean({name})" for name in "bcsiuwvf"]
    check_all(daemon, [*texts, "max(clip(i, -9, -5))", "min(q | 2**63)", "max(q & 7)"])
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
