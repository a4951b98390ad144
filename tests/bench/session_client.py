"""Times a session through a stock stub, for run.py. Usage: session_client.py ADDRESS CASE"""

import queue
import sys
import time
from typing import Any

import grpc
from peer_tools import Samples, timed
from program_cases import CASES, CHECKSUM, SETUP

from gpuferry.v1 import gpuferry_pb2 as pb
from gpuferry.v1 import gpuferry_pb2_grpc

STATEMENTS = 10_000


class Session:
    def __init__(self, channel: grpc.Channel) -> None:
        self.requests: queue.SimpleQueue[pb.RunSessionRequest | None] = queue.SimpleQueue()
        stub = gpuferry_pb2_grpc.GpuFerryStub(channel)
        self.responses = stub.RunSession(iter(self.requests.get, None))

    def ask(self, statements: str, **fields: Any) -> Any:
        self.requests.put(pb.RunSessionRequest(statements=statements, **fields))
        response = next(self.responses)
        for error in ["statement_error", "fetch_error"]:
            if response.HasField(error):
                raise SystemExit(f"{statements[:200]}: {getattr(response, error).message}")
        return response

    def number(self, statements: str, fetch: str) -> float:
        response = self.ask(statements, fetch=fetch, result_form=pb.RESULT_FORM_RAW)
        return float(memoryview(response.results[0].raw).cast("d")[0])

    def device_seconds(self, statements: str) -> float:
        """The peers run back to back, so a tiny step wakes the daemon's thread first."""
        plan = self.ask(f"awake = arange(9).sum()\n{statements}", explain=True).plan
        return float(sum(step.time_ms for step in plan[1:])) / 1e3


def resident(session: Session) -> Samples:
    session.ask(SETUP, explain=True)
    samples: Samples = {}
    for number, case in enumerate(CASES):
        samples[f"{number}"] = [session.device_seconds(case.text) for _ in range(13)][2:]
        samples[f"{number}_checksum"] = [session.number("", CHECKSUM)]
    return samples


def unseen(session: Session) -> Samples:
    """Each program has a loop of its own."""
    session.number("m = linspace(0, 1, 1000).reshape(40, 25)", "sum(m)")
    functions = ["sin", "cos", "tanh", "exp", "arctan", "sinh"]
    seconds = []
    for outer in functions:
        for inner in functions:
            start = time.perf_counter()
            value = session.number(f"d = {outer}({inner}(m) - mean(m, axis=0))", "max(d * d)")
            seconds.append(time.perf_counter() - start)
            assert value > 0
    return {"unseen": seconds, "slowest": [max(seconds)]}


def statements(session: Session, runs: int) -> Samples:
    session.number("x = ones(10000, float32); y = x * 0", "sum(float64(y))")

    def run() -> None:
        total = session.number("y = y * 0.99 + x\n" * STATEMENTS, "sum(float64(y))")
        assert abs(total / 1e6 - 1) < 1e-3

    return {"statement": [seconds / STATEMENTS for seconds in timed(runs, run)]}


def measure(session: Session, case: str) -> Samples:
    if case == "resident":
        return resident(session)
    return unseen(session) if case == "unseen" else statements(session, int(case))


if __name__ == "__main__":
    with grpc.insecure_channel(sys.argv[1]) as connection:
        for label, values in measure(Session(connection), sys.argv[2]).items():
            print(label, *values)
