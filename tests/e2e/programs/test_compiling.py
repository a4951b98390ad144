"""On the GPU, a loop gives the same bits whether it is interpreted or compiled."""

import contextlib
import time

import numpy as np
import pytest
from harness import Daemon
from samples import DTYPES
from session import ArraySession, ProgramError

pytestmark = pytest.mark.parametrize("backend", ["cuda"], indirect=True)

UNARY = """negative abs sign invert sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan arcsin
    arccos arctan sinh cosh tanh arcsinh arccosh arctanh erf erfc rint floor ceil trunc real imag
    conj signbit isnan isinf isfinite"""
BINARY = """add subtract multiply divide floor_divide remainder power less less_equal greater
    greater_equal equal not_equal bitwise_and bitwise_or bitwise_xor left_shift right_shift minimum
    maximum arctan2 hypot copysign nextafter logaddexp fmod"""
OPERATIONS = [f"{name}(x)" for name in UNARY.split()]
OPERATIONS += [f"{name}(x, y)" for name in BINARY.split()]
OPERATIONS += [f"x.astype({dtype})" for dtype in DTYPES]
OPERATIONS += ["where(x < y, x, y)", "fma(x, y, x)", "x ** 3", "float32(bfloat16(x))"]
OPERATIONS += ["sum(x)", "prod(x[-9:])", "min(x[20:])", "max(x)", "argmin(x[20:])", "argmax(x)"]


@contextlib.contextmanager
def session_compiling(mode):
    daemon = Daemon("--backend", "cuda", "--pinned-pool", "32MiB", env={"GPUFERRY_COMPILE": mode})
    try:
        with ArraySession(daemon.stub) as session:
            yield session
    finally:
        daemon.stop()


@pytest.fixture(scope="module")
def both(backend):
    with session_compiling("never") as interpreting, session_compiling("first") as compiling:
        yield interpreting, compiling


def bits(array):
    """The hardware chooses which NaN an operation gives."""
    flat = np.ascontiguousarray(array).ravel()
    if flat.dtype.kind in "fc":
        flat = flat.view(flat.real.dtype)
        flat = np.where(np.isnan(flat), np.nan, flat)
    return flat.view(f"u{flat.itemsize}")


def assert_same_bits(both, texts):
    interpreted, compiled = (session.evaluate(", ".join(texts) + ",") for session in both)
    for text, ours, theirs in zip(texts, interpreted, compiled, strict=True):
        np.testing.assert_array_equal(bits(ours), bits(theirs), text)


def scattered(dtype, shape, seed=0):
    """Of many magnitudes, so that another order of adding gives other bits."""
    rng = np.random.default_rng(seed)
    parts = rng.standard_normal((2, *shape)) * 4.0 ** rng.integers(-2, 4, shape)
    if np.dtype(dtype).kind in "biu":
        return parts[0].astype(np.int64).astype(dtype)
    return (parts[0] + 1j * parts[1] if np.dtype(dtype).kind == "c" else parts[0]).astype(dtype)


def is_defined(session, text):
    try:
        session.run(f"unused = {text}; del unused")
    except ProgramError:
        return False
    return True


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_operation(both, dtype):
    x, y = scattered(dtype, (1003,)), scattered(dtype, (1003,), seed=1)
    if x.dtype.kind in "fc":
        special = [0, -0.0, np.inf, np.nan]
        x[:16], y[:16] = np.repeat(special, 4), np.tile(special, 4)
    elif x.dtype.kind == "i":
        y = np.abs(y // 2)  # an exponent
    for session in both:
        session.run("", x=x, y=y)
    texts = [text for text in OPERATIONS if is_defined(both[0], text)]
    assert len(texts) > 40
    assert_same_bits(both, texts)


SHAPES = [(5, 7), (70_001, 3), (4099, 64), (9001, 32), (600, 600), (64, 5003), (3, 70_004)]


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("axis", [0, 1, None])
def test_reductions(both, shape, axis):
    for session in both:
        session.run("", x=scattered("float64", shape))
    assert_same_bits(both, [f"{name}(x, axis={axis})" for name in ["sum", "max", "argmin"]])


@pytest.mark.parametrize(
    "text",
    [
        "x * 2 + 1",
        "x.ravel()[1:] - x.ravel()[:-1]",
        "x - x[0] * x[:, :1]",
        "x[2:, 1:-1] + x[:-2, 1:-1] + x[1:-1, 2:] + x[1:-1, :-2]",
        "x.T + x",
        "x.reshape(-1, 3) - x[0, :3]",
        "x[::-1, ::2] + arange(300)",
        "x[int64(abs(x[0])) % 600]",
        "x[x > 0]",
        "bincount(int64(abs(x.ravel())))",
        "random.default_rng(1).random(1001)",
        "sum(float64(x.reshape(30, 20, 30, 20)) ** 3, axis=(0, 2))",
        "sum(float64(x.reshape(30, 20, 30, 20)) ** 3, axis=(1, 3))",
        "sum(float64(x[:, None, :32] - x[None, :64, :32]) ** 3, axis=2)",
        "sum(x[1:, 1:597] * x[0, :596] * (1 + 2j), axis=0)",
    ],
)
def test_every_skeleton(both, text):
    for session in both:
        session.run("", x=scattered("float32", (600, 600)))
    assert_same_bits(both, [text])


def test_a_sum_does_not_depend_on_alignment(both):
    x = scattered("float64", (100_001,))
    for session in both:
        shifted = session.evaluate("sum(x[1:])", x=x)
        assert shifted.tobytes() == session.evaluate("sum(x)", x=x[1:]).tobytes()


def test_a_long_loop_changes_kernel_on_its_way(both):
    text = "sum(x[:, None] * x[None] / 3)"
    x = scattered("float64", (150_000,))
    with session_compiling("background") as session:
        assert session.evaluate(text, x=x).tobytes() == both[1].evaluate(text, x=x).tobytes()


def test_a_hot_loop_gets_faster(backend):
    with session_compiling("background") as session:
        session.explain("x = linspace(0, 1, 1 << 23)")

        def milliseconds():
            (step,) = session.explain("y = x" + " * 0.5 + x" * 20)
            return step.time_ms

        cold, deadline = min(milliseconds(), milliseconds()), time.monotonic() + 30
        while milliseconds() > cold / 3:
            assert time.monotonic() < deadline
