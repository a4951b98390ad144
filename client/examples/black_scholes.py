"""Offloading that wins over TCP: options are uploaded once and repriced under many scenarios.

It needs NumPy, grpcio and the generated stubs:

    scripts/build python_stubs
    PYTHONPATH=build/python python3 client/examples/black_scholes.py --server 127.0.0.1:7455
"""

import argparse
import os
import time
from typing import Any

import grpc
import numpy as np
import numpy.typing as npt

from gpuferry.v1 import gpuferry_pb2 as pb
from gpuferry.v1 import gpuferry_pb2_grpc

Floats = npt.NDArray[np.float32]
Book = dict[str, Floats]
Scenario = dict[str, float]

TOTAL_OF_CALLS = """
    s = spot * shock;
    spread = volatility * sqrt(years);
    d1 = (log(s / strike) + (rate + volatility ** 2 / 2) * years) / spread;
    n1 = erfc(d1 * -0.5 ** 0.5) / 2;
    n2 = erfc((d1 - spread) * -0.5 ** 0.5) / 2;
    sum(s * n1 - strike * exp(-rate * years) * n2)
"""


def upload(stub: Any, values: Floats) -> str:
    step = 1 << 18
    spec = {"dtype": pb.DTYPE_FLOAT32, "shape": values.shape}
    messages = (
        pb.UploadRequest(create=None if at else spec, data=values[at : at + step].tobytes())
        for at in range(0, len(values), step)
    )
    return str(stub.Upload(messages).buffer.id)


def with_gpuferry(stub: Any, book: Book, scenarios: list[Scenario]) -> list[float]:
    arrays = {name: pb.Operand(buffer_id=upload(stub, values)) for name, values in book.items()}
    totals = []
    for scenario in scenarios:
        scalars = {name: {"float_value": value} for name, value in scenario.items()}
        expression = {"text": TOTAL_OF_CALLS, "scalars": scalars}
        reply = stub.Evaluate(pb.EvaluateRequest(expression=expression, arrays=arrays))
        totals.append(reply.result.floats[0])
    for operand in arrays.values():
        stub.FreeBuffer(pb.FreeBufferRequest(buffer_id=operand.buffer_id))
    return totals


def normal_cdf(x: Floats) -> Any:
    """NumPy has no erf. This is formula 26.2.17 of Abramowitz and Stegun, good to 8e-8."""
    t = 1 / (1 + 0.2316419 * np.abs(x))
    series = 0.31938153 + t * (
        -0.356563782 + t * (1.781477937 + t * (-1.821255978 + t * 1.330274429))
    )
    tail = 0.3989422804 * np.exp(-0.5 * x * x) * t * series
    return 0.5 + np.copysign(0.5 - tail, x)


def with_numpy(book: Book, shock: float, volatility: float, rate: float) -> float:
    s, strike, years = book["spot"] * shock, book["strike"], book["years"]
    spread = volatility * np.sqrt(years)
    d1 = (np.log(s / strike) + (rate + volatility**2 / 2) * years) / spread
    return float(
        np.sum(s * normal_cdf(d1) - strike * np.exp(-rate * years) * normal_cdf(d1 - spread))
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Prices options with gpuferry and with NumPy.")
    parser.add_argument("--server", default=os.environ.get("GPUFERRY_SERVER", "127.0.0.1:7455"))
    parser.add_argument("--options", type=int, default=16 << 20)
    parser.add_argument("--scenarios", type=int, default=100)
    parser.add_argument("--numpy-scenarios", type=int, help="time NumPy on only this many")
    flags = parser.parse_args()

    rng = np.random.default_rng(1)
    ranges: dict[str, tuple[float, float]] = {
        "spot": (50, 150),
        "strike": (50, 150),
        "years": (0.1, 3),
    }
    book = {
        name: rng.uniform(*ends, flags.options).astype(np.float32) for name, ends in ranges.items()
    }
    ranges = {"shock": (0.8, 1.2), "volatility": (0.1, 0.5), "rate": (0, 0.06)}
    scenarios = [
        {name: rng.uniform(*ends) for name, ends in ranges.items()} for _ in range(flags.scenarios)
    ]

    stub = gpuferry_pb2_grpc.GpuFerryStub(grpc.insecure_channel(flags.server))
    backend = stub.GetServerInfo(pb.GetServerInfoRequest()).backend
    start = time.perf_counter()
    remote = with_gpuferry(stub, book, scenarios)
    middle = time.perf_counter()
    local = [with_numpy(book, **scenario) for scenario in scenarios[: flags.numpy_scenarios]]
    end = time.perf_counter()

    np.testing.assert_allclose(remote[: len(local)], local, rtol=1e-5)
    ours, theirs = 1e3 * (middle - start) / len(remote), 1e3 * (end - middle) / len(local)
    print(f"gpuferry on {backend}: {ours:.3f} ms a scenario over {len(remote)}, upload included")
    print(f"NumPy: {theirs:.3f} ms a scenario over {len(local)}")
    print(f"The totals agree. NumPy takes {theirs / ours:.1f} times as long.")


if __name__ == "__main__":
    main()
