"""gpuferry.numpy beside NumPy itself, device arrays and Python's protocols."""

import copy
import pickle
import time
import warnings

import numpy as np
import pytest
from harness import MIB

import gpuferry
import gpuferry.numpy as xp
from gpuferry.numpy._core import fallback

pytestmark = pytest.mark.filterwarnings("error::gpuferry.numpy.FallbackWarning")

HOST = np.arange(6.0).reshape(2, 3)


@pytest.mark.parametrize(
    "call",
    [
        np.exp,
        lambda x: np.mean(x, axis=0),
        lambda x: HOST * x,
        lambda x: HOST.T @ x,
        lambda x: np.float32(2) ** x,
        lambda x: np.concatenate([HOST, x]),
        lambda x: np.where(HOST > 2, x, 0),
        lambda x: np.add.reduce(x, 1),
        lambda x: np.linalg.norm(x, axis=1),
        lambda x: np.fft.fft(x),
        lambda x: np.einsum("ij,kj", x, HOST),
        lambda x: np.zeros_like(x),
        lambda x: np.ones(2, like=x),
    ],
)
def test_numpys_own_functions_stay_on_the_gpu(device, call):
    result = call(xp.asarray(HOST))
    assert isinstance(result, xp.ndarray)
    np.testing.assert_allclose(np.asarray(result), call(HOST), atol=1e-12)


def test_an_ndarray_can_be_written_and_indexed_with_one(device):
    total, x = np.ones((2, 3)), xp.asarray(HOST)
    total += x
    np.sum(x, axis=0, out=total[1])
    assert total.tolist() == [[1, 2, 3], [3, 5, 7]]
    assert np.array(["a", "b", "c"])[x[0].argmax()] == "c"


def test_what_has_no_remote_form_warns_once_and_names_the_line(device, monkeypatch):
    monkeypatch.setattr(fallback, "_warned", set())
    x = xp.asarray(HOST)
    with warnings.catch_warnings(record=True) as seen:
        warnings.resetwarnings()
        warnings.simplefilter("always")
        for _ in range(3):
            results = [np.unwrap(x), xp.unwrap(x), xp.pad(x, 1, "mean"), np.ldexp(x, 2)]
        xp.place(x, x > 3, [9])
        words = xp.array(["a", "b"])
    names = [str(warning.message).split()[0] for warning in seen]
    assert names == ["numpy.unwrap", "numpy.pad", "numpy.ldexp", "numpy.place"]
    assert {warning.filename for warning in seen} == {__file__}
    assert all(isinstance(result, xp.ndarray) for result in results)
    np.testing.assert_array_equal(results[2], np.pad(HOST, 1, "mean"))
    assert x.tolist() == [[0, 1, 2], [3, 9, 9]]
    assert isinstance(words, np.ndarray)


@pytest.mark.parametrize(
    "call",
    [
        lambda np, x: x != None,  # noqa: E711
        lambda np, x: np.vectorize(max)(x, 2),
        lambda np, x: np.gcd.reduce(x.astype(int), 1),
        lambda np, x: np.matmul(x, x.T, dtype=complex),
        lambda np, x: np.logspace(0, 1, 2, base=[2, 3]),
        lambda np, x: np.r_["c", x[0], x[1]],
        lambda np, x: np.nanpercentile(x[:0], [25, 75]),
        lambda np, x: np.nan_to_num(x + np.nan * 1j, nan=x),
        lambda np, x: (np.divmod(x + 7, 4, out=(x[::-1], None)), x)[1],
        lambda np, x: np.modf(x / 4, dtype=float)[0],
    ],
)
def test_a_fallback_gives_numpys_result_and_can_be_forbidden_at_any_time(device, call):
    with warnings.catch_warnings(action="ignore"):
        np.testing.assert_array_equal(np.asarray(call(xp, xp.asarray(HOST))), call(np, HOST))
    with pytest.raises(xp.FallbackWarning):
        call(xp, xp.asarray(HOST))


def test_a_write_that_would_be_lost_is_refused(device):
    warnings.simplefilter("ignore")
    x = xp.asarray(HOST)
    with pytest.raises(ValueError, match="read-only"):
        x.view(np.int64)[0] = 0
    with pytest.raises(ValueError, match="read-only"):
        xp.nditer(x, op_flags=["readwrite"])


