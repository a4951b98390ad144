"""Calls that must do the same with `np` as NumPy and as gpuferry.numpy, one on each line."""

import numpy as np


def operands():
    rng = np.random.default_rng(14)
    square = rng.normal(size=(6, 6))
    return {
        "x": rng.normal(size=(9, 13)),
        "y": rng.normal(size=(9, 13)).astype(np.float32),
        "t": rng.normal(size=(5, 9, 13)).astype(np.float32),
        "v": rng.normal(size=13),
        "u": rng.normal(size=9).astype(np.float32),
        "z": (rng.normal(size=(6, 10)) + 1j * rng.normal(size=(6, 10))).astype(np.complex64),
        "i": rng.integers(0, 9, (9, 13), np.int32),
        "k": rng.integers(0, 9, 20),
        "b": rng.integers(0, 256, (9, 13), np.uint8),
        "m": rng.random((9, 13)) < 0.4,
        "n": np.where(rng.random((9, 13)) < 0.2, np.nan, rng.normal(size=(9, 13))),
        "a": square,
        "s": square @ square.T + np.eye(6),
        "e": np.zeros((0, 4), np.float32),
        "o": np.array(2.5),
    }


OPERATORS = """
[0, 1] * k.max(), k.max() * (1, 2), x.flat == x[0, 1], np.delete(v, (1, 2)), x.sum().is_integer()
x + y, x - 1, 2 * y, y / 3, 1 / y, -2 ** i, (-2) ** i, y ** -2, i // 4, 7 % (i + 1), b << 2, 1 << i
i & 3, m | ~m, m ^ True, b >> 1, x < y, 0 <= y, x > v
y >= u[:, None], i == 3, 3 != i, -b, +i, abs(z)
y * np.float64(2), np.float32(2) * i, b + np.int8(1), y * 1j, y + float("nan"), y * -float("inf")
x + [1] * 13, list(range(13)) - y, x * tuple(range(13)), y + o, o * 2, e + 1, m + m, m * 2.5
x @ v, u @ y, y @ x.T, t @ v, t.mT @ y, v @ v, [1, 2] @ x[:2], divmod(i, 4), divmod(20, i + 1)
i + 2**30, b > 300, b == -1, x.sum() + y, y.sum() * 2, y.sum() / 3 * y, 2 ** y.max()
"""

INDEXING = """
x[3], x[-1, 2], x[1:7:2, ::-1], x[..., None, 0], x[None], x[()], x[...], x[5:2], t[1, :, -3:], o[()]
o[...], o[None], x[np.int64(2)], x[np.int8(1) : np.int64(4)], x[: k[0]], x[k[3]], x[k[1], k[2]]
x[k], x[:, k], x[k, k], x[k[:, None], k], x[i]
x[[0, -1]], x[[]], x[[[1], [2]], [3, 4]], x[range(3)]
x[m], x[m[:, 0]], x[:, m[0]], t[:, m]
t[..., m[0]], x[x > 9], x[[True, False] * 4 + [True]], t[1, m]
t[k % 5, :, k], t[:, k, k], t[0, :, k], t[k % 5, ..., 1], t[k[0] % 5, :, k], t[None, k % 5, None, k]
x[True], x[False], x[o > 0], o[o > 0], x[m[:, 0], 2], x[np.ix_(k, m[0])], x[[k[0], k[1]]], e[[]]
x[np.nonzero(m)], x[np.argmax(u)], x.flat[::7], x.flat[5], x[np.s_[1:3, 2]], x[:, np.newaxis]
"""

