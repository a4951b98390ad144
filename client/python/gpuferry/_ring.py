"""The shared slots through which ordinary memory reaches a daemon on this host."""

import contextlib
import secrets
import threading
import time
from collections.abc import Callable, Iterator

import grpc

from gpuferry._buffers import Buffer
from gpuferry._cpus import usable_cpus
from gpuferry._operation import Operation
from gpuferry.errors import Error, failure

SLOT_BYTES = 8 << 20
# Each call holds the GIL for longer than all threads together take to fill a small slot.
WIDE_SLOT_BYTES = 32 << 20
# The daemon is elsewhere or cannot pin, or it has no room.
CANNOT_SHARE = (grpc.StatusCode.FAILED_PRECONDITION, grpc.StatusCode.RESOURCE_EXHAUSTED)


class Ring:
    """One slot for each copying thread, made when first needed and kept while there is room."""

    def __init__(self, make_slot: Callable[[int, Operation], Buffer], slot_bytes: int) -> None:
        self.slot_bytes = slot_bytes
        self.wide: Ring | None = None  # for large work, if the daemon has plenty of room
        self.threads = min(usable_cpus(), 16)
        self.name = secrets.token_hex(4)
        self.busy = 1  # rings at work on this host, as last heard
        self.claims: set[object] = set()  # calls that will come back for a slot
        self._make_slot = make_slot
        self._lock = threading.Lock()
        self._changed = threading.Condition(self._lock)
        self._idle: list[Buffer] = []
        self._count = 0  # idle, lent or being made
        self._most = self.threads
        self._cannot_pin = "", 0.0  # why, and when to ask again

    def prepare(self, operation: Operation) -> None:
        """Makes sure that there is a slot."""
        self._most = self.threads  # The daemon may have room again.
        if not self._count and time.monotonic() < self._cannot_pin[1]:
            raise failure(grpc.StatusCode.FAILED_PRECONDITION, self._cannot_pin[0])
        if not self._idle:
            with self.slot(operation):
                pass

    def give_way(self) -> None:
        """Drops the idle slots, unless a call is using the ring."""
        with self._lock:
            idle, self._idle = ([], self._idle) if self.claims else (self._idle, [])
            self._count -= len(idle)
            self._changed.notify_all()
        for slot in idle:
            slot.drop()
        if self.wide:
            self.wide.give_way()

    @contextlib.contextmanager
    def slot(self, operation: Operation) -> Iterator[Buffer]:
        slot = self._take(operation)
        try:
            yield slot
        except BaseException:
            slot.drop()  # The daemon may still be writing it, so it is never used again.
            self._forget()
            raise
        with self._lock:
            self._idle.append(slot)
            self._changed.notify()

    def _take(self, operation: Operation) -> Buffer:
        while True:
            with self._lock:
                while not self._idle and self._count >= self._most:
                    operation.check()
                    self._changed.wait(0.02)
                if self._idle:
                    return self._idle.pop()
                self._count += 1
            try:
                return self._make_slot(self.slot_bytes, operation)
            except BaseException as error:
                others = self._forget()
                code = error.code if isinstance(error, Error) else None
                if code == grpc.StatusCode.FAILED_PRECONDITION:
                    self._cannot_pin = str(error), time.monotonic() + 60
                if not others or code not in (*CANNOT_SHARE, grpc.StatusCode.UNAVAILABLE):
                    raise
                self._most = others  # Make do with the slots there are.

    def _forget(self) -> int:
        with self._lock:
            self._count -= 1
            self._changed.notify()
            return self._count
