"""Generators: their stream, their distributions, and NumPy's shapes, dtypes and errors."""

import math

import numpy as np
import pytest
from samples import lines
from session import with_numpy

COUNT = 100_000
RAW = "integers(0, 2 ** 64, {}, dtype=uint64)"

LIKE_NUMPY = """
    random()
    random((2, 3), float32)
    random(0)
    random(3, dtype=int32)
    random(-1)
    standard_normal(size=[2, 1], dtype=float32)
    standard_exponential(3, float32)
    uniform()
    uniform([1, 2], [[3], [4]])
    uniform([1, 2], 5, size=3)
    uniform(2, 1)
    normal(float32(1), ones(3, float32), (2, 3))
    normal(0, -1)
    normal(0, [1, -1])
    exponential([1, 2])
    exponential(-1, 3)
    integers(5)
    integers(-128, 128, 4, int8)
    integers(0, 129, 4, int8)
    integers(2, size=3, dtype=bool)
    integers(3, 3)
    integers(3, 3, endpoint=True)
    integers([1, 2], [[5], [9]], dtype=uint8)
    integers([1, 9], 5)
    integers(5, dtype=float32)
    permutation(0)
    permutation(ones((2, 3), float16), axis=1)
    choice(5)
    choice([1.5, 2.5], (2, 3))
    choice(ones((4, 2)), 3, replace=False)
    choice(ones((4, 2)), (3, 5), axis=1)
    choice(0, 0)
    choice(0)
    choice(3, 4, False)
    choice(2, p=[0.5, 0.6])
    choice(2, p=[1.5, -0.5])
    choice(2, p=[1])
    choice(3, 2, False, [1, 0, 0])
"""


def philox(key, counter):
    """Philox4x32-10, as Salmon and others published it."""
    c, k = [counter % 2**32, counter >> 32, 0, 0], [key % 2**32, key >> 32]
    for _ in range(10):
        a, b = 0xD2511F53 * c[0], 0xCD9E8D57 * c[2]
        c = [b >> 32 ^ c[1] ^ k[0], b % 2**32, a >> 32 ^ c[3] ^ k[1], a % 2**32]
        k = [(k[0] + 0x9E3779B9) % 2**32, (k[1] + 0xBB67AE85) % 2**32]
    return c[0] | c[1] << 32


def draw(session, call, seed=7):
    return session.evaluate(f"random.default_rng({seed}).{call}")


def test_the_stream_is_philox(session):
    # Random123's known answer for a key and a counter of zeros starts 6627e8d5 e169c58d.
    assert draw(session, RAW.format(None), seed=0) == philox(0, 0) == 0xE169C58D_6627E8D5
    key = 0xFEDCBA98_76543210
    assert draw(session, RAW.format(9), key).tolist() == [philox(key, i) for i in range(9)]
    assert draw(session, "random(3)").tolist() == [(philox(7, i) >> 11) / 2**53 for i in range(3)]
    singles = [(philox(7, i) >> 40) / 2**24 for i in range(3)]
    assert draw(session, "random(3, float32)").tolist() == singles


def test_draws_continue_the_stream(session):
    session.run("rng = random.default_rng(7); same = random.default_rng(rng); rng.random(2 ** 33)")
    assert session.evaluate("same." + RAW.format(None)) == philox(7, 2**33)
    assert session.evaluate("rng." + RAW.format(None)) == philox(7, 2**33 + 1)


def test_seeds(session):
    seeds = ["", "", 1, 2, [1, 2], [2, 1]]
    assert len({float(draw(session, "random()", seed)) for seed in seeds}) == len(seeds)
    assert draw(session, "random()", [1, 2]) == draw(session, "random()", (1, 2))
    session.check("random.default_rng(-1)")
    session.check("random.default_rng(1.5)")


@pytest.mark.parametrize("call", lines(LIKE_NUMPY))
def test_shapes_dtypes_and_errors_are_numpys(session, call):
    session.check(f"x = asarray(random.default_rng(1).{call}); where(x == x, zeros_like(x), x)")


def normal_cdf(x):
    return (1 + np.vectorize(math.erf)(x / 2**0.5)) / 2


@pytest.mark.parametrize(
    ("call", "cdf"),
    [
        ("random({})", lambda x: x),
        ("random({}, float32)", lambda x: x),
        ("uniform(-2, 6, {})", lambda x: (x + 2) / 8),
        ("standard_normal({})", normal_cdf),
        ("standard_normal({}, float32)", normal_cdf),
        ("normal(3, 2, {})", lambda x: normal_cdf((x - 3) / 2)),
        ("exponential(2, {})", lambda x: 1 - np.exp(-x / 2)),
        ("standard_exponential({}, float32)", lambda x: 1 - np.exp(-x)),
        ("integers(-2 ** 63, 2 ** 62, {})", lambda x: (x + 2**63) / (3 * 2**62)),
        ("permutation({})", lambda x: x / COUNT),
    ],
)
def test_distributions(session, call, cdf):
    x = draw(session, call.format(COUNT)).astype("float64")
    distance = np.abs(cdf(np.sort(x)) - np.arange(COUNT) / COUNT).max()
    assert distance < 2 / COUNT**0.5  # Kolmogorov and Smirnov's test, at 0.1%
    assert abs(np.corrcoef(x[1:], x[:-1])[0, 1]) < 4 / COUNT**0.5


@pytest.mark.parametrize(
    ("call", "shares"),
    [
        ("integers(3, size={})", [1 / 3] * 3),
        ("integers(1, 2, {}, uint8, True)", [0, 0.5, 0.5]),
        ("integers([1], [3], {})", [0, 0.5, 0.5]),
        ("integers(3 * 2 ** 61, size={}) % 3", [1 / 3] * 3),
        ("choice([2, 0], {})", [0.5, 0, 0.5]),
        ("choice(4, {}, p=[0, 0.25, 0.75, 0])", [0, 0.25, 0.75]),
    ],
)
def test_frequencies(session, call, shares):
    counts = np.bincount(draw(session, call.format(COUNT)))
    np.testing.assert_allclose(counts / COUNT, shares, rtol=0.03)


def test_sampling_without_replacement(session):
    assert sorted(draw(session, "permutation(50)")) == list(range(50))
    assert len(set(draw(session, "choice(50, 40, replace=False)"))) == 40
    assert sorted(draw(session, "choice(4, 2, False, [0, 0.999, 0, 0.001])")) == [1, 3]
    rows = session.evaluate("x = arange(40).reshape(20, 2); random.default_rng(1).shuffle(x); x")
    assert (
        sorted(rows.tolist()) == with_numpy("arange(40).reshape(20, 2)").tolist() != rows.tolist()
    )


def test_draws_fuse_with_their_use(session):
    text = "y = sum(random.default_rng(1).standard_normal(4096, float32) ** 2)"
    assert len(session.explain(text)) == 1