METHODS = """
x.sum(0), y.mean(1), t.max((0, 2)), t.min(-1, keepdims=True), i.prod(0), y.std(0, ddof=1), x.var()
x.argmax(), x.argmin(1), m.any(0), m.all(), i.cumsum(), y.cumprod(1), x.argsort(), x.round(2)
x.reshape(-1, 3), x.reshape((13, 9)), x.reshape(-1), x.reshape(13, 9, order="F"), x.T, t.mT, o.T
t.transpose(), t.transpose(1, 0, 2), t.transpose((2, 0, 1)), t.swapaxes(0, 2), x[:1].squeeze()
x.ravel(), x.T.ravel(), x.flatten("F"), x.copy(), y.astype(int), x.astype("f2"), i.astype(bool)
x.sum().astype(np.float32), o.astype(int), x.clip(-1, 1), x.clip(max=0), x.dot(v), a.trace()
z.real, z.imag, z.conj(), x.real, x.imag, z.conjugate(), a.diagonal(1), k.repeat(2), x.take(k, 1)
m.nonzero(), np.sort(v).searchsorted(u), x.compress(m[0], 1), x.view(), (i % 2).choose([x, y])
x.shape, x.ndim, x.size, y.nbytes, y.itemsize, x.dtype, len(x), x.tolist(), y.tobytes(), o.item()
x.item(5), x.item(1, 2), x.item((1, 2)), float(y[0, 0]), int(k[0]), bool(m[0, 0]), complex(z[0, 0])
list(u), [row.sum() for row in x], 3 in k, 99 in k
np.max(-o, 0), np.min(o, 0), o.max(0), np.max(x, 1, None, True)
sum(u), max(k), f"{y.max():.2f}", round(o[()], 1)
str(i), repr(i), repr(u), str(o), repr(o)
repr(k[0]), str(k[0]), repr(e), set(k), [1, 2, 3][k[0] % 3]
repr(np.arange(5000).reshape(2, 50, 50)), str(np.arange(2000.0)), np.sort(k.argpartition(3))
"""

ELEMENTWISE = """
np.where(m, x, 0), np.where(m, 1, 2.5), np.where(m[0], y, u[:, None])
np.where(m), np.where(k, 1, k)
np.clip(y, -1, 0.5), np.clip(i, None, 3), np.clip(x, a_min=v, a_max=2), np.clip(b, min=3), np.fix(x)
np.round(y, 1), np.around(x), np.round(i, -1), np.isclose(x, y), np.isclose(n, n, equal_nan=True)
np.nan_to_num(n), np.nan_to_num(n, nan=3), np.angle(z), np.angle(z, True), np.real(z), np.imag(z)
np.real(2), np.isreal(z), np.iscomplex(z), np.isposinf(1 / (x * 0)), np.isneginf(x), np.sinc(y)
np.nan_to_num(n, nan=v), np.nan_to_num(y / m, True, 2, u[:, None]), np.nan_to_num(i, nan=v)
np.isclose(v, 0, atol=abs(x)), np.isclose(v, 1, abs(x)), np.isclose(y, x, atol=x.std())
np.divmod(x, 2), np.modf(y), np.modf(i)
np.select([x < 0, x > 1], [y, 2], 5), np.polyval([1, 2, 3], y)
np.choose(i % 3, [x, y, 1]), np.sqrt(2), np.exp([0, 1]), np.add(1, 2), np.maximum(0, y), np.sqrt(b)
np.add(y, 1, dtype=np.float64), np.add(x, y, np.empty_like(y)), np.multiply(i, 2, out=x.copy())
np.divide(x, i, out=np.zeros_like(x), where=i > 0), np.add(x, 1, out=i.copy(), casting="unsafe")
np.add.reduce(x), np.maximum.reduce(t, 1), np.logical_or.reduce(m, None), np.add.accumulate(y, 1)
np.subtract.outer(u, v), np.multiply.reduce([u, u]), np.negative(v, out=x.copy())
"""

