"""Arrays on which NumPy's functions are compared."""

import numpy as np

INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
INEXACT = ["float16", "float32", "float64", "complex64", "complex128"]
DTYPES = ["bool", *INTEGERS, *INEXACT]
EDGE_SHAPES = [(), (1,), (7,), (0,), (1, 1), (4, 5), (0, 3), (3, 0), (2, 1, 3), (2, 0, 3)]


def sample(dtype, shape, nans=False):
    """Small whole numbers with many ties, so that sums are exact in any order."""
    rng = np.random.default_rng(len(shape))
    kind = np.dtype(dtype).kind
    values = rng.integers(0 if kind in "bu" else -3, 2 if kind == "b" else 4, (2, *shape))
    x = np.zeros(shape, dtype)
    for part, numbers in zip([x.real, x.imag][: 1 + (kind == "c")], values, strict=False):
        part[...] = np.where(rng.random(shape) < 0.2, np.nan, numbers) if nans else numbers
    return x


def samples(nans=True):
    """Every dtype with three axes, and every edge shape."""
    yield from (sample(dtype, (3, 4, 2)) for dtype in DTYPES)
    yield from (sample(dtype, shape) for shape in EDGE_SHAPES for dtype in ("int16", "float32"))
    if nans:
        yield from (sample(dtype, (3, 4, 2), nans=True) for dtype in INEXACT)


def lines(table):
    return [line.strip() for line in table.strip().splitlines()]


def check_each(session, text, arrays, close=False):
    for x in arrays:
        eps = np.finfo(x.dtype if x.dtype.kind in "fc" else "float64").eps
        tolerance = 8 * float(eps) if close else 0
        try:
            session.check(text, x=x, rtol=tolerance, atol=tolerance)
        except BaseException as error:
            error.add_note(f"with x of {x.dtype} {x.shape}")
            raise
