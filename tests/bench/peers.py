"""What people use instead, for run.py. Usage: peers.py CASE BYTES"""

import sys

import cupy as cp
import cupyx
import numpy as np
import numpy.typing as npt

Floats = npt.NDArray[np.float32]
Samples = dict[str, list[float]]


def random_floats(size: int, seed: int) -> Floats:
    return np.random.default_rng(seed).random(size // 4, np.float32)


def cupy_pinned(size: int) -> Samples:
    source, target = (cupyx.empty_pinned(size // 4, np.float32) for _ in range(2))
    source[:] = random_floats(size, 1)
    device = cp.empty(size // 4, np.float32)
    stream, start, end = cp.cuda.Stream(non_blocking=True), cp.cuda.Event(), cp.cuda.Event()
    copies = {
        "to-device": lambda: device.set(source, stream),
        "from-device": lambda: device.get(stream, out=target, blocking=False),
    }
    samples: Samples = {name: [] for name in copies}
    for name, copy in copies.items():
        for _ in range(50):
            start.record(stream)
            copy()
            end.record(stream)
            end.synchronize()
            samples[name].append(cp.cuda.get_elapsed_time(start, end) / 1e3)
    assert np.array_equal(source, target)
    return samples


CASES = {"cupy-pinned": cupy_pinned}

if __name__ == "__main__":
    for label, seconds in CASES[sys.argv[1]](int(sys.argv[2])).items():
        print(label, *seconds)
