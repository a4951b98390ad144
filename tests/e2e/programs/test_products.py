"""`@`, and the products that are built on it."""

import itertools
import time

import numpy as np
import pytest
from numerics import INEXACT, check_close, normal
from session import ArraySession, ProgramError

SHAPES = [
    ((70, 50), (50, 30)),
    ((300, 200), (200,)),
    ((200,), (200, 300)),
    ((1, 200), (200, 300)),
    ((5000,), (5000,)),
    ((200, 1), (1, 300)),
    ((3, 40, 30), (3, 30, 20)),
    ((3, 40, 30), (30, 20)),
    ((40, 30), (3, 30, 20)),
    ((2, 1, 40, 30), (3, 30, 20)),
    ((4, 90, 80), (4, 80, 1)),
    ((4, 1, 80), (4, 80, 90)),
    ((80,), (4, 80, 90)),
    ((4, 90, 80), (80,)),
    ((1, 1, 40, 30), (1, 30, 20)),
    ((1000, 3, 3), (1000, 3, 3)),
    ((2, 3), (3, 4)),
    ((4, 0), (0, 5)),
    ((0, 4), (4, 5)),
    ((0, 40, 40), (40, 40)),
]


@pytest.mark.parametrize("dtype", [*INEXACT, "float16"])
def test_shapes(session, dtype):
    for left, right in SHAPES:
        # A lone sum that cancels is no measure of its rounding errors.
        mean = 1 if len(left) == len(right) == 1 else 0
        check_close(
            session, "a @ b", a=normal(left, dtype) + mean, b=normal(right, dtype, 1) + mean
        )


@pytest.mark.parametrize("dtype", INEXACT)
def test_any_view_and_alignment(session, dtype):
    views = [
        "x[0, :48, :48]",
        "x[0, 1:49, 3:51].T",
        "x[1, 1:97:2, 1:49]",
        "x[1, :48, :96:2]",
        "x[1, 48:0:-1, :48]",
        "x[:, 1:49, 1:49]",
        "x[::-1, :48, :48].mT",
        "x[:, :48, :48].transpose(1, 0, 2)[1:3, 0][:, None] * ones((48, 1), x.dtype)",
        "broadcast_to(x[0, 0, :48], (48, 48))",
        "broadcast_to(x[0, :48, :48], (2, 48, 48))",
    ]
    x = normal((2, 101, 99), dtype)
    for left, right in itertools.product(views, views):
        check_close(session, f"({left}) @ ({right})", x=x)
    x = normal((301, 303), dtype)
    vectors = ["x[1, 1:151]", "x[1:151, 1]", "x[2, :300:2]", "x[150:0:-1, 2]"]
    for matrix, vector in itertools.product(["x[1:201, 1:151]", "x[1:151, 1:201].T"], vectors):
        check_close(session, f"{matrix} @ {vector}, {vector} @ {matrix}.T", x=x)


def test_transposed_and_strided_views_are_not_copied(session):
    session.run("", x=normal((256, 256)))
    for text in ["x.T @ x", "x[::2, 1:] @ x[1:, 3:]", "x.T @ x[:, 5]", "x.reshape(4, 64, -1) @ x"]:
        assert len(session.explain(f"y = {text}")) == 1, text


def test_integers_wrap_around_and_dtypes_promote(session):
    rng = np.random.default_rng(0)
    a, b = rng.integers(0, 100, (40, 30)), rng.integers(0, 100, (30, 20))
    dtypes = ["int8", "uint8", "int32", "uint64", "float32", "complex64"]
    for left, right in itertools.product(dtypes, dtypes):
        session.check("a @ b", a=a.astype(left), b=b.astype(right))
    session.check("a @ b", a=a > 90, b=b > 80)


def test_float32_keeps_all_of_its_bits(session):
    """TF32 would keep 11."""
    x = normal((512, 512), "float32")
    np.testing.assert_array_equal(session.evaluate("x @ eye(512, dtype=float32)", x=x), x)


@pytest.mark.parametrize(
    "sides",
    [
        {"cpu": (1500, 1400, 1300), "cuda": (12_000, 11_000, 10_500)},
        {"cpu": (3, 1, 600_001), "cuda": (2, 1, 140_000_001)},
    ],
)
def test_a_product_that_is_cut_into_pieces(start, backend, sides):
    """Small integers make it exact."""
    m, n, k = sides[backend]
    with ArraySession(start(backend=backend).stub) as session:
        session.run(
            "i = arange(m)[:, None] % 7; j = arange(n) % 11; p = arange(k) % 5; q = arange(k) % 3\n"
            "a = (i + p).astype(float64); b = (q[:, None] + j).astype(float64)\n"
            "expected = i * sum(q) + i * j * k + sum(p * q) + j * sum(p)",
            m=m,
            n=n,
            k=k,
        )
        assert session.evaluate("all(a @ b == expected)")


