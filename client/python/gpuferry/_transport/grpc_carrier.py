"""The carrier on grpcio. A connection carries only what one core can copy, so it has several."""

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any

import grpc

from gpuferry._transport.address import Address
from gpuferry._transport.call_context import CallContext
from gpuferry._transport.carrier import SILENCE_MS, Conversation, Headers, Trailers
from gpuferry._transport.credentials import Credentials
from gpuferry._transport.grpc_codec import decode, encode
from gpuferry._transport.grpc_diagnosis import cannot_connect
from gpuferry.errors import Code, Error, failure
from gpuferry.v1 import gpuferry_pb2 as pb

_SERVICE = "/gpuferry.v1.GpuFerry/"
# On a slow link our pings wait behind our own data, so the daemon sends empty replies meanwhile.
_HEARTBEAT = (("gpuferry-heartbeat", "1"),)
# proto/gpuferry/wire/transport.cc has the reasons.
_OPTIONS = {
    "grpc.http2.max_frame_size": 4 << 20,
    "grpc.http2.bdp_probe": 0,
    "grpc.http2.lookahead_bytes": 8 << 20,
    "grpc.keepalive_time_ms": SILENCE_MS // 2,
    "grpc.keepalive_timeout_ms": SILENCE_MS // 2,
    "grpc.http2.ping_timeout_ms": SILENCE_MS // 2,
    "grpc.http2.max_pings_without_data": 0,
    "grpc.use_local_subchannel_pool": 1,
    "grpc.enable_retries": 0,
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 500,
}


class GrpcCarrier:
    is_direct = False

    def __init__(self, address: Address, credentials: Credentials, connections: int) -> None:
        self._address, self._credentials, self._connections = address, credentials, connections
        self._lock = threading.Lock()
        self._pem = credentials.pem  # that the current channels were made with
        self._current: list[grpc.Channel] = []  # Any other is closed when its calls end.
        self._users: dict[grpc.Channel, list[CallContext]] = {}  # one entry for each call
        self._closed = False

    def unary(
        self, context: CallContext, method: str, headers: Headers, request: Any
    ) -> tuple[Any, Trailers]:
        with self._channel(context) as channel:
            stub = channel.unary_unary(_SERVICE + method, _registered_method=True)
            wire, call = stub.with_call(request.SerializeToString(), context.check(), headers)
        return getattr(pb, method + "Response").FromString(wire), _trailers(call)

    def stream(
        self, context: CallContext, method: str, headers: Headers, talk: Conversation
    ) -> Trailers:
        with self._channel(context) as channel:
            stub = channel.stream_stream(_SERVICE + method)
            source: list[Iterator[bytes]] = [map(encode, talk.pieces)]
            requests = iter(lambda: next(source[0], None), None)
            call = stub(requests, context.check(), _HEARTBEAT + headers)
            try:
                context.cancels.add(call.cancel)
                context.check()
                for wire in filter(None, call):
                    context.check()
                    talk.receive(*decode(wire, getattr(pb, method + "Response")))
            finally:
                call.cancel()
                context.cancels.discard(call.cancel)
                source[0] = iter(())  # grpcio's thread outlives the call, and must hold no buffer.
        return _trailers(call)

    def reconnect(self) -> None:
        with self._lock:
            self._current, self._pem = [], self._credentials.pem
        self._close_retired()

    def diagnose(self, error: Error, timeout: float) -> str:
        return cannot_connect(self._address, bool(self._pem), error, timeout)

    def close(self) -> None:
        with self._lock:
            self._closed, channels = True, list(self._users)
        for channel in channels:
            channel.close()
        self.reconnect()  # which lets go of them here, where no signal reaches their finalizers

    @contextlib.contextmanager
    def _channel(self, context: CallContext) -> Iterator[Any]:
        """Lends the least busy channel, and translates its errors."""
        if self._pem is not self._credentials.pem:
            self.reconnect()
        with self._lock:
            if self._closed:
                raise ValueError("the client is closed")
            channel = min(self._current, key=lambda one: len(self._users[one]), default=None)
            if not channel or (self._users[channel] and len(self._current) < self._connections):
                self._current.append(channel := self._connect())
            self._users.setdefault(channel, []).append(context)
        context.hang_ups.add(hang_up := functools.partial(self._hang_up, channel, context))
        try:
            yield channel
        except grpc.RpcError as error:
            error.__traceback__ = None  # a cycle, which would keep the callers' arrays alive
            if error.code() == Code.CANCELLED:
                context.check()
            raise self._translate(error) from None
        finally:
            context.hang_ups.discard(hang_up)
            with self._lock:
                self._users[channel].remove(context)
            if channel not in self._current:
                self._close_retired()

    def _close_retired(self) -> None:
        with self._lock:
            done = [
                one for one, users in self._users.items() if not (users or one in self._current)
            ]
            for channel in done:
                del self._users[channel]
        for channel in done:
            channel.close()

    def _hang_up(self, channel: grpc.Channel, context: CallContext) -> None:
        """grpcio cannot cancel a blocking call but with its channel, so it must be alone there."""
        with self._lock:
            if set(self._users.get(channel, ())) != {context}:
                return
            self._current = [other for other in self._current if other is not channel]
        channel.close()

    def _connect(self) -> grpc.Channel:
        address, options = self._address, dict[str, Any](_OPTIONS)
        if not address.proxy:
            options["grpc.enable_http_proxy"] = 0
        name = self._credentials.server_name or ("localhost" if address.path else address.name)
        if name and self._pem:
            options["grpc.ssl_target_name_override"] = name
        elif address.name:
            options["grpc.default_authority"] = f"{address.name}:{address.port}"
        if not self._pem:
            return grpc.insecure_channel(address.target, list(options.items()))
        ca, cert, key = [*self._pem, None, None][:3]
        tls = grpc.ssl_channel_credentials(ca, key, cert)
        return grpc.secure_channel(address.target, tls, list(options.items()))

    def _translate(self, call: Any) -> Error:
        code, details = call.code(), call.details() or call.code().name
        if code == Code.CANCELLED and not self._closed:  # as at the end of a drain
            code, details = Code.UNAVAILABLE, f"the daemon ended the call ({details})"
        message = f"{self._address}: {details}" if code == Code.UNAVAILABLE else details
        return failure(code, message, _trailers(call))


def _trailers(call: Any) -> Trailers:
    return dict(call.trailing_metadata() or ())
