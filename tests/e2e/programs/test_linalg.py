"""Factorisations and norms. Factors that are not unique are checked by multiplying them."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numerics import INEXACT, assert_close, check_close, normal
from session import ArraySession, ProgramError, with_numpy

# Single matrices, batches of small ones, and a batch of those too large for a batched solver.
SQUARES = [(1, 1), (5, 5), (70, 70), (3, 1, 1), (2, 3, 6, 6), (2, 130, 130), (0, 0), (0, 3, 3)]
OBLONGS = [(1, 1), (7, 4), (4, 7), (1, 5), (5, 1), (2, 3, 5, 5), (2, 90, 40), (3, 0), (0, 2, 3)]
every_dtype = pytest.mark.parametrize("dtype", INEXACT)


def adjoint(x):
    return x.conj().mT


def well_conditioned(shape, dtype="float64"):
    return normal(shape, dtype) + np.eye(shape[-1], dtype=dtype) * (4 * shape[-1] ** 0.5)


def positive_definite(shape, dtype="float64"):
    x = well_conditioned(shape, dtype)
    return x @ adjoint(x)


def assert_orthonormal(columns):
    gram = adjoint(columns) @ columns
    assert_close(gram, np.broadcast_to(np.eye(gram.shape[-1], dtype=gram.dtype), gram.shape))


def specs(arrays):
    return [(array.dtype, array.shape) for array in arrays]


def failure(session, text, **operands):
    with pytest.raises(ProgramError) as error:
        session.evaluate(text, **operands)
    return error.value


@every_dtype
def test_solve_inv_and_det(session, dtype):
    for shape in SQUARES:
        a, n = well_conditioned(shape, dtype)[..., ::-1, :], shape[-1]  # so that rows are swapped
        check_close(session, "linalg.inv(a), linalg.matrix_power(a, -3)", a=a)
        for sides in [(n,), (n, 3), (*shape[:-1], 2), (2, *[1] * (len(shape) - 2), n, 2), (n, 0)]:
            check_close(session, "linalg.solve(a, b)", a=a, b=normal(sides, dtype))
        a = a / max(4 * n**0.5, 1)
        check_close(session, "linalg.det(a), linalg.slogdet(a).sign", a=a)
        check_close(session, "linalg.slogdet(a * 9).logabsdet", a=a)


@every_dtype
def test_cholesky_reads_one_triangle(session, dtype):
    for shape in SQUARES:
        a = positive_definite(shape, dtype)
        check_close(session, "linalg.cholesky(a)", a=np.where(np.tri(shape[-1]), a, np.nan))
        check_close(session, "linalg.cholesky(triu(a), upper=True)", a=a)


@every_dtype
def test_thousands_of_small_matrices(session, dtype):
    a, b = positive_definite((9001, 3, 3), dtype), normal((9001, 3, 2), dtype)
    text = "linalg.solve(a, b), linalg.inv(a), linalg.det(a), linalg.cholesky(a)"
    check_close(session, text, a=a, b=b)
    check_close(session, "linalg.eigvalsh(a)", a=a[:300])


def test_very_many_right_hand_sides(session):
    check_close(session, "linalg.solve(a, b)", a=well_conditioned((2, 2)), b=normal((2, 600_000)))


@every_dtype
def test_qr(session, dtype):
    for shape in OBLONGS:
        a = normal(shape, dtype)
        for mode in ["reduced", "complete"]:
            q, r = session.evaluate(f"f = linalg.qr(a, mode='{mode}'); f.Q, f.R", a=a)
            assert specs([q, r]) == specs(np.linalg.qr(a, mode))
            assert_close(q @ r, a)
            assert_orthonormal(q)
            assert not np.tril(r, -1).any()
        check_close(session, "abs(linalg.qr(a, 'r'))", a=a)
        assert specs(session.evaluate("linalg.qr(a, 'raw')")) == specs(np.linalg.qr(a, "raw"))


@every_dtype
def test_svd(session, dtype):
    for shape in OBLONGS:
        a, k = normal(shape, dtype), min(shape[-2:])
        for full in [True, False]:
            text = f"f = linalg.svd(a, full_matrices={full}); f.U, f.S, f.Vh"
            u, s, vh = session.evaluate(text, a=a)
            assert specs([u, s, vh]) == specs(np.linalg.svd(a, full))
            assert_close(u[..., :k] * s[..., None, :] @ vh[..., :k, :], a)
            assert_orthonormal(u)
            assert_orthonormal(adjoint(vh))
        check_close(session, "linalg.svdvals(a), linalg.svd(a, compute_uv=False)", a=a)
        check_close(session, "linalg.pinv(a), linalg.matrix_rank(a)", 2000, a=a)


@every_dtype
def test_eigh(session, dtype):
    for shape in SQUARES:
        x = normal(shape, dtype)
        a = x + adjoint(x)
        for text in ["linalg.eigh(tril(a))", "linalg.eigh(triu(a), UPLO='U')"]:
            w, v = session.evaluate(f"f = {text}; f.eigenvalues, f.eigenvectors", a=a)
            assert_close(w, np.linalg.eigvalsh(a))
            assert_close(v * w[..., None, :] @ adjoint(v), a)
            assert_orthonormal(v)
        check_close(session, "linalg.eigvalsh(x), linalg.eigvalsh(x, 'U')", x=x)
    check_close(session, "linalg.pinv(tril(a), hermitian=True)", a=positive_definite((5, 5), dtype))


@every_dtype
def test_eig(session, dtype):
    for shape in SQUARES:
        a = normal(shape, dtype)
        w, v = session.evaluate("linalg.eig(a)", a=a)
        expected = np.linalg.eig(a)
        assert specs([w, v]) == specs(expected)
        assert_close(v * w[..., None, :], a @ v, ulps=1000)
        assert_close(np.linalg.norm(v, axis=-2), np.ones(w.shape, w.real.dtype))
        for values in [w, session.evaluate("linalg.eigvals(a)")]:
            distances = np.abs(values[..., None] - expected.eigenvalues[..., None, :])
            assert (distances.min(-2, initial=9) < np.finfo(dtype).eps * 10_000).all()


@every_dtype
def test_ranks_and_least_squares(session, dtype):
    tall, b = normal((9, 4), dtype), normal((9, 2), dtype)
    for a in [tall, tall[:, [0, 1, 2, 2]], tall[:3], tall * 0, tall[:0], tall[:, :0]]:
        for text in [
            "linalg.lstsq(a, b)",
            "linalg.lstsq(a, b[:, 0], rcond=0.5)",
            "linalg.matrix_rank(a), linalg.matrix_rank(a, 2.0), linalg.matrix_rank(a, rtol=0.5)",
            "linalg.pinv(a, 0.5), linalg.pinv(a, rtol=1e-6), linalg.matrix_rank(b[:, 0])",
        ]:
            check_close(session, text, a=a, b=b[: len(a)])
    text = "linalg.matrix_rank(a, rtol=t), linalg.pinv(a, rtol=t)"
    check_close(session, text, a=normal((2, 5, 4), dtype), t=np.array([0.01, 0.6]))


@pytest.mark.parametrize("dtype", ["float32", "complex128", "int32"])
def test_norms(session, dtype):
    x = (normal((3, 4, 4), "float64" if dtype == "int32" else dtype) * 9).astype(dtype)
    check_close(session, "linalg.norm(x), linalg.norm(x, keepdims=True), linalg.norm(x[:0])", x=x)
    for p in ["None", 1, -1, 2, -2, "inf", "-inf", "'fro'", "'nuc'"]:
        for text in [
            f"linalg.norm(x[0], {p}), linalg.norm(x, {p}, (2, 0), True), linalg.cond(x, {p})",
            f"linalg.matrix_norm(x, ord={p}), linalg.matrix_norm(x, keepdims=True, ord={p})",
        ]:
            check_close(session, text, 2000, x=x)
    for p in [0, 1, 2, 3, 0.5, -1, "inf", "-inf"]:
        for text in [
            f"linalg.norm(x[0, 0], {p}), linalg.norm(x, {p}, 1), linalg.vector_norm(x, ord={p})",
            f"linalg.vector_norm(x, ord={p}, axis=(2, 0), keepdims=True)",
        ]:
            check_close(session, text, x=x)
    check_close(session, "linalg.norm(x[:0], inf, 0), linalg.matrix_norm(x[:, :0], ord=2)", x=x)


def test_dtypes_and_powers(session):
    a = np.array([[2, 1], [1, 3]])
    for dtype in ["int8", "uint64", "bool", "float32"]:
        x = (np.eye(2) if dtype == "bool" else a).astype(dtype)
        check_close(session, "linalg.inv(a), linalg.det(a), linalg.cholesky(a)", a=x)
        check_close(session, "linalg.solve(a, b), linalg.eigvalsh(a)", a=x, b=np.ones(2, "F"))
        for n in [0, 1, 2, 7, -1]:
            check_close(session, "linalg.matrix_power(a, n)", a=x, n=n)
    session.check("linalg.matrix_power(a, 2**62 + 5)", a=a)


@every_dtype
def test_views_as_operands_are_right_and_stay_as_they_are(session, dtype):
    x = positive_definite((41, 41), dtype)
    for view in ["x[1:, 1:]", "x.T", "x[::2, ::2]", "x[::-1, ::-1]", "x[None, 3:9, 3:9]"]:
        calls = ["inv", "cholesky", "eigvalsh", "svdvals"]
        check_close(session, ", ".join(f"linalg.{call}({view})" for call in calls), x=x)
        session.evaluate(f"linalg.eigvals({view}), linalg.qr({view}).Q")
        np.testing.assert_array_equal(session.evaluate("x"), x)


@every_dtype
@pytest.mark.parametrize("shape", [(4, 4), (500, 4, 4), (2, 140, 140)])
def test_a_singular_or_indefinite_matrix(session, dtype, shape):
    a = positive_definite(shape, dtype)
    last = a.reshape(-1, *shape[-2:])[-1]
    last[2] = last[:, 2] = 0
    for text in ["linalg.inv(a)", "linalg.solve(a, a[..., :1])", "linalg.matrix_power(a, -2)"]:
        error = failure(session, text, a=a)
        assert (error.kind, "singular" in str(error)) == ("LIN_ALG", True)
    sign, log, det, cond = session.evaluate(
        "f = linalg.slogdet(a); f.sign, f.logabsdet, linalg.det(a), linalg.cond(a, 1)"
    )
    assert [x.flat[-1] for x in (sign, log, det, cond)] == [0, -np.inf, 0, np.inf]
    for value in [0, -1]:
        last[2, 2] = value
        error = failure(session, "linalg.cholesky(a)", a=a)
        assert (error.kind, "positive definite" in str(error)) == ("LIN_ALG", True)


def test_a_singular_matrix_fails_only_what_depends_on_it(session):
    session.run("bad = linalg.inv(zeros((3, 3)))\ngood = linalg.inv(eye(3) * 2)")
    assert session.evaluate("sum(good)") == 1.5
    error = failure(session, "sum(bad) + 1")
    assert (error.kind, error.statement) == ("LIN_ALG", 1)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("shape", [(5, 5), (3, 5, 5), (150, 150)])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_nan_and_infinity_hang_nothing(session, dtype, shape, bad):
    a = positive_definite(shape, dtype)
    a[..., 3, 1] = a[..., 1, 3] = bad
    for call in ["eig", "eigvals", "eigh", "eigvalsh", "svd", "svdvals", "pinv", "matrix_rank"]:
        error = failure(session, f"linalg.{call}(a)", a=a)
        assert (error.kind, "NaN or infinity" in str(error)) == ("LIN_ALG", True)
    for text in ["linalg.det(a)", "linalg.qr(a).R", "linalg.cholesky(a)", "linalg.cond(a)"]:
        assert not np.isfinite(session.evaluate(text)).all(), text
    assert session.evaluate("linalg.inv(a)").shape == shape


def test_nan_spreads_from_its_row_and_hides_no_indefinite_part(session):
    assert failure(session, "linalg.cholesky([[-1, 0], [0, nan]])").kind == "LIN_ALG"
    factor = session.evaluate("linalg.cholesky([[4, 0, 0], [2, nan, 0], [2, 2, 9]])")
    assert factor[0].tolist() == [2, 0, 0]
    assert np.isnan([factor[1, 1], factor[2, 1], factor[2, 2]]).all()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_extreme_magnitudes(session, dtype):
    x = positive_definite((6, 6))
    for scale in [np.finfo(dtype).max / 4, np.finfo(dtype).tiny * 1000]:
        a = (x / x.max() * scale).astype(dtype)
        check_close(session, "linalg.eigvalsh(a), linalg.svdvals(a)", a=a)
        check_close(session, "sort(linalg.eigvals(a).real)", a=a)


def test_a_solver_that_stops_early_shows_no_earlier_bytes(session):
    marker = 12345.678
    for shape in [(150, 150), (40, 6, 6)]:
        session.evaluate(f"m = full({shape}, {marker}); sum(m @ m), sum(m + 0), sum(m * 1)")
        session.run("del m")
        a = np.ones(shape) + np.eye(shape[-1])
        a[..., 2, 1] = np.nan
        for text in ["linalg.cholesky(a)", "linalg.qr(a, 'complete').Q", "linalg.qr(a, 'raw')[1]"]:
            assert marker not in session.evaluate(text, a=a)


def test_workspaces_count_against_the_limit(start, backend):
    """The matrix, its copy and its vectors fit, but the solver's workspace does not."""
    daemon = start("--identity-memory-limit", "36MiB", backend=backend)
    with ArraySession(daemon.stub) as session:
        assert session.evaluate("a = eye(1024); sum(linalg.cholesky(a))") == 1024
        assert "--identity-memory-limit" in str(failure(session, "linalg.eigh(a)[0]"))
        assert session.evaluate("linalg.eigvalsh(a[:3, :3])").tolist() == [1, 1, 1]


