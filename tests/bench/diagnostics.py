"""Checks the figures of `gpuferry bench` and `gpuferry overlap`."""

from collections.abc import Iterator
from typing import Any

from report import Row, compare
from rig import PEERS, SIZE, Daemon, output, parse


def diagnostics(daemon: Daemon) -> Iterator[Row]:
    size = SIZE
    flags = ["--size", size, "--memory", "pinned", "--daemon-only"]
    # Other users of the host only ever slow a copy, so the two take turns and the fastest counts.
    # A host read is the exception: its first samples find the chain still in the CPU's cache.
    ours: dict[str, list[float]] = {}
    printed = ""
    for _ in range(2):
        record = daemon.cli("bench", *flags, "--iterations", 30)
        for one in record["results"] + record["probes"]:
            ms = one["median_ms" if one["direction"] == "host-read" else "min_ms"]
            ours.setdefault(f"{one['path']},{one['direction']}", []).append(ms / 1e3)
        printed += output(*PEERS, "cupy-pinned", size)
    for name, samples in parse(printed).items():
        pair, unit = [1e6 * min(ours[name]), 1e6 * min(samples)], "µs"
        if "host-read" not in name:
            pair, unit = [size / microseconds / 1e3 for microseconds in pair], "GB/s"
        mine, theirs = pair
        work = f"`bench`, {name.replace(',', ', ')}"
        yield compare(work, mine, "CuPy's events", theirs, unit, 0.97, 1.03)

    arrays = 500
    six_ms = int(size / min(ours["pinned,to-device"]) * 6e-3)
    run = daemon.cli("overlap", "--arrays", arrays, "--size", six_ms, "--kernel", "8ms")
    stages = [run["copy_in_ms"], run["kernel_ms"], run["copy_out_ms"]]
    each = {name: run[name]["total_ms"] / arrays for name in ["pipelined", "serial"]}
    ideal = run["ideal_ms"] / arrays
    yield compare("`overlap`, pipelined", each["pipelined"], "its ideal", ideal, "ms", at_most=1.03)
    yield compare("`overlap`, pipelined", each["pipelined"], "slowest stage", max(stages), "ms")
    yield compare(
        "`overlap`, serial", each["serial"], "sum of stages", sum(stages), "ms", 0.97, 1.03
    )
    timeline = run["pipelined"]["arrays"]
    together = sum(
        max(stage["start_ms"] for stage in trio) < min(stage["end_ms"] for stage in trio)
        for trio in all_three_stages(timeline)
    )
    yield compare("`overlap`, all three stages at once", together, "of", arrays, "kernels")


def all_three_stages(timeline: list[Any]) -> Iterator[list[Any]]:
    """Each kernel, with the copy in and the copy out that overlap it most."""
    for array in timeline:
        kernel = array["kernel"]

        def shared(stage: Any, kernel: Any = kernel) -> Any:
            return min(stage["end_ms"], kernel["end_ms"]) - max(
                stage["start_ms"], kernel["start_ms"]
            )

        copies = [
            max((other[name] for other in timeline), key=shared) for name in ["copy_in", "copy_out"]
        ]
        yield [kernel, *copies]
