"""What the Python peers share."""

import contextlib
import multiprocessing
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection

import numpy as np
import numpy.typing as npt

Floats = npt.NDArray[np.float32]
Samples = dict[str, list[float]]


def random_floats(size: int, seed: int) -> Floats:
    return np.random.default_rng(seed).random(size // 4, np.float32)


def timed(repeats: int, body: Callable[[], object]) -> list[float]:
    """The seconds of each run, after one to warm up."""
    seconds = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        body()
        seconds.append(time.perf_counter() - start)
    return seconds[1:]


def verify_fma(a: Floats, b: Floats, c: Floats, out: Floats) -> None:
    assert np.abs(a * b + c - out).max() < 1e-6


@contextlib.contextmanager
def serving(serve: Callable[[Connection, int], None], size: int) -> Iterator[int]:
    """Runs a server in a process of its own, and gives the port that it sends."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=serve, args=(theirs, size))
    process.start()
    theirs.close()
    try:
        yield ours.recv()
    finally:
        process.kill()
