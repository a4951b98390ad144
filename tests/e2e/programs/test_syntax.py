"""Statements, Python's objects, errors and limits."""

import numpy as np
import pytest
from samples import lines
from session import ProgramError

X = np.arange(12, dtype=np.float32).reshape(3, 4)


def error_of(call, text, **operands):
    with pytest.raises(ProgramError) as caught:
        call(text, **operands)
    return caught.value


def test_statements_and_objects_are_pythons(session):
    for text in lines("""
        a, b = x[0], x[1]; a, b = b, a + b; a, b
        (a, [b, c]), d = (1, x[:2]), 2.5; a + b * c - d
        a = b = x + 1; a += 1; b
        a, = x[:1]; a,
        a, b = x; a
        a, b = 1; a
        x[0], x[1] = x[1], x[0]; x
        y = x; del x, y; x
        x.shape, x.ndim, x.size, x.itemsize, x.nbytes, len(x), x.dtype.itemsize
        zeros(x.shape[::-1] + (1,) * 2, dtype=x.dtype)
        x.shape == (3, 4), x.shape != [3, 4], x.dtype == float32, x.dtype == "int8"
        x.shape[2]
        x.shape[0.5]
        x.shape + 1
        t = (1, 2); t[0] = 3; t
        len(x[0, 0])
        x.T.reshape(-1, 3).sum(0).clip(max=20).astype("int16")
        np.linalg.matrix_transpose(x)[np.newaxis, ..., None]
        x.astype(int), x.astype(float), x.astype(complex), x.astype(bool), x.astype(np.uint8)
        x * float(x[0, 1]) + int(x[1, 1] / 2) + x[2, 2].item(), x * int(-2.7), x * float("-inf")
        x * complex(1, 2), x * (2 - 1.5j), (1 + 2j).imag * x, 1e1J
        int(nan)
        int(inf)
        float(x)
        float(1j)
        x[slice(1, None), slice(2)], x[tuple([1, 2])], x[list((1, 2))], divmod(x, 5)[1]
        x + [1, 2, 3, 4], (1, 2, 3) @ x, [x[0], [1, 2, 3, 4.5]], [[], []], [True, 2], [2**63]
        x + [[1], [2, 3]]
        x + [1, 2]
        x @ x.T + 1, -x ** 2 // 3 % 5 * 2
        unique_counts(x // 5).counts
        x.nothing
        x.nothing()
        nothing(x)
        sum(x, nothing=1)
        sum(x, 0, axis=0)
        sum(axis=0)
    """):
        session.check(text, x=X)


def test_a_dtype_has_all_of_numpys_spellings(session):
    aliases = [name for name, kind in np.sctypeDict.items() if vars(np).get(name) is kind]
    spellings = [
        *[f"np.{name}" for name in aliases],
        *map(repr, [*aliases, *"?bBhHiIlLqQnNpPefdFD", "f4", "<f8", "|u1", "=i2", "c16"]),
    ]
    for spelling in spellings:
        dtype = np.dtype(eval(spelling))
        if dtype.kind in "biufc" and dtype.char not in "gG":
            session.check(
                f"x.astype({spelling}), x.dtype == {spelling}, {spelling} == x.dtype", x=X
            )
    session.check("np.single(x[0]), np.half(2)", x=X)
    assert "little-endian" in str(error_of(session.evaluate, "x.astype('>f4')", x=X))
    assert "no operand" in str(error_of(session.evaluate, "x * half", x=X))


