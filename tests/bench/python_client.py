"""Times the Python package, for run.py.

Usage: python_client.py ADDRESS CASE TRANSPORT BYTES
"""

import sys

import numpy as np
from peer_tools import Samples, random_floats, timed, verify_fma

import gpuferry


def fma(client: gpuferry.Client, size: int, optimized: bool) -> list[float]:
    allocate = client.create_optimized_buffer if optimized else np.empty
    a, b, c, out = arrays = [allocate(size // 4, np.float32) for _ in range(4)]
    for seed, array in enumerate(arrays):
        array[:] = random_floats(size, seed)
    seconds = timed(11 if size > 1 << 20 else 1000, lambda: client.fused_multiply_add(a, b, c, out))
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


def transfers(client: gpuferry.Client, size: int) -> Samples:
    source, target = random_floats(size, 1), random_floats(size, 2)
    device = client.zeros(source.shape)
    samples = {
        "upload": timed(15, lambda: client.copy_from_numpy(device, source)),
        "download": timed(15, lambda: client.copy_to_numpy(device, target)),
    }
    assert np.array_equal(source, target)
    return samples


def measure(client: gpuferry.Client, case: str, size: int) -> Samples:
    if case == "transfers":
        return transfers(client, size)
    ordinary = fma(client, size, optimized=False)
    if case == "shared":
        return {"shared": fma(client, size, optimized=True), "ring": ordinary}
    return {"fma": ordinary, "small": fma(client, 4000, optimized=False), "step": step(client)}


if __name__ == "__main__":
    with gpuferry.Client(sys.argv[1], sys.argv[3]) as connected:
        for label, values in measure(connected, sys.argv[2], int(sys.argv[4])).items():
            print(label, *values)
