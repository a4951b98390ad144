"""Whole jobs as NumPy's users write them. Each library runs this same source."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Library:
    np: Any
    # JAX spells these two its own way.
    assign: Callable[[Any, Any, Any], Any]
    normal: Callable[[tuple[int, ...]], Any]


def kmeans(library: Library, x: Any) -> Any:
    np, k = library.np, 64
    centres = x[:k]
    for _ in range(10):
        distances = (x * x).sum(1)[:, None] - 2 * (x @ centres.T) + (centres * centres).sum(1)
        members = (distances.argmin(1)[:, None] == np.arange(k)).astype(np.float32)
        centres = (members.T @ x) / np.maximum(members.sum(0), 1)[:, None]
    return distances.min(1).mean()


def logistic(library: Library, x: Any, noise: Any) -> Any:
    np = library.np
    y = (x[:, 0] + noise > 0).astype(np.float32)
    w = np.zeros(x.shape[1], np.float32)
    for _ in range(50):
        p = 1 / (1 + np.exp(-(x @ w)))
        w = w - 0.5 * (x.T @ (p - y)) / len(x)
    return (w * w).sum()


def stencil(library: Library, start: Any) -> Any:
    u = start.copy()
    for _ in range(20):
        mean = 0.2 * (u[1:-1, 1:-1] + u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
        u = library.assign(u, (slice(1, -1), slice(1, -1)), mean)
    return (u * u).mean()


def softmax(library: Library, x: Any) -> Any:
    e = library.np.exp(x - x.max(1, keepdims=True))
    p = e / e.sum(1, keepdims=True)
    return p.max(1).mean()


def small_steps(library: Library, x: Any) -> Any:
    y = x
    for _ in range(500):
        y = y * 0.99 + x
    return (y * y).mean()


def monte_carlo(library: Library, x: Any) -> Any:
    """An Asian call, with a path for each element of x."""
    np, steps, rate, volatility = library.np, 64, 0.05, 0.2
    drift, spread = (rate - volatility**2 / 2) / steps, volatility / math.sqrt(steps)
    prices = 100 * np.exp(np.cumsum(drift + spread * library.normal((len(x), steps)), axis=1))
    return math.exp(-rate) * np.maximum(prices.mean(1) - 100, 0).mean()


def fft_filter(library: Library, x: Any) -> Any:
    np, n = library.np, x.shape[1]
    frequencies = np.arange(n // 2 + 1, dtype=np.float32) / n
    smooth = np.fft.irfft(np.fft.rfft(x) * np.exp(-((frequencies / 0.05) ** 2)), n)
    return ((smooth - x) ** 2).mean()


def pca(library: Library, x: Any) -> Any:
    centred = x - x.mean(0)
    _, vectors = library.np.linalg.eigh(centred.T @ centred / (len(x) - 1))
    return (centred @ vectors[:, -8:]).var(0).sum()


@dataclass(frozen=True)
class Job:
    title: str
    run: Callable[..., Any]
    shapes: tuple[tuple[int, ...], ...]  # of its float32 inputs


MI = 1 << 20
JOBS = [
    Job("k-means, 1 Mi x 32, k = 64, 10 rounds", kmeans, ((MI, 32),)),
    Job("Logistic regression, 1 Mi x 64, 50 steps", logistic, ((MI, 64), (MI,))),
    Job("5-point stencil, 4096 x 4096, 20 steps", stencil, ((4096, 4096),)),
    Job("Row softmax, 64 Ki x 1024", softmax, ((65536, 1024),)),
    Job("500 small steps on 10,000 elements", small_steps, ((10_000,),)),
    Job("Monte Carlo price, 1 Mi paths x 64", monte_carlo, ((MI,),)),
    Job("FFT filter, 4096 x 16,384", fft_filter, ((4096, 16384),)),
    Job("PCA, 1 Mi x 64", pca, ((MI, 64),)),
]
