"""Inputs whose right answers NumPy knows exactly."""

import random
from typing import Any

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]
KIB, MIB = 1 << 10, 1 << 20

# The sizes at which a client or the daemon changes its way, and how often each is drawn.
_EDGES = {
    0: 4,
    64 * KIB: 8,
    128 * KIB: 8,
    MIB: 6,
    2 * MIB: 4,
    4 * MIB: 2,
    8 * MIB: 1,
    16 * MIB: 0.5,
}
_NOISE = np.random.default_rng(0).integers(0, 256, 40 * MIB, np.uint8)


class WrongAnswerError(Exception):
    pass


def draw_count(rng: random.Random, dtype: npt.DTypeLike, most_bytes: int = 16 * MIB) -> int:
    """A number of elements: within three of an edge, or anywhere below one."""
    edges = {edge: weight for edge, weight in _EDGES.items() if edge <= most_bytes}
    count = rng.choices(list(edges), list(edges.values()))[0] // np.dtype(dtype).itemsize
    return max(0, count + rng.randint(-3, 3)) if rng.random() < 0.6 else rng.randint(0, count)


def draw_bytes(rng: random.Random, size: int) -> Array:
    """From a random place, so that the bytes of another call or chunk do not pass for these."""
    start = 4 * rng.randrange((_NOISE.size - size) // 4)
    return _NOISE[start : start + size]


def draw_integers(rng: random.Random, count: int, dtype: npt.DTypeLike) -> Array:
    """Of 24 bits: float32 holds each, float64 holds a * b + c, and int32 holds 100 * a + b."""
    return (draw_bytes(rng, 4 * count).view(np.int32) >> 8).astype(dtype)


def exact_fma(a: Array, b: Array, c: Array) -> Array:
    result: Array = (a.astype(np.float64) * b + c).astype(a.dtype)
    return result


def verify(got: Any, want: Any) -> int:
    """Compares every byte, and returns how many there are."""
    got, want = np.asarray(got), np.asarray(want)
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        raise WrongAnswerError(f"got {got.dtype} {got.shape}, not {want.dtype} {want.shape}")
    wrong = np.flatnonzero(got.ravel().view(np.uint8) != want.ravel().view(np.uint8))
    if wrong.size:
        raise WrongAnswerError(f"{wrong.size} of {want.nbytes} bytes are wrong, from {wrong[0]} on")
    return int(want.nbytes)
