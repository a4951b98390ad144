"""Puts a stream's responses together in the array that takes its result."""

import functools
from collections.abc import Callable

import numpy as np

from gpuferry._memory.arrays import bytes_in_place, scatter, wire_dtype
from gpuferry._memory.buffers import Operand
from gpuferry.errors import Code, failure

Write = Callable[[Callable[[], None]], None]  # runs a write to the array


class Gathering:
    """For `count` elements of `out` from number `first`. Only an ndarray gets any."""

    def __init__(self, out: Operand | None, first: int, count: int, write: Write) -> None:
        self._out, self._write = out if isinstance(out, np.ndarray) else None, write
        size = 0 if self._out is None else self._out.itemsize
        self._done, self._end = first * size, (first + count) * size  # in bytes
        self._held = b""  # A download may be cut inside an element.
        self._bytes = None if self._out is None else bytes_in_place(self._out)

    def take(self, data: bytes | memoryview) -> None:
        if (out := self._out) is None or not data:
            return
        data = self._held + data if self._held else data
        if self.fill(
            len(data), lambda room: np.copyto(np.asarray(room), np.frombuffer(data, "u1"))
        ):
            return
        flat = np.frombuffer(data, wire_dtype(out.dtype), len(data) // out.itemsize)
        check_size(self._done + flat.nbytes <= self._end)
        self._write(functools.partial(scatter, flat, out, self._done // out.itemsize))
        self._done, self._held = self._done + flat.nbytes, bytes(data[flat.nbytes :])

    def fill(self, size: int, read_into: Callable[[memoryview], None]) -> bool:
        """Reads the next bytes straight into the array, if it is laid out as they are."""
        if self._bytes is None:
            return False
        check_size(self._done + size <= self._end)
        self._write(functools.partial(read_into, self._bytes[self._done : self._done + size]))
        self._done += size
        return True

    def check_complete(self) -> None:
        check_size(self._done == self._end and not self._held)


def check_size(right: bool) -> None:
    if not right:
        raise failure(Code.DATA_LOSS, "the daemon sent a result of the wrong size")