CREATION = """
np.array([[1, 2], [3, 4.5]]), np.array(3), np.array(True)
np.array([], int), np.array(k, "u1", ndmin=3)
np.array([u, u * 2]), np.array([[x.sum(), 1], [2, k[0]]]), np.array([v[:2], [1, 2]], np.float32)
np.asarray(x), np.asarray(x.sum()), np.asarray(range(4))
np.asanyarray(y, float), np.copy(y), np.copy(3)
np.ascontiguousarray(x.T), np.asfortranarray(o), np.from_dlpack(y), np.astype(x, np.int8)
np.zeros(3), np.ones((2, 0), bool), np.empty([0, 2], "i2")
np.zeros(()), np.zeros(k[:2]), np.ones(k[0])
np.full((2, 3), 7), np.full(4, 1.5, np.float32), np.full((2, 13), v), np.full(2, np.uint8(3))
np.zeros_like(y), np.ones_like(i, float), np.empty_like(e)
np.full_like(i, 2.7), np.ones_like([1, 2])
np.zeros_like(x, shape=2), np.zeros_like(x.sum()), np.arange(7), np.arange(2, 9, 3), np.arange(5, 0)
np.arange(0, 1, 0.1), np.arange(4, dtype="f4"), np.arange(k[0])
np.arange(3, -3, -2), np.arange(stop=2)
np.linspace(0, 1), np.linspace(1, 2, 5, False, True)
np.linspace(0, u, 4, axis=1), np.linspace(0, 1, 0)
np.linspace(0, 9, 4, dtype=int), np.linspace(y.min(), y.max(), 7), np.logspace(0, 2, 5, base=2)
np.eye(3), np.eye(2, 5, 1, int), np.identity(4, bool), np.tri(3, 5, -1), np.tril(x, 2), np.triu(t)
np.eye(2, 3, 2**63), np.eye(2, 3, -(2**70)), np.eye(3, 2, -2), np.tri(2, 3, 99), np.tri(3, 2, -99)
np.triu(v), np.diag(v), np.diag(u, -2), np.diag(x, 1), np.diagflat(x[:2, :2]), np.vander(v, 4)
np.meshgrid(u, v), np.meshgrid(u, v, k, indexing="ij", sparse=True)
np.meshgrid(), np.indices((2, 3))
np.fromfunction(lambda r, c: r * c, (3, 4)), np.mgrid[0:3, 1:2:4j], np.ogrid[:3, :4], np.mgrid[1:5]
np.r_[u, 1, 2], np.r_[0:5, k], np.c_[u, u], np.c_[t, t[..., :2]]
np.c_["0", u, u], np.r_["-1", x, y], np.append(u, 0), np.append(b, -1)
np.r_["0,2", v, x], np.r_["1,2,0", u, 0:9, x], np.r_["0,4,1", x, y], np.r_["2,3,-2", v, v]
np.indices(()), np.full(13, v[None]), np.linspace(b[0], 1, 5, retstep=True)
np.c_[x, np.ones(9)], np.vander(k, increasing=True)[:, :3]
np.result_type(y, 1.5), np.can_cast(y, int), np.finfo(y.dtype).eps
np.iinfo(np.int8).max, np.shape(t)
np.ndim([u, u]), np.size(t, 1), np.isscalar(x.sum())
np.isscalar(o), np.iscomplexobj(z), np.isrealobj(z)
np.common_type(y), np.iterable(x), np.iterable(o), np.iterable([u, v]), np.isscalar((u, v))
np.may_share_memory(x, x[1]), np.shares_memory(x, 1)
"""

