"""A TCP relay on loopback, with which a test stops a client at a known point of a transfer."""

import collections
import contextlib
import queue
import socket
import threading
import time


class Relay:
    """Passes bytes both ways until `stop_at(bytes so far, next block)`, and then stands still."""

    def __init__(self, address, stop_at):
        host, port = address.rsplit(":", 1)
        self._target = (host, int(port))
        self._stop_at = stop_at
        self._passed = 0
        self._sockets = []
        self._lock = threading.Lock()
        self._resumed = threading.Event()
        self.stopped = threading.Event()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def resume(self):
        self._resumed.set()

    def drop(self):
        """Ends the open connections. New ones are relayed."""
        with self._lock:
            hang_up(*self._sockets)
        self.resume()

    def close(self):
        hang_up(self._listener)
        self._acceptor.join()
        self.drop()
        for end in [self._listener, *self._sockets]:
            end.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                try:
                    far = socket.create_connection(self._target)
                except OSError:
                    near.close()
                    continue
                with self._lock:
                    self._sockets += [near, far]
                for ends in [(near, far), (far, near)]:
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source, sink):
        # Reading never stops, so only gRPC's flow control holds a sender back, whatever the size
        # of this system's socket buffers.
        blocks = queue.SimpleQueue()
        threading.Thread(target=read_all, args=(source, blocks), daemon=True).start()
        with contextlib.suppress(OSError):
            while block := blocks.get():
                with self._lock:
                    if self._stop_at(self._passed, block):
                        self.stopped.set()
                    self._passed += len(block)
                if self.stopped.is_set():
                    self._resumed.wait()
                sink.sendall(block)
        hang_up(source, sink)


def read_all(source, blocks):
    with contextlib.suppress(OSError):
        while block := source.recv(1 << 18):
            blocks.put(block)
    blocks.put(b"")


def hang_up(*sockets):
    for end in sockets:
        with contextlib.suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)


class SlowLink(Relay):
    """Passes `rate` bytes a second each way, for all of its connections together."""

    def __init__(self, address, rate):
        self._rate = rate
        self._free_at = collections.defaultdict(float)
        super().__init__(address, stop_at=None)

    def _pump(self, source, sink):
        with contextlib.suppress(OSError):
            # Otherwise the kernel takes megabytes at once, and the sender sees no link at all.
            source.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
            inward = sink.getpeername() == self._target
            while block := source.recv(8192):
                with self._lock:
                    due = max(self._free_at[inward], time.monotonic()) + len(block) / self._rate
                    self._free_at[inward] = due
                time.sleep(max(0, due - time.monotonic()))
                sink.sendall(block)
        hang_up(source, sink)
