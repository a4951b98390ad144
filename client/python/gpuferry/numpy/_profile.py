"""Where a job's time goes, by line of the user's source."""

import collections
import contextlib
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TextIO

from gpuferry.numpy._core import places
from gpuferry.numpy._core.session import Session


@dataclass
class LineCost:
    round_trips: int = 0
    bytes_up: int = 0
    bytes_down: int = 0
    kernels: int = 0
    kernel_ms: float = 0


@contextlib.contextmanager
def profile(
    device: Any = None, file: TextIO | None = None
) -> Iterator[dict[tuple[str, int], LineCost]]:
    """Prints what each line in the block cost, to `file` or else standard output.

    The dict that it gives then has the same, by file and line. A fused kernel counts for the last
    line that it computes.
    """
    session = Session.of(device)
    if session.meter:
        raise RuntimeError("this device is being profiled already")
    costs: dict[int, LineCost] = collections.defaultdict(LineCost)

    def meter(round_trips: int, up: int, down: int) -> None:
        cost = costs[places.current_label()]
        cost.round_trips += round_trips
        cost.bytes_up += up
        cost.bytes_down += down

    session.finish()
    steps: list[Any] = []
    by_line: dict[tuple[str, int], LineCost] = {}
    session.stream.plan, session.meter = steps, meter
    try:
        yield by_line
        session.meter = None
        session.finish()
    finally:
        session.stream.plan = session.meter = None
    for step in steps:
        costs[step.label].kernels += 1
        costs[step.label].kernel_ms += step.time_ms
    lines = sorted((places.describe(label), cost) for label, cost in costs.items())
    by_line |= {(path, number): cost for (path, number, _), cost in lines}
    print(*_table(lines), sep="\n", file=file or sys.stdout)


def _table(lines: list[tuple[tuple[str, int, str], LineCost]]) -> Iterator[str]:
    row = "{:>11} {:>13} {:>13} {:>7} {:>9}  {}".format
    yield row("ROUND TRIPS", "BYTES UP", "BYTES DOWN", "KERNELS", "KERNEL MS", "LINE")
    for (path, number, text), cost in lines:
        counts = cost.round_trips, cost.bytes_up, cost.bytes_down, cost.kernels
        place = f"{os.path.basename(path)}:{number}  {text}".rstrip()
        yield row(*(f"{count:,}" for count in counts), f"{cost.kernel_ms:.3f}", place)
