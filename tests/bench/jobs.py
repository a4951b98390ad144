"""Whole NumPy jobs through gpuferry.numpy, beside NumPy, CuPy and jax.jit."""

import functools
import math
import statistics
from collections.abc import Iterator

from job_sources import JOBS
from report import Bar, Row, compare, figure
from rig import Daemon, python_script, start_daemon

OURS = "gpuferry.numpy"
TITLES = {OURS: "gpuferry", "cupy": "CuPy", "jax": "jax.jit", "numpy": "NumPy"}


@functools.cache
def times() -> dict[str, dict[str, float]]:
    """By library and job. The daemon is as new as the peers' processes, for the first runs."""
    with start_daemon() as fresh:
        found = {
            name: python_script("job_runner.py", f"jobs:{name}", fresh.address) for name in TITLES
        }
    for job in JOBS:
        values = {name: own[job.run.__name__ + "_value"] for name, own in found.items()}
        if not math.isclose(min(values.values()), max(values.values()), rel_tol=0.01):
            raise SystemExit(f"{job.title}: the results differ: {values}")
    return found


def jobs(_: Daemon) -> Iterator[Row]:
    for job in JOBS:
        name, row = job.run.__name__, {"Job": job.title}
        row |= {title: figure(1e3 * times()[own][name], "ms") for own, title in TITLES.items()}
        for own in (OURS, "jax"):
            row[f"First run, {TITLES[own]}"] = figure(1e3 * times()[own][name + "_first"], "ms")
        yield row


def job_targets(_: Daemon) -> Iterator[Row]:
    def ms(library: str, suffix: str = "") -> list[float]:
        return [1e3 * times()[library][job.run.__name__ + suffix] for job in JOBS]

    mean = statistics.geometric_mean
    ours, theirs = max(zip(ms(OURS), ms("cupy"), strict=True), key=lambda two: two[0] / two[1])
    yield compare("The job with the least gain", ours, "CuPy", theirs, "ms", at_most=1)
    yield compare("Geometric mean", mean(ms(OURS)), "CuPy", mean(ms("cupy")), "ms", at_most=0.25)
    yield compare("Geometric mean", mean(ms(OURS)), "jax.jit", mean(ms("jax")), "ms", at_most=2.5)
    first = mean(ms(OURS, "_first")), mean(ms("jax", "_first"))
    yield compare("That of the first runs", first[0], "jax.jit", first[1], "ms", at_most=0.2)

    with start_daemon() as daemon:

        def run(case: str) -> dict[str, float]:
            return python_script("job_runner.py", case, daemon.address)

        ours, theirs = (1e6 * run(f"recording:{name}")["operation"] for name in (OURS, "cupy"))
        yield compare("Recording an operation", ours, "a bound", 8, "µs", at_most=1)
        yield compare(
            "Recording an operation", ours, "CuPy's launching it", theirs, "µs", at_most=1
        )
        link = run("far_away")
        added = 1e3 * (link["far"] - link["near"])
        yield compare("What 20 ms of round trip adds", added, "one of them", 20, "ms", at_most=2)
        early = daemon.peak_mib()
        client = run(f"long_loop:{OURS}")
        work = "Peak memory after a million operations"
        yield compare(
            f"{work}, client", client["late"], "before", client["early"], "MiB", at_most=1.1
        )
        yield compare(f"{work}, daemon", daemon.peak_mib(), "before", early, "MiB", at_most=1.1)


def job_bars() -> dict[str, list[Bar]]:
    return {
        job.title: [
            Bar(title, 1e3 * times()[name][job.run.__name__], name == OURS)
            for name, title in TITLES.items()
        ]
        for job in JOBS
    }
