"""Times the Python package, for run.py. Usage: python_client.py ADDRESS BYTES"""

import sys

import numpy as np
from peer_tools import Samples, random_floats, timed, verify_fma

import gpuferry


def fma(client: gpuferry.Client, size: int, optimized: bool) -> list[float]:
    allocate = client.create_optimized_buffer if optimized else np.empty
    a, b, c, out = arrays = [allocate(size // 4, np.float32) for _ in range(4)]
    for seed, array in enumerate(arrays):
        array[:] = random_floats(size, seed)
    seconds = timed(11 if size > 1 << 20 else 300, lambda: client.fused_multiply_add(a, b, c, out))
    verify_fma(a, b, c, out)
    return seconds


def step(client: gpuferry.Client) -> list[float]:
    x, y = (client.transfer_to_device(np.ones(1000, np.float32)) for _ in range(2))

    def run() -> None:
        nonlocal y
        y = client.evaluate("y * 0.99 + x", y=y, x=x)

    seconds = timed(1000, run)
    assert np.allclose(y, 100, rtol=1e-3)
    return seconds


def measure(address: str, size: int) -> Samples:
    with gpuferry.Client(address, "shared") as near, gpuferry.Client(address, "grpc") as far:
        return {
            "shared": fma(near, size, optimized=True),
            "ring": fma(near, size, optimized=False),
            "grpc": fma(far, size, optimized=False),
            "small": fma(far, 4000, optimized=False),
            "step": step(far),
        }


if __name__ == "__main__":
    for label, samples in measure(sys.argv[1], int(sys.argv[2])).items():
        print(label, *samples)