SHAPING = """
np.reshape(x, (3, -1)), np.reshape(x, -1, copy=True), np.ravel(t), np.transpose(t, (1, 2, 0))
np.permute_dims(x, (1, 0)), np.matrix_transpose(t), np.swapaxes(t, 0, 1), np.moveaxis(t, 0, -1)
np.rollaxis(t, 2), np.expand_dims(x, (0, -1)), np.squeeze(x[None], 0), np.flip(t), np.flipud(x)
np.fliplr(x), np.rot90(x), np.rot90(t, -2, (1, 2))
np.rot90(x, 3), np.atleast_1d(1), np.atleast_2d(v, o)
np.atleast_3d(x), np.broadcast_to(v, (2, 13))
np.broadcast_arrays(u[:, None], v), np.diagonal(t, 1, 2, 0)
np.unstack(t, axis=1), np.split(x, 3), np.split(x, [2, 20], 1)
np.array_split(v, 5), np.hsplit(x, [4])
np.vsplit(x, 3), np.dsplit(t, [1])
np.lib.stride_tricks.sliding_window_view(x, (2, 3)), np.roll(x, 5)
np.lib.stride_tricks.sliding_window_view(x, 4, 0)
np.apply_along_axis(np.outer, 1, t[:2, :3, :2], [1, 2])
np.concatenate([x, y]), np.concat((x, i, m), axis=1)
np.concatenate([x, [1]], None), np.concatenate(t)
np.stack([x, y], -1), np.stack([o, 1]), np.vstack([v, x]), np.hstack([u, v, 1]), np.hstack((x, x))
np.dstack([x, y]), np.column_stack([u, x]), np.append(v, 3)
np.append(x, [v], 0), np.resize(u, (4, 5))
np.block([[a, np.ones((6, 1))], [np.zeros((1, 6)), 1]]), np.tile(u, (2, 3))
np.tile(t, 2), np.tile(o, 2)
np.repeat(x, 2), np.repeat(x, k[:9], 0), np.repeat(u[:3], [1, 0, 2]), np.roll(t, (1, -2), (0, 2))
np.pad(x, 2), np.pad(v, (1, 20), "reflect"), np.pad(x, ((1, 0), (2, 3)), constant_values=7)
np.pad(y, 1, mode="wrap"), np.delete(x, [1, 3], 0), np.delete(v, slice(2)), np.insert(x, 1, 5, 1)
np.insert(v, -2, [1, 2]), np.take(x, k), np.take(t, [[1, 2]], 1), np.take(v, 20, mode="wrap")
np.take(v, 12), np.take([4, 5, 6], k % 3)
np.take_along_axis(x, i, 1), np.take_along_axis(x, k, None)
np.nonzero(m), np.flatnonzero(i), np.argwhere(m), np.compress([0, 1, 1], x, 0), np.extract(m, x)
np.unravel_index(k, (3, 4)), np.unravel_index(x.argmax(), x.shape), np.unravel_index(k, (3, 4), "F")
np.diag_indices(3), np.tril_indices(4, -1), np.triu_indices(3, 1, 5), np.diag_indices_from(a)
np.tril_indices_from(x), np.triu_indices_from(x, 2), np.ix_([0, 1], k)
"""

STATISTICS = """
np.sum(x), np.sum(b, 0), np.sum(m, axis=(0, 1), keepdims=True)
np.sum(x, 1, np.float32), np.sum(e, 0)
np.sum(x, where=m, initial=2), np.sum([1, 2]), np.sum(o)
np.sum(x, 0, None, np.zeros(13)), np.sum(a=v)
np.prod(u), np.max(t, 1), np.min(x, initial=0), np.amax(i)
np.amin(y, 0), np.ptp(x, 1), np.all(m, 0)
np.any(e), np.argmax(t, 1, keepdims=True), np.argmin(n), np.count_nonzero(m, 1), np.count_nonzero(i)
np.mean(i, 0), np.mean([u, u], 0), np.std(y, axis=1, ddof=2), np.var(z), np.var(x, correction=1)
np.median(x), np.median(t, (0, 1)), np.percentile(x, 30), np.percentile(y, [5, 50, 95], axis=1)
np.quantile(x, np.linspace(0, 1, 9), 0, keepdims=True), np.quantile(i, 0.5, method="lower")
np.nansum(n), np.nanprod(n, 0), np.nanmax(n, 1), np.nanmin(n), np.nanargmax(n, 0), np.nanargmin(n)
np.nanmean(n, 0), np.nanstd(n), np.nanvar(n, 1), np.nanmedian(n, 1), np.nanpercentile(n, 20)
np.nanquantile(n, [0.1, 0.9], 0), np.nancumsum(n, 1), np.nancumprod(n[0]), np.average(x, 1, v * v)
np.average(y, returned=True), np.average(x, weights=i + 1), np.cov(x)
np.cov(x, rowvar=False), np.cov(v)
np.cov(v, x, ddof=0), np.cov(u, u, False), np.corrcoef(y)
np.corrcoef(v, x[0]), np.corrcoef(x, x, False)
np.cumsum(x), np.cumsum(b, 1), np.cumprod(y, 0), np.cumulative_sum(x, axis=1, include_initial=True)
np.cumulative_prod(u), np.diff(x), np.diff(i, 2, 0)
np.diff(m), np.diff(u, prepend=0, append=[1, 2])
np.trapezoid(x), np.trapezoid(x, np.sort(u), axis=0), np.gradient(x)
np.gradient(u, 0.5), np.gradient(k)
np.allclose(x, x + 1e-12), np.allclose(x, y), np.array_equal(i, i), np.array_equal(n, n, True)
np.array_equal(x, v), np.histogram(x)
np.histogram(y, 20, (-1, 1), True), np.histogram(k, [0, 2, 9])
np.histogram(x, np.linspace(-1, 1, 7), weights=y), np.bincount(k)
np.bincount(k, k / 2, minlength=12)
np.sort(x), np.sort(t, 0), np.sort(x, None), np.argsort(i, kind="stable"), np.argsort(x, axis=None)
np.lexsort((v, i[0])), np.partition(v, 4)[4]
np.argpartition(x, 2, 0)[2], np.searchsorted(np.sort(v), x)
np.searchsorted(np.sort(k), 4, "right"), np.searchsorted(v, u, sorter=np.argsort(v))
np.isin(i, [1, 2])
np.digitize(x, [-1, 0, 1]), np.interp(x, np.sort(v), v)
np.interp(0.5, [0, 1], [3, 4]), np.isin(k, 3)
np.unique(i), np.unique(k, True, True, True), np.unique(i[:, :1], axis=0), np.unique_all(i)
np.unique_counts(k), np.unique_inverse(i), np.sort(np.unique_values(k)), np.union1d(k, [20, -1])
np.union1d(u, 0), np.concatenate([b, 7, True], None), np.concatenate([1, 2.5], None)
np.intersect1d(k, [3, 4, 20]), np.setdiff1d(i, k[:4])
"""

