"""Other people's code, unmodified, on our arrays."""

import numpy as np
import pytest
import scipy.fft
import scipy.special
import scipy.stats
import sklearn
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.preprocessing import StandardScaler

import gpuferry.numpy as xp

pytestmark = [
    pytest.mark.usefixtures("shared_device"),
    pytest.mark.filterwarnings("error::gpuferry.numpy.FallbackWarning"),
]

RNG = np.random.default_rng(2)
X = RNG.normal(size=(300, 8)) * np.arange(1, 9) + 1
Y = (X[:, :3] / [1, 2, 3] + RNG.normal(size=(300, 3))).argmax(1)


def assert_close(ours, theirs, tolerance=1e-6):
    assert isinstance(ours, xp.ndarray)
    assert ours.dtype == theirs.dtype
    np.testing.assert_allclose(np.asarray(ours), theirs, tolerance, tolerance)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-5), (np.float32, 5e-3)])
@pytest.mark.parametrize(
    ("estimator", "method", "attribute"),
    [
        (PCA(3, svd_solver="full"), "transform", "components_"),
        (PCA(3), "transform", "explained_variance_"),
        (Ridge(solver="svd"), "predict", "coef_"),
        (LogisticRegression(tol=1e-8, max_iter=1000), "predict_proba", "coef_"),
        (LinearDiscriminantAnalysis(), "predict_proba", "coef_"),
        (StandardScaler(), "transform", "scale_"),
    ],
    ids=str,
)
def test_an_estimator_agrees_with_numpy(estimator, method, attribute, dtype, tolerance):
    x = X.astype(dtype)
    with sklearn.config_context(array_api_dispatch=True):
        theirs = clone(estimator).fit(x, Y)
        ours = clone(estimator).fit(xp.asarray(x), xp.asarray(Y))
        assert_close(getattr(ours, attribute), getattr(theirs, attribute), tolerance)
        assert_close(getattr(ours, method)(xp.asarray(x)), getattr(theirs, method)(x), tolerance)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: scipy.stats.zscore(x, axis=0),
        lambda x: scipy.stats.skew(x),
        lambda x: scipy.special.softmax(x, axis=1),
        lambda x: scipy.special.logsumexp(x, axis=1),
        lambda x: scipy.special.erf(x),
        lambda x: scipy.fft.fft(x),
        lambda x: scipy.fft.irfft(scipy.fft.rfft(x, axis=0), axis=0),
        lambda x: scipy.fft.fftshift(scipy.fft.fftn(x)),
    ],
)
def test_scipy_agrees_with_numpy(call):
    assert_close(call(xp.asarray(X)), call(X))
