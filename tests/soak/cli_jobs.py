"""What a client does with the command line. Each job returns the bytes that it has verified."""

import contextlib
import random
import signal
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from soak.data import MIB, draw_bytes, draw_count, draw_integers, exact_fma, verify


class InterruptedCliError(Exception):
    """A command ended because the soak signalled it."""


class CliError(Exception):
    pass


@dataclass
class Cli:
    command: list[str]
    folder: Path
    rng: random.Random

    def run(self, *args: str) -> str:
        """One run in ten gets Ctrl-C or kill -9 at a random moment."""
        pipe, signalled = subprocess.PIPE, False
        with subprocess.Popen(
            [*self.command, *args], cwd=self.folder, stdout=pipe, stderr=pipe, text=True
        ) as process:
            if self.rng.random() < 0.1:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(10 ** self.rng.uniform(-2, 0))
                process.send_signal(self.rng.choice([signal.SIGINT, signal.SIGKILL]))
                signalled = True
            out, err = process.communicate()
        if process.returncode == 0:
            return out.strip()
        killed = -process.returncode in (signal.SIGINT, signal.SIGKILL)
        if signalled and (killed or (process.returncode == 1 and "cancelled" in err)):
            raise InterruptedCliError
        raise CliError(f"`gpuferry {args[0]}` ended with {process.returncode}: {err.strip()}")


def transfer(cli: Cli) -> int:
    data = draw_bytes(cli.rng, draw_count(cli.rng, np.uint8))
    np.save(cli.folder / "x.npy", data)
    buffer = cli.run("upload", "x.npy", "--kind", cli.rng.choice(["device", "host"]))
    cli.run("download", buffer, "-o", "y.npy")
    size = verify(np.load(cli.folder / "y.npy"), data)
    cli.run("free", buffer)
    return size


def fma(cli: Cli) -> int:
    dtype = cli.rng.choice(["float32", "float64"])
    count = draw_count(cli.rng, dtype)
    values = {f"{name}.npy": draw_integers(cli.rng, count, dtype) for name in "abc"}
    for name, array in values.items():
        np.save(cli.folder / name, array)
    cli.run("fma", *values, "-o", "y.npy")
    return verify(np.load(cli.folder / "y.npy"), exact_fma(*values.values()))


def expression(cli: Cli) -> int:
    x = draw_integers(cli.rng, draw_count(cli.rng, np.int32), np.int32)
    k = cli.rng.randint(-100, 100)
    np.save(cli.folder / "x.npy", x)
    cli.run("eval", "x * k + 1", "x=x.npy", f"k={k}", "-o", "y.npy")
    return verify(np.load(cli.folder / "y.npy"), x * k + 1)


def map_(cli: Cli) -> int:
    counts = [draw_count(cli.rng, np.int32, 2 * MIB) for _ in range(cli.rng.randint(1, 12))]
    arrays = {f"{i}.npy": draw_integers(cli.rng, n, np.int32) for i, n in enumerate(counts)}
    for name, x in arrays.items():
        np.save(cli.folder / name, x)
    cli.run("eval", "x * 3", "-o", "out", "--each", "x", *arrays)
    return sum(verify(np.load(cli.folder / "out" / name), x * 3) for name, x in arrays.items())


JOBS = {"transfer": transfer, "fma": fma, "expression": expression, "map": map_}
