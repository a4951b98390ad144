"""Device arrays, optimized buffers and their lifetimes, through the module-level functions."""

import gc
import pickle
import time

import grpc
import numpy as np
import pytest
from harness import eventually
from numpy.testing import assert_array_equal

import gpuferry
from gpuferry import transfer_optimizer

X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture
def default(daemon, monkeypatch):
    monkeypatch.setenv("GPUFERRY_SERVER", daemon.address)
    with gpuferry.default_client() as client:
        yield client


def test_the_transfer_optimizer(client):
    host = transfer_optimizer.create_optimized_buffer((1000, 1000), np.float32, client=client)
    assert (type(host), host.shape, host.any()) == (np.ndarray, (1000, 1000), False)
    host[:] = np.random.default_rng(1).random(host.shape)
    device = transfer_optimizer.transfer_to_device(host, client=client)
    back = np.zeros_like(host)
    transfer_optimizer.transfer_from_device(device, back)
    assert_array_equal(back, host)
    start = time.perf_counter()
    ms = transfer_optimizer.measure_transfer_time(host, 3, client=client)
    assert 0 < 3 * ms < 1e3 * (time.perf_counter() - start)
    assert_array_equal(host, back)


@pytest.mark.parametrize("kind", ["device", "host", "shared"])
def test_a_device_array(default, kind):
    array = gpuferry.as_device_array(X, kind)
    assert (array.shape, array.dtype, array.nbytes, array.kind) == ((2, 3), X.dtype, 24, kind)
    assert f"float32 (2, 3), {kind} memory, on {default.address}" in repr(array)
    assert gpuferry.as_device_array(array, "host") is gpuferry.has_device_memory(array) is array
    result = gpuferry.fused_multiply_add(array, X, array)
    assert result.kind == "device"
    assert_array_equal(result, X * X + X)

    back = np.zeros(6, np.float32)
    gpuferry.copy_from_numpy(array, X + 1)
    gpuferry.copy_to_numpy(array, back)
    assert_array_equal(back, X.ravel() + 1)
    assert not np.asarray(gpuferry.as_device_array(X, kind, copy=False)).any()
    assert np.asarray(gpuferry.as_device_array(X[:0], kind)).shape == (0, 3)

    array.free()
    array.free()
    assert (default.info().usage.buffers, gpuferry.has_device_memory(array)) == (1, None)
    with pytest.raises(ValueError, match="freed"):
        np.asarray(array)
    with pytest.raises(TypeError, match="pickled"):
        pickle.dumps(result)


def test_reachable_memory_is_not_copied(default):
    host = gpuferry.create_optimized_buffer((4, 4))
    behind = gpuferry.has_device_memory(host)
    assert gpuferry.as_device_array(host) is gpuferry.has_device_memory(host.T[1:]) is behind
    row = gpuferry.as_device_array(host[2], "device")
    gpuferry.evaluate("x + 7", x=row, out=row)
    assert (row.kind, host.sum(axis=1).tolist()) == ("shared", [0, 0, 28, 0])
    for other in [host.copy(), [1], None, "text"]:
        assert gpuferry.has_device_memory(other) is None


def test_the_default_kind_follows_the_daemons_place(default):
    assert gpuferry.as_device_array(X).kind == "shared"
    with gpuferry.Client(default.address, "grpc") as remote:
        assert gpuferry.as_device_array(X, client=remote).kind == "host"
        with pytest.raises(gpuferry.Error, match="shares no memory") as caught:
            remote.as_device_array(X, "shared")
        assert caught.value.code == grpc.StatusCode.FAILED_PRECONDITION
        with pytest.raises(ValueError, match="another client"):
            remote.evaluate("x", x=default.zeros(1))


