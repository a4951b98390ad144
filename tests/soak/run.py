"""Runs many mixed clients against a real daemon, and checks every byte and the daemon's growth.

A quarter of the clients each use the Python package over gRPC, the ring and shared buffers, and the
CLI. They reconnect, time out, and get Ctrl-C and kill -9 at random. The soak fails on:

- a wrong byte, an error that it did not cause, or a crash;
- anything that the daemon still holds 150 s after the last client has gone;
- growth, in a run of a minute or more. The first third is the warm-up. From the second third to the
  last, the median of the RSS less live buffers may rise by 10% or 32 MiB, whichever is more, and
  those of descriptors and threads by 20% or 16.

It takes the programs from $GPUFERRY_BIN, or else build/bin. The package in client/python needs its
stubs, which scripts/test or `python client/python/hatch_build.py` generates.
"""

import argparse
import collections
import contextlib
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "client/python"))
sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from soak.crowd import Crowd
from soak.daemon import Daemon, Sample
from soak.worker import WAYS, Assignment

BIN = Path(os.environ.get("GPUFERRY_BIN", Path(__file__).resolve().parents[2] / "build/bin"))
# How far a median may rise: by a share of itself, or by an amount.
ALLOWED_RISE = {"RSS less buffers, MiB": (0.1, 32), "descriptors": (0.2, 16), "threads": (0.2, 16)}
# gRPC can keep the socket of a client that died in mid-handshake until a timer of its own fires.
RETURN_SECONDS = 150
Thirds = list[list[Sample]]


def load(daemon: Daemon, crowd: Crowd, seconds: float) -> Thirds:
    """Samples the daemon and kills clients until the time is up or something has gone wrong."""
    thirds: Thirds = [[], [], []]
    kill_period, started = min(10, seconds / 2), time.monotonic()
    while (elapsed := time.monotonic() - started) < seconds and not crowd.problems():
        thirds[int(3 * elapsed / seconds)].append(daemon.sample())
        if elapsed > (crowd.kills + 1) * kill_period:
            crowd.kill_and_replace_one()
        time.sleep(0.25)
    crowd.finish()
    return thirds


def leftovers(daemon: Daemon) -> list[str]:
    started = time.monotonic()
    while (held := daemon.leftovers()) and time.monotonic() - started < RETURN_SECONDS:
        time.sleep(0.1)
    if not held:
        print(f"Everything was back {time.monotonic() - started:.0f} s after the last client.\n")
    return [f"not given back: {one}" for one in held]


def median(samples: list[Sample], name: str) -> float:
    return statistics.median(sample[name] for sample in samples)


def growth(thirds: Thirds) -> list[str]:
    problems = []
    for name, (share, amount) in ALLOWED_RISE.items():
        before, after = median(thirds[1], name), median(thirds[2], name)
        if after - before > max(share * before, amount):
            problems.append(f"growth in {name}: from {before:.0f} to {after:.0f}")
    return problems


def summarize(crowd: Crowd, thirds: Thirds, idle: list[Sample], daemon_jobs: int) -> None:
    print(f"{'':8}{'right':>9}{'MiB verified':>14}{'cancelled':>11}{'expired':>9}{'failed':>8}")
    for way in (*WAYS, "all"):
        records = [record for record in crowd.records if way in (record.way, "all")]
        count = collections.Counter(record.outcome for record in records)
        print(
            f"{way:8}{count['right']:9}{sum(record.size for record in records) >> 20:14}"
            f"{count['cancelled']:11}{count['expired']:9}{count['failed']:8}"
        )
    print(f"{crowd.kills} processes killed; the daemon ran {daemon_jobs} jobs\n")
    print(f"{'':22}{'at start':>9}{'median of each third':>24}{'peak':>8}{'at end':>8}")
    for name in idle[0]:
        medians = "".join(f"{median(one, name):8.0f}" if one else f"{'-':>8}" for one in thirds)
        peak = max(sample[name] for samples in (*thirds, idle) for sample in samples)
        print(f"{name:22}{idle[0][name]:9.0f}{medians}{peak:8.0f}{idle[1][name]:8.0f}")


def soak(seconds: float, clients: int, backend: str, seed: int) -> list[str]:
    """Returns what went wrong."""
    ttl = min(max(seconds / 5, 2), 30)  # Only expiry frees the buffers of a killed client.
    flags = ["--backend", backend, "--buffer-ttl", f"{ttl}s", "--pinned-pool", "64MiB"]
    with contextlib.ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="gpuferry-soak-")))
        daemon = Daemon(BIN / "gpuferryd", flags, folder)
        cleanup.callback(daemon.stop)
        print(f"{clients} clients for {seconds:g} s on {daemon.info().device.name}\n", flush=True)
        idle = [daemon.sample()]
        cli = str((BIN / "gpuferry").absolute())
        crowd = Crowd(Assignment(daemon.address, cli, ttl, str(seed), [*range(clients)]), folder)
        cleanup.callback(crowd.kill_all)
        try:
            thirds = load(daemon, crowd, seconds)
            problems = crowd.problems() + leftovers(daemon)
            idle.append(daemon.sample())
        except Exception:
            print(*crowd.problems()[:10], daemon.log()[-4000:], sep="\n", file=sys.stderr)
            raise
        summarize(crowd, thirds, idle, daemon.info().jobs_started)
        if seconds >= 60 and not problems:
            problems += growth(thirds)
        if not any(record.outcome == "right" for record in crowd.records):
            problems.append("no job was verified")
        if status := daemon.stop():
            problems.append(f"the daemon ended with {status}: {daemon.log()[-4000:]}")
        return problems


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--clients", type=int, default=64)
    parser.add_argument("--backend", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if not (options.minutes > 0 and options.clients > 0):
        parser.error("--minutes and --clients must be positive")
    if not (BIN / "gpuferryd").exists():
        parser.error(f"{BIN} has no gpuferryd; run scripts/build or set GPUFERRY_BIN")
    problems = soak(60 * options.minutes, options.clients, options.backend, options.seed)
    print("\nFAILED" if problems else "\npassed", *problems[:20], sep="\n")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
