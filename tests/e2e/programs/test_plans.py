"""What is fused, as the plan shows it."""

import numpy as np
import pytest
from session import ArraySession

ROWS, COLUMNS = 512, 64
BYTES = ROWS * COLUMNS * 8


@pytest.fixture
def plan(session):
    x = np.random.default_rng(0).random((ROWS, COLUMNS))
    session.run("", x=x, y=x + 1, c=x[:8])
    return session.explain


@pytest.mark.parametrize(
    ("text", "steps", "passes"),
    [
        ("z = exp(x * 2 + y) - x", 1, 3),
        ("z = x[1:] - x[:-1] + c[0]", 1, 3),
        ("s = sum((x * y).T, axis=0)", 1, 2),
        ("s = sum((x * y).ravel())", 1, 2),
        ("d = sin(x) * cos(y); a = d + 1; b = d - 1; del d", 1, 4),
        ("a = min(x, axis=0); b = max(x, axis=0); s = sum(x * x, axis=0)", 1, 1),
        ("k = argmin(sum((x[:, None] - c[None]) ** 2, axis=2), axis=1)", 2, 1.3),
        ("e = exp(x - max(x, 1, keepdims=True)); p = e / sum(e, 1, keepdims=True); del e", 3, 4),
        ("z = x\n" + "z = z * 0.99 + y\n" * 40, 1, 3),
        ("z = exp(x); del z", 0, 0),
        ("v = x.T[::2, None].reshape(32, 2, -1)", 0, 0),
    ],
)
def test_loops_and_their_traffic(plan, text, steps, passes):
    found = plan(text)
    assert len(found) == steps, found
    assert sum(step.moved_bytes for step in found) == pytest.approx(passes * BYTES, rel=0.06)


def test_a_small_assignment_is_made_in_place(plan):
    assert sum(step.moved_bytes for step in plan("x[0] = x[1]; x[:, 0] += 1")) < BYTES / 8


@pytest.mark.parametrize(
    "text",
    ["x[0], x[1] = x[1].copy(), x[0].copy()", "t = x[5] * 2; x[5] = 0; s = t + 1; del t"],
)
def test_reading_a_few_old_elements_copies_nothing(plan, text):
    assert sum(step.moved_bytes for step in plan(text)) < BYTES / 8


def test_a_copy_is_a_step(plan):
    copy, _ = plan("z = x.copy(); z[0] = 0")
    assert (copy.description, copy.moved_bytes) == ("copy", 2 * BYTES)


def test_a_square_is_a_product(plan):
    assert [step.description for step in plan("z = x ** 2")] == [
        "loop 32768: load, multiply, store"
    ]


def test_an_inverse_real_fft_prepares_its_input_in_one_pass(plan):
    plan("s = fft.rfft(x); h = abs(s[0])")
    assert len(plan("z = fft.irfft(s * h)")) == 2


def test_large_steps_start_before_anything_is_fetched_and_store_no_temporary(session):
    session.explain("u = ones((2050, 2050), float32); u[0] = 0")
    step = "a = u[2:] + u[:-2]\nb = a / 2\ndel a\nu[1:-1] = b\ndel b\n"
    assert sum("divide" in one.description for one in session.explain(3 * step)) == 3
    session.run(3 * step + "done = 1")
    assert session.explain("") == []
    assert session.evaluate("u[:8, 0]").tolist() == pytest.approx(
        [0, 0.3125, 0.546875, 0.78125, 0.875, 0.96875, 0.984375, 1]
    )


def test_a_step_says_what_it_is_and_where_it_came_from(session):
    session.run("a = 1; b = 2", x=np.ones((30, 20)))
    loop, product = session.explain("s = sum(exp(x), axis=1)\np = x @ x.T")
    assert loop.description == "loop 30 x 20: load, exp, sum"
    assert (loop.statement, product.statement) == (3, 4)
    assert product.description.endswith("(1, 30, 20) (1, 20, 30)")
    assert loop.time_ms > 0


def test_without_fusion_each_operation_is_a_step(daemon):
    with ArraySession(daemon.stub, fuse=False) as session:
        assert len(session.explain("z = exp(x * 2 + x)", x=np.ones(9))) == 3


def test_a_named_broadcast_takes_no_memory(daemon, session):
    session.run("d = x[:, None] - x[None]", x=np.arange(10_000.0))
    assert session.evaluate("sum(abs(d[:2]))") == sum(range(10_000)) + sum(range(9999)) + 1
    assert daemon.usage().memory_bytes < 1 << 20
