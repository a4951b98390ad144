"""Buffers in a daemon, and finding the one that an ndarray lies in."""

import bisect
import ctypes
import math
import mmap
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuferry._memory.arrays import Array, Dtype, Shape, address_of, dtype_number, dtype_of
from gpuferry._memory.finalizer import Finalized
from gpuferry.v1 import gpuferry_pb2 as pb

KINDS = {kind: "MEMORY_KIND_" + kind.upper() for kind in ("device", "host", "shared")}
_KIND_NAMES = {pb.MemoryKind.Value(name): kind for kind, name in KINDS.items()}
_MAP_FIXED = 0x10
_HUGE_PAGE = 2 << 20


class Buffer(Finalized):
    """Freed when the last reference goes. Every ndarray over a shared one is such a reference."""

    def __init__(self, info: pb.Buffer, daemon: Any, drop: Callable[[], object]) -> None:
        self.drop = self.on_collect = drop
        self.id, self.size, self.kind = info.id, info.size_bytes, _KIND_NAMES[info.kind]
        self.dtype, self.shape = dtype_of(info.spec.dtype), tuple(info.spec.shape)
        self.daemon = daemon  # a DaemonConnection
        self.session: Any = None  # the ShmSession, if it is shared
        self.client: Any = None  # which stays open while the user holds this
        self.handle: Any = lambda: None  # a weak reference to its DeviceArray

    def map(self, fd: int, session: Any) -> None:
        """Lays the shared pages over an anonymous mmap, which unmaps them when it goes.

        An mmap of the file itself would keep a descriptor open for each.
        """
        global _mapped
        length = max(self.size, 1)  # Even an empty array has an address.
        margin = _HUGE_PAGE if length >= _HUGE_PAGE else 0  # to map those whole
        self._place = mmap.mmap(-1, length + margin, mmap.MAP_PRIVATE, mmap.PROT_READ)
        start = address_of(np.frombuffer(self._place, np.uint8))
        self.address = start + (margin and -start % margin)
        libc = ctypes.CDLL(None, use_errno=True)
        libc.mmap.restype = ctypes.c_ssize_t
        place = ctypes.c_void_p(self.address), ctypes.c_size_t(length)
        flags = mmap.MAP_SHARED | mmap.MAP_POPULATE | _MAP_FIXED
        if libc.mmap(*place, mmap.PROT_READ | mmap.PROT_WRITE, flags, fd, ctypes.c_long(0)) == -1:
            raise OSError(ctypes.get_errno(), f"cannot map {self.size} bytes")
        self.session, data = session, (self.address, False)
        self.__array_interface__ = dict(version=3, data=data, shape=(self.size,), typestr="|u1")
        with _lock:
            alive = [entry for entry in _mapped if entry[1]() is not None]
            bisect.insort(alive, (self.address, weakref.ref(self)), key=lambda entry: entry[0])
            _mapped = alive


# By address. It is replaced, never changed, so that readers need no lock.
_mapped: list[tuple[int, weakref.ref[Buffer]]] = []
_lock = threading.Lock()


def buffer_behind(array: Array) -> Buffer | None:
    """The shared buffer that holds the first element, if its daemon can still reach it."""
    if array.flags.owndata or not (mapped := _mapped):
        return None
    address = address_of(array)
    after = bisect.bisect(mapped, address, key=lambda entry: entry[0])
    buffer = mapped[after - 1][1]() if after else None
    if buffer is None or address - buffer.address >= max(buffer.size, 1):
        return None
    return buffer if buffer.session.is_open else None


@dataclass(slots=True)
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
        if not (buffer and array.flags.c_contiguous and array.dtype.isnative):
            return None
        offset = address_of(array) - buffer.address
        return None if offset % array.itemsize else cls(buffer, array.dtype, array.shape, offset)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def part(self, first: int, count: int) -> "Resident":
        offset = self.offset + first * self.dtype.itemsize
        return Resident(self.buffer, self.dtype, (count,), offset)

    def mapped(self) -> Array:
        """Only for a shared buffer."""
        return np.ndarray(self.shape, self.dtype, np.asarray(self.buffer), self.offset)

    def position(self) -> dict[str, Any]:
        return {"buffer_id": self.buffer.id, "offset_bytes": self.offset}

    def range(self) -> dict[str, Any]:
        return {**self.position(), "size_bytes": self.size * self.dtype.itemsize}

    def view(self) -> dict[str, Any]:
        return {**self.position(), "spec": {"dtype": dtype_number(self.dtype), "shape": self.shape}}


Operand = Array | Resident


def memory_of(operand: Operand) -> Array | None:
    """If it is in this process."""
    if isinstance(operand, Resident):
        return operand.mapped() if operand.buffer.session else None
    return operand
