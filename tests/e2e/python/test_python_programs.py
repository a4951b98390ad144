"""The whole language through `evaluate`."""

import pickle

import numpy as np
import pytest
from harness import MIB, eventually
from numpy.testing import assert_allclose, assert_array_equal

import gpuferry

TEXT = "m = mean(x, axis=0); m, (x - m)[:, ::2].T @ w, argmax(x)"


@pytest.mark.parametrize("rows", [3, 200_000])
@pytest.mark.parametrize("resident", [False, True])
def test_several_results_from_arrays_of_any_size(client, rows, resident):
    random = np.random.default_rng(rows)
    x, w = random.random((6, rows)).T, random.random((rows, 2))
    m, product, where = client.evaluate(
        TEXT, x=client.transfer_to_device(x) if resident else x, w=w
    )
    assert isinstance(product, gpuferry.DeviceArray if resident else np.ndarray)
    assert_allclose(np.asarray(m), x.mean(0), strict=True)
    assert_allclose(product, (x - x.mean(0))[:, ::2].T @ w, atol=1e-7)
    assert (type(where), where) == (np.int64, x.argmax())


def test_a_large_result_comes_back_and_leaves_no_buffer(daemon, client):
    x = np.arange(1500.0)
    assert_array_equal(client.evaluate("x[:, None] - y", x=x, y=x), x[:, None] - x, strict=True)
    eventually(lambda: daemon.usage().memory_bytes == 0)


def test_complex_operands_and_scalars(client):
    a, b = np.eye(2) * 2, np.array([1.0, 3.0])
    got = client.evaluate("linalg.solve(a, b) + abs(fft.fft(b))", a=a, b=b)
    assert_allclose(got, [4.5, 3.5])
    for k in [1j, np.complex128(2j), np.complex64([1, 1j])]:
        x = np.float32([1, 2])
        assert_array_equal(client.evaluate("x * k", x=x, k=k), x * k, strict=True)


@pytest.mark.parametrize("size", [5, MIB])
def test_out_may_be_an_operand_and_no_other_operand_changes(client, size):
    x = np.arange(size, dtype=np.float64)
    on_gpu, expected = client.transfer_to_device(x), x[::-1].copy()
    assert client.evaluate("x[0] = 7; x[:2]", x=on_gpu).shape == (2,)
    assert client.evaluate("x[::-1]", x=x, out=x) is x
    assert client.evaluate("x[::-1]", x=on_gpu, out=on_gpu) is on_gpu
    assert_array_equal(x, expected)
    assert_array_equal(on_gpu, expected)
    with pytest.raises(ValueError, match="shapes differ"):
        client.evaluate("x[1:]", x=x, out=x)


@pytest.mark.parametrize(
    ("text", "numpys"),
    [
        ("x[[5]]", IndexError),
        ("sum(x, axis=3)", IndexError),
        ("linalg.inv(x * 0)", np.linalg.LinAlgError),
        ("x.reshape(3)", ValueError),
        ("x[0] & 1", TypeError),
    ],
)
def test_errors_are_numpys_too(client, text, numpys):
    with pytest.raises(numpys, match=r"^column \d+: ") as error:
        client.evaluate(text, x=np.ones((2, 2)))
    assert isinstance(pickle.loads(pickle.dumps(error.value)), gpuferry.InvalidArgumentError)


def test_each_item_of_a_map_can_have_a_whole_program(client):
    items = [{"x": np.arange(n)[::-1]} for n in (1, 4, 300_000)]
    for item, result in zip(items, client.map_arrays("sort(x)", items), strict=True):
        assert_array_equal(result, item["x"][::-1])


def test_the_plan(client):
    steps = client.explain("x - mean(x, axis=0)", x=np.ones((30, 20)))
    assert steps[0].description.startswith("loop 20 x 30: ")
    assert sum(step.moved_bytes for step in steps) == pytest.approx(3 * 4800, rel=0.1)