def test_a_huge_product_lets_others_through_and_can_be_cancelled(start, backend):
    daemon = start(backend=backend)
    # Each matrix of the batch is the same memory.
    side, terms, count = (2048, 1 << 19, 200) if backend == "cuda" else (512, 1 << 15, 200)
    busy = ArraySession(daemon.stub)
    busy.run(f"x = ones(({side}, {terms}), float32); y = x[:64] @ x[:64].T")
    busy.evaluate("y[0, 0]")
    busy.send(fetch=f"sum(x @ broadcast_to(x.T, ({count}, {terms}, {side})))")
    time.sleep(0.3)
    began = time.monotonic()
    with ArraySession(daemon.stub) as other:
        assert other.evaluate("sum(ones((64, 64)) @ ones((64, 64)))") == 64**3
    assert not busy.call.done()
    busy.cancel()
    daemon.free_all()
    daemon.assert_idle()
    assert time.monotonic() - began < 5


def test_the_same_bits_each_time(session):
    session.run("", a=normal((33, 20000), "float32"), b=normal((20000, 17), "float32"))
    results = {session.evaluate("a @ b").tobytes() for _ in range(10)}
    assert len(results) == 1


@pytest.mark.parametrize("dtype", ["float32", "complex128", "int16"])
@pytest.mark.parametrize(
    "text",
    [
        "dot(m, m.T), dot(v, v), dot(t, m.T), dot(t, v), dot(m, t.mT), dot(v[0], m), m.dot(v)",
        "inner(t, m), inner(v, v), inner(v[0], m), vdot(m, m[::-1]), vdot(t, t.T)",
        "outer(m, v), linalg.outer(v, v[1:]), kron(m, t), kron(v, v), kron(m[0, 0], v)",
        "tensordot(t, m), tensordot(t, m.T, 1), tensordot(v, m, 0), tensordot(t, m, (1, 0))",
        "tensordot(t, t, ([2, 0], [-1, 0])), linalg.tensordot(t, t, axes=3)",
        "tensordot(t[:, :0], m[:0]), tensordot(t[:0], m)",
        "vecdot(t, v), vecdot(t, m, axis=-2), linalg.vecdot(m, m, axis=0), vecdot(m[:, :0], v[:0])",
        "matvec(t, v), vecmat(v, t.mT), matmul(t, m.T), linalg.matmul(v, v)",
        "trace(m), trace(t, 1, 2, 0), trace(m, -9), linalg.trace(t, offset=-1), m.trace()",
        "linalg.diagonal(t), linalg.diagonal(t, offset=2), linalg.matrix_transpose(t)",
        "cross(t[..., :3], v[2:]), cross(t, t[::-1], axis=0), linalg.cross(m[:, :3], m[:, 2:])",
        "cross(t, m[0, :3], axisa=0, axisc=1)",
        "linalg.multi_dot([m, m.T, m, v]), linalg.multi_dot([v, m.T, m, v])",
        "linalg.multi_dot((m.T, m))",
        "einsum('ij,kj->ik', m, m), einsum('ij,kj', m, m), einsum('bij,bkj->bki', t, t)",
        "einsum('ii', m[:, :4]), einsum('ii->i', m[:, :4]), einsum('iji->j', t[..., :3])",
        "einsum('ij->', m), einsum('ji', m), einsum('Ba', m)",
        "einsum('i,i', v, v), einsum('i,j', v, v), einsum('...j,j', t, v)",
        "einsum('i...,i...->...', t, t), einsum('...ij,...kj->...ik', t, m)",
        "einsum('ij,kl,jk,l->i', m, m, m.T, v), einsum('ij, ij, ij -> ij', m, m, m, optimize=True)",
        "einsum('ij,ij->i', m, m[:, :1]), einsum('ij,ij->ij', m[:1], m), einsum(',i', v[0], v)",
        "einsum('ij,kj', m[:, :0], m[:, :0]), einsum('ab,cd->', m, m)",
        "x = m[:, :4].copy(); d = einsum('ii->i', x); d[...] = 0; x",
    ],
)
def test_products(session, text, dtype):
    def operand(*shape):
        return (normal(shape, "complex128" if "complex" in dtype else "float64") * 9).astype(dtype)

    check_close(session, text, v=operand(5), m=operand(4, 5), t=operand(3, 4, 5))


@pytest.mark.parametrize(
    "text",
    [
        "m @ m",
        "m @ v[0]",
        "t @ ones((2, 5, 4))",
        "v[:1] @ v",
        "dot(m, m)",
        "vdot(v, m)",
        "vecdot(v, v[:1])",
        "vecdot(m, m, axis=2)",
        "tensordot(m, m, 1)",
        "tensordot(m, m, 3)",
        "linalg.outer(m, v)",
        "cross(v, v)",
        "trace(v)",
        "trace(m, 0, 1, 1)",
        "linalg.multi_dot([m])",
        "linalg.multi_dot([m, t, m])",
        "einsum('ij,jk', m, m)",
        "einsum('ii', m)",
        "einsum('ijk', m)",
        "einsum('i', m)",
        "einsum('ij->k', m)",
        "einsum('ij->ii', m)",
        "einsum('...j->j', m)",
        "einsum('i1', m)",
        "einsum('.....', m)",
        "einsum('ij,ij', m)",
    ],
)
def test_errors(session, text):
    operands = {"v": normal((5,)), "m": normal((4, 5)), "t": normal((3, 4, 5))}
    with pytest.raises(ProgramError):
        session.evaluate(text, **operands)
    session.check(text, **operands)
