"""Seeded operands, and comparisons whose tolerance follows the dtype and the size of the values."""

import numpy as np
from session import with_numpy

INEXACT = ["float32", "float64", "complex64", "complex128"]


def normal(shape, dtype="float64", seed=0):
    rng = np.random.default_rng([seed, *shape])
    values = rng.standard_normal(shape)
    if np.dtype(dtype).kind == "c":
        values = values + 1j * rng.standard_normal(shape)
    return np.asarray(values).astype(dtype)


def assert_close(got, expected, context="", ulps=200):
    """Within `ulps` of the largest finite element."""
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape), context
    if got.dtype.kind not in "fc":
        np.testing.assert_array_equal(got, expected, context)
        return
    largest = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
    tolerance = (4 if got.dtype == np.float16 else ulps) * float(np.finfo(got.dtype).eps)
    np.testing.assert_allclose(got, expected, 0, tolerance * largest, err_msg=context)


def check_close(session, text, ulps=200, **operands):
    got, expected = session.evaluate(text, **operands), with_numpy(text, **operands)
    assert isinstance(got, tuple) == isinstance(expected, tuple), text
    pairs = zip(got, expected, strict=True) if isinstance(got, tuple) else [(got, expected)]
    shapes = {name: np.shape(value) for name, value in operands.items()}
    for ours, theirs in pairs:
        assert_close(ours, theirs, f"{text} for {shapes}", ulps)
