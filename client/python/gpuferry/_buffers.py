"""Buffers in a daemon, and finding the one that an ndarray lies in."""

import bisect
import math
import threading
import weakref
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuferry._arrays import Array, Dtype, Shape, address_of, dtype_number
from gpuferry._finalizer import Finalized
from gpuferry._local import LocalSession, Mapping
from gpuferry.v1 import gpuferry_pb2 as pb

if TYPE_CHECKING:
    from gpuferry._daemon import Daemon


class Buffer(Finalized):
    """Freed when the last reference goes. Every ndarray over a shared one is such a reference."""

    def __init__(
        self, daemon: "Daemon", info: pb.Buffer, dtype: Dtype, session: LocalSession | None
    ) -> None:
        self.daemon, self.session = daemon, session
        self.id, self.size = info.id, info.size_bytes
        self.dtype, self.shape = dtype, tuple(info.spec.shape)
        self.kind = pb.MemoryKind.Name(info.kind).removeprefix("MEMORY_KIND_").lower()
        self.mapping: Mapping | None = None
        self.client: Any = None  # which stays open while the user holds this
        self.handle: Any = lambda: None  # a weak reference to its DeviceArray
        self.on_collect = daemon.keeper.dropper(info.id, session.id if session else "")

    def drop(self) -> None:
        self.on_collect()
        self.on_collect = tuple

    def attach(self, mapping: Mapping) -> None:
        global _mapped
        self.mapping = mapping
        self.__array_interface__ = {
            "version": 3,
            "data": (mapping.address, False),
            "shape": (self.size,),
            "typestr": "|u1",
        }
        with _lock:
            alive = [entry for entry in _mapped if entry[1]() is not None]
            bisect.insort(alive, (mapping.address, weakref.ref(self)), key=lambda entry: entry[0])
            _mapped = alive


# By address. It is replaced, never changed, so that readers need no lock.
_mapped: list[tuple[int, weakref.ref[Buffer]]] = []
_lock = threading.Lock()


def buffer_behind(array: Array) -> Buffer | None:
    """The shared buffer that holds the first element, if its daemon can still reach it."""
    if not (mapped := _mapped):
        return None
    address = address_of(array)
    after = bisect.bisect(mapped, address, key=lambda entry: entry[0])
    buffer = mapped[after - 1][1]() if after else None
    if buffer is None or address - mapped[after - 1][0] >= max(buffer.size, 1):
        return None
    return buffer if buffer.session and buffer.session.is_open else None


@dataclass(frozen=True)
class Resident:
    """A C-contiguous array in a buffer."""

    buffer: Buffer
    dtype: Dtype
    shape: Shape
    offset: int = 0

    @classmethod
    def whole(cls, buffer: Buffer) -> "Resident":
        return cls(buffer, buffer.dtype, buffer.shape)

    @classmethod
    def of(cls, array: Array) -> "Resident | None":
        """If the GPU can use the array where it lies."""
        buffer = buffer_behind(array)
        if not (buffer and buffer.mapping and array.flags.c_contiguous and array.dtype.isnative):
            return None
        offset = address_of(array) - buffer.mapping.address
        return None if offset % array.itemsize else cls(buffer, array.dtype, array.shape, offset)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def mapped(self) -> Array:
        """Only for a shared buffer."""
        return np.ndarray(self.shape, self.dtype, np.asarray(self.buffer), self.offset)

    def position(self, first: int) -> dict[str, Any]:
        return {
            "buffer_id": self.buffer.id,
            "offset_bytes": self.offset + first * self.dtype.itemsize,
        }

    def range(self, first: int, count: int) -> dict[str, Any]:
        return {**self.position(first), "size_bytes": count * self.dtype.itemsize}

    def view(self, first: int, count: int) -> dict[str, Any]:
        return {
            **self.position(first),
            "spec": {"dtype": dtype_number(self.dtype), "shape": [count]},
        }

    def part(self, first: int, count: int) -> "Resident":
        return Resident(
            self.buffer, self.dtype, (count,), self.offset + first * self.dtype.itemsize
        )


Operand = Array | Resident
