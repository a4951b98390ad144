"""What people use instead, for run.py. Usage: peers.py CASE BYTES"""

import sys
from collections.abc import Callable

import cupy as cp
import numpy as np
from link_peers import cupy_pinned
from peer_tools import Samples, random_floats, timed, verify_fma
from program_cases import CASES as PROGRAMS
from program_cases import CHECKSUM, SETUP
from remote_peers import arrow_flight, grpcio


def local(size: int) -> Samples:
    """FMA from host memory to host memory, with nothing allocated while the clock runs."""
    a, b, c, out = (random_floats(size, seed) for seed in range(4))
    device = cp.empty((4, size // 4), np.float32)
    fused = cp.ElementwiseKernel("T a, T b, T c", "T out", "out = fma(a, b, c)")

    def with_cupy() -> None:
        for row, values in zip(device, [a, b, c], strict=False):
            row.set(values)
        fused(*device).get(out=out)

    samples = {"cupy": timed(5 if size > 1 << 20 else 1000, with_cupy)}
    verify_fma(a, b, c, out)
    out[:] = 0
    samples["numpy"] = timed(5, lambda: np.add(np.multiply(a, b, out=out), c, out=out))
    verify_fma(a, b, c, out)
    return samples


def cupy_resident(size: int) -> Samples:
    x = cp.random.random(size // 4, np.float32)
    out = cp.empty_like(x)
    scale = cp.ElementwiseKernel("T x, T k", "T out", "out = x * k + 1")
    start, end = cp.cuda.Event(), cp.cuda.Event()

    def by_events(body: Callable[[], object], queued: bool = False) -> float:
        """From an idle GPU, as the daemon times its kernels; or queued, with no launch delay."""
        if queued:
            body()
        start.record()
        body()
        end.record()
        end.synchronize()
        return float(cp.cuda.get_elapsed_time(start, end)) / 1e3

    samples = {
        "map_call": timed(
            51, lambda: (scale(x, 2, out), cp.cuda.get_current_stream().synchronize())
        ),
        "sum_call": timed(51, lambda: float(out.sum())),
        "map_kernel": [by_events(lambda: scale(x, 2, out)) for _ in range(51)],
        "sum_kernel": [by_events(out.sum) for _ in range(51)],
        "sum_queued": [by_events(out.sum, queued=True) for _ in range(51)],
    }
    assert bool((out == x * 2 + 1).all())
    assert abs(float(out.sum()) / float(out.sum(dtype=np.float64)) - 1) < 1e-4
    return samples


def cupy_step(size: int) -> Samples:
    x = y = cp.ones(size // 4, np.float32)

    def step() -> None:
        nonlocal y
        y = y * 0.99 + x
        cp.cuda.get_current_stream().synchronize()

    samples = {"step": timed(1000, step)}
    assert bool(cp.allclose(y, 100, rtol=1e-3))
    return samples


def cupy_programs(_: int) -> Samples:
    names = {**vars(cp), "abs": cp.abs, "max": cp.max}
    exec(SETUP, names)
    start, end = cp.cuda.Event(), cp.cuda.Event()
    samples: Samples = {}
    for number, case in enumerate(PROGRAMS):
        code, seconds = compile(case.text, "case", "exec"), []
        for _ in range(4):
            start.record()
            exec(code, names)
            end.record()
            end.synchronize()
            seconds.append(cp.cuda.get_elapsed_time(start, end) / 1e3)
        samples[f"{number}"] = seconds[1:]
        samples[f"{number}_checksum"] = [float(eval(CHECKSUM, names))]
    return samples


CASES = {
    "cupy-programs": cupy_programs,
    "cupy-pinned": cupy_pinned,
    "cupy-resident": cupy_resident,
    "cupy-step": cupy_step,
    "local": local,
    "flight": arrow_flight,
    "grpcio": grpcio,
}

if __name__ == "__main__":
    for label, seconds in CASES[sys.argv[1]](int(sys.argv[2])).items():
        print(label, *seconds)
