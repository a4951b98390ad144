"""A client's dealings with one daemon."""

import atexit
import functools
import os
import threading
import time

import grpc
import numpy as np

from gpuferry._address import DEFAULT, Address
from gpuferry._arrays import Dtype, Shape, dtype_number
from gpuferry._buffers import Buffer
from gpuferry._connections import Connections
from gpuferry._keeper import Keeper
from gpuferry._local import LocalSession
from gpuferry._operation import Operation
from gpuferry._ring import SLOT_BYTES, Ring
from gpuferry.errors import Error, failure
from gpuferry.v1 import gpuferry_pb2 as pb

KINDS = {
    "device": pb.MEMORY_KIND_DEVICE,
    "host": pb.MEMORY_KIND_HOST,
    "shared": pb.MEMORY_KIND_SHARED,
}

_open: set["Daemon"] = set()


class Daemon:
    def __init__(self, address: Address, transport: str, connections: int, timeout: float) -> None:
        """Fails unless the daemon answers within `timeout`."""
        self.transport = transport
        self.connections = Connections(address, connections)
        self._lock = threading.Lock()
        self._local: tuple[LocalSession, Ring] | None = None
        self._not_local = "", 0.0  # why, and when to ask again
        try:
            limits = _greet(self.connections, timeout).limits
        except BaseException:
            self.connections.close()
            raise
        # Half of the limit, because the daemon may still count the previous transfer's streams.
        self.max_streams: int = max(1, min(limits.streams // 2, connections))
        self.keeper = Keeper(self.connections, limits.buffer_ttl_ms, self._disconnect)
        _open.add(self)

    def create(
        self, operation: Operation, shape: Shape, dtype: Dtype, kind: str, pending: bool = False
    ) -> Buffer:
        session = self.local(operation)[0] if kind == "shared" else None
        return self._create(shape, dtype, kind, pending and not session, session, operation)

    def local(self, operation: Operation) -> tuple[LocalSession, Ring]:
        """Fails with FAILED_PRECONDITION, and the reason, if no memory can be shared."""
        if (local := self._local) and local[0].is_open:
            return local
        why, ask_again = self._not_local
        if self.transport == "grpc":
            why, ask_again = "this client's transport is grpc, which shares no memory", float("inf")
        if time.monotonic() < ask_again:
            raise failure(grpc.StatusCode.FAILED_PRECONDITION, why)
        try:
            session = LocalSession(self.connections, operation)
        except Error as error:
            if error.code == grpc.StatusCode.FAILED_PRECONDITION:
                self._not_local = str(error), time.monotonic() + 60
            raise
        make_slot = functools.partial(
            self._create, (SLOT_BYTES,), np.dtype("u1"), "shared", False, session
        )
        with self._lock:
            if self._local and self._local[0].is_open:  # Another thread came first.
                session.close()
            else:
                self.close_local()
                self._local = session, Ring(make_slot)
            return self._local

    def close_local(self) -> None:
        if local := self._local:
            self._local = None
            local[0].close()

    def _create(
        self,
        shape: Shape,
        dtype: Dtype,
        kind: str,
        pending: bool,
        session: LocalSession | None,
        operation: Operation,
    ) -> Buffer:
        self.keeper.flush()  # The new buffer may need the room of those just dropped.
        request = pb.CreateBufferRequest(
            spec={"dtype": dtype_number(dtype), "shape": shape},
            pending=pending,
            kind=KINDS[kind],
            session_id=session.id if session else "",
        )
        info = self.connections.unary(operation, "CreateBuffer", request).buffer
        buffer = Buffer(self, info, dtype, session)
        if session:
            buffer.attach(session.map(operation, info))
        else:
            self.keeper.hold(buffer.id)
        return buffer

    def _disconnect(self) -> None:
        self.connections.close()
        self.close_local()
        _open.discard(self)


def _greet(connections: Connections, timeout: float) -> pb.GetServerInfoResponse:
    try:
        info: pb.GetServerInfoResponse = connections.unary(
            Operation(timeout), "GetServerInfo", pb.GetServerInfoRequest()
        )
    except Error as error:
        why = {
            grpc.StatusCode.DEADLINE_EXCEEDED: f"no answer within {timeout:g} s",
            grpc.StatusCode.UNIMPLEMENTED: "what answers there is not gpuferry",
            grpc.StatusCode.UNAVAILABLE: str(error).rpartition(": ")[2],  # the system's own words
        }.get(error.code)
        if why is None:
            raise
        address = str(connections.address)
        flag = "" if address == DEFAULT else f" --listen {address}"
        raise failure(
            grpc.StatusCode.UNAVAILABLE,
            f"cannot connect to {address} ({why}); start a daemon with `gpuferryd{flag}`, "
            "or name another in GPUFERRY_SERVER",
        ) from None
    return info


@atexit.register
def _free_everything() -> None:
    for daemon in _open.copy():
        daemon.keeper.end(wait=True)


def _leave_to_the_parent() -> None:
    """A child's copy of the socket would keep the parent's memory pinned after its death."""
    for daemon in _open:
        daemon.close_local()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_to_the_parent)
