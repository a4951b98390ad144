"""Shows a long upload on a terminal."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

_QUIET = 1.0  # seconds before anything is shown
_EVERY = 0.2


@contextlib.contextmanager
def shown(total: int) -> Iterator[Callable[[int], None] | None]:
    """Gives what to call with each number of bytes that has gone."""
    terminal = sys.stderr
    if not (terminal and terminal.isatty()):
        yield None
        return
    start = time.monotonic()
    parts: list[int] = []
    due, drawn = start + _QUIET, False

    def add(size: int) -> None:
        nonlocal due, drawn
        parts.append(size)
        if (now := time.monotonic()) >= due:
            due, drawn, done = now + _EVERY, True, min(sum(parts), total) / 1e6
            line = f"uploading {done:.0f} of {total / 1e6:.0f} MB, {done / (now - start):.1f} MB/s"
            print(f"\r{line}\x1b[K", end="", file=terminal, flush=True)

    try:
        yield add
    finally:
        due = float("inf")
        if drawn:
            print("\r\x1b[K", end="", file=terminal, flush=True)
