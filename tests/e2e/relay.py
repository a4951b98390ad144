"""A TCP relay on loopback, with which a test slows, stops or cuts a client's link."""

import collections
import contextlib
import queue
import socket
import struct
import threading
import time


class Relay:
    """Passes bytes both ways, each `delay` seconds late and at most `rate` of them a second.

    It stands still once `stop_at(bytes so far, next block)`. Once `cut()` holds, it drops all
    connections instead of passing a reply. While `refuse` is set, it accepts none. It reads
    only a few megabytes ahead, unless it has a delay or is `bottomless`.
    """

    def __init__(self, address, stop_at=None, *, delay=0, rate=None, bottomless=False):
        host, port = address.rsplit(":", 1)
        self._target = (host, int(port))
        self._stop_at, self._delay, self._rate = stop_at, delay, rate
        self._blocks_ahead = 0 if bottomless or delay else 16
        self.cut, self.refuse = None, False
        self._free_at = collections.defaultdict(float)  # each way, for all connections together
        self._passed = 0
        self._sockets = []
        self._lock = threading.Lock()
        self._resumed = threading.Event()
        self.stopped = threading.Event()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def target_for(self, _connection):
        return self._target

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
            reset(end)

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                try:
                    if self.refuse:
                        raise ConnectionRefusedError
                    far = socket.create_connection(self.target_for(near))
                except OSError:
                    near.close()
                    continue
                with self._lock:
                    self._sockets += [near, far]
                for ends in [(near, far, False), (far, near, True)]:
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source, sink, replies):
        try:
            for due, block in self._paced(source, replies) if self._rate else self._eager(source):
                if (early := due + self._delay - time.monotonic()) > 0:
                    time.sleep(early)
                if replies and (cut := self.cut) and cut():
                    self.cut = None
                    self.drop()
                with self._lock:
                    if self._stop_at and self._stop_at(self._passed, block):
                        self.stopped.set()
                    self._passed += len(block)
                if self.stopped.is_set():
                    self._resumed.wait()
                sink.sendall(block)
        except OSError:
            hang_up(source, sink)
            reset(source)
        else:
            hang_up(source, sink)

    def _eager(self, source):
        source.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 18)
        blocks = queue.Queue(self._blocks_ahead)

        def read_all():
            with contextlib.suppress(OSError):
                while block := source.recv(1 << 18):
                    blocks.put((time.monotonic(), block))
            blocks.put(None)

        threading.Thread(target=read_all, daemon=True).start()
        return iter(blocks.get, None)

    def _paced(self, source, replies):
        # Otherwise the kernel takes megabytes at once, and the sender sees no link at all.
        source.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
        while block := source.recv(8192):
            with self._lock:
                due = max(self._free_at[replies], time.monotonic()) + len(block) / self._rate
                self._free_at[replies] = due
            yield due, block


def hang_up(*sockets):
    for end in sockets:
        with contextlib.suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)


def reset(end):
    """As a dead program's kernel does. A peer that is stuck in a write notices nothing less."""
    with contextlib.suppress(OSError):
        end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    end.close()