def test_augmented_assignment(session):
    operands = {"i": np.arange(1, 7, dtype=np.int16), "x": X, "u": np.uint8([1, 2])}
    for operator in ["+", "-", "*", "/", "//", "%", "**", "&", "|", "^", "<<", ">>"]:
        for target, value in [("i", "2"), ("i", "int64(3)"), ("i", "2.0"), ("i[::2]", "i[:3]")]:
            session.check(f"j = i; {target} {operator}= {value}; j", **operands)
    for text in lines("""
        y = x; x += float64(x) / 3; y
        x @= x.T @ x; x
        y = x[:, :3]; y += y.T; x
        x += x[None]; x
        x[0] += x; x
        u += i[:2]; u
        u += 300; u
        i += u[0]; i
        x += 1j; x
        k = 1; j = k; k += 0.5; k, j
        s = i[3]; t = s; s += 0.5; s, t, i
        s = i.sum(); t = s; s *= 2; s, t
        s = i[3]; t = s[None]; t += 1; a = asarray(s); a += 1; s
        s = i[3, ...]; s += 1; i
        z = zeros(()); t = z; z += 1; t
        i[0] += 1.5; i
        t = (1,); t += (2,); t
    """):
        session.check(text, **operands)
    with pytest.raises(ProgramError, match="a list cannot be changed"):
        session.run("t = [1]; u = t; t += [2]")


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("a = 1\nb = 2  # two; b = 3\n\n# nothing\na + b\n", 3),
        ("a = 1;\r\nb = 2\r\n-a", -1),
        ("\n    a = 1\n    b = [2]\n    (a + b[0]) * 2\n    ", 6),
        ("a = (1 +\n2)\na * \\\n3", 9),
        ("a = [5][0]\n    - 2\na", 3),
        ("a = [5][0] -\n    2\na", 3),
        # A text of operators, element-wise functions and semicolons is read as one line.
        ("5\n-2", 3),
        ("a\n=\n5\n- 2;\nb = abs\n(a)\n;np\n.square(b,\n)\n+ 1", 10),
        ("del = 1; None = 2; sum = 3; fft = 4; np = 5; del + None + sum + fft.sum() + np", 15),
    ],
)
def test_line_breaks_and_names(session, text, value):
    assert session.evaluate(text) == value


@pytest.mark.parametrize(
    "bad",
    [
        *("a = 1 +", "a = (1", "a = [1,\n  2 $\n]", "a = 'b", "a = 1)", "a = f(k=1, 2)", "a += *"),
        *("a = x[]", "a = x[1:2:3:4]", "a = x.", "a = 1 < 2 < 3", "a = 2x", "a = x if x else x"),
    ],
)
def test_a_syntax_error_fails_only_its_statement(session, bad):
    assert error_of(session.run, f"a = 0\n{bad}\nb = 2; c = b + 1", x=X).kind == "SYNTAX"
    assert session.evaluate("c") == 3
    error = error_of(session.evaluate, "a")
    assert (error.kind, error.statement) == ("SYNTAX", 2)


def test_errors_say_where(session):
    for text, kind, line, column, message in [
        ("λ = x\nλ + λ[0, 9]", "INDEX", 2, 6, "index 9 is out of bounds for axis 1 with size 4"),
        ("x + x.T", "VALUE", 1, 3, "(3, 4) and (4, 3)"),
        ("1; x.sum(2)", "AXIS", 1, 6, "axis 2 is out of bounds"),
        ("x + 1 = 2; x", "SYNTAX", 1, 3, "only a name or x[index]"),
        ("y = x", "SYNTAX", 1, 6, "and then the result"),
        ("for i in x: 1", "SYNTAX", 1, 5, "expected an operator"),
        ("del q; 1", "NAME", 1, 5, '"q"'),
    ]:
        error = error_of(session.evaluate, text, x=X)
        assert (error.kind, error.line, error.column) == (kind, line, column), text
        assert message in str(error)


@pytest.mark.parametrize(
    "write",
    ["x[0] = q", "x += q", "x[9] *= 2", "exp(q, out=x)", "put(x, 0, q)", "add.at(x, q, 1)"],
)
def test_a_failed_write_poisons_the_array_and_its_views(session, write):
    session.run("view = x[1]; before = x + 1", x=X)
    cause = str(error_of(session.run, write))
    assert str(error_of(session.evaluate, "view + 1")) == cause
    np.testing.assert_array_equal(session.evaluate("before"), X + 1)
    assert list(session.evaluate("x[...] = 7; view")) == 4 * [7]


def test_the_hosts_memory_is_bounded(session):
    for text, message in [
        ("t = 1;" + 40 * "t = (t, t);", "items of tuples and lists"),
        ("t = 1;" + 100 * "t = (t,);", "nest deeper than 64"),
        ("t = (1,) * 10**12", "items"),
        ("t = (1,) * 10**5; u = t; v = t", "all names together"),
        ("t = " + 5000 * "[", "nests deeper than 64"),
        ("t = " + 5000 * "-" + "1", "nests deeper than 64"),
        ("t = [" + 300_000 * "1," + "]", "pass data as an operand"),
        ("t = tuple(zeros(10**9))", "rows"),
        (65 * "t" + " = 1", "is no name"),
    ]:
        assert message in str(error_of(session.run, text))


def test_long_chains_need_no_deep_stack(session):
    assert session.evaluate("1" + 100_000 * "+1") == 100_001
    np.testing.assert_array_equal(session.evaluate("x" + 20_000 * ".T[:]", x=X), X)
    np.testing.assert_array_equal(session.evaluate("x" + 5000 * "+x", x=X), 5001 * X)