def test_wrong_arguments(default):
    device, fma = gpuferry.transfer_to_device(X), gpuferry.fused_multiply_add
    frozen = np.broadcast_to(X, X.shape)
    for error, words, function, *arguments in [
        (TypeError, "must be an array", gpuferry.as_device_array, "text"),
        (TypeError, "gpuferry.Client", lambda: gpuferry.as_device_array(X, client="host:1")),
        (ValueError, "unknown kind", gpuferry.as_device_array, X, "managed"),
        (ValueError, "not supported", gpuferry.as_device_array, np.array(["a"])),
        (TypeError, "DeviceArray", gpuferry.copy_from_numpy, X, X),
        (TypeError, "ndarray", gpuferry.copy_to_numpy, device, [0] * 6),
        (TypeError, "float64", gpuferry.copy_from_numpy, device, X.astype(float)),
        (ValueError, "sizes differ", gpuferry.copy_from_numpy, device, X[:1]),
        (ValueError, "C-contiguous", gpuferry.copy_from_numpy, device, X.T),
        (ValueError, "C-contiguous", gpuferry.copy_to_numpy, device, X.T),
        (ValueError, "read-only", gpuferry.copy_to_numpy, device, frozen),
        (ValueError, "shapes differ", fma, X, X.T, X),
        (ValueError, "dtypes differ", fma, X, X.astype(float), X),
        (ValueError, "float32 or float64", fma, *3 * [np.arange(3)]),
        (TypeError, "mask", fma, np.ma.masked_less(X, 1), X, X),
        (ValueError, "at least 1", gpuferry.measure_transfer_time, X, 0),
        (ValueError, "negative", gpuferry.create_optimized_buffer, -1),
        (ValueError, "bad address", gpuferry.Client, "no where"),
        (ValueError, "bad address 'b:'", gpuferry.Client, "unix:a,b:"),
        (gpuferry.InvalidArgumentError, "column 3", lambda: gpuferry.evaluate("x $", x=X)),
        (gpuferry.ResourceExhaustedError, "--memory-limit", default.zeros, 1 << 40),
    ]:
        with pytest.raises(error, match=words):
            function(*arguments)
    assert_array_equal(device, X)


def test_collected_arrays_are_freed(default, daemon):
    arrays = [gpuferry.as_device_array(X, kind) for kind in ["device", "host", "shared"]]
    view = np.asarray(arrays[-1])[1]
    del arrays
    eventually(lambda: daemon.usage().buffers == 1)
    assert_array_equal(view, X[1])
    del view
    daemon.assert_idle()


def test_views_outlive_their_client_and_their_daemon(start):
    daemon = start()
    with gpuferry.Client(daemon.address) as client:
        view = client.create_optimized_buffer(1 << 20)[5::2]
        view[:] = 3
    daemon.assert_idle()
    daemon.stop()
    del client
    gc.collect()
    view += 1
    assert (view == 4).all()
    assert gpuferry.has_device_memory(view) is None


def test_held_arrays_are_renewed(start):
    daemon = start("--buffer-ttl", "1s")
    with gpuferry.Client(daemon.address) as client:
        held = client.transfer_to_device(X)
        np.save("x.npy", X)
        daemon.cli("upload", "x.npy")
        eventually(lambda: daemon.usage().buffers == 1)
        time.sleep(0.3)
        assert_array_equal(held, X)


def test_without_room_for_a_ring_it_says_why(start):
    x = np.ones(1 << 20)
    with gpuferry.Client(start("--host-memory-limit", "1MiB").address) as client:
        assert client.evaluate("sum(x)", x=x) == len(x)
        assert "--host-memory-limit" in client.last_report.fallback_reason


@pytest.mark.parametrize(("limit", "slot"), [("4GiB", 32 << 20), ("200MiB", 8 << 20)])
def test_large_work_has_wide_slots_if_there_is_room(start, monkeypatch, limit, slot):
    monkeypatch.setattr("gpuferry._transport.shared_slot_pool.usable_cpus", lambda: 1)
    daemon = start("--host-memory-limit", limit)
    x = np.arange(5_000_001)
    with gpuferry.Client(daemon.address, "shared") as client:
        assert np.array_equal(client.evaluate("x + 1", x=x), x + 1)
        assert daemon.usage().host_memory_bytes == slot


def test_a_unix_socket_with_an_odd_name(start):
    address = "unix:a b%41é.sock"
    start("--listen", address)
    with gpuferry.Client(address, "shared") as client:
        assert client.evaluate("sum(x)", x=np.ones(9)) == 9


def test_the_daemons_benchmarks(default, backend):
    [reply] = default.measure_transfers([4096], directions=["to-device"], iterations=3)
    assert (reply.backend, reply.results[0].time.mean_ms > 0) == (backend, True)
    assert default.measure_overlap(arrays=3, array_bytes=4096, kernel_ms=1).backend == backend
    assert default.info().version == gpuferry.__version__


@pytest.mark.parametrize("size", [2 << 20, (2 << 20) + 1, 70_000_001])
def test_a_large_optimized_buffer_starts_on_a_huge_page(daemon, size):
    with gpuferry.Client(daemon.address) as client:
        array = client.create_optimized_buffer(size, np.uint8)
        assert array.ctypes.data % (2 << 20) == 0
        assert not array.any()
        array[0], array[-1] = 3, 4
        assert client.evaluate("sum(x)", x=array) == 7
