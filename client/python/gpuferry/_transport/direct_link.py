"""One direct connection, and the frames on it. docs/protocol.md describes them."""

import collections
import contextlib
import os
import select
import socket
import ssl
import struct
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from gpuferry._transport.call_context import on_main_thread
from gpuferry._transport.carrier import SILENCE_MS, Headers
from gpuferry._transport.cpus import usable_cpus
from gpuferry.errors import Code, failure

PREFACE = b"\x89gpuferry direct/1.0\r\n\r\n"
GREETING, CALL, MESSAGE, END, BEAT = range(1, 6)
HEADER = struct.Struct("<4I")  # kind, detail, bytes of the head, bytes of the bulk

Part = bytes | memoryview

_MAX_FRAME_BYTES = 4 << 20
_READ_AHEAD = 16 << 10
_TLS_RECORD_BYTES = 16 << 10
_WOULD_BLOCK = BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError
_CODES = {code.value[0]: code for code in Code}
_SPIN = 0.0005  # seconds

_links: weakref.WeakSet["Link"] = weakref.WeakSet()
_spinner = threading.Lock()
# `ssl` takes the GIL for each record of 16 KiB, and more readers than this only queue for it.
_decrypting = threading.Semaphore(3)


def frame(kind: int, head: bytes = b"", detail: int = 0, bulk_bytes: int = 0) -> bytes:
    return HEADER.pack(kind, detail, len(head), bulk_bytes) + head


def lines(headers: Headers) -> bytes:
    return "".join([f"{name}:{value}\n" for name, value in headers]).encode()