LINEAR_ALGEBRA = """
np.dot(x, v), np.dot(t, x.T), np.dot(y, 2), np.dot(v, v)
np.inner(x, y), np.vdot(z, z), np.vdot(x, y.T)
np.outer(x, u), np.kron(a, x), np.kron(u, a), np.matmul(t, v), np.matvec(t, v), np.vecmat(u, t)
np.vecdot(x, v), np.vecdot(x, y, axis=0), np.tensordot(t, x), np.tensordot(t, x, ([2], [1]))
np.tensordot(u, v, 0), np.cross(x[:, :3], v[:3])
np.trace(t, 1, 1, 2), np.dot(x, v, out=np.empty(9))
np.einsum("ij,kj->ik", x, y), np.einsum("...j,j", t, v), np.einsum("ii", a), np.einsum("ji", x)
np.einsum("bij, ij -> b", t, x, optimize=True), np.einsum(x, [0, 1], v, [1], [0])
np.einsum("ij->", i)
np.convolve(v, [1, np.inf, 3]), np.correlate(n[0], n[0], "full"), np.convolve(v, n[1, :6], "same")
np.concatenate([b, 3], None, dtype="u1"), np.r_[0 : 5 : np.complex64(3j)]
np.convolve(v, u, 0), np.correlate(v, u, 1), np.convolve(v, u, 2)
np.convolve(v, [1, 2, 3]), np.convolve(u[:4], v, "same"), np.convolve(k, k[:3], "valid")
np.correlate(v, u), np.correlate(z[0, :4], z[1], "same"), np.correlate(k[:3], k, "full")
np.linalg.solve(a, v[:6]), np.linalg.solve(s, x[:6]), np.linalg.inv(s), np.linalg.det(t[:, :4, :4])
np.linalg.slogdet(a), np.linalg.cholesky(s), np.linalg.eigvalsh(s), np.linalg.eigh(s).eigenvalues
abs(np.linalg.eigh(s)[1]), np.sort(abs(np.linalg.eigvals(a))), np.sort(abs(np.linalg.eig(a)[0]))
abs(np.linalg.qr(x).R), abs(np.linalg.qr(x.T, "r")), np.linalg.qr(x.T, mode="complete").Q.shape
np.linalg.svd(x).S, [part.shape for part in np.linalg.svd(t, False)], np.linalg.svdvals(x)
np.linalg.svd(x, compute_uv=False), np.linalg.pinv(x), np.linalg.matrix_rank(x), np.linalg.cond(s)
np.linalg.lstsq(x.T, v), np.linalg.lstsq(x, x, rcond=None)[:3], np.linalg.matrix_power(a, -2)
np.linalg.norm(x), np.linalg.norm(y, axis=1, keepdims=True)
np.linalg.norm(v, np.inf), np.linalg.norm(k)
np.linalg.norm(x, "nuc"), np.linalg.vector_norm(t, axis=(0, 2), ord=1), np.linalg.matrix_norm(t)
np.linalg.matmul(x, v), np.linalg.vecdot(x, y)
np.linalg.outer(u, v), np.linalg.tensordot(x, v, axes=1)
np.linalg.cross(v[:3], u[:3]), np.linalg.trace(t)
np.linalg.diagonal(t), np.linalg.matrix_transpose(x)
np.linalg.multi_dot([u, x, x.T, y])
np.fft.fft(x), np.fft.ifft(z, 7, 0), np.fft.rfft(y, norm="ortho")
np.fft.irfft(z), np.fft.irfft(z, 15)
np.fft.hfft(z), np.fft.ihfft(x, 20), np.fft.fft2(t), np.fft.ifft2(z, (4, 12)), np.fft.rfft2(y)
np.fft.irfft2(z), np.fft.fftn(t), np.fft.ifftn(t, axes=(0, 2)), np.fft.rfftn(t, (4, 7), (2, 0))
np.fft.irfftn(z, axes=(1, 0)), np.fft.fftshift(x), np.fft.ifftshift(t, 1), np.fft.fftfreq(9, 0.5)
np.fft.rfftfreq(10)
"""

