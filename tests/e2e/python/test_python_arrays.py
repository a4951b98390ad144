"""The Python package gives the right values, whatever the layout and the path."""

import array
import mmap

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpuferry


def whole_numbers(shape, dtype=np.float32, seed=0):
    """On which a * b + c is exact."""
    return np.random.default_rng(seed).integers(-2000, 2000, shape).astype(dtype)


def read_only(x):
    x.flags.writeable = False
    return x


def mapped(x):
    np.save("x.npy", x)
    return np.load("x.npy", mmap_mode="r")


def unaligned(x):
    return np.frombuffer(b"_" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


class Tensor:
    """Offers only DLPack, as another library's CPU tensor may."""

    def __init__(self, x):
        self.__dlpack__, self.__dlpack_device__ = x.__dlpack__, x.__dlpack_device__


LAYOUTS = {
    "strided": lambda x: np.repeat(x, 2, axis=-1)[..., ::2],
    "reversed": lambda x: x[::-1].copy()[::-1],
    "transposed": np.asfortranarray,
    "big-endian": lambda x: x.astype(">f4"),
    "read-only": read_only,
    "mapped": mapped,
    "unaligned": unaligned,
    "tensor": Tensor,
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(2, 3, 5), (7, 211, 601)])
def test_any_layout_as_operand(client, layout, shape):
    a, b, c = (whole_numbers(shape, seed=seed) for seed in range(3))
    odd = LAYOUTS[layout](a.copy())
    assert_array_equal(client.fused_multiply_add(odd, b, c), a * b + c, strict=True)
    assert_array_equal(client.evaluate("x - y", x=odd, y=b), a - b, strict=True)
    assert_array_equal(np.asarray(client.transfer_to_device(odd)), a, strict=True)


@pytest.mark.parametrize("layout", ["strided", "reversed", "transposed", "big-endian"])
def test_any_layout_as_result(client, layout):
    x = whole_numbers((7, 311, 1001))
    out = LAYOUTS[layout](np.zeros_like(x))
    assert client.fused_multiply_add(x, x, x, out) is out
    assert_array_equal(out, x * x + x)
    client.transfer_from_device(client.transfer_to_device(x), out)
    assert_array_equal(out, x)


@pytest.mark.parametrize("shape", [(), 0, (3, 0), 1, 255, 8192, 98304, 98305, 524289, 3_000_001])
def test_sizes_around_every_threshold(client, shape):
    a, b, c = (whole_numbers(shape, seed=seed) for seed in range(3))
    assert_array_equal(client.fused_multiply_add(a, b, c), a * b + c, strict=True)
    assert_array_equal(np.asarray(client.transfer_to_device(a)), a, strict=True)
    assert client.evaluate("sum(int64(x))", x=a) == a.astype(np.int64).sum()


def test_every_dtype_keeps_its_bytes(client):
    for dtype in map(np.dtype, "?bhilBHILefdFD"):
        sent = np.random.default_rng(1).bytes(16 * 300_001)
        back = np.asarray(client.transfer_to_device(np.frombuffer(sent, dtype)))
        assert (back.dtype, back.tobytes() == sent) == (dtype, True)


def test_lists_numbers_and_buffers(client):
    assert client.fused_multiply_add([1, 2, 3], [4, 5, 6], [7, 8, 9]).tolist() == [11, 18, 27]
    assert client.fused_multiply_add(2.5, 4, 1) == 11
    result = client.fused_multiply_add(array.array("f", [1, 2]), [3, 4], (5, 6))
    assert_array_equal(result, np.float32([8, 14]), strict=True)
    assert client.evaluate("k * 2", k=1.5) == 3


def test_it_rounds_once(client):
    assert client.fused_multiply_add(1 + 2**-30, 1 - 2**-30, -1) == -(2**-60)


def test_a_cpu_tensor_is_viewed_where_it_lies(daemon):
    with gpuferry.Client(daemon.address) as client:
        x = client.create_optimized_buffer((600, 1000))
        x[:] = whole_numbers(x.shape)
        turned = Tensor(x.T)
        result = client.fused_multiply_add(turned, turned, turned)
        assert_array_equal(result, (x * x + x).T, strict=True)
        assert client.as_device_array(Tensor(x)) is gpuferry.has_device_memory(x)
        assert client.evaluate("max(x)", x=Tensor(x)) == x.max()
        assert client.last_report.transport == "shared"


