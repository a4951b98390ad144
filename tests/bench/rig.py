"""Starts the daemon and the measuring programs."""

import contextlib
import functools
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("GPUFERRY_BIN", ROOT / "build/bin"))
PEERS = [sys.executable, str(Path(__file__).with_name("peers.py"))]
KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
SIZE = 256 * MIB  # of each array, unless a row says otherwise


def output(*command: object) -> str:
    return subprocess.check_output([str(part) for part in command], text=True, timeout=300)


def parse(text: str) -> dict[str, list[float]]:
    """Reads lines of a name and samples in seconds."""
    samples: dict[str, list[float]] = {}
    for name, *values in map(str.split, text.splitlines()):
        samples.setdefault(name, []).extend(map(float, values))
    return samples


def medians(*command: object) -> dict[str, float]:
    return {name: statistics.median(values) for name, values in parse(output(*command)).items()}


def python_script(name: str, *args: object, on: "Daemon | None" = None) -> dict[str, float]:
    """Gives it the checkout's package with the build's stubs, so nothing need be installed."""
    script = Path(__file__).with_name(name)
    with tempfile.TemporaryDirectory() as folder:
        for part in [ROOT / "client/python", BIN.parent / "python"]:
            shutil.copytree(part, folder, dirs_exist_ok=True)
        return medians(
            *(on.prefix if on else ()), "env", f"PYTHONPATH={folder}", sys.executable, script, *args
        )


@functools.cache
def cuda(case: str, size: int) -> dict[str, float]:
    return medians(BIN / "cuda_bench", case, size, 25 if case == "copies" else 5)


@functools.cache
def peer(case: str, size: int) -> dict[str, float]:
    return medians(*PEERS, case, size)


def gbps(size: int, seconds: float) -> float:
    return size / seconds / 1e9


@dataclass(frozen=True)
class Daemon:
    address: str
    pid: int
    prefix: tuple[str, ...]  # runs before the daemon and each client

    def cli(self, *args: object) -> Any:
        return json.loads(output(BIN / "gpuferry", "--server", self.address, "--json", *args))

    def command(self, case: str, size: int, path: str, *flags: object) -> list[str]:
        words = [BIN / "client_bench", case, "--server", self.address, "--bytes", size]
        return [*self.prefix, *map(str, [*words, "--path", path, *flags])]

    def bench(self, case: str, size: int, path: str, *flags: object) -> dict[str, float]:
        return medians(*self.command(case, size, path, *flags))

    def peak_mib(self) -> float:
        return peak_mib(self.pid)


def peak_mib(pid: int) -> float:
    """Not ru_maxrss, which a child inherits from its parent."""
    status = Path(f"/proc/{pid}/status").read_text()
    return max(map(int, re.findall(r"Vm(?:HWM|RSS):\s*(\d+)", status))) / KIB


@contextlib.contextmanager
def start_daemon(*prefix: str, flags: Sequence[str] = ()) -> Iterator[Daemon]:
    command = [*prefix, str(BIN / "gpuferryd"), "--backend", "cuda", "--listen", "127.0.0.1:0"]
    command += flags
    with tempfile.NamedTemporaryFile() as log, subprocess.Popen(command, stderr=log) as process:
        try:
            while not (found := re.search(r"listening on (.*)\n", Path(log.name).read_text())):
                if process.poll() is not None:
                    raise SystemExit(Path(log.name).read_text())
                time.sleep(0.05)
            yield Daemon(found[1], process.pid, prefix)
        finally:
            process.terminate()


def need_openssl() -> None:
    if not shutil.which("openssl"):
        raise SystemExit("the section `tls` needs the program openssl on PATH")


@contextlib.contextmanager
def start_tls_daemon() -> Iterator[Daemon]:
    """With a throwaway certificate, which its clients trust."""
    with tempfile.TemporaryDirectory() as folder:
        cert, key = f"{folder}/cert.pem", f"{folder}/key.pem"
        command = "openssl req -config /dev/null -x509 -nodes -days 1 -subj /CN=bench -newkey ec"
        command += " -pkeyopt ec_paramgen_curve:P-256 -addext subjectAltName=IP:127.0.0.1"
        done = subprocess.run(
            [*command.split(), "-out", cert, "-keyout", key], capture_output=True, text=True
        )
        if done.returncode:
            raise SystemExit(f"openssl could not make a certificate: {done.stderr}")
        trust = "env", f"GPUFERRY_CLIENT_TLS_CA={cert}"
        with start_daemon(*trust, flags=["--tls-cert", cert, "--tls-key", key]) as daemon:
            yield daemon
