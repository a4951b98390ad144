"""Many clients, large arrays, few cores and a long link."""

import contextlib
import os
import statistics
import subprocess
import time
from collections.abc import Iterator

from report import Row, compare
from rig import MIB, SIZE, Daemon, gbps, parse, start_daemon
from transfers import PATHS


def together(commands: list[list[str]]) -> list[list[float]]:
    """Runs programs over the same second and a half, and returns the samples of each."""
    with contextlib.ExitStack() as stack:
        pipe = subprocess.PIPE
        started = [subprocess.Popen(one, stdin=pipe, stdout=pipe, text=True) for one in commands]
        running = [stack.enter_context(process) for process in started]
        for process in running:
            assert process.stdout
            assert process.stdout.readline() == "ready\n"
        for pause in (1.5, 0):
            for process in running:
                assert process.stdin
                print(file=process.stdin, flush=True)
            time.sleep(pause)
        outputs = [process.communicate(timeout=120)[0] for process in running]
        assert not any(process.returncode for process in running)
    return [next(iter(parse(text).values())) for text in outputs]


def clients(daemon: Daemon) -> Iterator[Row]:
    for path, counts in [("direct", [4, 16, 64]), ("grpc", [16]), ("ring", [16]), ("shared", [16])]:
        load = daemon.command("load", SIZE, path)
        alone = gbps(SIZE, statistics.mean(together([load])[0]))
        for count in counts:
            size = SIZE if count <= 16 else 64 * MIB
            commands = count * [daemon.command("load", size, path)]
            small, *uploads = together([daemon.command("probe", 0, "auto"), *commands])
            total = gbps(size * sum(map(len, uploads)), max(map(sum, uploads)))
            work, target = f"{count} clients, {PATHS[path]}", count == 16
            yield compare(work, total, "one client", alone, "GB/s", 0.9 if target else None)
            p99 = 1e3 * sorted(small)[len(small) * 99 // 100]
            yield compare(
                "A small call's p99 meanwhile",
                p99,
                "a bound",
                5,
                "ms",
                at_most=1 if target else None,
            )


def growth(_: Daemon) -> Iterator[Row]:
    for path in ["ring", "direct"]:
        with start_daemon() as fresh:
            one = 1e3 * fresh.bench("fma", SIZE, path, "--repeats", 21)["fma"], fresh.peak_mib()
            ten = 1e3 * fresh.bench("fma", 10 * SIZE, path, "--repeats", 3)["fma"], fresh.peak_mib()
        yield compare(f"FMA on 2.5 GiB, {PATHS[path]}", ten[0], "256 MiB", one[0], "ms", at_most=11)
        yield compare("The daemon's peak memory", ten[1], "256 MiB", one[1], "MiB", at_most=1.1)


def defaults(daemon: Daemon) -> Iterator[Row]:
    cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))
    with start_daemon("taskset", "--cpu-list", cores) as small:
        runs = {
            count: small.bench("transfers", SIZE, "direct", "--connections", count, "--repeats", 3)
            for count in [1, 2, 8]
        }
        ring = 1e3 * small.bench("fma", SIZE, "ring", "--repeats", 3)["fma"]
        tcp = 1e3 * small.bench("fma", SIZE, "direct", "--repeats", 3)["fma"]
    yield compare("2 cores, FMA, ordinary memory", ring, "direct", tcp, "ms")
    for name, seconds in runs[8].items():
        best = gbps(SIZE, min(runs[1][name], runs[2][name]))
        yield compare(
            f"2 cores, direct {name}", gbps(SIZE, seconds), "1 or 2 connections", best, "GB/s"
        )
    for path, target in [("direct", 0.6), ("grpc", None)]:
        near, far = (
            daemon.bench("transfers", SIZE, path, "--delay-ms", ms, "--repeats", 5)
            for ms in (0, 10)
        )
        for name, seconds in far.items():
            work, rate = f"20 ms round trip, {PATHS[path]}, {name}", gbps(SIZE, near[name])
            yield compare(work, gbps(SIZE, seconds), "the relay alone", rate, "GB/s", target)
