"""Calls to one daemon. One connection carries only what one core can copy, so there are several."""

import contextlib
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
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
# proto/gpuferry/transport.cc has the reasons.
_OPTIONS = {
    "grpc.http2.max_frame_size": 4 << 20,
    "grpc.http2.bdp_probe": 0,
    "grpc.http2.lookahead_bytes": 2 << 20,
    "grpc.keepalive_time_ms": 20_000,
    "grpc.keepalive_timeout_ms": 20_000,
    "grpc.http2.max_pings_without_data": 0,
    "grpc.use_local_subchannel_pool": 1,
    "grpc.enable_retries": 0,
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 1000,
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
    calls: int = 0


class Connections:
    def __init__(self, address: Address, credentials: Credentials, count: int) -> None:
        self.address, self.credentials, self.count = address, credentials, count
        self._options = _options(address, credentials)
        self._lock = threading.RLock()  # The collector may finish an interrupted _channel.
        self._tls = credentials.tls  # that the lines were made with
        self._lines: list[_Line] = []
        self._old_lines: set[_Line] = set()  # to close when their calls end
        self._closed = False
        self._crowding = 1, 0.0  # and when it was heard

    @property
    def crowding(self) -> int:
        """What to divide the number of stripes by, while the daemon's streams queue."""
        crowding, heard = self._crowding
        return crowding if time.monotonic() - heard < _CROWDING_LASTS else 1

    def close(self) -> None:
        with self._lock:
            self._closed = True
            lines = [*self._lines, *self._old_lines]
        for line in lines:
            line.channel.close()

    def start_afresh(self) -> None:
        """Later calls connect anew, with the latest certificates and none of gRPC's backoff."""
        with self._lock:
            lines, self._lines, self._tls = self._lines, [], self.credentials.tls
            self._old_lines.update(line for line in lines if line.calls)
            idle = [line for line in lines if not line.calls]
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
            with self._channel() as channel:
                stub: Any = channel.unary_unary(_SERVICE + method)
                try:
                    wire, call = stub.with_call(
                        sent, operation.check(), metadata + self.credentials.metadata
                    )
                    break
                except grpc.RpcError as error:
                    if not _wait_if_busy(error, start):
                        raise
                except BaseException as error:
                    _release_locks(error)
                    raise
        response = getattr(pb, method + "Response").FromString(wire)
        if hasattr(response, "timing"):
            operation.report.timings.append(pb.Timing(**_fields(response.timing)))
        return response, call

    def stream(
        self, operation: Operation, method: str, requests: Requests, receive: Receive
    ) -> None:
        """Passes each response to `receive`. It starts again for a while if the daemon is busy."""
        # Ctrl-C inside grpcio's streams can leave a lock held, and then the whole channel hangs.
        operation.run_shielded(lambda: self._stream(operation, method, requests, receive))

    def _stream(
        self, operation: Operation, method: str, requests: Requests, receive: Receive
    ) -> None:
        start, crowding = time.monotonic(), self.crowding
        while True:
            with self._started(operation, method, requests) as call:
                try:
                    for wire in call:
                        operation.check()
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
        with self._channel() as channel:
            stub: Any = channel.stream_stream(_SERVICE + method)
            call = stub(requests(), operation.check(), self.credentials.metadata)
            try:
                operation.running.add(call)
                operation.check()
                yield call
            finally:
                call.cancel()
                operation.running.discard(call)

    @contextlib.contextmanager
    def _channel(self) -> Iterator[grpc.Channel]:
        """Lends the least busy channel, and translates its errors."""
        _fork.check()
        self.credentials.refresh()
        if self._tls is not self.credentials.tls:
            self.start_afresh()
        with self._lock:
            if self._closed:
                raise ValueError("the client is closed")
            line = min(self._lines, key=lambda line: line.calls, default=None)
            if line is None or (line.calls and len(self._lines) < self.count):
                self._lines.append(line := _Line(self._connect()))
            line.calls += 1
        try:
            yield line.channel
        except grpc.RpcError as error:
            raise self._translate(error) from None
        finally:
            with self._lock:
                line.calls -= 1
                if done := not line.calls and line in self._old_lines:
                    self._old_lines.remove(line)
            if done:
                line.channel.close()

    def _connect(self) -> grpc.Channel:
        if self._tls is None:
            return grpc.insecure_channel(self.address.target, self._options)
        return grpc.secure_channel(self.address.target, self._tls, self._options)

    def _translate(self, error: Any) -> Error:
        code, details = error.code(), error.details() or error.code().name
        if code == grpc.StatusCode.CANCELLED and not self._closed:  # as at the end of a drain
            code, details = grpc.StatusCode.UNAVAILABLE, f"the daemon ended the call ({details})"
        where = f"{self.address}: " if code == grpc.StatusCode.UNAVAILABLE else ""
        return failure(code, where + details)


def _fields(message: Any) -> dict[str, Any]:
    """For a copy: a part of a message keeps the whole alive."""
    return {field.name: value for field, value in message.ListFields()}


def _wait_if_busy(call: Any, start: float) -> bool:
    """Whether to make the call again. One that was refused as busy has had no effect."""
    waited = time.monotonic() - start
    if not trailer(call, "gpuferry-busy") or waited > _MAX_BUSY_WAIT:
        return False
    time.sleep(min(0.002 + waited / 4, 0.1))
    return True


def _release_locks(interrupt: BaseException) -> None:
    """Ctrl-C inside an __enter__ or __exit__ written in Python leaves grpcio's lock held.

    Streams avoid that by running on another thread, which would slow a small call too much.
    """
    for frame, _ in traceback.walk_tb(interrupt.__traceback__):
        if frame.f_code.co_name not in ("__enter__", "__exit__"):
            continue
        manager = frame.f_locals.get("self")
        if isinstance(manager, threading.Condition):
            with contextlib.suppress(RuntimeError):  # This thread does not hold it.
                manager.release()
        elif isinstance(manager, contextlib.ContextDecorator) and hasattr(manager, "gen"):
            manager.gen.close()


def _options(address: Address, credentials: Credentials) -> list[tuple[str, Any]]:
    options: dict[str, Any] = dict(_OPTIONS)
    if address.is_local or address.name:  # no_proxy would list the name, not its IP addresses.
        options["grpc.enable_http_proxy"] = 0
    name = credentials.server_name or ("localhost" if address.path else address.name)
    if name and credentials.tls:
        options["grpc.ssl_target_name_override"] = name
    elif address.name:
        options["grpc.default_authority"] = f"{address.name}:{address.port}"
    return list(options.items())
