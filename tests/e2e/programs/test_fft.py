import numpy as np
import pytest
from numerics import assert_close, check_close, normal
from session import ArraySession, ProgramError, with_numpy

PRECISIONS = pytest.mark.parametrize(
    ("real", "complex_"), [("float32", "complex64"), ("float64", "complex128")]
)


@PRECISIONS
def test_many_lengths(session, real, complex_):
    """More than the daemon keeps plans for. The spectra given to irfft are not Hermitian."""
    for n in [*range(1, 34), 97, 127, 131, 360, 1000, 1024, 4099, 1 << 16, 65537]:
        x, z = normal((3, n), real), normal((3, n), complex_)
        text = "fft.fft(z), fft.ifft(z), fft.rfft(x), fft.irfft(z, n)"
        check_close(session, text, x=x, z=z, n=n)


@PRECISIONS
@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"])
def test_one_axis(session, name, real, complex_):
    x = normal((4, 6, 7), real if name in ["rfft", "ihfft"] else complex_)
    for options in [
        *["", "axis=0", "axis=-2", "n=1", "n=2", "n=5, axis=1", "12, 0", "n=21"],
        *["norm='ortho'", "n=8, norm='forward'", "norm='backward'", "norm=None"],
    ]:
        check_close(session, f"fft.{name}(x, {options})", x=x)
    check_close(session, f"fft.{name}(x[:0]), fft.{name}(x.real)", x=x)


@PRECISIONS
@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft"])
def test_several_axes(session, name, real, complex_):
    x = normal((3, 4, 5, 6), real if name == "rfft" else complex_)
    for call in [
        *["2(x)", "2(x, (7, 3))", "2(x, axes=(2, 0), norm='ortho')", "n(x)", "n(x[0])"],
        *["n(x, axes=(1,))", "n(x, s=(2, 9, 4), axes=(3, 0, 1), norm='forward')"],
        *["n(x, s=(-1, 1), axes=(0, 1))", "n(x, s=(1, 1, 5), axes=(0, 1, 2))"],
        *["n(x, axes=(1, 2, 1))", "n(x, s=(3, 8), axes=(2, 2))", "2(x[:0])"],
    ]:
        check_close(session, f"fft.{name}{call}", x=x)


@PRECISIONS
def test_any_view_and_alignment_and_the_input_stays(session, real, complex_):
    x, z = normal((9, 65), real), normal((9, 65), complex_)
    for view in ["[1]", "[1:]", "[0, 1:]", "[::2, ::-3]", ".T", "[:, 1]", "[None, 3:4]"]:
        text = f"fft.rfft(x{view}), fft.fft(z{view}), fft.irfft(z{view}), fft.irfftn(z), x, z"
        check_close(session, text, x=x, z=z)
        np.testing.assert_array_equal(session.evaluate("z"), z)
        np.testing.assert_array_equal(session.evaluate("x"), x)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16"])
def test_other_dtypes(session, dtype):
    x = (np.arange(12).reshape(3, 4) % 5).astype(dtype)
    check_close(session, "fft.fft(x), fft.rfft(x), fft.irfft(x, 4), fft.irfft2(x, (2, 4))", x=x)


def test_a_batch_that_is_cut_into_pieces(start, backend):
    """Each row is one impulse, of an odd length."""
    rows = 70_001 if backend == "cpu" else 40_000_001
    with ArraySession(start(backend=backend).stub) as session:
        session.run(f"x = (arange({rows})[:, None] % 7 == arange(7)).astype(float32)")
        session.run("z = fft.rfft(x)")
        assert session.evaluate("max(abs(z[7:] - z[:-7])) + max(abs(fft.irfft(z, 7) - x))") < 1e-5
        assert_close(session.evaluate("z[:7]"), np.fft.rfft(np.eye(7, dtype="float32")))


def test_nan_stays_in_its_row(session):
    x = normal((3, 12))
    x[1, 5] = np.nan
    z = session.evaluate("fft.fft(x)", x=x)
    assert np.isnan(z[1]).all()
    assert_close(z[::2], np.fft.fft(x[::2]))


def test_frequencies_and_shifts(session):
    for n in [1, 2, 7, 8]:
        session.check("fft.fftfreq(n), fft.fftfreq(n, 0.3), fft.rfftfreq(n, d=2)", n=n)
    assert session.evaluate("fft.fftfreq(4, dtype=float32)").dtype == np.float32
    x = np.arange(60).reshape(3, 4, 5)
    for axes in ["None", "0", "-1", "(0, 2)", "(2, 2)"]:
        session.check(f"fft.fftshift(x, {axes}), fft.ifftshift(x, axes={axes})", x=x)
    session.check("fft.fftshift(x[:0]), fft.ifftshift(x[:1])", x=x)


@pytest.mark.parametrize(
    "text",
    [
        "fft.fft(x, 0)",
        "fft.fft(x, -1)",
        "fft.fft(x[:, :0])",
        "fft.irfft(x[:, :1])",
        "fft.fft(x, 4, 2)",
        "fft.fft(x, norm='other')",
        "fft.fft(x, 2.5)",
        "fft.rfft(x * 1j)",
        "fft.fftn(x, s=(2, 2), axes=(0,))",
        "fft.fftn(x, s=(2,), axes=(2,))",
        "fft.rfftn(x, axes=())",
        "fft.fftfreq(-1)",
    ],
)
def test_errors(session, text):
    x = normal((3, 4))
    with pytest.raises((ValueError, TypeError, IndexError)):
        with_numpy(text, x=x)
    session.check(text, x=x)


def test_a_length_past_the_limit_is_refused(session):
    with pytest.raises(ProgramError, match=f"1 to {2**30} points"):
        session.evaluate("fft.fft(ones(4), 2**32 + 4)")
