"""A client's dealings with one daemon."""

import os
import threading
import time

import grpc
import numpy as np

from gpuferry._address import Address
from gpuferry._arrays import Dtype, Shape, dtype_number
from gpuferry._buffers import Buffer
from gpuferry._connections import Connections
from gpuferry._credentials import Credentials
from gpuferry._diagnosis import cannot_connect
from gpuferry._keeper import Keeper
from gpuferry._local import LocalSession
from gpuferry._operation import Operation
from gpuferry._ring import SLOT_BYTES, WIDE_SLOT_BYTES, Ring
from gpuferry.errors import Error, ResourceExhaustedError, failure
from gpuferry.v1 import gpuferry_pb2 as pb

KINDS = {
    "device": pb.MEMORY_KIND_DEVICE,
    "host": pb.MEMORY_KIND_HOST,
    "shared": pb.MEMORY_KIND_SHARED,
}

_GRACE = 10  # seconds past its timeout for which a new buffer's id is awaited, to free it

_open: set["Daemon"] = set()


class Daemon:
    """Whichever daemon is at one address. It counts as down until it has been probed."""

    def __init__(
        self, address: Address, credentials: Credentials, transport: str, connections: int
    ) -> None:
        self.name, self.transport = str(address), transport
        self.connections = Connections(address, credentials, connections)
        self.up = False
        self.listed = True  # among what the client's address resolves to
        self.operations: set[Operation] = set()  # under way
        self.instance_id = ""
        self.revision = 0
        self.max_streams = 1
        self._host_memory_limit = 0
        self._lock = threading.Lock()
        self._local: tuple[LocalSession, Ring] | None = None
        self._not_local = "", 0.0  # why, and when to ask again
        self.keeper = Keeper(self.connections, self._disconnect)
        _open.add(self)

    def probe(self, timeout: float) -> None:
        """Sets `up`. If it is not, fails with the reason and a remedy."""
        self.connections.start_afresh()
        try:
            self._greet(Operation(timeout))
        except Error as error:
            self.up = False
            if message := cannot_connect(self.connections, error, timeout):
                raise failure(grpc.StatusCode.UNAVAILABLE, message) from None
            raise
        self.up = True

    def create(
        self, operation: Operation, shape: Shape, dtype: Dtype, kind: str, pending: bool = False
    ) -> Buffer:
        session = self.local(operation)[0] if kind == "shared" else None
        buffer = self._create(shape, dtype, kind, pending and not session, session, operation, True)
        operation.made.append(buffer)
        if not buffer.id.startswith(self.instance_id):  # It restarted between two calls.
            self._greet(operation)
        return buffer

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
                self._greet(operation)  # which fails if its socket was silent because it has gone
                self._not_local = str(error), time.monotonic() + 60
            raise
        with self._lock:
            if self._local and self._local[0].is_open:  # Another thread came first.
                session.close()
            else:
                self.close_local()
                self._local = session, self._new_ring(session)
            local = self._local
        if self.connections.closed:  # while the session was being opened
            self.close_local()
        return local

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
        for_user: bool = False,
    ) -> Buffer:
        request = pb.CreateBufferRequest(
            spec={"dtype": dtype_number(dtype), "shape": shape}, pending=pending, kind=KINDS[kind]
        )
        local = self._local
        if session:
            request.session_id = session.id
        elif pending and self.revision >= 1 and local and local[0].is_open:
            request.session_id = local[0].id  # so that it goes at once if this process is killed
        try:
            return self._request(request, dtype, session, operation, for_user)
        except ResourceExhaustedError:
            if for_user and local and kind != "device":
                local[1].give_way()
            self.keeper.flush(operation.check())  # Dropped buffers may be in the way too.
            return self._request(request, dtype, session, operation, for_user)

    def _request(
        self,
        request: pb.CreateBufferRequest,
        dtype: Dtype,
        session: LocalSession | None,
        operation: Operation,
        for_user: bool,
    ) -> Buffer:
        """The call outlasts a cancelled or late operation: only its reply can free the buffer."""
        left = operation.check()
        made, step = [], Operation(None if left is None else left + _GRACE)

        def make(_: int) -> None:
            with self.keeper.making():
                info = self.connections.unary(step, "CreateBuffer", request).buffer
                buffer = Buffer(self, info, dtype, session)
                if for_user:
                    self.keeper.held[info.id] = not session
            if session:
                buffer.attach(session.map(info))
            made.append(buffer)

        if left is None:
            make(0)
        else:
            Operation(left).run_threads(1, make)
        return made.pop()

    def _new_ring(self, session: LocalSession) -> Ring:
        def make_slot(size: int, operation: Operation) -> Buffer:
            return self._create((size,), np.dtype("u1"), "shared", False, session, operation)

        ring = Ring(make_slot, SLOT_BYTES)
        if 8 * ring.threads * WIDE_SLOT_BYTES <= self._host_memory_limit:
            ring.wide = Ring(make_slot, WIDE_SLOT_BYTES)
        return ring

    def _greet(self, operation: Operation) -> None:
        info = self.connections.unary(operation, "GetServerInfo", pb.GetServerInfoRequest())
        if info.instance_id != self.instance_id:
            self.instance_id, self._not_local = info.instance_id, ("", 0.0)
        # Half of the limit, because the daemon may still count the previous transfer's streams.
        self.max_streams = max(1, min(info.limits.streams // 2, self.connections.count))
        self.revision = info.revision
        self.keeper.adapt_to(info)
        own = info.identity.limits.host_memory_bytes or info.limits.host_memory_bytes
        self._host_memory_limit = min(own, info.limits.host_memory_bytes)

    def _disconnect(self) -> None:
        self.connections.close()
        if local := self._local:
            local[1].give_way()  # A traceback may still refer to the ring.
        self.close_local()
        _open.discard(self)


def _leave_to_the_parent() -> None:
    """A child's copy of the socket would keep the parent's memory pinned after its death."""
    for daemon in _open:
        daemon.close_local()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_to_the_parent)
