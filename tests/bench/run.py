"""Measures gpuferry beside the hardware's limits, on a GPU, and prints a Markdown table."""

import argparse
from collections.abc import Callable, Iterator
from typing import Any

from rig import BIN, GIB, MIB, PEERS, Comparison, Daemon, medians, start_daemon


def resident(daemon: Daemon) -> Iterator[Comparison]:
    size = 4 * GIB
    copy = 2 * GIB / medians(BIN / "cuda_bench", GIB, 5)["device_copy"] / 1e9
    ours = daemon.bench("resident", size, "--repeats", 21)
    for name, work in [("kernel", "kernel time"), ("call", "whole call")]:
        rate = 4 * size / ours[name] / 1e9
        target = 0.95 if name == "kernel" else None
        yield Comparison(f"Resident FMA, {work}", rate, "device copy", copy, "GB/s", target)


def network(daemon: Daemon) -> Iterator[Comparison]:
    raw = GIB / min(daemon.bench("raw-tcp", GIB).values()) / 1e9
    for name, seconds in daemon.bench("transfers", GIB).items():
        rate = GIB / seconds / 1e9
        yield Comparison(f"TCP {name}, 1 GiB", rate, "raw TCP, 8 connections", raw, "GB/s", 0.45)
    ms = {name: 1e3 * seconds for name, seconds in daemon.bench("fma", 256 * MIB).items()}
    yield Comparison(
        "Streamed FMA", ms["fma"], "uploading its inputs", ms["inputs"], "ms", at_most=1.4
    )


def timing(daemon: Daemon) -> Iterator[Comparison]:
    size = 256 * MIB
    flags = ["--size", size, "--memory", "pinned", "--daemon-only"]
    ours = {
        result["direction"]: result["gbps"] for result in daemon.cli("bench", *flags)["results"]
    }
    for direction, seconds in medians(*PEERS, "cupy-pinned", size).items():
        rate = size / seconds / 1e9
        yield Comparison(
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
    yield Comparison(
        "`overlap`, pipelined", each["pipelined"], "slowest stage", max(stages), "ms", at_most=1.03
    )
    yield Comparison(
        "`overlap`, serial", each["serial"], "sum of stages", sum(stages), "ms", 0.97, 1.03
    )
    timeline = run["pipelined"]["arrays"]
    together = sum(
        max(stage["start_ms"] for stage in trio) < min(stage["end_ms"] for stage in trio)
        for trio in all_three_stages(timeline)
    )
    yield Comparison("`overlap`, all three stages at once", together, "of", arrays, "kernels")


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


SECTIONS: list[Callable[[Daemon], Iterator[Comparison]]] = [resident, network, timing]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=[section.__name__ for section in SECTIONS])
    only = parser.parse_args().only
    with start_daemon("cuda") as daemon:
        print(daemon.cli("info")["device"]["name"], Comparison.HEADER, sep="\n\n")
        for section in SECTIONS:
            if not only or section.__name__ in only:
                for comparison in section(daemon):
                    print(comparison.row(), flush=True)


if __name__ == "__main__":
    main()
