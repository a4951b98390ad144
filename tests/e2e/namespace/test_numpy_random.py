import pickle

import numpy as np
import pytest
import scipy.stats

import gpuferry.numpy as xp

pytestmark = pytest.mark.usefixtures("shared_device")


@pytest.mark.parametrize(
    "call",
    [
        "random(N)",
        "random(N, np.float32)",
        "standard_normal((N // 2, 2), dtype='f4')",
        "standard_exponential(N)",
        "uniform(-2, 3, N)",
        "normal([0, 5], 2, (N // 2, 2))",
        "normal(np.zeros(N))",
        "exponential(3, N)",
        "lognormal(0, 0.5, N)",
        "integers(7, size=N)",
        "integers(-3, 3, N, np.int8, endpoint=True)",
        "choice(5, N, p=[0.5, 0.1, 0.1, 0.1, 0.2])",
        "choice(np.arange(N * 2.0), N, replace=False)",
        "choice([[1, 2], [3, 4]], N // 2)",
        "permutation(N)",
        "multivariate_normal([1, 2], [[2, 1], [1, 3]], N // 2)",
    ],
)
def test_a_distribution_is_numpys(call):
    ours, theirs = (
        eval("rng." + call, {"rng": module.random.default_rng(3), "np": module, "N": 20_000})
        for module in (xp, np)
    )
    assert isinstance(ours, xp.ndarray)
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    assert scipy.stats.ks_2samp(np.asarray(ours).ravel(), theirs.ravel()).pvalue > 1e-4


def test_a_seed_repeats_and_calls_differ():
    rng = xp.random.default_rng(7)
    first, twin = rng.random(5).tolist(), pickle.loads(pickle.dumps(rng))
    assert rng.random(5).tolist() == twin.random(5).tolist() != first
    assert xp.random.default_rng(7).random(5).tolist() == first
    assert len({tuple(one.random(2).tolist()) for one in rng.spawn(3)}) == 3
    assert xp.random.default_rng().random() != xp.random.default_rng().random()


def test_single_numbers_have_numpys_types():
    for call in ("random()", "normal(1, 2)", "integers(5)"):
        ours, theirs = (eval(f"{name}.random.default_rng(1).{call}") for name in ("xp", "np"))
        assert type(ours) is type(theirs)
    assert len({xp.random.rand() for _ in range(600)}) == 600


def test_the_older_functions():
    draws = []
    for _ in range(2):
        xp.random.seed(4)
        rows = xp.arange(20).reshape(10, 2)
        xp.random.shuffle(rows)
        arrays = [xp.random.rand(2, 3), xp.random.randn(4), xp.random.randint(0, 9, 5), rows]
        draws.append([x.tolist() for x in arrays])
    assert draws[0] == draws[1]
    assert sorted(draws[0][3]) == np.arange(20).reshape(10, 2).tolist() != draws[0][3]
    assert xp.random.RandomState(1).uniform(size=3).shape == (3,)


@pytest.mark.parametrize(
    "call",
    ["normal(0, -1, 3)", "integers(3, 3, 2)", "choice(3, 4, False)", "normal([1, 2], size=3)"],
)
def test_a_mistake_is_raised_at_once(call):
    with pytest.raises(ValueError):  # noqa: PT011
        eval("xp.random.default_rng(1)." + call)


def test_other_distributions_are_numpys_own():
    with pytest.warns(xp.FallbackWarning, match="poisson"):
        counts = xp.random.default_rng(1).poisson(4, 10_000)
    assert abs(float(counts.mean()) - 4) < 0.1


def test_a_state_can_be_restored_twice():
    xp.random.rand()
    state, drawn = xp.random.get_state(), []
    for _ in range(2):
        xp.random.set_state(state)
        drawn.append(xp.random.rand())
    assert drawn[0] == drawn[1]


def test_single_numbers_follow_a_parameter_that_changes():
    rng, mean = xp.random.default_rng(1), xp.array(0.0)
    assert abs(rng.normal(mean)) < 10
    mean += 1000
    assert rng.normal(mean) > 990
