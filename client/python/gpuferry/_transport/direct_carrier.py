"""The carrier on direct connections, which take one call at a time each."""

import functools
import threading
import time
from collections.abc import Callable
from typing import Any

from gpuferry._transport import direct_calls
from gpuferry._transport.address import Address
from gpuferry._transport.call_context import CallContext
from gpuferry._transport.carrier import SILENCE_MS, Carrier, Conversation, Headers, Trailers
from gpuferry._transport.credentials import Credentials
from gpuferry._transport.direct_dial import dial, obstacle
from gpuferry._transport.direct_link import CALL, Link, frame, lines
from gpuferry._transport.jobs import Job
from gpuferry._transport.sigpipe import without_sigpipe
from gpuferry.errors import Code, DeadlineExceededError, Error, failure
from gpuferry.v1 import gpuferry_pb2 as pb

_MAX_IDLE_LINKS = 64
# Seconds until the next try after a failed greeting; and after a quick failure on a way that works.
_REFUSAL_LASTS, _HICCUP = 60, 1
# After these, the daemon may be about to close the connection.
_LAST_WORDS = Code.UNAUTHENTICATED, Code.DEADLINE_EXCEEDED, Code.RESOURCE_EXHAUSTED


class DirectCarrier:
    """Greetings go through `fallback`. So do all calls while no direct connection can be made,
    unless one is `required`.
    """

    def __init__(
        self,
        fallback: Carrier,
        address: Address,
        credentials: Credentials,
        required: bool,
        connect_timeout: float,
    ) -> None:
        self._fallback, self._address, self._credentials = fallback, address, credentials
        self._required, self._connect_timeout = required, connect_timeout
        self._lock = threading.Lock()
        self._idle: list[Link] = []
        self._busy: dict[Link, CallContext] = {}
        self._retired: set[Link] = set()  # busy, but made with older files or for another daemon
        self._pem = credentials.pem  # that the idle links were made with
        self._instance = ""  # of the daemon that the fallback reaches
        self._proven = False  # A direct connection has reached it too.
        self._refusal = "", 0.0  # why none can, and until when
        self._closed = False

    @property
    def is_direct(self) -> bool:
        return time.monotonic() >= self._refusal[1]

    def unary(
        self, context: CallContext, method: str, headers: Headers, request: Any
    ) -> tuple[Any, Trailers]:
        if method == "GetServerInfo":
            answer = self._fallback.unary(context, method, headers, request)
            self._meet(answer[0])
            return answer
        if not (link := self._take(context)):
            return self._fallback.unary(context, method, headers, request)
        link.spins = context.report.stripes == 1 and not context.solo
        reply, (_, _, trailers) = self._run(
            link, context, context.hang_ups, method, headers, direct_calls.unary, request
        )
        return getattr(pb, method + "Response").FromString(reply), trailers

    def stream(
        self, context: CallContext, method: str, headers: Headers, talk: Conversation
    ) -> Trailers:
        if not (link := self._take(context)):
            return self._fallback.stream(context, method, headers, talk)
        response_type = getattr(pb, method + "Response")

        def converse(link: Link, opening: bytes, _: None) -> tuple[None, direct_calls.Ending]:
            ending = direct_calls.stream(link, opening, context, response_type, talk)
            if talk.pauses or ending[0] != Code.OK:
                link.abort()  # More of this call's messages may be on their way.
            return None, ending

        trailers: Trailers = self._run(
            link, context, context.cancels, method, headers, converse, None
        )[1][2]
        return trailers

    def reconnect(self) -> None:
        self._fallback.reconnect()
        self._close_idle()

    def diagnose(self, error: Error, timeout: float) -> str:
        return self._fallback.diagnose(error, timeout)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for link in self._busy:
                link.abort()
        self._close_idle()
        self._fallback.close()

    def _run(
        self,
        link: Link,
        context: CallContext,
        stops: set[Callable[[], object]],
        method: str,
        headers: Headers,
        call: Callable[[Link, bytes, Any], tuple[Any, direct_calls.Ending]],
        argument: Any,
    ) -> tuple[Any, direct_calls.Ending]:
        """Gives the link back afterwards, and translates its errors."""
        stops.add(stop := functools.partial(self._hang_up, link, context))
        reusable = False
        try:
            left = context.check()
            link.deadline = left and time.monotonic() + left
            timeout_ms = int(left * 1000) + 1 if left and left < 4e6 else 0
            opening = frame(CALL, lines((("method", method), *headers)), timeout_ms)
            result, (code, message, trailers) = without_sigpipe(call, link, opening, argument)
            reusable = link.is_idle and (code not in _LAST_WORDS or bool(trailers))
        except Error:
            raise
        except OSError as error:
            context.check()
            if self._closed:
                raise failure(Code.CANCELLED, "the client was closed") from None
            why = f"the daemon went away during the call ({error.strerror or error})"
            raise failure(Code.UNAVAILABLE, f"{self._address}: {why}") from None
        finally:
            stops.discard(stop)
            self._give_back(link, reusable)
        if code != Code.OK:
            where = f"{self._address}: " if code == Code.UNAVAILABLE else ""
            raise failure(code, where + message, trailers)
        return result, (code, message, trailers)

    def _take(self, context: CallContext) -> Link | None:
        """Nothing if the call is to go through the fallback."""
        if self._pem is not self._credentials.pem:
            self._close_idle()
        while True:
            with self._lock:
                if self._closed:
                    raise ValueError("the client is closed")
                while self._idle:
                    if not (link := self._idle.pop()).has_closed():
                        self._busy[link] = context
                        context.report.carrier, context.report.carrier_reason = "direct", ""
                        return link
                    link.close()
            why, until = self._refusal
            if time.monotonic() >= until:
                why = Job(self._add_link).start().take(context.check)
            if why and self._required:
                code = Code.UNAVAILABLE if self._proven else Code.FAILED_PRECONDITION
                raise failure(code, f"no direct connections to {self._address}: {why}")
            if why:
                context.report.carrier, context.report.carrier_reason = "grpc", why
                return None

    def _add_link(self) -> str:
        """Makes another idle one, or says why there can be none."""
        # Once the way is known to be clear, a slow answer only means a busy link.
        patience = SILENCE_MS / 2000 if self._proven else self._connect_timeout
        link, instance, began = None, None, time.monotonic()
        why = "another daemon answered, perhaps behind a balancer"
        try:
            link, instance = without_sigpipe(dial, self._address, self._credentials, patience)
        except Error as error:
            if error.code != Code.FAILED_PRECONDITION:
                raise
            why = str(error)
        hiccup = time.monotonic() - began < _HICCUP
        try:
            if instance != self._instance:  # It may have restarted, or be gone behind a tunnel.
                self._greet(patience)
        finally:
            if link:
                self._give_back(link, instance == self._instance)
        if instance == self._instance:
            self._proven = True
            return ""
        until = time.monotonic() + (_HICCUP if hiccup and self._proven else _REFUSAL_LASTS)
        if not self._required and self._refusal[1] < until:
            self._refusal = why, until
        return why

    def _greet(self, seconds: float) -> None:
        request, headers = pb.GetServerInfoRequest(), self._credentials.headers
        try:
            self.unary(CallContext(seconds), "GetServerInfo", headers, request)
        except DeadlineExceededError:
            why = f"{self._address}: no answer within {seconds:g} s"
            raise failure(Code.UNAVAILABLE, why) from None

    def _meet(self, daemon: pb.GetServerInfoResponse) -> None:
        if daemon.instance_id != self._instance:
            why = obstacle(self._address, self._credentials)
            if not daemon.accepts_direct:
                why = "the daemon is too old for them, or has --no-direct"
            self._refusal = why, float("inf") if why else 0.0
            self._instance, self._proven = daemon.instance_id, False
            self._close_idle()

    def _give_back(self, link: Link, reusable: bool) -> None:
        link.source = None
        with self._lock:
            self._busy.pop(link, None)
            if link in self._retired:
                self._retired.remove(link)
            elif reusable and not self._closed and len(self._idle) < _MAX_IDLE_LINKS:
                return self._idle.append(link)
        link.abort()
        link.close()

    def _hang_up(self, link: Link, context: CallContext) -> None:
        with self._lock:
            if self._busy.get(link) is context:
                link.abort()

    def _close_idle(self) -> None:
        with self._lock:
            idle, self._idle, self._pem = self._idle, [], self._credentials.pem
            self._retired.update(self._busy)
        for link in idle:
            link.close()
