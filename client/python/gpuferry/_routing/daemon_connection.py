"""A client's dealings with one daemon."""

import contextlib
import functools
import threading
import time
from collections.abc import Callable, Container, Iterator
from typing import Any

import numpy as np

from gpuferry._memory.arrays import Dtype, Shape, dtype_number
from gpuferry._memory.buffers import KINDS, Buffer
from gpuferry._routing.lease_keeper import LeaseKeeper
from gpuferry._transport.address import Address
from gpuferry._transport.call_context import CallContext
from gpuferry._transport.carrier import Carrier
from gpuferry._transport.credentials import Credentials
from gpuferry._transport.direct_carrier import DirectCarrier
from gpuferry._transport.grpc_carrier import GrpcCarrier
from gpuferry._transport.jobs import Job
from gpuferry._transport.shared_slot_pool import SharedSlotPool, narrow_and_wide
from gpuferry._transport.shm_session import ShmSession
from gpuferry._transport.stub import Stub
from gpuferry.errors import Code, Error, ResourceExhaustedError, failure
from gpuferry.v1 import gpuferry_pb2 as pb

Received = tuple[Any, list[Buffer]]  # a response, and the new buffers that it names

_GRACE = 10  # seconds past its timeout for which a new buffer's id is awaited, to free it


class DaemonConnection:
    """Whichever daemon is at one address. It counts as down until it has been probed."""

    def __init__(
        self,
        address: Address,
        credentials: Credentials,
        transport: str,
        connections: int,
        connect_timeout: float,
        ttl: str,
    ) -> None:
        self.address, self.name, self.transport = address, str(address), transport
        carrier: Carrier = GrpcCarrier(address, credentials, connections)
        if transport != "grpc":
            required = transport == "direct"
            carrier = DirectCarrier(carrier, address, credentials, required, connect_timeout)
        self.stub = Stub(carrier, credentials, connections, ttl)
        self.keeper = LeaseKeeper(self.stub)
        self.up = False
        self.listed = True  # among what the client's address resolves to
        self.calls: set[CallContext] = set()  # under way
        self.farewells: set[Callable[[], None]] = set()  # run before it disconnects
        self.probing: Job | None = None
        self.session: ShmSession | None = None
        self.pools: list[SharedSlotPool] = []  # of that session
        self._refusal = "", "", 0.0  # to share memory: by which instance, why, and until when
        self._lock = threading.Lock()
        self.life = Job(self._live).start(needs_thread=True)

    def end(self) -> None:
        """Begins to free every buffer and disconnect, after which `life` is done."""
        self.keeper.ending.set()
        self.keeper.wake()

    def probe(self, timeout: float) -> Job:
        """Sets `up`, or fails with the reason and a remedy. Callers share the one under way."""

        def run() -> None:
            self.stub.carrier.reconnect()
            try:
                info = self._ask_info(CallContext(timeout))
            except Error as error:
                self.up = False
                if message := self.stub.carrier.diagnose(error, timeout):
                    raise failure(Code.UNAVAILABLE, message) from None
                if error.code == Code.UNAUTHENTICATED:
                    setting = "token" if "token" in str(error) else "tls_cert"
                    message = f"{error}; see {setting}= or GPUFERRY_CLIENT_{setting.upper()}"
                    raise failure(error.code, message, error.trailers) from None
                raise
            self._meet(info)
            self.up = True

        with self._lock:
            if not self.probing or self.probing.done:
                self.probing = Job(run).start()
            return self.probing

    def create(
        self,
        context: CallContext,
        shape: Shape,
        dtype: Dtype,
        kind: str,
        pending: bool = False,
        for_user: bool = True,
    ) -> Buffer:
        request = pb.CreateBufferRequest(
            spec={"dtype": dtype_number(dtype), "shape": shape}, kind=KINDS[kind]
        )
        call = functools.partial(self.stub.unary, method="CreateBuffer", request=request)
        if kind == "shared":
            session = self.open_session(context)
            request.session_id = session.id
            with self._sharing(context):
                buffer = self._receive(context, call, kind, session.id, for_user)[1][0]
            session.map(buffer)
            return buffer
        request.pending = pending
        if pending and self.stub.info.revision >= 1 and (own := self.session) and own.is_open:
            request.session_id = own.id  # so that it goes at once if this process is killed
        return self._receive(context, call, kind)[1][0]

    def compute_buffers(self, context: CallContext, method: str, request: Any) -> Received:
        """Makes a computation's call that may create buffers."""
        call = functools.partial(self.keeper.carry, method=method, request=request)
        return self._receive(context, call, computes=True)

    def adopt(self, info: pb.Buffer, session_id: str = "", for_user: bool = True) -> Buffer:
        """A new buffer, which is then renewed while it is held and freed when it is not."""
        if for_user:
            self.keeper.held[info.id] = not session_id
        return Buffer(info, self, self.keeper.dropper(info.id, session_id))

    def attach(self, context: CallContext, buffer_id: str) -> Buffer:
        """Someone else's buffer, which is renewed while it is held but outlives that."""
        info = self.stub.unary(
            context, "GetBuffer", pb.GetBufferRequest(buffer_id=buffer_id)
        ).buffer
        if info.pending or info.kind == pb.MEMORY_KIND_SHARED:
            why = (
                "is still being uploaded" if info.pending else "is another process's shared memory"
            )
            raise failure(Code.FAILED_PRECONDITION, f"buffer {info.id} {why}")
        request = pb.RenewBuffersRequest(buffer_ids=[info.id])
        self.stub.unary(context, "RenewBuffers", request)
        buffer = Buffer(info, self, self.keeper.dropper(info.id))
        buffer.on_collect = self.keeper.borrow(info.id)
        return buffer

    def _receive(
        self,
        context: CallContext,
        call: Callable[[CallContext], Any],
        kind: str = "device",
        session_id: str = "",
        for_user: bool = True,
        computes: bool = False,
    ) -> Received:
        """Makes a call that outlasts a cancelled or late context: only its reply has the id.

        One that `computes` may take long, so it outlasts it only for a moment.
        """

        def run(left: float | None) -> Received:
            step = CallContext(left and left + _GRACE)
            step.report = context.report
            if computes:
                context.hang_ups.add(step.hang_up_soon)
            self.keeper.makers.add(step)
            try:
                if self.keeper.ending.is_set():
                    raise ValueError("the client is closed")
                response = call(step)
                infos = [response.buffer] if response.HasField("buffer") else response.buffers
                return response, [self.adopt(info, session_id, for_user) for info in infos]
            finally:
                self.keeper.makers.discard(step)
                context.hang_ups.discard(step.hang_up_soon)

        def attempt() -> Any:
            if (left := context.check()) is None:
                return run(None)
            return Job(functools.partial(run, left)).start().take(context.check)

        try:
            response, buffers = attempt()
        except ResourceExhaustedError:
            for pool in self.pools if for_user and kind != "device" else ():
                pool.give_way()
            self.keeper.flush(context.check())  # Dropped buffers may be in the way too.
            response, buffers = attempt()
        if for_user:
            context.made += buffers
        context.check()
        if buffers and not buffers[0].id.startswith(self.stub.info.instance_id):
            self._greet(context)  # It has restarted between two calls.
        return response, buffers

    def open_session(self, context: CallContext) -> ShmSession:
        """Fails with FAILED_PRECONDITION, and the reason, if no memory can be shared."""
        if (session := self.session) and session.is_open:
            return session
        with self._sharing(context):
            session = ShmSession(self.stub, self.address, context)
        with self._lock:
            if self.session and self.session.is_open:  # Another thread came first.
                session.close()
                return self.session
            self._replace_session(session)
            if self.keeper.ending.is_set():
                self._replace_session(None)
                raise ValueError("the client is closed")
        return session

    @contextlib.contextmanager
    def if_it_can_share(
        self, context: CallContext, codes: Container[Code] = (Code.FAILED_PRECONDITION,)
    ) -> Iterator[None]:
        """Leaves the block, and notes why, if the daemon is elsewhere or cannot pin."""
        try:
            yield
        except Error as error:
            if error.code not in codes or self.transport == "shared":
                raise
            if self.transport == "auto":
                context.report.fallback_reason = str(error)

    @contextlib.contextmanager
    def _sharing(self, context: CallContext) -> Iterator[None]:
        """A daemon that has refused is not asked again for a minute."""
        instance, (refuser, why, until) = self.stub.info.instance_id, self._refusal
        if never := self.transport in ("direct", "grpc"):
            why = f"this client's transport is {self.transport}, which shares no memory"
        if never or (refuser == instance and time.monotonic() < until):
            raise failure(Code.FAILED_PRECONDITION, why)
        try:
            yield
        except Error as error:
            if error.code == Code.FAILED_PRECONDITION:
                self._greet(context)  # which fails if its socket was silent because it has gone
                self._refusal = instance, str(error), time.monotonic() + 60
            raise

    def _replace_session(self, session: ShmSession | None) -> None:
        def make_slot(size: int, context: CallContext) -> Buffer:
            return self.create(context, (size,), np.dtype("u1"), "shared", for_user=False)

        for pool in self.pools:
            pool.give_way()  # A traceback may still refer to it.
        if self.session:
            self.session.close()
        self.pools, self.session = narrow_and_wide(make_slot, self.stub.info), session

    def _greet(self, context: CallContext) -> None:
        self._meet(self._ask_info(context))

    def _ask_info(self, context: CallContext) -> Any:
        return self.stub.unary(context, "GetServerInfo", pb.GetServerInfoRequest())

    def _meet(self, info: pb.GetServerInfoResponse) -> None:
        self.stub.info = info
        self.keeper.wake()  # Its leases may be shorter.
        if self.stub.ttl_header and not info.limits.max_buffer_ttl_ms:
            self.up = False
            why = f"the daemon at {self.name} is too old to be asked for a TTL"
            raise failure(Code.UNIMPLEMENTED, why)

    def _live(self) -> None:
        self.keeper.run()
        for farewell in self.farewells.copy():
            farewell()
        self.stub.carrier.close()
        with self._lock:
            self._replace_session(None)
