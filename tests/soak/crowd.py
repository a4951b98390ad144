"""Starts, kills and stops the processes that hold the clients, and gathers their records."""

import dataclasses
import json
import os
import random
import signal
import subprocess
import sys
from pathlib import Path

from soak.worker import PATIENCE, Assignment, Record

CLIENTS_IN_A_PROCESS = 4


class Crowd:
    def __init__(self, everyone: Assignment, folder: Path) -> None:
        self.records: list[Record] = []
        self.kills = 0
        self._everyone, self._folder = everyone, folder
        self._rng = random.Random(everyone.seed)
        self._journal = folder / "journal"
        self._journal.touch()
        self._read_up_to = 0
        count = -(-len(everyone.clients) // CLIENTS_IN_A_PROCESS)
        self._workers = [self._start(index) for index in range(count)]

    def _start(self, index: int) -> subprocess.Popen[bytes]:
        assignment = dataclasses.replace(
            self._everyone,
            seed=f"{self._everyone.seed} {self.kills}",
            clients=self._everyone.clients[index * CLIENTS_IN_A_PROCESS :][:CLIENTS_IN_A_PROCESS],
        )
        with self._journal.open("ab") as journal:
            return subprocess.Popen(
                [sys.executable, "-m", "soak.worker", json.dumps(dataclasses.asdict(assignment))],
                cwd=self._folder,
                env={"GRPC_VERBOSITY": "ERROR", **os.environ, "PYTHONPATH": ":".join(sys.path)},
                stdin=subprocess.PIPE,
                stdout=journal,
                start_new_session=True,  # so that its commands can be killed with it
            )

    def kill_and_replace_one(self) -> None:
        index = self._rng.randrange(len(self._workers))
        if _kill(self._workers[index]):
            self.kills += 1
            self._workers[index] = self._start(index)

    def problems(self) -> list[str]:
        """Also brings `records` up to date."""
        with self._journal.open("rb") as journal:
            journal.seek(self._read_up_to)
            lines = [line for line in journal if line.endswith(b"\n")]
        self._read_up_to += sum(map(len, lines))
        self.records += [Record(**json.loads(line)) for line in lines]
        return [
            *(f"{one.way} {one.job}: {one.detail}" for one in self.records if one.detail),
            *(f"a client ended with {one.returncode}" for one in self._workers if one.poll()),
        ]

    def finish(self) -> None:
        """Lets each client end its job. One that hangs is killed, which is then a problem."""
        try:
            for worker in self._workers:
                assert worker.stdin
                worker.stdin.close()
            for worker in self._workers:
                worker.wait(2 * PATIENCE)
        except subprocess.TimeoutExpired:
            self.kill_all()

    def kill_all(self) -> None:
        for worker in self._workers:
            _kill(worker)


def _kill(worker: subprocess.Popen[bytes]) -> bool:
    if worker.poll() is not None:
        return False
    os.killpg(worker.pid, signal.SIGKILL)
    with worker:  # closes its input and waits
        return True
