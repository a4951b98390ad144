"""Indexing and assignment give what NumPy gives."""

import random

import numpy as np
import pytest
from samples import DTYPES, lines, sample

X = np.arange(60, dtype=np.int32).reshape(3, 4, 5)
OPERANDS = {"x": X, "v": np.arange(10.0), "i": np.int8([[2, -1], [0, 2]]), "m": X % 3 == 0}


def check_lines(session, table):
    for text in lines(table):
        session.check(text, **OPERANDS)


def random_index(rng):
    def item(axis):
        return rng.choice(
            [
                str(rng.randint(-3, 2)),
                ":".join(rng.choice(["", "", "1", "-1", "2", "-2", "9"]) for _ in range(3)),
                ":",
                rng.choice(["None", "...", "True", "False"]),
                rng.choice(["[0, -1]", "[[1], [1]]", "i", "[2]", "[]", "i[0, 0]"]),
                f"arange({axis + 3}) % 3 < 1",
                rng.choice(["m", "m[..., 0]", "m[0]"]),
            ]
        )

    return ", ".join(item(axis) for axis in range(rng.randint(1, 4)))


@pytest.mark.parametrize("base", ["x", "x[::-1]", "x.reshape(5, 4, 3).T"])
def test_random_indices(session, base):
    rng = random.Random(base)
    for _ in range(150):
        index = random_index(rng)
        for text in [
            f"y[{index}]",
            f"y[{index}] = -1; x",
            f"t = y[{index}]; y[{index}] = arange(t.size).reshape(t.shape) - 99.5; x",
            f"y[{index}] += 100; x",
        ]:
            session.check(f"y = {base}; {text}", **OPERANDS)


def test_indices_at_the_edges(session):
    check_lines(
        session,
        """
        x[()], x[1, 2, 3], x[1, 2, 3, ...], x[1, 2, 3][()], x[1, 2, 3][None], x[(0, 1), (1, 2)]
        v[-2**70:2**70], v[::2**62], v[::-2**70], v[5:2], v[uint8(2):i[0, 0] + 3], v[uint64([1])]
        x[:0][:, [1]], x[:, :0][[1]], x[0, 0, 0][x[0, 0, 0] > 1], x[m[0, 0, 0]]
        x[3]
        x[:, -5]
        x[[3]]
        x[:, [0, -5]]
        v[[2**62]]
        x[:0][[0]]
        x[0, 0, 0, 0]
        x[..., ...]
        x[1.0]
        x[v]
        x["a"]
        x[m[0]]
        x[[0, 1], [0, 1, 2]]
        x[::0]
        x[1.5:]
        """,
    )


def test_assignment_and_aliasing(session):
    check_lines(
        session,
        """
        v[1:] = v[:-1]; v
        v[::-1] = v; v
        y = v[2:8]; z = y[::2]; w = v * 2; z[:] = -1; v, y, w
        y = v[[1, 2]]; y[:] = 0; s = v[3]; v[3] = 9; v, y, s
        y = v[3:]; v[...] = 1; y
        y = v + 0; z = +v; w = floor(x); y[0] = z[1] = w[2] = 7; v, x
        y = v.real; y[0] = 7; v
        x[0] = ones((1, 1, 5)); x[1, :, 0] = [1.9, 2, 3, -4.9]; x[2, 0, 0] = True; x
        x[0] = ones((2, 4, 5)); x
        v[0] = v[:2]; v
        x[0] = 2**31; x
        x[0] = 1e20; x
        x[0, 0, 0] = nan; x
        v[0] = 1j; v
        v[[1, 1, 2, 1]] = [5, 6, 7, 8]; v
        x[[0, 0, 1], :, [1, 1, 1]] = x[:, :, 4]; x
        v[[1, 10]] = 0; v
        v[v > 4] = v[:5]; v
        v[v > 4] = v[:4]; v
        v[v > 4] = [7]; v[v < 2] -= v[3]; v[v > 6] *= v[:5]; v
        x[m] /= 2; x
        x[m[..., 0]] = v[:5]; x[:, m[0]] = v[:3, None]; x
        y = broadcast_to(v, (2, 10)); y[0] = 1; y
        y = broadcast_to(v, (2, 10))[0]; y += 1; y
        """,
    )


@pytest.mark.parametrize(
    "text",
    [
        "r = z.real; z *= 2; r[::2] += 1; z.imag[[0, 0], 1] = 5, 6; z, r",
        "i = imag(z.T)[1:]; i[i > 4] = -1; add(i, 1, out=i); z, i, z.real.reshape(-1)",
        "z.real[...] = z.imag[::-1]; z.real.ravel()[0] = 9; z",
        "y = z.real.imag; y[0] = 1; y",
    ],
)
def test_the_parts_of_a_complex_array_are_views(session, text):
    session.check(text, z=np.arange(12, dtype=np.complex64).reshape(4, 3) * (1 + 2j))


def test_the_last_of_many_writes_wins(session):
    i = np.random.default_rng(1).integers(-50, 50, 200_000)
    session.check("y = zeros(50, complex); y[i] = arange(i.size) * (1 + 1j); y", i=i)


@pytest.mark.parametrize("dtype", DTYPES)
def test_each_dtype_is_gathered_and_scattered(session, dtype):
    for text in lines("""
        x[[2, 0], 1:], x[x > 0], flatnonzero(x)
        x[[2, 2], ::2] = x[:2, 1::2]; x[x == 1] = 0; x
        add.at(x, [2, 0, 2, -1], x[1]); add.at(x.T, ([1, 1], [0, 0]), x[0, 0]); x
    """):
        session.check(text, x=sample(dtype, (3, 4)))


def test_functions(session):
    check_lines(
        session,
        """
        take(x, i), take(x, i, 1), x.take(-1, axis=2), take(v, []), take(v, 3)
        take(v, [12, -13], mode="wrap"), take(v, [12, -13], mode="clip")
        take(v, [10])
        take(v, v)
        take(v, 0, 1)
        take_along_axis(x, argsort(-x, 1), 1), take_along_axis(x, i[:1, None], -1)
        take_along_axis(x, i[0], None)
        take_along_axis(x, i, 0)
        take_along_axis(v, v, 0)
        put_along_axis(x, i[:1, None], -1, 2); put_along_axis(x, i[0], [7, 8], None); x
        put(x.T, [1, -1, 1], [5, 6]); v.put([22], 3, mode="wrap"); x, v
        put(v, [10], 1); v
        putmask(x, m, [1, 2, 3, 4, 5, 6, 7]); copyto(v, -1, where=v > 6); x, v
        copyto(x, 1.5); x
        nonzero(m)
        where(m.T)
        nonzero(v[:0])
        nonzero(v[0])
        flatnonzero(v < 0), flatnonzero(ones(3)), argwhere(m), argwhere(v[1]), argwhere(v < 0)
        compress([0, 1, 1], x, 1), x.compress([True, False, True]), extract(m, x)
        compress([0, 0, 0, 1], x, 0)
        unravel_index([7, 59], x.shape)
        unravel_index([60], x.shape)
        x[ix_([0, 2], [True, False, True, False], [4])]
        add.at(v, [10], 1); v
        add.at(v, slice(2, 5), 1); add.at(v, v > 7, 1); add.at(v, 0, 2); add.at(v, [], 1); v
        """,
    )
