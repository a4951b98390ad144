"""Calls to one daemon. One connection carries only what one core can copy, so there are several."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import grpc

from gpuferry import _fork
from gpuferry._address import Address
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

Metadata = tuple[tuple[str, str], ...]


def trailer(call: Any, name: str) -> int:
    """The number in a trailer, or 0."""
    text = dict(call.trailing_metadata() or ()).get(name, "")
    return int(text) if text.isdecimal() else 0


class Connections:
    def __init__(self, address: Address, count: int) -> None:
        _fork.check()
        self.address = address
        self._options = _OPTIONS | ({"grpc.enable_http_proxy": 0} if address.is_local else {})
        self._lock = threading.Lock()
        self._channels: dict[int, grpc.Channel] = {}
        self._calls = [0] * count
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
        for channel in self._channels.values():
            channel.close()

    def unary(self, operation: Operation, method: str, request: Any) -> Any:
        return self.unary_with_call(operation, method, request, ())[0]

    def unary_with_call(
        self, operation: Operation, method: str, request: Any, metadata: Metadata
    ) -> tuple[Any, Any]:
        with self._channel() as channel:
            stub: Any = channel.unary_unary(_SERVICE + method)
            wire, call = stub.with_call(request.SerializeToString(), operation.check(), metadata)
        response = getattr(pb, method + "Response").FromString(wire)
        if hasattr(response, "timing"):
            operation.report.timings.append(pb.Timing(**_fields(response.timing)))
        return response, call

    def stream(
        self, operation: Operation, method: str, requests: Callable[[], Iterator[bytes]]
    ) -> Iterator[bytes]:
        """Yields the responses. It starts afresh for a while if the daemon is too busy."""
        start, crowding = time.monotonic(), self.crowding
        while True:
            with self._channel() as channel, _started(channel, operation, method, requests) as call:
                try:
                    for wire in call:
                        operation.check()
                        yield wire
                except grpc.RpcError:
                    operation.check()
                    waited = time.monotonic() - start
                    if not trailer(call, "gpuferry-busy") or waited > _MAX_BUSY_WAIT:
                        raise
                else:
                    crowding = crowding * trailer(call, "gpuferry-queue") or crowding // 2
                    self._crowding = min(max(crowding, 1), len(self._calls)), time.monotonic()
                    return
            time.sleep(min(0.002 + waited / 4, 0.1))

    @contextlib.contextmanager
    def _channel(self) -> Iterator[grpc.Channel]:
        """Lends the least busy channel, and translates its errors."""
        _fork.check()
        with self._lock:
            if self._closed:
                raise ValueError("the client is closed")
            index = self._calls.index(min(self._calls))
            if index not in self._channels:
                options = list(self._options.items())
                self._channels[index] = grpc.insecure_channel(self.address.target, options)
            self._calls[index] += 1
        try:
            yield self._channels[index]
        except grpc.RpcError as error:
            raise self._translate(error) from None
        finally:
            with self._lock:
                self._calls[index] -= 1

    def _translate(self, error: Any) -> Error:
        where = f"{self.address}: " if error.code() == grpc.StatusCode.UNAVAILABLE else ""
        return failure(error.code(), where + (error.details() or error.code().name))


def _fields(message: Any) -> dict[str, Any]:
    """For a copy: a part of a message keeps the whole alive."""
    return {field.name: value for field, value in message.ListFields()}


@contextlib.contextmanager
def _started(
    channel: grpc.Channel,
    operation: Operation,
    method: str,
    requests: Callable[[], Iterator[bytes]],
) -> Iterator[Any]:
    """A stream that is cancelled when the block is left or the operation stops."""
    stub: Any = channel.stream_stream(_SERVICE + method)
    call = stub(requests(), operation.check())
    try:
        operation.streams.add(call)
        operation.check()
        yield call
    finally:
        call.cancel()
        operation.streams.discard(call)
