"""Checks the figures of `gpuferry bench` and `gpuferry overlap`."""

from collections.abc import Iterator
from typing import Any

from report import Row, compare
from rig import SIZE, Daemon, peer


def diagnostics(daemon: Daemon) -> Iterator[Row]:
    size = SIZE
    flags = ["--size", size, "--memory", "pinned", "--daemon-only"]
    ours = {
        result["direction"]: result["gbps"] for result in daemon.cli("bench", *flags)["results"]
    }
    for direction, seconds in peer("cupy-pinned", size).items():
        rate = size / seconds / 1e9
        yield compare(
            f"`bench`, pinned, {direction}",
            ours[direction],
            "CuPy's events",
            rate,
            "GB/s",
            0.97,
            1.03,
        )

    arrays = 500
    six_ms = int(ours["to-device"] * 6e6)
    run = daemon.cli("overlap", "--arrays", arrays, "--size", six_ms, "--kernel", "8ms")
    stages = [run["copy_in_ms"], run["kernel_ms"], run["copy_out_ms"]]
    each = {name: run[name]["total_ms"] / arrays for name in ["pipelined", "serial"]}
    yield compare(
        "`overlap`, pipelined", each["pipelined"], "slowest stage", max(stages), "ms", at_most=1.03
    )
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
