"""The shared slots through which ordinary memory reaches a daemon on this host."""

import contextlib
import functools
import os
import secrets
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from gpuferry._buffers import Buffer
from gpuferry._operation import Operation
from gpuferry.errors import ResourceExhaustedError, UnavailableError

SLOT_BYTES = 8 << 20
# Each call holds the GIL for longer than all threads together take to fill a small slot.
WIDE_SLOT_BYTES = 32 << 20


@functools.cache
def usable_cpus() -> int:
    """By this process's affinity and its container's quota."""
    count = len(os.sched_getaffinity(0))
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with contextlib.suppress(OSError, ValueError):
            text = " ".join(Path("/sys/fs/cgroup", name).read_text() for name in names)
            quota, period = map(int, text.split())
            count = min(count, quota // period) if quota > 0 else count
    return max(count, 1)


class Ring:
    """One slot for each copying thread, made when first needed and then kept."""

    def __init__(self, make_slot: Callable[[int, Operation], Buffer], slot_bytes: int) -> None:
        self.slot_bytes = slot_bytes
        self.wide: Ring | None = None  # for large work, if the daemon has plenty of room
        self.threads = min(usable_cpus(), 16)
        self.name = secrets.token_hex(4)
        self.busy = 1  # rings at work on this host, as last heard
        self._make_slot = make_slot
        self._lock = threading.Lock()  # Ctrl-C cannot split `with` on this, as on a Condition.
        self._changed = threading.Condition(self._lock)
        self._idle: list[Buffer] = []
        self._count = 0  # idle, lent or being made
        self._most = self.threads

    def prepare(self, operation: Operation) -> None:
        """Makes sure that there is a slot."""
        self._most = self.threads  # The daemon may have room again.
        if not self._idle:
            with self.slot(operation):
                pass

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
                if not others or not isinstance(error, ResourceExhaustedError | UnavailableError):
                    raise
                self._most = others  # Make do with the slots there are.

    def _forget(self) -> int:
        with self._lock:
            self._count -= 1
            self._changed.notify()
            return self._count
