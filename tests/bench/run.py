"""Measures gpuferry beside the hardware's limits, on a GPU, and prints a Markdown table."""

import argparse
from collections.abc import Callable, Iterator

from rig import BIN, GIB, MIB, Comparison, Daemon, medians, start_daemon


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


SECTIONS: list[Callable[[Daemon], Iterator[Comparison]]] = [resident, network]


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
