"""Starts the daemon and the measuring programs, and describes a result."""

import contextlib
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("GPUFERRY_BIN", ROOT / "build/bin"))
PEERS = [sys.executable, str(Path(__file__).with_name("peers.py"))]
KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30


def output(*command: object) -> str:
    return subprocess.check_output([str(part) for part in command], text=True, timeout=300)


def samples(*command: object) -> dict[str, list[float]]:
    """Runs a program that prints lines of a name and samples in seconds."""
    lines = map(str.split, output(*command).splitlines())
    return {name: [float(value) for value in values] for name, *values in lines}


def medians(*command: object) -> dict[str, float]:
    return {name: statistics.median(values) for name, values in samples(*command).items()}


@dataclass
class Daemon:
    address: str
    pid: int

    def cli(self, *args: object) -> Any:
        return json.loads(output(BIN / "gpuferry", "--server", self.address, "--json", *args))

    def bench(self, case: str, size: int, *flags: object) -> dict[str, float]:
        command = [BIN / "client_bench", case, "--server", self.address, "--bytes", size]
        return medians(*command, *flags)


@contextlib.contextmanager
def start_daemon(backend: str) -> Iterator[Daemon]:
    command = [str(BIN / "gpuferryd"), "--backend", backend, "--listen", "127.0.0.1:0"]
    with tempfile.NamedTemporaryFile() as log, subprocess.Popen(command, stderr=log) as process:
        try:
            while not (found := re.search(r"listening on (.*)\n", Path(log.name).read_text())):
                if process.poll() is not None:
                    raise SystemExit(Path(log.name).read_text())
                time.sleep(0.05)
            yield Daemon(found[1], process.pid)
        finally:
            process.terminate()


@dataclass
class Comparison:
    """The product beside a peer or a limit. Their ratio should be `at_least` or `at_most`."""

    work: str
    ours: float
    other_name: str
    other: float
    unit: str
    at_least: float | None = None
    at_most: float | None = None

    HEADER = (
        "| Work | gpuferry | Compared with | | Ratio | Target |\n"
        "| --- | --: | --- | --: | --: | --- |"
    )

    def row(self) -> str:
        ratio = self.ours / self.other
        bounds = [f"≥ {self.at_least}"] if self.at_least is not None else []
        bounds += [f"≤ {self.at_most}"] if self.at_most is not None else []
        met = (self.at_least or 0) <= ratio <= (self.at_most or ratio)
        target = " and ".join(bounds) + ("" if met else ", **missed**")
        cells = [self.work, f"{self.ours:.4g} {self.unit}", self.other_name]
        cells += [f"{self.other:.4g} {self.unit}", f"{ratio:.2f}", target]
        return f"| {' | '.join(cells)} |"