# Each leaves its result in `x`, or in the operand that it names last.
WRITES = """
x.T.ravel("F")[3] = 9; x.ravel("F")[5] = 8; x.T.flatten("F")[7] = 7; x, x.flatten("F")
r = x[x[:, 0].argmax()]; r *= 0; x[k[0], 1:][0] = 9; r = x[k[1]]; x += 1; x, r
x[:, 0].ravel()[:] = 9; x[1:3].ravel()[:] = 8; x.flatten()[0] = 7; x.T.ravel()[:] = 6; x
c = np.ascontiguousarray(x.T); c.reshape(-1)[0] = 9; np.ascontiguousarray(x[1])[0] = 8; x, c
np.asfortranarray(x)[0] = 9; np.asarray(x[::2], order="C")[0] = 8; np.asfortranarray(x.T)[1] = 7; x
d = np.diag(a).ravel(); d += 1; w = np.broadcast_to(v, (2, 13)).reshape(-1); w += 1; d, w, a, v
r = z.real; z *= 2; r /= 4; z.imag[z.imag < 0] = 0; z[1].imag = 5; z.real[[0, 2], 1] = 3; z, r
r = z.T.imag[::2]; np.add.at(r, [1, 1], 2); z.real.ravel()[:] = 0; z.real.reshape(-1)[7] = 1; z, r
r = np.fft.ifft(z).real; r /= 3; r[r < 0] = 0; r[:] = r[::-1]; r
s = x.sum(); c = np.copy(s); c[...] = 0; s, c
np.subtract.at(k, [0, 0], 2); np.add.at(u, k[:3], 1); k, u
x += y; x *= 2; x -= v; x /= 3; x **= 2; x
y += x; i //= 2; i %= 3; b <<= 1; m &= i > 0; m |= b > 9; o += 1; y, i, b, m, o
w = x[2:5]; w += 1; w[0] = 9; x.T[3] = 7; x.reshape(-1)[::5] = 0; x[1:] = x[:-1]; x, w
w = x.copy(); x[:] = 1; c = np.array(y); d = np.asarray(y); y[0] = 2; w, c, d
w = x[3, 4]; c = w; w += 1; x[3, 4] = 0; w, c, x
w = k.sum(); w += 0.5; w *= v; w
x[m] = 0; x[x > 1] *= 2; y[m] = x[m]; t[:, m] = 1; x[m[:, 0]] = v; x, y, t
x[k] = v; x[:, [1, 2]] = [3, 4]; x[k[:2], k[2:4]] += 1; i[0] = 2.9; y[..., 0] = u[None]; x, i, y
a += a.T; a @= s; a
np.add.at(v, k, 1); np.subtract.at(x, (k, slice(2, 5)), 0.5); np.add.at(i, (k, k), k); v, x, i
np.put(x, [0, 50], [7, 8]); np.putmask(y, m, 2); np.put_along_axis(t, i[None, :, :1], 0, 2); x, y, t
np.copyto(x, v); np.copyto(y, 3, where=m); np.fill_diagonal(a, 1); s.flat[::7] += 1; x, y, a, s
x.sort(0); v.fill(2); np.exp(y, out=y); np.nan_to_num(n, copy=False); u.put(1, 5); x, v, y, n, u
np.clip(x, 0, 1, out=x); np.cumsum(u, out=u); np.matmul(a, s, out=a); x, u, a
np.split(y, 3)[1][:] = 0; y
np.concatenate([b[0, :12], 300], None, out=v); np.concatenate([u, 1e300], None, out=x[0, :10]); v, x
np.concatenate([k[:1] + 2**60, u[:0].astype("u8")], out=k[1:2]); v.conj(x); k, x
x.conj()[0] = 1; z.conj()[0] = 2; x, z, m.conjugate()
[v.__setitem__((j + 1) % 13, item + 1) for j, item in enumerate(v)]; v
x[0], x[1] = x[1].copy(), x[0].copy(); v[0], v[1] = v[1], v[0]; x, v
"""