def test_more_sessions_than_handles(daemon):
    text = "linalg.solve(a @ a, a), linalg.cholesky(a), linalg.svdvals(a), fft.fft(a)"

    def work(size):
        with ArraySession(daemon.stub) as session:
            for _ in range(3):
                check_close(session, text, 2000, a=positive_definite((size, size)))

    with ThreadPoolExecutor(12) as threads:
        list(threads.map(work, range(40, 52)))


@pytest.mark.parametrize(
    "text",
    [
        "linalg.inv(broadcast_to(1.0, (16385, 16385)))",
        "linalg.eigh(broadcast_to(1.0, (8193, 8193)))",
        "linalg.svd(broadcast_to(1.0, (100000, 2)))",
        "linalg.qr(broadcast_to(1.0, (2**32, 2)))",
    ],
)
def test_a_matrix_past_the_limit_is_refused(session, text):
    error = failure(session, text)
    assert (error.kind, "limits" in str(error)) == ("VALUE", True)


@pytest.mark.parametrize(
    "text",
    [
        *(f"linalg.{call}(m)" for call in ["inv", "det", "cholesky", "eig", "eigh", "slogdet"]),
        *(f"linalg.{call}(m[0])" for call in ["inv", "qr", "svd", "pinv", "cond", "matrix_norm"]),
        "linalg.inv(s.astype(float16))",
        "linalg.solve(s, m[0])",
        "linalg.solve(s, m.T)",
        "linalg.solve(s, 1.0)",
        "linalg.solve(stack([s, s]), ones((3, 4, 1)))",
        "linalg.lstsq(m, m[0])",
        "linalg.matrix_power(m, 2)",
        "linalg.matrix_power(s, 0.5)",
        "linalg.qr(m, 'other')",
        "linalg.eigh(s, 'X')",
        "linalg.norm(m, 3)",
        "linalg.norm(m[0], 'fro')",
        "linalg.norm(m[None], 2)",
        "linalg.norm(m, axis=2)",
        "linalg.norm(m, axis=(0, 0))",
        "linalg.norm(m[0, :0], -inf)",
        "linalg.cond(m[:0])",
        "linalg.cond(m, 1)",
        "linalg.pinv(m, 0.1, rtol=0.1)",
    ],
)
def test_errors(session, text):
    operands = {"m": normal((4, 5)), "s": normal((4, 4))}
    with pytest.raises((ValueError, TypeError)):
        with_numpy(text, **operands)
    session.check(text, **operands)
