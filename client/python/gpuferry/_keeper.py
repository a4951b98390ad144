"""Renews the buffers that a client holds, and frees those that it has let go."""

import collections
import contextlib
import math
import queue
import threading
import time
from collections.abc import Callable

from gpuferry import _fork
from gpuferry._connections import Connections
from gpuferry._operation import Operation
from gpuferry.errors import DeadlineExceededError, Error, UnavailableError
from gpuferry.v1 import gpuferry_pb2 as pb

_PATIENCE = 5  # seconds; a buffer that cannot be freed expires instead


class Keeper:
    """The garbage collector may run inside gRPC's locks or ours, so it only leaves word here."""

    def __init__(self, connections: Connections, on_end: Callable[[], None]) -> None:
        self._connections, self._on_end = connections, on_end
        self._ttl_ms = math.inf
        self._held: set[str] = set()
        self._dropped: collections.deque[pb.FreeBufferRequest] = collections.deque()
        self._freeing = threading.Lock()
        self._wake: queue.SimpleQueue[bool] = queue.SimpleQueue()  # False ends the thread
        self._ended = threading.Event()
        threading.Thread(target=self._run, name="gpuferry-keeper", daemon=True).start()

    def set_ttl(self, ttl_ms: float) -> None:
        self._ttl_ms = ttl_ms
        self._wake.put(True)

    def hold(self, buffer_id: str) -> None:
        self._held.add(buffer_id)

    def drop(self, buffer_id: str, session_id: str = "") -> None:
        if not _fork.is_child():
            self._held.discard(buffer_id)
            self._dropped.append(pb.FreeBufferRequest(buffer_id=buffer_id, session_id=session_id))
            self._wake.put(True)

    def flush(self) -> None:
        """Returns once the dropped buffers are freed, or the daemon has failed to answer."""
        if _fork.is_child():
            return
        with self._freeing:
            while self._dropped:
                request = self._dropped.popleft()
                try:
                    self._connections.unary(Operation(_PATIENCE), "FreeBuffer", request)
                except DeadlineExceededError:
                    self._dropped.clear()
                except UnavailableError:
                    self._dropped.appendleft(request)  # Shared buffers would never expire.
                    return
                except (Error, ValueError):
                    pass  # It is gone already, or the client is closed.

    def end(self, wait: bool) -> None:
        """Frees every buffer, and then calls `on_end`."""
        if not _fork.is_child():
            self._wake.put(False)
            if wait:
                self._ended.wait()

    def _run(self) -> None:
        renewed = time.monotonic()
        try:
            while True:
                # Several renewals can fail before a buffer is lost.
                left = renewed + min(self._ttl_ms / 5000, 60) - time.monotonic()
                if left <= 0:
                    renewed = time.monotonic()
                    self._renew()
                with contextlib.suppress(queue.Empty):
                    if not self._wake.get(timeout=max(left, 0.001)):
                        break
                self.flush()
            for buffer_id in self._held.copy():
                self.drop(buffer_id)
            self.flush()
            self._on_end()
        finally:
            self._ended.set()

    def _renew(self) -> None:
        if ids := self._held.copy():
            request = pb.RenewBuffersRequest(buffer_ids=ids)
            with contextlib.suppress(Error):
                reply = self._connections.unary(Operation(_PATIENCE), "RenewBuffers", request)
                self._held.difference_update(reply.missing_buffer_ids)
                self._ttl_ms = reply.expires_in_ms
