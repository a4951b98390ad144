"""Calls to one daemon. One connection carries only what one core can copy, so there are several."""

import contextlib
import functools
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import grpc

from gpuferry import _fork
from gpuferry._address import Address
from gpuferry._credentials import Credentials, Metadata
from gpuferry._operation import Operation
from gpuferry.errors import Error, failure
from gpuferry.v1 import gpuferry_pb2 as pb

_SERVICE = "/gpuferry.v1.GpuFerry/"
_MAX_BUSY_WAIT = 30
_CROWDING_LASTS = 5
SILENCE_MS = 40_000  # after which a daemon counts as gone
# On a slow link our pings wait behind our own data, so the daemon sends empty replies meanwhile.
_HEARTBEAT = (("gpuferry-heartbeat", "1"),)
# proto/gpuferry/wire/transport.cc has the reasons.
_OPTIONS = {
    "grpc.http2.max_frame_size": 4 << 20,
    "grpc.http2.bdp_probe": 0,
    "grpc.http2.lookahead_bytes": 2 << 20,
    "grpc.keepalive_time_ms": SILENCE_MS // 2,
    "grpc.keepalive_timeout_ms": SILENCE_MS // 2,
    "grpc.http2.ping_timeout_ms": SILENCE_MS // 2,
    "grpc.http2.max_pings_without_data": 0,
    "grpc.use_local_subchannel_pool": 1,
    "grpc.enable_retries": 0,
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 500,
}

Requests = Callable[[], Iterator[bytes]]
Receive = Callable[[bytes], None]


def trailer(call: Any, name: str) -> int:
    """The number in a trailer, or 0."""
    text = dict(call.trailing_metadata() or ()).get(name, "")
    return int(text) if text.isdecimal() else 0


@dataclass(eq=False)
class _Line:
    channel: grpc.Channel
    users: list[Operation] = field(default_factory=list)  # one entry for each call


