"""Holds every function to NumPy's values, types and errors."""

import ast
import itertools
import re
import warnings

import calls
import numpy as np
import pytest

import gpuferry.numpy as xp
from gpuferry.numpy._core.registry import FUNCTIONS

pytestmark = pytest.mark.usefixtures("shared_device")

CHAPTERS = ["OPERATORS", "INDEXING", "METHODS", "ELEMENTWISE", "CREATION", "SHAPING"]
CHAPTERS += ["STATISTICS", "LINEAR_ALGEBRA"]
UFUNCS = sorted({f.__name__ for f in FUNCTIONS.values() if isinstance(f, xp.ufunc)})
DTYPES = ["?", "i1", "u1", "i4", "u8", "f2", "f4", "f8", "c8"]


@pytest.fixture(autouse=True)
def _nothing_runs_locally():
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("error", xp.FallbackWarning)
        yield


def expressions(text):
    for line in text.strip().splitlines():
        tree = ast.parse(line, mode="eval").body
        yield from map(ast.unparse, tree.elts if isinstance(tree, ast.Tuple) else [tree])


def scope(namespace):
    return {"np": namespace} | {k: namespace.asarray(x) for k, x in calls.operands().items()}


def assert_same(ours, theirs):
    if isinstance(theirs, list | tuple):
        assert type(ours) is type(theirs)
        for one, other in zip(ours, theirs, strict=True):
            assert_same(one, other)
    elif isinstance(ours, xp.ndarray) or isinstance(theirs, np.ndarray):
        assert isinstance(ours, xp.ndarray)
        assert xp.isscalar(ours) == np.isscalar(theirs)
        theirs = np.asarray(theirs)
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        if theirs.dtype.kind in "fc":
            tolerance = max(30 * float(np.finfo(theirs.dtype).eps), 1e-6)
            np.testing.assert_allclose(np.asarray(ours), theirs, tolerance, tolerance)
        else:
            np.testing.assert_array_equal(np.asarray(ours), theirs)
    else:
        assert type(ours) is type(theirs)
        assert ours == theirs


@pytest.fixture(scope="module")
def scopes(shared_device):
    return scope(xp), scope(np)


@pytest.mark.parametrize(
    "call", [call for chapter in CHAPTERS for call in expressions(getattr(calls, chapter))]
)
def test_a_call_gives_what_numpy_gives(call, scopes):
    assert_same(*(eval(call, names) for names in scopes))


@pytest.mark.parametrize("program", calls.WRITES.strip().splitlines())
def test_writes_show_where_they_do_in_numpy(program):
    statements, _, result = program.rpartition("; ")
    both = scope(xp), scope(np)
    for names in both:
        exec(statements, names)
    assert_same(*(eval(result, names) for names in both))


@pytest.mark.parametrize("call", re.split(r"; |\n", calls.MISTAKES.strip()))
def test_a_mistake_raises_numpys_exception_at_once(call, scopes):
    with pytest.raises(Exception) as theirs:  # noqa: PT011
        eval(call, scopes[1])
    public = next(x for x in theirs.type.__mro__ if not x.__name__.startswith(("_", "UFunc")))
    with pytest.raises(public):
        eval(call, scopes[0])


@pytest.mark.parametrize("name", UFUNCS)
def test_a_ufunc_types_and_computes_as_numpys(name):
    ours, theirs = getattr(xp, name), getattr(np, name)
    values = np.random.default_rng(5).uniform(0.1, 2.9, (2, 6))
    ours_all, theirs_all = [], []
    for dtypes in itertools.product(DTYPES, repeat=theirs.nin):
        rows = zip(values, dtypes, strict=False)
        operands = [(row + (dtype[0] in "iu")).astype(dtype) for row, dtype in rows]
        try:
            theirs_all.append(theirs(*operands))
        except TypeError:
            with pytest.raises(TypeError):
                ours(*operands)
        else:
            ours_all.append(ours(*operands))
    assert_same(ours_all, theirs_all)


def test_every_function_is_tested():
    text = "".join(getattr(calls, name) for name in [*CHAPTERS, "WRITES"])
    tested = set(re.findall(r"np\.([\w.]+)", text))
    untested = {k for k, f in FUNCTIONS.items() if not isinstance(f, xp.ufunc)} - tested
    assert not untested


def test_errors_show_the_true_shapes_and_numbers():
    with pytest.raises(ValueError, match=r"size 70 is different from 500"):
        xp.ones((1000, 500)) @ xp.ones((70, 2))
    with pytest.raises(OverflowError, match="300"):
        xp.ones(3, np.uint8) + 300
