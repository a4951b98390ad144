"""CuPy's measurements of the link, to check those of `gpuferry bench` against."""

from collections.abc import Callable

import cupy as cp
import cupyx
import numpy as np
from peer_tools import Samples, random_floats

KERNELS = """
extern "C" __global__ void copy(const float4* from, float4* to, long long count) {
  for (long long i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x)
    to[i] = from[i];
}
extern "C" __global__ void chase(const volatile unsigned* chain, unsigned* last, int reads) {
  unsigned at = 0;
  while (reads--) at = chain[at];
  *last = at;
}
"""
READS = 4000
Work = Callable[[cp.cuda.Stream], object]


def cupy_pinned(size: int) -> Samples:
    source, target = (cupyx.empty_pinned(size // 4, np.float32) for _ in range(2))
    source[:] = random_floats(size, 1)
    device, other = cp.empty(size // 4, np.float32), cp.asarray(source)
    main, side = (cp.cuda.Stream(non_blocking=True) for _ in range(2))
    module = cp.RawModule(code=KERNELS)

    def kernel(name: str, blocks: int, threads: int, *arguments: object) -> Work:
        function = module.get_function(name)
        return lambda stream: function((blocks,), (threads,), arguments, stream=stream)

    def copy_in(stream: cp.cuda.Stream, /) -> object:
        return device.set(source, stream)

    def copy_out(stream: cp.cuda.Stream, /) -> object:
        return other.get(stream, out=target, blocking=False)

    def series(work: Work, against: Work | None = None) -> list[float]:
        start, end, seconds = cp.cuda.Event(), cp.cuda.Event(), []
        for _ in range(30):
            for opposing in [against] * 3 if against else []:
                opposing(side)
            start.record(main)
            work(main)
            end.record(main)
            end.synchronize()
            # A copy that was queued late outlives the opposing ones, and has the link to itself.
            if not against or not side.done:
                seconds.append(cp.cuda.get_elapsed_time(start, end) / 1e3)
            side.synchronize()
        return seconds

    kernel_in = kernel("copy", 128, 256, source.ctypes.data, device, size // 16)
    kernel_out = kernel("copy", 128, 256, other, target.ctypes.data, size // 16)
    samples = {}
    for path, to_device, from_device in [
        ("pinned", copy_in, copy_out),
        ("kernel", kernel_in, kernel_out),
        ("duplex", copy_in, copy_out),
    ]:
        target[:], device[:] = 0, 0
        cp.cuda.Device().synchronize()
        samples[f"{path},to-device"] = series(to_device, from_device if path == "duplex" else None)
        samples[f"{path},from-device"] = series(
            from_device, to_device if path == "duplex" else None
        )
        assert np.array_equal(source, target)
        assert bool((device == other).all())

    # A cycle through 2 MiB, in steps of whole cache lines.
    chain, last = cupyx.zeros_pinned(1 << 19, np.uint32), cp.zeros(1, np.uint32)
    order = 32 * np.append(0, 1 + np.random.default_rng(1).permutation((1 << 14) - 1))
    chain[order] = np.roll(order, -1)
    reads = series(kernel("chase", 1, 1, chain.ctypes.data, last, np.int32(READS)))
    assert int(last[0]) == order[READS]
    return samples | {"kernel,host-read": [float(np.median(reads)) / READS]}