class Connections:
    def __init__(self, address: Address, credentials: Credentials, count: int) -> None:
        self.address, self.credentials, self.count = address, credentials, count
        self._options = _options(address, credentials)
        self._lock = threading.Lock()
        self._tls = credentials.tls  # that the lines were made with
        self._lines: list[_Line] = []
        self._old_lines: set[_Line] = set()  # to close when their calls end
        self.closed = False
        self._crowding = 1, 0.0  # and when it was heard

    @property
    def crowding(self) -> int:
        """What to divide the number of stripes by, while the daemon's streams queue."""
        crowding, heard = self._crowding
        return crowding if time.monotonic() - heard < _CROWDING_LASTS else 1

    def close(self) -> None:
        with self._lock:
            self.closed = True
            lines = [*self._lines, *self._old_lines]
        for line in lines:
            line.channel.close()

    def start_afresh(self) -> None:
        """Later calls connect anew, with the latest certificates and none of gRPC's backoff."""
        with self._lock:
            lines, self._lines, self._tls = self._lines, [], self.credentials.tls
            self._old_lines.update(line for line in lines if line.users)
            idle = [line for line in lines if not line.users]
        for line in idle:
            line.channel.close()

    def unary(self, operation: Operation, method: str, request: Any) -> Any:
        return self.unary_with_call(operation, method, request, ())[0]

    def unary_with_call(
        self, operation: Operation, method: str, request: Any, metadata: Metadata
    ) -> tuple[Any, Any]:
        """Like `stream`, it tries again for a while if the daemon is too busy."""
        start, sent = time.monotonic(), request.SerializeToString()
        while True:
            with self._channel(operation) as channel:
                stub: Any = channel.unary_unary(_SERVICE + method)
                try:
                    wire, call = stub.with_call(
                        sent, operation.check(), metadata + self.credentials.metadata
                    )
                    break
                except grpc.RpcError as error:
                    if not _wait_if_busy(error, start):
                        raise
        response = getattr(pb, method + "Response").FromString(wire)
        if hasattr(response, "timing"):
            operation.report.timings.append(pb.Timing(**_fields(response.timing)))
        return response, call

    def stream(
        self, operation: Operation, method: str, requests: Requests, receive: Receive
    ) -> None:
        """Passes each response to `receive`. It starts again for a while if the daemon is busy."""
        start, crowding = time.monotonic(), self.crowding
        while True:
            with self._started(operation, method, requests) as call:
                try:
                    for wire in call:
                        operation.check()
                        if wire:
                            receive(wire)
                except grpc.RpcError:
                    operation.check()
                    if not _wait_if_busy(call, start):
                        raise
                else:
                    crowding = crowding * trailer(call, "gpuferry-queue") or crowding // 2
                    self._crowding = min(max(crowding, 1), self.count), time.monotonic()
                    return

    @contextlib.contextmanager
    def _started(self, operation: Operation, method: str, requests: Requests) -> Iterator[Any]:
        """A stream that is cancelled when the block is left or the operation stops."""
        with self._channel(operation) as channel:
            stub: Any = channel.stream_stream(_SERVICE + method)
            call = stub(requests(), operation.check(), _HEARTBEAT + self.credentials.metadata)
            try:
                operation.running.add(call)
                operation.check()
                yield call
            finally:
                call.cancel()
                operation.running.discard(call)

    @contextlib.contextmanager
    def _channel(self, operation: Operation) -> Iterator[grpc.Channel]:
        """Lends the least busy channel, and translates its errors."""
        _fork.check()
        self.credentials.refresh()
        if self._tls is not self.credentials.tls:
            self.start_afresh()
        with self._lock:
            if self.closed:
                raise ValueError("the client is closed")
            line = min(self._lines, key=lambda line: len(line.users), default=None)
            if line is None or (line.users and len(self._lines) < self.count):
                self._lines.append(line := _Line(self._connect()))
            line.users.append(operation)
        hang_up = functools.partial(self._hang_up, line, operation)
        operation.blocked.add(hang_up)
        try:
            yield line.channel
        except grpc.RpcError as error:
            error.__traceback__ = None  # a cycle, which would keep the callers' arrays alive
            raise self._translate(error) from None
        finally:
            with self._lock:
                operation.blocked.discard(hang_up)
                line.users.remove(operation)
                if done := not line.users and line in self._old_lines:
                    self._old_lines.remove(line)
            if done:
                line.channel.close()

    def _hang_up(self, line: _Line, operation: Operation) -> None:
        """grpcio cannot cancel a blocking call but with its channel, so it must be alone there."""
        with self._lock:
            if alone := set(line.users) == {operation}:
                self._lines = [other for other in self._lines if other is not line]
        if alone:
            line.channel.close()

    def _connect(self) -> grpc.Channel:
        if self._tls is None:
            return grpc.insecure_channel(self.address.target, self._options)
        return grpc.secure_channel(self.address.target, self._tls, self._options)

    def _translate(self, error: Any) -> Error:
        code, details = error.code(), error.details() or error.code().name
        if code == grpc.StatusCode.CANCELLED and not self.closed:  # as at the end of a drain
            code, details = grpc.StatusCode.UNAVAILABLE, f"the daemon ended the call ({details})"
        where = f"{self.address}: " if code == grpc.StatusCode.UNAVAILABLE else ""
        return failure(code, where + details)


def _fields(message: Any) -> dict[str, Any]:
    """For a copy: a part of a message keeps the whole alive."""
    return {one.name: value for one, value in message.ListFields()}


def _wait_if_busy(call: Any, start: float) -> bool:
    """Whether to make the call again. One that was refused as busy has had no effect."""
    waited = time.monotonic() - start
    if not trailer(call, "gpuferry-busy") or waited > _MAX_BUSY_WAIT:
        return False
    time.sleep(min(0.002 + waited / 4, 0.1))
    return True


def _options(address: Address, credentials: Credentials) -> list[tuple[str, Any]]:
    options: dict[str, Any] = dict(_OPTIONS)
    if not address.proxy:
        options["grpc.enable_http_proxy"] = 0
    name = credentials.server_name or ("localhost" if address.path else address.name)
    if name and credentials.tls:
        options["grpc.ssl_target_name_override"] = name
    elif address.name:
        options["grpc.default_authority"] = f"{address.name}:{address.port}"
    return list(options.items())
