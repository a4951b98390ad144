"""The socket on which a daemon on this host hands over memory. See docs/shared-memory.md."""

import contextlib
import os
import re
import select
import socket
import sys
import threading

from gpuferry._memory.buffers import Buffer
from gpuferry._transport import fork
from gpuferry._transport.address import Address
from gpuferry._transport.call_context import CallContext
from gpuferry._transport.carrier import SILENCE_MS
from gpuferry._transport.stub import Stub
from gpuferry.errors import Code, failure
from gpuferry.v1 import gpuferry_pb2 as pb

_ANSWER_TIME = 5
_MAX_SOCKETS = 16


class ShmSession:
    """Closing it frees its buffers in the daemon. Their mappings keep their contents."""

    def __init__(self, stub: Stub, address: Address, context: CallContext) -> None:
        """Fails with FAILED_PRECONDITION if memory cannot be shared with this daemon."""
        offer = stub.unary(context, "OpenLocalSession", pb.OpenLocalSessionRequest())
        names = list(offer.sockets[:_MAX_SOCKETS])
        if address.path:  # A container may mount the folder under another name.
            names.append(address.path + ".shm")
        # A remote party names the sockets, so it must not also choose what is said to them.
        usable = sys.platform == "linux" and re.fullmatch("[0-9a-f]{32}", offer.ticket)
        for name in names if usable else []:
            timeout = min(context.check() or _ANSWER_TIME, _ANSWER_TIME)
            if proven := _try_socket(name, offer, timeout):
                self.id: str = offer.session_id
                self._socket = proven
                self._lock = threading.Lock()
                return
        context.check()
        raise failure(
            Code.FAILED_PRECONDITION,
            "the daemon is on another host, in a container that shares no socket with this one, "
            "or at its limit of local sessions",
        )

    @property
    def is_open(self) -> bool:
        if (fd := self._socket.fileno()) < 0:
            return False
        watch = select.poll()
        watch.register(fd, select.POLLRDHUP)
        return not watch.poll(0)

    def close(self) -> None:
        if not fork.is_child():
            with contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)  # A thread may be waiting on it.
        self._socket.close()

    def map(self, buffer: Buffer) -> None:
        with self._lock:
            try:
                self._socket.send(buffer.id.encode(), socket.MSG_NOSIGNAL)
                fds, flags = socket.recv_fds(self._socket, 256, 1)[1:3]
            except OSError as error:
                self.close()  # The next caller would take a late answer for its own pages.
                raise failure(Code.UNAVAILABLE, f"local socket: {error}") from None
        try:
            if flags & socket.MSG_CTRUNC:
                raise failure(Code.RESOURCE_EXHAUSTED, "no descriptor is free")
            if not fds or os.fstat(fds[0]).st_size < buffer.size:
                raise failure(Code.UNAVAILABLE, "the daemon handed over no memory")
            buffer.map(fds[0], self)
        finally:
            for fd in fds:
                os.close(fd)


def _try_socket(
    name: str, offer: pb.OpenLocalSessionResponse, timeout: float
) -> socket.socket | None:
    with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
        peer = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        peer.settimeout(timeout)
        peer.connect(re.sub("^@", "\0", name))
        peer.send(offer.ticket.encode(), socket.MSG_NOSIGNAL)
        if peer.recv(256) == offer.proof.encode():
            peer.settimeout(SILENCE_MS / 1000)
            stack.pop_all()
            return peer
    return None
