"""Requests for the daemon's own benchmarks."""

from collections.abc import Iterable
from typing import Any

from gpuferry._arguments import check_choice
from gpuferry.v1 import gpuferry_pb2 as pb


def _numbers(what: str, enum: Any, prefix: str, names: Iterable[str]) -> list[Any]:
    known = {
        name.removeprefix(prefix).lower().replace("_", "-"): n for name, n in enum.items() if n
    }
    return [
        known[check_choice(what, name, known)]
        for name in ([names] if isinstance(names, str) else names)
    ]


def transfers_request(
    sizes: Iterable[int],
    directions: Iterable[str],
    host_memory: Iterable[str],
    iterations: int | None,
    warmup: int | None,
) -> bytes:
    return pb.MeasureTransfersRequest(
        sizes_bytes=sizes,
        directions=_numbers("direction", pb.Direction, "DIRECTION_", directions),
        host_memory=_numbers("host memory", pb.HostMemory, "HOST_MEMORY_", host_memory),
        iterations=iterations,
        warmup=warmup,
    ).SerializeToString()
