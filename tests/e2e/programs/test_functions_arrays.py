"""Creation, dtypes and manipulation, against NumPy."""

import itertools

import numpy as np
import pytest
from samples import DTYPES, check_each, lines, sample, samples
from session import ProgramError

CREATION = """
    zeros(3), zeros(()), ones((2, 0)), zeros([2, 3], int), ones(shape=2, dtype='float16')
    empty((2, 3), int8).shape, empty_like([1.0, 2.0]).shape
    zeros(-1)
    zeros(1.5)
    full(3, 7), full((2, 2), 1.5), full(2, True), full(2, 1j), full((2, 2), [1, 2], float32)
    full(2, 2.7, int8), full(2, 2 ** 63), full((), nan)
    full(2, 300, int8)
    full(3, [1, 2])
    array([[1, 2], [3, 4.5]]), array([]), array(3, ndmin=2), asarray([True, 2]), asarray(1j)
    asarray([1, 2], copy=False)
    arange(5), arange(2, 9), arange(9, 2, -3), arange(5, 2), arange(stop=3), arange(0), arange(-3)
    arange(0, 1, 0.1), arange(1, 1.3, 0.1), arange(3.0), arange(0.1, 5, 0.7, dtype=float32)
    arange(-3, 3, 0.5, dtype=int), arange(0.5, 5, 1.5, dtype=int), arange(3, dtype=complex64)
    arange(250, 255, dtype=uint8), arange(5, 0, -2, dtype=uint8), arange(0, 9, 0.3, dtype=float16)
    arange(2 ** 62, 2 ** 62 + 3), arange(2 ** 64 - 3, 2 ** 64 - 1, dtype=uint64), arange(0, 1, inf)
    arange(int8(3)), arange(float32(3)), arange(2, dtype=bool), arange(array(3))
    arange(0, nan)
    arange(0, inf)
    arange(300, 305, dtype=int8)
    linspace(0, 1), linspace(2, -3, 7), linspace(0, 1, 1), linspace(0, 1, 0), linspace(1, 1, 3)
    linspace(0, 1, 7, endpoint=False), linspace(-5, 5, 8, dtype=int), linspace(0, 1j, 5)
    linspace(0.1, 7, 9, dtype=float32), linspace(float32(0.1), 7, 9), linspace(0, 1, 1, False)
    linspace([0, 1], [[2], [5]], 4), linspace([0, 1], 5, 3, axis=-1)
    linspace(0, 1, 5, retstep=True)
    linspace(0, 1, -1)
    eye(3), eye(2, 4, 1), eye(4, 2, k=-1, dtype=bool), eye(0), eye(2, k=9), identity(3, complex64)
    eye(-1)
    tri(3), tri(2, 4, 1, int8), tril(arange(3)), triu(arange(3), 1)
    meshgrid([1, 2, 3], [4.0, 5.0])
    meshgrid([1, 2, 3], [4, 5], [6], indexing='ij')
    meshgrid([1, 2, 3], [4, 5], sparse=True)
    meshgrid([1, 2], indexing='yx')
    diag([1, 2]), diag([1.5, 2], 2), diag([True], -1), diag([]), diag(eye(3, 4), 1)
    broadcast_shapes((2, 1), (3,), 1), broadcast_shapes()
    broadcast_shapes((2,), (3,))
    finfo(float32).eps, finfo(complex128).max, finfo(float16).min, finfo(float).smallest_normal
    iinfo(int8).min, iinfo(uint64).max, iinfo(int32).bits
    iinfo(float32)
    isdtype(int8, 'integral'), isdtype(bool, 'numeric'), isdtype(float32, ('bool', float32))
    zeros(1, result_type(float32, 1j)), zeros(1, result_type(int8, 1, ones(1, uint8)))
"""

OF_ANY_ARRAY = """
    zeros_like(x), ones_like(x), full_like(x, 1), ones_like(x, float16, shape=(2,))
    copy(x), x.copy(), array(x), asarray(x, complex128), ascontiguousarray(x.T)
    x.astype(bool), astype(x, complex64), x.astype('float64', copy=False)
    x.T, x.transpose(), transpose(x), ravel(x), x.T.ravel(), x.flatten(), x.ravel('F')
    x.mT, matrix_transpose(x)
    permute_dims(x, (2, 0, -2)), x.transpose(1, 0, 2), x.transpose((0, 2, 1))
    transpose(x, (0, 0, 1))
    swapaxes(x, 0, -1)
    moveaxis(x, 0, -1)
    moveaxis(x, (0, 1), (-1, 0))
    reshape(x, -1), x.reshape(1, -1), x.T.reshape((-1, 1)), reshape(x, x.shape[::-1], order='F')
    x.reshape(5, -1)
    x.T.reshape(-1, copy=False)
    expand_dims(x, 0), expand_dims(x, -1), expand_dims(x, (-1, 0))
    expand_dims(x, 3)
    squeeze(x), squeeze(x[None], 0), x[..., None].squeeze(axis=(-1,))
    squeeze(x, 1)
    flip(x), flip(x.T)
    flip(x, 1), flip(x, (0, -1))
    atleast_1d(x), atleast_2d(x)
    atleast_2d(x, 1)
    broadcast_to(x, (2, 3, 4, 2))
    broadcast_arrays(x, ones((2, 1, 1, 1)), 5)
    diagonal(x), x.diagonal(1), diagonal(x, -1, -1, 0), diagonal(x, 9)
    diag(x)
    tril(x), triu(x), tril(x, -1), triu(x, k=2)
    concat([x, flip(x)]), concatenate((x, x > 0, x), axis=-1), concat([x])
    concatenate([x, [1.5]], axis=None), append(x, 1), append(x, x)
    concatenate([x, x.T])
    append(x, x, 1)
    stack([x, x]), stack((x, flip(x), x), -1), stack([x], dtype=complex128)
    stack([x, x[None]])
    vstack([x, x]), hstack([x, x]), column_stack([x, x])
    unstack(x[None]) + unstack(stack([x, x], -1), axis=-1)
    a, b = split(atleast_1d(x), 2, axis=-1); a, b
    a, b, c, d = split(atleast_1d(x), [1, -1, 9]); a, b, c, d
    a, b, c = array_split(atleast_1d(x), 3, -1); a, b, c
    roll(x, 1), roll(x, -5), roll(x, (1, 2)), roll(x, 0)
    roll(x, 1, -1), roll(x, (1, -6), (0, -1)), roll(x, 2, (0, 0))
    tile(x, 2), tile(x, (2, 1)), tile(x, (2, 1, 0, 3)), tile(x, ())
    repeat(x, 2), x.repeat(3, 0), repeat(x, 0, axis=-1), repeat(x, [2])
    repeat(x, arange(x.size) % 3), repeat(x.ravel()[::-1], zeros(x.size, int))
    repeat(x, [2, 0, 1], axis=0)
    repeat(x, [2, -1, 1], axis=0)
"""

