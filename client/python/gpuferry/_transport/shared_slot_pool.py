"""The ring: shared slots through which ordinary memory reaches a daemon on this host."""

import contextlib
import secrets
import threading
from collections.abc import Callable, Iterator

from gpuferry._memory.buffers import Buffer
from gpuferry._transport.call_context import CallContext
from gpuferry._transport.cpus import usable_cpus
from gpuferry.errors import Code
from gpuferry.v1 import gpuferry_pb2 as pb

MakeSlot = Callable[[int, CallContext], Buffer]

SLOT_BYTES = 8 << 20
# Each call holds the GIL for longer than all threads together take to fill a small slot.
WIDE_SLOT_BYTES = 32 << 20
# The daemon is elsewhere or cannot pin, or it has no room.
CANNOT_SHARE = (Code.FAILED_PRECONDITION, Code.RESOURCE_EXHAUSTED)


class SharedSlotPool:
    """One slot for each copying thread, made when first needed and kept while there is room."""

    def __init__(self, make_slot: MakeSlot, slot_bytes: int, threads: int) -> None:
        self._make_slot, self.slot_bytes, self.threads = make_slot, slot_bytes, threads
        self.name = secrets.token_hex(4)
        self._changed = threading.Condition()
        self._claims: set[CallContext] = set()
        self._idle: list[Buffer] = []
        self._count = 0  # idle, lent or being made
        self._most = threads

    @contextlib.contextmanager
    def claim(self, context: CallContext) -> Iterator["SharedSlotPool"]:
        """Makes sure that there is a slot, and that none gives way between a call's chunks."""
        try:
            with self._changed:
                self._claims.add(context)
                self._most = self.threads  # The daemon may have room again.
            if not self._idle:
                with self.slot(context):
                    pass
            yield self
        finally:
            self._claims.discard(context)

    def give_way(self) -> None:
        """Drops the slots, unless a call has claimed them."""
        with self._changed:
            while self._idle and not self._claims:
                self._idle.pop().drop()
                self._count -= 1

    @contextlib.contextmanager
    def slot(self, context: CallContext) -> Iterator[Buffer]:
        slot = self._take(context)
        try:
            yield slot
        except BaseException:
            slot.drop()  # The daemon may still be writing it, so it is never used again.
            self._forget()
            raise
        with self._changed:
            self._idle.append(slot)
            self._changed.notify()

    def _take(self, context: CallContext) -> Buffer:
        while True:
            with self._changed:
                while not self._idle and self._count >= self._most:
                    context.check()
                    self._changed.wait(0.02)
                if self._idle:
                    return self._idle.pop()
                self._count += 1
            try:
                return self._make_slot(self.slot_bytes, context)
            except BaseException as error:
                others = self._forget()
                if not others or getattr(error, "code", None) not in (
                    *CANNOT_SHARE,
                    Code.UNAVAILABLE,
                ):
                    raise
                self._most = others  # Make do with the slots there are.

    def _forget(self) -> int:
        with self._changed:
            self._count -= 1
            self._changed.notify()
            return self._count


def narrow_and_wide(make_slot: MakeSlot, info: pb.GetServerInfoResponse) -> list[SharedSlotPool]:
    """The wide one is for large work, and takes at most an eighth of the daemon's host memory."""
    limit, threads = info.limits.host_memory_bytes, min(usable_cpus(), 16)
    room = min(limit, info.identity.limits.host_memory_bytes or limit) // 8
    return [
        SharedSlotPool(make_slot, SLOT_BYTES, threads),
        SharedSlotPool(make_slot, WIDE_SLOT_BYTES, min(threads, room // WIDE_SLOT_BYTES)),
    ]