def test_a_shape_can_be_assigned(device):
    x = xp.arange(6.0)
    view = x[:2]
    x.shape = (2, -1)
    view += 10
    assert x.tolist() == [[10, 11, 2], [3, 4, 5]]


def test_a_long_list_of_elements_becomes_an_array(device):
    items, count = list(xp.arange(120_000)), xp.zeros(1)
    count += 1
    assert int(xp.array(items).sum()) == sum(range(120_000))
    count += 1
    with pytest.raises(ValueError, match="longer than"):
        np.asarray(xp.stack(items))
    assert count.tolist() == [2]


def test_files_are_saved_and_loaded(device):
    xp.save("x.npy", xp.asarray(HOST) * 2)
    np.savetxt("x.txt", xp.load("x.npy"))
    assert isinstance(xp.loadtxt("x.txt"), xp.ndarray)
    assert xp.loadtxt("x.txt").tolist() == (HOST * 2).tolist()


def test_pickling_copying_and_dlpack(device):
    x = xp.asarray(HOST)
    copies = [pickle.loads(pickle.dumps(x)), copy.copy(x), copy.deepcopy([x])[0], np.from_dlpack(x)]
    x[...] = 0
    assert [one.tolist() for one in copies] == [HOST.tolist()] * 4
    assert xp.isscalar(pickle.loads(pickle.dumps(x.sum())))
    for function in (xp.exp, xp.sum, xp.linalg.norm):
        assert float(pickle.loads(pickle.dumps(function))(x[0, 0])) in (0, 1)
    with pytest.raises(ValueError, match="without a copy"):
        np.asarray(x, copy=False)


def test_printing_a_huge_array_fetches_its_edges(device):
    with xp.profile() as costs:
        assert str(xp.arange(2**22)) == str(np.arange(2**22))
    assert sum(cost.bytes_down for cost in costs.values()) < 100


def test_a_device_array_converts_both_ways_with_no_copy(start, use):
    client = use(start("--memory-limit", "40MiB").address)
    with client.transfer_to_device(np.ones(30 * MIB, np.uint8)) as buffer:
        assert int(xp.asarray(buffer, copy=False).sum()) == 30 * MIB
    x = xp.asarray(np.full(30 * MIB, 2, np.uint8))
    assert gpuferry.evaluate("sum(x)", x=gpuferry.as_device_array(x)) == 60 * MIB
    assert gpuferry.evaluate("max(x)", x=x) == 2


def test_writing_a_device_array_changes_nothing_computed_before(device):
    buffer = device.transfer_to_device(HOST)
    doubled, copied = xp.asarray(buffer) * 2, xp.array(buffer)
    gpuferry.copy_from_numpy(buffer, HOST * 0)
    assert (doubled.tolist(), copied.tolist()) == ((HOST * 2).tolist(), HOST.tolist())


def test_buffers_are_listed_and_attached(start, use):
    daemon = start("--buffer-ttl", "2s")
    np.save("x.npy", HOST)
    with gpuferry.Client(daemon.address) as client:
        buffer_id = daemon.cli("upload", "x.npy").stdout.strip()
        attached = client.attach(buffer_id)
        assert [(one.id, one.spec.shape) for one in client.list_buffers()] == [(buffer_id, [2, 3])]
        time.sleep(3)
        assert xp.asarray(attached).tolist() == HOST.tolist()
        del attached
    client = use(daemon.address)
    client.attach(buffer_id).free()
    assert client.list_buffers() == []
    with pytest.raises(gpuferry.NotFoundError):
        client.attach(buffer_id)


def test_each_client_is_a_device(daemon, device):
    with gpuferry.Client(daemon.address) as other:
        here, there = xp.ones(2), xp.ones(2, device=other)
        assert (here.device, (there + HOST[:, 0]).device) == (device, other)
        with pytest.raises(ValueError, match="to_device"):
            here + there
        assert (here.to_device(other) + there).tolist() == [2, 2]
    assert xp.__array_namespace_info__().default_device() is device
    assert here.__array_namespace__(api_version="2025.12") is xp
    with pytest.raises(ValueError, match=r"gpuferry\.Client"):
        xp.ones(2, device="cuda")
