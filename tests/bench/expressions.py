"""Expressions and array streams."""

import os
import re
import subprocess
import sys
from collections.abc import Iterator

from report import Row, compare
from rig import BIN, GIB, MIB, ROOT, Daemon, cuda, gbps, peer, start_daemon
from transfers import PATHS, small_calls


def expressions(daemon: Daemon) -> Iterator[Row]:
    with start_daemon("env", "GPUFERRY_COMPILE=first") as compiled:
        ours = compiled.bench("expressions", GIB, "ring", "--repeats", 51)
    cupy = peer("cupy-resident", GIB)
    work, rate = "`x * k + 1`, kernel", gbps(2 * GIB, ours["map_kernel"])
    yield compare(
        work, rate, "device copy", gbps(2 * GIB, cuda("copies", GIB)["device_copy"]), "GB/s", 0.9
    )
    yield compare(
        work, rate, "CuPy's `ElementwiseKernel`", gbps(2 * GIB, cupy["map_kernel"]), "GB/s", 1
    )
    work, rate = "`sum(x)`, kernel", gbps(GIB, ours["sum_kernel"])
    yield compare(work, rate, "CuPy's `sum`", gbps(GIB, cupy["sum_kernel"]), "GB/s", 1)
    yield compare(work, rate, "the same, already queued", gbps(GIB, cupy["sum_queued"]), "GB/s")
    for name, text in [("map", "x * k + 1"), ("sum", "sum(x)")]:
        calls = 1e3 * ours[f"{name}_call"], 1e3 * cupy[f"{name}_call"]
        yield compare(f"`{text}`, whole call", calls[0], "CuPy, in process", calls[1], "ms")
    us = small_calls(daemon)
    yield compare(
        "A cached expression on 1000 floats", us["expression"], "FMA", us["fma"], "µs", at_most=1.2
    )

    command = [sys.executable, str(ROOT / "client/examples/black_scholes.py")]
    command += ["--server", daemon.address, "--numpy-scenarios", "5"]
    env = {**os.environ, "PYTHONPATH": str(BIN.parent / "python")}
    printed = subprocess.check_output(command, env=env, text=True, timeout=300)
    remote, local = map(float, re.findall(r"([\d.]+) ms", printed))
    yield compare("Black-Scholes over TCP, a scenario", remote, "NumPy", local, "ms", at_most=0.02)


def streams(_: Daemon) -> Iterator[Row]:
    with start_daemon() as fresh:
        ours = fresh.bench("streams", MIB, "direct", "--repeats", 30_000, "--daemon-pid", fresh.pid)
    for path in ["ring", "direct"]:
        rates = [gbps(2 * MIB, ours[f"{path}_{name}"]) for name in ["stream", "bulk"]]
        yield compare(
            f"30,000 arrays of 1 MiB, {PATHS[path]}",
            rates[0],
            "one large array",
            rates[1],
            "GB/s",
            0.8,
        )
        for end in ["client", "daemon"]:
            late, early = ours[f"{path}_{end}_late"], ours[f"{path}_{end}_early"]
            yield compare(
                f"The {end}'s peak memory", late, "after 3,000", early, "MiB", at_most=1.1
            )
