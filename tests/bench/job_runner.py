"""Times the jobs with one library. Usage: job_runner.py CASE [ADDRESS] [JOB...]"""

import functools
import importlib
import os
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy
from job_sources import JOBS, Job, Library
from rig import peak_mib

SECONDS, LEAST_RUNS, MOST_RUNS = 0.5, 5, 25  # for each job
COMPILING_SECONDS = 1  # The daemon compiles in the background, and the peers in their first run.


def assign(x: Any, index: Any, value: Any) -> Any:
    x[index] = value
    return x


def eager(name: str) -> tuple[Library, Callable[[Job], Any]]:
    np = importlib.import_module(name)
    rng = np.random.default_rng(1)
    library = Library(np, assign, lambda shape: rng.standard_normal(shape, dtype=np.float32))
    return library, lambda job: functools.partial(job.run, library)


def compiled() -> tuple[Library, Callable[[Job], Any]]:
    jax = importlib.import_module("jax")
    jax.config.update("jax_default_matmul_precision", "highest")  # no TF32, as for the others
    library = Library(jax.numpy, lambda x, index, value: x.at[index].set(value), jax.numpy.zeros)

    def prepare(job: Job) -> Any:
        def run(key: Any, *inputs: Any) -> Any:
            normal = functools.partial(jax.random.normal, key)
            return job.run(Library(library.np, library.assign, normal), *inputs)

        return functools.partial(jax.jit(run), jax.random.key(1))

    return library, prepare


def resident(np: Any, job: Job) -> list[Any]:
    rng = numpy.random.default_rng(0)
    inputs = [np.asarray(rng.standard_normal(shape, numpy.float32)) for shape in job.shapes]
    float(inputs[-1].ravel()[0])  # waits for the uploads
    return inputs


def timed(run: Callable[[], Any]) -> tuple[float, float]:
    start = time.perf_counter()
    value = float(run())
    return time.perf_counter() - start, value


def jobs(name: str, chosen: list[str]) -> Iterator[tuple[Any, ...]]:
    library, prepare = compiled() if name == "jax" else eager(name)
    for job in (job for job in JOBS if not chosen or job.run.__name__ in chosen):
        run = functools.partial(prepare(job), *resident(library.np, job))
        first, value = timed(run)
        end = time.monotonic() + COMPILING_SECONDS
        while name == "gpuferry.numpy" and time.monotonic() < end:
            timed(run)
        samples, end = [first] if name == "numpy" else [], time.monotonic() + SECONDS
        least = 1 if name == "numpy" else LEAST_RUNS
        while len(samples) < least or (time.monotonic() < end and len(samples) < MOST_RUNS):
            samples.append(timed(run)[0])
        yield job.run.__name__, *samples
        yield job.run.__name__ + "_first", first
        yield job.run.__name__ + "_value", value
        if name == "gpuferry.numpy" and os.environ.get("PROFILE"):
            with library.np.profile(file=sys.stderr):
                float(run())


def recording(name: str) -> Iterator[tuple[Any, ...]]:
    """The host's time for each of a mix of operations, with no wait for their results."""
    np = importlib.import_module(name)
    x = np.ones((8, 8), np.float32)
    for _ in range(25):
        start = time.perf_counter()
        for _ in range(100):
            y = (np.exp(x * 0.5 + x)[1:] @ x.T).sum(0)
        yield "operation", (time.perf_counter() - start) / 700
        float(y[0])


def long_loop() -> Iterator[tuple[Any, ...]]:
    np = importlib.import_module("gpuferry.numpy")
    x = y = np.ones(1000, np.float32)
    for name, steps in [("early", 50_000), ("late", 500_000)]:
        for _ in range(steps):
            y = y * 0.99 + x
        float(y[0])
        yield name, peak_mib(os.getpid())


def far_away(address: str) -> Iterator[tuple[Any, ...]]:
    """The job with the most operations, through a relay with and without 20 ms of round trip."""
    sys.path.append(str(Path(__file__).parents[1] / "e2e"))
    relay, gpuferry = map(importlib.import_module, ["relay", "gpuferry"])
    library, prepare = eager("gpuferry.numpy")
    job = next(job for job in JOBS if job.run.__name__ == "small_steps")
    for name, delay in [("near", 0), ("far", 0.01)]:
        with (
            relay.Relay(address, delay=delay) as link,
            gpuferry.Client(link.address, "direct") as at,
        ):
            x = library.np.ones(job.shapes[0], numpy.float32, device=at)
            yield name, *(timed(functools.partial(prepare(job), x))[0] for _ in range(15))


def main(case: str, address: str = "", *chosen: str) -> None:
    os.environ["GPUFERRY_SERVER"] = address
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    kind, _, name = case.partition(":")
    if name == "gpuferry.numpy":  # With no shared memory, as from another machine.
        gpuferry = importlib.import_module("gpuferry")
        importlib.import_module(name).set_default_device(gpuferry.Client(address, "direct"))
    cases: dict[str, Callable[[], Iterator[tuple[Any, ...]]]] = {
        "jobs": lambda: jobs(name, list(chosen)),
        "recording": lambda: recording(name),
        "long_loop": long_loop,
        "far_away": lambda: far_away(address),
    }
    for line in cases[kind]():
        print(*line, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
