"""The socket on which a daemon on this host hands over memory. See docs/shared-memory.md."""

import contextlib
import ctypes
import mmap
import os
import re
import select
import socket
import sys
import threading

import grpc
import numpy as np

from gpuferry import _fork
from gpuferry._arrays import address_of
from gpuferry._connections import SILENCE_MS, Connections
from gpuferry._operation import Operation
from gpuferry.errors import failure
from gpuferry.v1 import gpuferry_pb2 as pb

_ANSWER_TIME = 5
_MAX_SOCKETS = 16
_MAP_FIXED = 0x10


class Mapping:
    """Shared pages, laid over an anonymous mmap, which unmaps them when it goes.

    An mmap of the file itself would keep a descriptor open for each.
    """

    def __init__(self, fd: int, size: int) -> None:
        length = max(size, 1)  # Even an empty array has an address.
        self._place = mmap.mmap(-1, length, mmap.MAP_PRIVATE, mmap.PROT_READ)
        self.address = address_of(np.frombuffer(self._place, np.uint8))
        libc = ctypes.CDLL(None, use_errno=True)
        libc.mmap.restype = ctypes.c_ssize_t
        place = ctypes.c_void_p(self.address), ctypes.c_size_t(length)
        flags = mmap.MAP_SHARED | mmap.MAP_POPULATE | _MAP_FIXED
        if libc.mmap(*place, mmap.PROT_READ | mmap.PROT_WRITE, flags, fd, ctypes.c_long(0)) == -1:
            raise OSError(ctypes.get_errno(), f"cannot map {size} bytes")


class LocalSession:
    """Closing it frees its buffers in the daemon. Their mappings keep their contents."""

    def __init__(self, connections: Connections, operation: Operation) -> None:
        """Fails with FAILED_PRECONDITION if memory cannot be shared with this daemon."""
        offer = connections.unary(operation, "OpenLocalSession", pb.OpenLocalSessionRequest())
        names = list(offer.sockets[:_MAX_SOCKETS])
        if connections.address.path:  # A container may mount the folder under another name.
            names.append(connections.address.path + ".shm")
        # A remote party names the sockets, so it must not also choose what is said to them.
        usable = sys.platform == "linux" and re.fullmatch("[0-9a-f]{32}", offer.ticket)
        for name in names if usable else []:
            if proven := _try_socket(
                name, offer, min(operation.check() or _ANSWER_TIME, _ANSWER_TIME)
            ):
                self.id: str = offer.session_id
                self._socket = proven
                self._lock = threading.Lock()
                return
        operation.check()
        raise failure(
            grpc.StatusCode.FAILED_PRECONDITION,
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
        if not _fork.is_child():
            with contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)  # A thread may be waiting on it.
        self._socket.close()

    def map(self, buffer: pb.Buffer) -> Mapping:
        with self._lock:
            try:
                self._socket.send(buffer.id.encode(), socket.MSG_NOSIGNAL)
                fds, flags = socket.recv_fds(self._socket, 256, 1)[1:3]
            except OSError as error:
                self.close()  # The next caller would take a late answer for its own pages.
                raise failure(grpc.StatusCode.UNAVAILABLE, f"local socket: {error}") from None
        try:
            if flags & socket.MSG_CTRUNC:
                raise failure(grpc.StatusCode.RESOURCE_EXHAUSTED, "no descriptor is free")
            if not fds or os.fstat(fds[0]).st_size < buffer.size_bytes:
                raise failure(grpc.StatusCode.UNAVAILABLE, "the daemon handed over no memory")
            return Mapping(fds[0], buffer.size_bytes)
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
