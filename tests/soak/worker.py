"""A process of several clients. It prints a JSON line for each job, until its input is closed."""

import dataclasses
import json
import os
import random
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path

import gpuferry
from soak import cli_jobs, python_jobs

WAYS = ("direct", "grpc", "ring", "shared", "cli")
PATIENCE = 120  # seconds, after which a call counts as hung


@dataclasses.dataclass
class Assignment:
    address: str
    cli: str
    ttl_seconds: float
    seed: str
    clients: list[int]


@dataclasses.dataclass
class Record:
    way: str
    job: str
    outcome: str  # right, cancelled, expired or failed
    size: int = 0
    detail: str = ""


class SoakClient:
    def __init__(self, assignment: Assignment, number: int, stop: threading.Event) -> None:
        self._assignment, self._stop = assignment, stop
        self._way = WAYS[number % len(WAYS)]
        self._rng = random.Random(f"{assignment.seed} {number}")

    def run(self) -> None:
        session = self._cli_session if self._way == "cli" else self._python_session
        session()
        while not self._stop.is_set():
            session()

    def _python_session(self) -> None:
        """One connection. Now and then its timeout is so short that many calls are cut off."""
        rng = self._rng
        hasty = rng.random() < 0.15
        with gpuferry.Client(
            self._assignment.address,
            self._way if self._way in ("direct", "grpc") else "shared",
            connections=rng.choice([1, 2, 8]),
            timeout=10 ** rng.uniform(-2.5, 0) if hasty else PATIENCE,
            connect_timeout=PATIENCE,
        ) as client:
            for _ in range(rng.randint(1, 40)):
                name, job = rng.choice(list(python_jobs.JOBS.items()))
                self._attempt(name, partial(job, client, rng, self._way == "shared"), hasty)
                if self._stop.is_set():
                    break

    def _cli_session(self) -> None:
        rng = self._rng
        command = [self._assignment.cli, "--server", self._assignment.address]
        command += [
            "--transport",
            rng.choice(["direct", "grpc", "auto"]),
            "--timeout",
            f"{PATIENCE}s",
        ]
        name, job = rng.choice(list(cli_jobs.JOBS.items()))
        with tempfile.TemporaryDirectory(dir=".") as folder:
            self._attempt(name, partial(job, cli_jobs.Cli(command, Path(folder), rng)))

    def _attempt(self, name: str, job: Callable[[], int], hasty: bool = False) -> None:
        record, started = Record(self._way, name, "right"), time.monotonic()
        try:
            record.size = job()
        except Exception as error:
            timed_out = hasty and isinstance(error, gpuferry.DeadlineExceededError)
            starved = time.monotonic() - started > self._assignment.ttl_seconds
            if timed_out or isinstance(error, cli_jobs.InterruptedCliError):
                record.outcome = "cancelled"
            elif starved and "expired" in str(error):
                record.outcome = "expired"
            else:
                record.outcome, record.detail = "failed", f"{type(error).__name__}: {error}"
        # In one write, so that kill -9 leaves no half of a line.
        os.write(sys.stdout.fileno(), f"{json.dumps(dataclasses.asdict(record))}\n".encode())


def crash(failure: threading.ExceptHookArgs) -> None:
    traceback.print_exception(failure.exc_value)
    os._exit(1)


def main() -> None:
    assignment, stop = Assignment(**json.loads(sys.argv[1])), threading.Event()
    threading.excepthook = crash
    clients = [SoakClient(assignment, number, stop) for number in assignment.clients]
    threads = [threading.Thread(target=client.run) for client in clients]
    for thread in threads:
        thread.start()
    sys.stdin.read()
    stop.set()
    for thread in threads:
        thread.join()


if __name__ == "__main__":
    main()