class Link:
    """Its reader sends whenever there is nothing to read, so the two ends cannot block each other.

    It raises OSError once the connection is of no more use.
    """

    def __init__(self, connected: socket.socket) -> None:
        self.deadline: float | None = None  # by time.monotonic
        self.source: Iterator[Iterable[Part]] | None = None  # frames to send as there is room
        self.spins = False  # during its next wait, since waking up takes longer than a small call
        self._socket, self._plain = connected, not isinstance(connected, ssl.SSLSocket)
        self._outbox = collections.deque[Part]()
        self._ahead, self._taken = b"", 0
        self._silent_since: float | None = None
        self._lock = threading.Lock()
        self._readable = select.poll()
        self._readable.register(connected, select.POLLIN)
        # A large read then takes one call, and so one turn at the GIL. The others do not wait.
        connected.setblocking(self._plain)
        connected.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", 0, 50_000))
        _links.add(self)

    @property
    def is_idle(self) -> bool:
        return not self._outbox and self._taken == len(self._ahead)

    def has_closed(self) -> bool:
        """Between calls a daemon sends nothing, unless it closes the connection."""
        return bool(self._readable.poll(0))

    def queue(self, parts: Iterable[Part]) -> None:
        """Takes whole frames, and sends what there is room for."""
        with self._lock:
            self._outbox.extend(parts)
        self._push()

    def flush(self) -> None:
        """For a thread other than the reader."""
        while self._outbox:
            self._poll(select.POLLOUT, 0.1)
            self._push()

    def read_header(self) -> tuple[int, int, int, int]:
        header: Any = HEADER.unpack(self.read(HEADER.size))
        if not GREETING < header[0] <= BEAT or header[2] + header[3] > _MAX_FRAME_BYTES:
            raise ConnectionError("the answer was not a daemon's")
        return header  # type: ignore[no-any-return]

    def read_end(self, number: int, head: int, bulk: int) -> tuple[Code, str, dict[str, str]]:
        """The status and the trailers of an end with this header."""
        text = bytes(self.read(head)).decode(errors="replace").split("\n")[:-1] if head else ()
        message = bytes(self.read(bulk)).decode(errors="replace") if bulk else ""
        trailers = {name: value for name, _, value in (line.partition(":") for line in text)}
        return _CODES.get(number, Code.UNKNOWN), message, trailers

    def read(self, size: int) -> Part:
        if self._taken == len(self._ahead) and 0 < size <= _READ_AHEAD:
            self._ahead, self._taken = self._receive(self._receive_some), 0
        if (end := self._taken + size) <= len(self._ahead):
            start, self._taken = self._taken, end
            return self._ahead[start:end]
        self.read_into(view := memoryview(bytearray(size)))
        return view

    def read_into(self, view: memoryview, frame_follows: bool = False) -> None:
        """`frame_follows` says that another will come once the daemon has all of ours."""
        can_wait = frame_follows and self._plain and not (self.source or self._outbox)
        receive = self._receive_with_header if can_wait else self._receive_into
        early = self._ahead[self._taken : self._taken + len(view)]
        view[: len(early)] = early
        self._taken += len(early)
        done = len(early)
        while done < len(view):
            done += self._receive(receive, view[done:])

    def abort(self) -> None:
        """Cancels its call, from any thread."""
        with contextlib.suppress(OSError):
            # A reset overtakes what has not been sent yet.
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            socket.socket.shutdown(self._socket, socket.SHUT_RDWR)  # SSLSocket's would end TLS.

    def close(self) -> None:
        with self._lock:
            self._outbox.clear()
            self._socket.close()

    def _receive(self, receive: Callable[..., Any], *arguments: memoryview) -> Any:
        if self.spins:
            self._spin()
        while True:
            try:
                received = receive(*arguments)
            except _WOULD_BLOCK:
                self._wait()
                continue
            if not received:
                raise ConnectionError("the connection was closed")
            self._silent_since = None
            return received

    def _receive_some(self) -> bytes:
        if self._plain:
            return self._socket.recv(_READ_AHEAD, socket.MSG_DONTWAIT)
        with self._lock:
            return bytes(self._in_tls(self._socket.recv, _READ_AHEAD))

    def _receive_into(self, view: memoryview) -> int:
        if self._plain:  # The daemon finishes a frame whether or not we send meanwhile.
            self._check_deadline()
            return self._socket.recv_into(view, 0, socket.MSG_WAITALL)
        with _decrypting, self._lock:
            read: Any = self._socket.read  # type: ignore[attr-defined]
            done, size = self._in_tls(read, len(view), view), len(view)
            with contextlib.suppress(*_WOULD_BLOCK, ConnectionError):  # The next read tells.
                while 0 < done < size and (more := read(size - done, view[done:])):
                    done += more
            return int(done)

    def _receive_with_header(self, view: memoryview) -> int:
        """Takes the next frame's too, so that a download needs one system call for each."""
        self._check_deadline()
        header = bytearray(HEADER.size)
        size = self._socket.recvmsg_into([view, header], 0, socket.MSG_WAITALL)[0]
        self._ahead, self._taken = bytes(header[: max(size - len(view), 0)]), 0
        return min(size, len(view))

    def _in_tls(self, operation: Callable[..., Any], *arguments: Any, again: bool = True) -> Any:
        """`ssl` leaves a socket's failure in OpenSSL's queue for the thread, and then reports it
        for any other socket that would block (CPython's gh-148594). A new TLS object empties it.
        """
        try:
            return operation(*arguments)
        except _WOULD_BLOCK:
            raise
        except OSError as error:
            context: ssl.SSLContext = self._socket.context  # type: ignore[attr-defined]
            context.wrap_bio(ssl.MemoryBIO(), ssl.MemoryBIO(), server_hostname="unused")
            if not again or isinstance(error, ssl.SSLError):
                raise
        return self._in_tls(operation, *arguments, again=False)

    def _spin(self) -> None:
        self.spins = False
        if sys.platform == "linux" and usable_cpus() >= 4 and _spinner.acquire(blocking=False):
            try:
                until, poll = time.monotonic() + _SPIN, self._readable.poll
                while not (self._outbox or poll(0)) and time.monotonic() < until:
                    pass
            finally:
                _spinner.release()

    def _wait(self) -> None:
        left, now = self._check_deadline(), time.monotonic()
        self._silent_since = self._silent_since or now
        if (patience := self._silent_since + SILENCE_MS / 1000 - now) <= 0:
            raise ConnectionError(f"no answer for {SILENCE_MS // 1000} s")
        if self.source and not self._outbox:
            if (parts := next(self.source, None)) is not None:
                return self.queue(parts)
            self.source = None
        # A signal that another thread receives does not end a wait, so the main one must look up.
        seconds = min(left, patience, 0.2 if on_main_thread() else patience)
        if self._outbox:
            self._poll(select.POLLIN | select.POLLOUT, seconds)
            self._push()
        else:
            self._readable.poll(1000 * seconds)

    def _check_deadline(self) -> float:
        left = SILENCE_MS if self.deadline is None else self.deadline - time.monotonic()
        if left <= 0:
            raise failure(Code.DEADLINE_EXCEEDED, "the timeout passed")
        return left

    def _poll(self, events: int, seconds: float) -> None:
        poller = select.poll()
        with contextlib.suppress(ValueError):  # Another thread has closed it.
            poller.register(self._socket, events)
            poller.poll(1000 * seconds)

    def _send_records(self, part: Part) -> Any:
        """`ssl` writes each record by itself, so TCP may join those of a large part."""
        if len(part) <= _TLS_RECORD_BYTES or self._socket.family == socket.AF_UNIX:
            return self._in_tls(self._socket.send, part)
        self._set_no_delay(False)
        try:
            return self._in_tls(self._socket.send, part)
        finally:
            self._set_no_delay(True)  # which sends the rest

    def _set_no_delay(self, on: bool) -> None:
        with contextlib.suppress(OSError):  # The send tells whether the connection has failed.
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, on)

    def _push(self) -> None:
        outbox = self._outbox
        with self._lock:
            try:
                while outbox:
                    if self._plain:
                        sent = self._socket.sendmsg(outbox, (), socket.MSG_DONTWAIT)
                    else:
                        sent = self._send_records(outbox[0])
                    while outbox and sent >= len(outbox[0]):
                        sent -= len(outbox.popleft())
                    if sent:
                        outbox[0] = memoryview(outbox[0])[sent:]
                        break
            except _WOULD_BLOCK:
                pass
            except OSError:  # What the daemon has sent may say why.
                outbox.clear()
                self.source = None
                with contextlib.suppress(OSError):  # No frame may follow half of one.
                    socket.socket.shutdown(self._socket, socket.SHUT_WR)


def _leave_to_the_parent() -> None:
    """A child's copy of a socket would keep the parent's call open after its death."""
    for link in _links:
        link._socket.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_to_the_parent)
