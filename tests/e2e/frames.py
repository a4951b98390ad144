"""A direct connection, as someone would write it from docs/protocol.md."""

import socket
import struct
from typing import NamedTuple

from gpuferry.v1 import gpuferry_pb2 as pb

PREFACE = b"\x89gpuferry direct/1.0\r\n\r\n"
GREETING, CALL, MESSAGE, END, BEAT = range(1, 6)


def header(kind, detail=0, head=0, bulk=0):
    return struct.pack("<4I", kind, detail, head, bulk)


def frame(kind, detail=0, head=b"", bulk=b""):
    return header(kind, detail, len(head), len(bulk)) + head + bulk


def message(request, field=0, bulk=b""):
    return frame(MESSAGE, 1 << field if bulk else 0, request.SerializeToString(), bulk)


class Frame(NamedTuple):
    kind: int
    detail: int
    head: bytes
    bulk: bytes


class Connection:
    def __init__(self, address, token=None, greet=True, tls=None):
        host, port = address.rsplit(":", 1)
        self.socket = socket.create_connection((host, int(port)), timeout=60)
        self._headers = f"authorization:Bearer {token}\n".encode() if token else b""
        self.send(PREFACE)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_hostname=host)
        self._reader = self.socket.makefile("rb")
        if greet:
            self.send(frame(GREETING, 0, self._headers))
            self.welcome = self.read()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._reader.close()
        self.socket.close()

    def send(self, *parts):
        self.socket.sendall(b"".join(parts))

    def opening(self, method, timeout_ms=0):
        return frame(CALL, timeout_ms, f"method:{method}\n".encode() + self._headers)

    def read(self, beats=False):
        """The next frame, or None if the daemon has hung up."""
        while start := self._reader.read(16):
            kind, detail, head, bulk = struct.unpack("<4I", start)
            if kind != BEAT or beats:
                return Frame(kind, detail, self._reader.read(head), self._reader.read(bulk))
        return None

    def read_to_end(self):
        """A call's messages, and the frame that ends it."""
        frames = [self.read()]
        while frames[-1].kind != END:
            frames.append(self.read())
        return frames[:-1], frames[-1]

    def info(self):
        self.send(self.opening("GetServerInfo"), message(pb.GetServerInfoRequest()))
        (reply,), end = self.read_to_end()
        assert end.detail == 0
        return pb.GetServerInfoResponse.FromString(reply.head)
