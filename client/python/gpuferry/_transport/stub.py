"""Calls to one daemon over any carrier, and what their headers and trailers mean."""

import time
from collections.abc import Callable, Iterator
from typing import Any

from gpuferry._transport.call_context import CallContext
from gpuferry._transport.carrier import (
    Carrier,
    Conversation,
    Fill,
    Headers,
    Piece,
    Receive,
    Trailers,
)
from gpuferry._transport.credentials import Credentials
from gpuferry.errors import Code, Error
from gpuferry.v1 import gpuferry_pb2 as pb

_MAX_BUSY_WAIT = 30
_CROWDING_LASTS = 5


class Stub:
    def __init__(
        self, carrier: Carrier, credentials: Credentials, connections: int, ttl: str
    ) -> None:
        self.carrier, self._credentials, self._connections = carrier, credentials, connections
        self.ttl_header: Headers = (("gpuferry-ttl", ttl),) if ttl else ()
        self.info = pb.GetServerInfoResponse()  # as last heard
        self.busy_rings = 1  # on the daemon's host, as last heard
        self._crowding, self._crowded_at = 1, 0.0

    @property
    def stripes(self) -> int:
        """How many streams one call should use now: fewer while the daemon's streams queue."""
        # Half of the limit, because the daemon may still count the previous transfer's streams.
        most = min(self.info.limits.streams // 2, self._connections)
        return max(1, most // self._recent_crowding())

    def unary(self, context: CallContext, method: str, request: Any, headers: Headers = ()) -> Any:
        response, trailers = self._patiently(
            lambda own: self.carrier.unary(context, method, headers + own, request)
        )
        if headers:
            self.busy_rings = max(1, _number(trailers, "gpuferry-busy-rings"))
        _keep_timing(context, response)
        return response

    def stream(
        self,
        context: CallContext,
        method: str,
        pieces: Callable[[], Iterator[Piece]],
        receive: Receive,
        fill: Fill = lambda *_: False,
        pauses: bool = False,
    ) -> None:
        def on_response(response: Any, data: bytes | memoryview) -> None:
            _keep_timing(context, response)
            receive(response, data)

        crowding = self._recent_crowding()
        trailers = self._patiently(
            lambda own: self.carrier.stream(
                context, method, own, Conversation(pieces(), on_response, fill, pauses)
            )
        )
        crowding = crowding * _number(trailers, "gpuferry-queue") or crowding // 2
        self._crowding = min(max(crowding, 1), self._connections)
        self._crowded_at = time.monotonic()

    def _recent_crowding(self) -> int:
        return self._crowding if time.monotonic() - self._crowded_at < _CROWDING_LASTS else 1

    def _patiently(self, call: Callable[[Headers], Any]) -> Any:
        """A call that was refused as busy has had no effect, so it is made again for a while."""
        start = time.monotonic()
        while True:
            self._credentials.refresh()
            try:
                return call(self._credentials.headers + self.ttl_header)
            except Error as error:
                if error.code == Code.UNAUTHENTICATED:
                    self._credentials.refresh(at_once=True)
                waited = time.monotonic() - start
                if not _number(error.trailers, "gpuferry-busy") or waited > _MAX_BUSY_WAIT:
                    raise
            time.sleep(min(0.002 + waited / 4, 0.1))


def _number(trailers: Trailers, name: str) -> int:
    text = trailers.get(name, "")
    return int(text) if text.isdecimal() else 0


def _keep_timing(context: CallContext, response: Any) -> None:
    if hasattr(response, "timing") and response.HasField("timing"):
        timing = pb.Timing()
        timing.CopyFrom(response.timing)  # A part of a message would keep the whole alive.
        context.report.timings.append(timing)
