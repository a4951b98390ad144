"""Renews the buffers that a client holds, and frees those that it has let go."""

import contextlib
import functools
import math
import queue
import threading
import time
from collections.abc import Callable, Iterator

from gpuferry import _fork
from gpuferry._connections import Connections
from gpuferry._operation import Operation
from gpuferry.errors import Error, InvalidArgumentError, NotFoundError
from gpuferry.v1 import gpuferry_pb2 as pb

PATIENCE = 5  # seconds for one call
_RETRY_AFTER = 0.25
_BATCH = 1024

_Dropped = tuple[str, str]  # a buffer's id, and its session's if it is shared


class Keeper:
    """The garbage collector may run inside gRPC's locks or ours, so it only leaves word here."""

    def __init__(self, connections: Connections, on_end: Callable[[], None]) -> None:
        self.held: dict[str, bool] = {}  # the user's buffers, and whether each needs renewing
        self._connections, self._on_end = connections, on_end
        self._ttl_ms, self._renewed = math.inf, time.monotonic()
        self._batch = 1
        self._makers: set[int] = set()
        self._dropped: dict[str, list[str]] = {}  # by session
        # A queue asks to be told when all before it has been tried. None only wakes the thread.
        self._inbox: queue.SimpleQueue[_Dropped | queue.SimpleQueue[None] | None]
        self._inbox = queue.SimpleQueue()
        self._ending, self._ended = False, threading.Event()
        threading.Thread(target=self._run, name="gpuferry-keeper", daemon=True).start()

    def adapt_to(self, info: pb.GetServerInfoResponse) -> None:
        self._ttl_ms = info.limits.buffer_ttl_ms
        self._batch = _BATCH if info.revision >= 1 else 1
        self._inbox.put(None)

    @contextlib.contextmanager
    def making(self) -> Iterator[None]:
        """Surrounds the making of a buffer, which `end` waits for so as to free that too."""
        self._makers.add(threading.get_ident())
        try:
            if self._ending:
                raise ValueError("the client is closed")
            yield
        finally:
            self._makers.discard(threading.get_ident())

    def dropper(self, buffer_id: str, session_id: str) -> Callable[[], None]:
        """What to call to have a buffer freed. It runs no Python."""
        return functools.partial(self._inbox.put, (buffer_id, session_id))

    def flush(self, seconds: float | None = None) -> None:
        """Waits until the dropped buffers are freed, that has failed, or the time is up."""
        if not (_fork.is_child() or self._ending):
            tried: queue.SimpleQueue[None] = queue.SimpleQueue()
            self._inbox.put(tried)
            with contextlib.suppress(queue.Empty):
                tried.get(timeout=seconds or PATIENCE)

    def end(self, wait: bool) -> None:
        """Frees every buffer, and then calls `on_end`."""
        if not _fork.is_child():
            self._ending = True
            self._inbox.put(None)
            if wait:
                self._ended.wait()

    def _run(self) -> None:
        try:
            while not self._ending:
                left = self._renew_if_due()
                self._serve(min(left, _RETRY_AFTER) if self._dropped else left)
            give_up = time.monotonic() + PATIENCE
            while self._makers and time.monotonic() < give_up:
                time.sleep(0.002)
            for buffer_id, renewed in self.held.copy().items():
                if renewed:  # Shared ones end with their session, and keep their contents.
                    self._inbox.put((buffer_id, ""))
            self._serve(0)
            self._on_end()
        finally:
            self._ended.set()

    def _serve(self, seconds: float) -> None:
        waiting = []
        with contextlib.suppress(queue.Empty):
            while True:
                word, seconds = self._inbox.get(timeout=seconds), 0
                if isinstance(word, tuple):
                    self.held.pop(word[0], None)
                    self._dropped.setdefault(word[1], []).append(word[0])
                elif word is not None:
                    waiting.append(word)
        with contextlib.suppress(Error):  # They stay queued: shared buffers would never expire.
            self._free()
        for tried in waiting:
            tried.put(None)

    def _free(self) -> None:
        for session_id, ids in list(self._dropped.items()):
            while batch := ids[: self._batch]:
                request = pb.FreeBufferRequest(session_id=session_id)
                if len(batch) == 1:
                    request.buffer_id = batch[0]
                else:
                    request.buffer_ids.extend(batch)
                with contextlib.suppress(NotFoundError, InvalidArgumentError):  # Gone already.
                    self._connections.unary(Operation(PATIENCE), "FreeBuffer", request)
                del ids[: len(batch)]
                self._renew_if_due()
            del self._dropped[session_id]

    def _renew_if_due(self) -> float:
        """Returns the seconds until it is due again."""
        period = min(self._ttl_ms / 5000, 60)  # Several renewals can fail before a buffer is lost.
        if time.monotonic() - self._renewed >= period:
            self._renewed = time.monotonic()
            if ids := [one for one, renewed in self.held.copy().items() if renewed]:
                request = pb.RenewBuffersRequest(buffer_ids=ids)
                with contextlib.suppress(Error):
                    reply = self._connections.unary(Operation(PATIENCE), "RenewBuffers", request)
                    self.held.update(dict.fromkeys(reply.missing_buffer_ids, False))
                    self._ttl_ms = reply.expires_in_ms
        return max(self._renewed + period - time.monotonic(), 0.001)