# NumPy refuses each.
MISTAKES = """
x + u; x @ x; x[9]; x[0, 0, 0]; x[1.5]; x[[9]]
x[m[0]]; x[k, k[:3]]; x[..., ...]; x[v]; x["a"]; x[::0]
b + 300; -m; m - m; x & 1; i ** -1
x + None; x.sum(2); x.sum(0.5); x.reshape(5, -1); x.transpose(0, 0)
x.__iadd__(t); i.__iadd__(x); i.__itruediv__(2); x.__setitem__(0, u); x.__setitem__([20], 0); o[0]
b.__setitem__(0, 300); x.__setitem__(0, 1j); x.__setitem__(m, [1, 2]); x.__setitem__(m, x); len(o)
np.broadcast_to(v, (2, 13)).__setitem__(0, 1); np.diagonal(a).__iadd__(1); float(x)
bool(x); iter(o)
hash(x); [1][x.sum()]; x.item(); np.max(e)
np.argmax(e, 0); np.concatenate([x, v]); np.concatenate([])
x.conj(i); np.concatenate([x], out=i); np.concatenate([x], out=y, dtype="f4")
np.r_[b[0], 300]; np.r_["x", u]; np.r_["0,2,5", u]; np.r_[()]; np.convolve(u, v, 3)
np.concatenate([x, a]); np.stack([u, v]); np.split(x, 2)
np.zeros(-1); np.zeros(2.5); np.zeros(2, "f5")
np.array([u, v]); np.array([[1], [2, 3]]); np.asarray(x, int, copy=False)
np.arange(0, 1, 0); np.exp()
np.linspace(0, 1, -1); np.squeeze(x, 0); np.broadcast_to(x, (2, 13))
np.take(v, [13]); np.take(v, u)
np.repeat(u, -1); np.repeat(u, [1, 2]); np.pad(x, -1)
np.dot(x, u); np.tensordot(x, x, 1); np.vdot(u, v)
np.einsum("ij,jk", x, x); np.einsum("ijk", x); np.linalg.inv(x)
np.linalg.solve(a, v); np.linalg.det(v)
np.linalg.norm(t, 2); np.fft.fft(x, 0); np.fft.rfft(z)
np.fft.fft(x, norm="no"); np.percentile(x, 101)
np.add(x, y, out=i); np.add(x, y, out=v); np.where(m, u, v)
np.sum(x, out=v); np.cov(x, u); np.diff(o)
np.sum(x, bogus=1); np.sort(x, 2); np.bincount(v)
np.histogram(x, 0); np.average(x, 0, v); np.cross(u, u)
"""
