"""Two identities on one daemon, for run.py. Usage: sharing_client.py ADDRESS TOKEN TOKEN"""

import contextlib
import functools
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from peer_tools import random_floats, timed, verify_fma

import gpuferry

PROGRAMS = {
    "loops": "y = x\n" + "y = sin(y[::-1]) + x\n" * 30 + "sum(y)",
    "flat": "sum(sin(x) * cos(x) + tanh(x) ** 3)",
    "products": "sum(x @ x)",
}


class Tenant:
    def __init__(self, address: str, token: str) -> None:
        self.client = gpuferry.Client(address, "direct", token=token)
        self.x = self.client.transfer_to_device(random_floats(256 << 20, 1).reshape(8192, 8192))
        self.ends: list[float] = []

    @contextlib.contextmanager
    def busy(self, program: str, count: int) -> Iterator[None]:
        """Keeps `count` programs running."""
        stop, right = threading.Event(), float(self.client.evaluate(program, x=self.x))

        def repeat() -> None:
            while not stop.is_set():
                assert float(self.client.evaluate(program, x=self.x)) == right
                self.ends.append(time.monotonic())

        with ThreadPoolExecutor(count) as pool:
            loops = [pool.submit(repeat) for _ in range(count)]
            try:
                yield
            finally:
                stop.set()
        for loop in loops:
            loop.result()

    def rate_since(self, start: float) -> float:
        return sum(end > start for end in self.ends) / (time.monotonic() - start)


def small_p99(client: gpuferry.Client, seconds: float) -> float:
    """Of a small FMA and a small program in turn, with pauses as from a user."""
    a, b, c, out = (random_floats(4000, seed) for seed in range(4))
    calls = [
        functools.partial(client.fused_multiply_add, a, b, c, out),
        functools.partial(client.evaluate, "cumsum(a - mean(a))", a=a),
    ]
    samples, end = [], time.monotonic() + seconds
    while time.monotonic() < end:
        for call in calls:
            time.sleep(0.002)
            start = time.perf_counter()
            call()
            samples.append(time.perf_counter() - start)
    verify_fma(a, b, c, out)
    return float(np.percentile(samples, 99))


def main(address: str, *tokens: str) -> None:
    first, second = (Tenant(address, token) for token in tokens)
    for name, program in PROGRAMS.items():
        first.client.evaluate(program, x=first.x)
        time.sleep(0.5)  # for the compiler
        alone = timed(20, functools.partial(first.client.evaluate, program, x=first.x))
        print(f"{name}_alone", 1 / np.median(alone))
        with first.busy(program, 40):
            time.sleep(0.5)
            print(f"{name}_p99", small_p99(second.client, 2))
            with second.busy(program, 1):
                time.sleep(0.5)
                start = time.monotonic()
                time.sleep(4)
                print(f"{name}_first", first.rate_since(start))
                print(f"{name}_second", second.rate_since(start))


if __name__ == "__main__":
    main(*sys.argv[1:])