PADS = """
    pad(x, 1), pad(x, (0, 2)), pad(x, [[2]], constant_values=(1, 0)), pad(x, 0)
    pad(x, ((1, 0), (2, 3)), constant_values=((1, 2), (3, 0)))
    pad(x, (2, 9), 'edge'), pad(x, (9, 2), 'wrap')
    pad(x, 9, 'reflect'), pad(x, (11, 9), mode='symmetric')
    pad(x, -1)
    pad(x, 1.5)
    pad(x, (1, 2, 3))
    pad(x, 1, 'edge', constant_values=1)
"""

VIEWS = """
    x.T
    x.mT
    x.reshape(6, 4)
    x[:, ::2].reshape(-1)
    x.T.reshape(-1)
    reshape(x, -1, copy=True)
    x.ravel()
    x[0, :, 0].ravel()
    x.flatten()
    x.copy()
    array(x)
    asarray(x)
    asarray(x, copy=True)
    ascontiguousarray(x)
    ascontiguousarray(x.T)
    x.astype(x.dtype)
    x.astype(x.dtype, copy=False)
    flip(x, 1)
    moveaxis(x, 0, 2)
    swapaxes(x, 0, 1)
    squeeze(expand_dims(x, 1))
    atleast_2d(x[0, 0])
    unstack(x, axis=1)[2]
    split(x, 3)[1]
    concat([x])
    roll(x, 0)
    tile(x, 1)
    pad(x, 0)
    sum(x, ())
    sort(x[:1], 0)
    broadcast_to(x, x.shape)
    diagonal(x)
"""


@pytest.mark.parametrize("text", lines(CREATION))
def test_creation(session, text):
    session.check(text)


def test_logspace(session):
    text = "logspace(0, 3, 7), logspace(1, 2, 3, False, 2), logspace(0, 2, 3, base=[2, 3], axis=1)"
    session.check(text, rtol=1e-14)


@pytest.mark.parametrize("text", lines(OF_ANY_ARRAY))
def test_manipulation(session, text):
    check_each(session, text, samples(nans=False))


@pytest.mark.parametrize("text", lines(PADS))
def test_pad(session, text):
    shapes = [(1,), (4,), (3, 4), (1, 2), (0, 2)]
    check_each(session, text, [sample(d, s) for d in ("int8", "complex64") for s in shapes])


@pytest.mark.parametrize("view", lines(VIEWS))
def test_a_result_aliases_as_in_numpy(session, view):
    session.check(f"v = {view}; v.fill(9); x, v", x=sample("int32", (3, 4, 2)))


def test_promotion_and_casting_rules(session):
    for a, b in itertools.product(DTYPES, DTYPES):
        rules = ", ".join(f"can_cast({a}, {b}, '{rule}')" for rule in ("safe", "same_kind", "no"))
        session.check(f"zeros(1, result_type({a}, {b})), {rules}")


def test_creation_takes_no_memory_until_it_must(session):
    assert session.evaluate("arange(2 ** 40)[-1] + ones((2 ** 20, 2 ** 20))[5, 7]") == 2**40
    np.testing.assert_array_equal(session.evaluate("eye(2 ** 20)[-1, -2:]"), [0, 1])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("arange(0, 5, 0)", "must not be 0"),
        ("arange(2 ** 50)", "2\\*\\*42"),
        ("eye(2 ** 30)", "2\\*\\*42"),
        ("diag([1], 2 ** 62)", "2\\*\\*42"),
        ("tile([1, 2], 2 ** 62)", "2\\*\\*42"),
        ("tile([1, 2], -1)", "negative"),
        ("repeat([1, 2, 3, 4], [2 ** 62] * 4)", "2\\*\\*42"),
        ("pad([1], 2 ** 62)", "2\\*\\*42"),
        ("array(1, ndmin=2 ** 40)", "64 axes"),
        ("unstack(zeros(10 ** 9))", "4096 parts"),
        ("split(zeros(10 ** 9), 10 ** 9)", "4096 parts"),
        ("diff(zeros(10 ** 9), 10 ** 8)", "0 to 64"),
    ],
)
def test_limits_are_refused_by_name(session, text, cause):
    with pytest.raises(ProgramError, match=cause) as error:
        session.evaluate(text)
    assert error.value.kind == "VALUE"