@pytest.mark.parametrize("shift", [0, 1, 300_000])
@pytest.mark.parametrize("optimized", [False, True])
def test_a_result_may_overlap_its_operands(client, shift, optimized):
    x = whole_numbers(2_000_000)
    memory = (client.create_optimized_buffer if optimized else np.zeros)(len(x) + shift, x.dtype)
    memory[: len(x)] = x
    client.fused_multiply_add(*3 * [memory[: len(x)]], out=memory[shift:])
    assert_array_equal(memory[shift:], x * x + x)


def test_operands_of_every_kind_at_once(daemon):
    x = whole_numbers((1500, 1001))
    with gpuferry.Client(daemon.address) as client:
        places = [x, *(client.as_device_array(x, kind) for kind in ["device", "host", "shared"])]
        for i in range(4):
            a, b, c, out = np.roll(np.arange(4), i)
            out = client.zeros(x.shape, kind=places[out].kind) if out else np.zeros_like(x)
            client.fused_multiply_add(places[a], places[b], places[c], out)
            assert_array_equal(out, x * x + x)


def test_each_call_reports_its_path(daemon, backend):
    x = whole_numbers(4_000_000)
    with gpuferry.Client(daemon.address) as local, gpuferry.Client(daemon.address, "grpc") as far:
        shared = local.create_optimized_buffer(x.shape)
        cases = [(local, x[:9], "grpc"), (local, x, "ring"), (local, shared[5:], "shared")]
        for client, values, path in [*cases, (far, x, "grpc")]:
            client.fused_multiply_add(
                values, values, values, out=values.copy() if path != "shared" else values
            )
            assert (client.last_report.transport, client.last_report.timing.backend) == (
                path,
                backend,
            )
        assert far.last_report.stripes == 8
        aligned = far.create_optimized_buffer((3, 5))
        assert (gpuferry.has_device_memory(aligned), aligned.ctypes.data % mmap.PAGESIZE) == (
            None,
            0,
        )


def test_reductions(client):
    x = whole_numbers(3_000_001)
    for name in ["sum", "mean", "min", "max"]:
        expected = getattr(x.astype(float), name)().astype(np.float32)
        assert_array_equal(client.evaluate(f"{name}(x)", x=x), expected, strict=True)
    x[-1] = np.nan
    assert np.isnan(client.evaluate("max(x)", x=x))
    assert np.isnan(client.evaluate("mean(x)", x=x[:0]))


def test_map_is_lazy_and_ordered_and_lets_the_source_reuse_memory(client):
    taken, memory = [], np.zeros(200_000, np.float32)

    def items():
        for i in range(1_000_000):
            taken.append(i)
            memory[:] = i
            yield {"x": memory[: i * 7919 % len(memory)]}

    for i, result in zip(range(60), client.map_arrays("x * k", items(), k=2), strict=False):
        assert_array_equal(result, np.full(i * 7919 % len(memory), 2 * i, np.float32), strict=True)
    assert len(taken) < 80


def test_map_names_the_item_that_fails_after_the_earlier_results(client):
    results = client.map_arrays("min(x)", [{"x": [3.0, 2.0]}, {"x": [1]}, {"x": []}, {"x": [0]}])
    assert [next(results), next(results)] == [2, 1]
    with pytest.raises(gpuferry.InvalidArgumentError, match=r"item 2: .*empty"):
        next(results)


@pytest.mark.parametrize("frames", [15, 16, 17, 32])
@pytest.mark.parametrize("stride", [1, 2])
def test_a_stream_of_many_frames_may_work_in_place(daemon, frames, stride):
    count = frames * (2 << 20) // 16
    a, b, c = np.random.default_rng(frames).integers(0, 1000, (3, stride * count)).astype("f4")
    a, b, c = a[:count], b[::stride], c[:count]
    expected = a * b + c
    with gpuferry.Client(daemon.address, "direct", connections=1) as client:
        client.fused_multiply_add(a, b, c, out=c)
    assert np.array_equal(c, expected)
