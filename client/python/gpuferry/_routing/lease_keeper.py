"""Renews the buffers that a client holds, and frees those that it has let go."""

import contextlib
import functools
import queue
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from gpuferry._transport import fork
from gpuferry._transport.call_context import CallContext
from gpuferry._transport.carrier import Headers
from gpuferry._transport.stub import Stub
from gpuferry.errors import Error, InvalidArgumentError, NotFoundError
from gpuferry.v1 import gpuferry_pb2 as pb

PATIENCE = 5  # seconds for one call
_LINGER = 0.05  # for a computation to come and carry the frees
_RETRY_AFTER = 0.25
_BATCH = 1024


class LeaseKeeper:
    """The garbage collector may run inside gRPC's locks or ours, so it only leaves word here."""

    def __init__(self, stub: Stub) -> None:
        self.held: dict[str, bool] = {}  # the user's buffers, and whether each needs renewing
        self.borrowed: dict[object, str] = {}  # those that are renewed but never freed
        self.makers: set[CallContext] = set()  # whose buffers the end waits for, to free them too
        self.ending = threading.Event()
        self._stub, self._renewed = stub, time.monotonic()
        self._dropped = {"": queue.SimpleQueue[str]()}  # by session, if they are shared
        self._wake: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._freeing = threading.Lock()
        self._carried = False

    def dropper(self, buffer_id: str, session_id: str = "") -> Callable[[], object]:
        """What to call to have a buffer freed. It runs no Python, and acts only once."""
        queues = self._dropped.setdefault(session_id, queue.SimpleQueue()), self._wake
        put: Any = queue.SimpleQueue.put
        return functools.partial(list, map(put, queues, (buffer_id, None)))

    def borrow(self, buffer_id: str) -> Callable[[], object]:
        """Renews a buffer until the result is called, which runs no Python."""
        self.borrowed[loan := object()] = buffer_id
        return functools.partial(self.borrowed.pop, loan, None)

    def wake(self) -> None:
        self._wake.put(None)

    def carry(self, context: CallContext, method: str, request: Any, headers: Headers = ()) -> Any:
        """Makes a computation's call, which frees what has been dropped."""
        if self._dropped[""].empty() or self._stub.info.revision < 1:
            return self._stub.unary(context, method, request, headers)
        with self._taken("", _BATCH) as ids:
            request.free_buffer_ids[:] = ids
            self._carried |= 0 < len(ids) < _BATCH
            return self._stub.unary(context, method, request, headers)

    def flush(self, seconds: float | None = None) -> None:
        """Frees what has been dropped, unless that fails or the time is up."""
        if not (fork.is_child() or self.ending.is_set()):
            context = CallContext(seconds or PATIENCE)
            context.run_shielded(functools.partial(self._free, context))

    def run(self) -> None:
        """Keeps the leases until `ending` is set and it is woken. Then it frees every buffer."""
        while not self.ending.is_set():
            with contextlib.suppress(queue.Empty):
                self._wake.get(timeout=self._renew_if_due(CallContext(PATIENCE)))
                for _ in range(self._wake.qsize()):
                    self._wake.get()
                self._carried = False
                self.ending.wait(_LINGER)
                shared = any(ids.qsize() for key, ids in self._dropped.copy().items() if key)
                if (shared or not self._carried) and not self._free(CallContext(None)):
                    self.ending.wait(_RETRY_AFTER)
        give_up = time.monotonic() + PATIENCE
        while self.makers and time.monotonic() < give_up:
            time.sleep(0.002)
        for buffer_id in self._leased():  # Shared ones end with their session.
            self._dropped[""].put(buffer_id)
        self._free(CallContext(None))

    def _leased(self) -> list[str]:
        return [buffer_id for buffer_id, renewed in self.held.copy().items() if renewed]

    @contextlib.contextmanager
    def _taken(self, session_id: str, most: int) -> Iterator[list[str]]:
        """Dropped ids, which go back if the block fails: shared buffers would never expire."""
        ids: list[str] = []
        with contextlib.suppress(queue.Empty):
            for _ in range(min(most, self._dropped[session_id].qsize())):
                ids.append(self._dropped[session_id].get_nowait())
                self.held.pop(ids[-1], None)
        try:
            yield ids
        except BaseException:
            for buffer_id in ids:
                self.dropper(buffer_id, session_id)()
            raise

    def _free(self, context: CallContext) -> bool:
        def step() -> CallContext:
            return CallContext(min(context.check() or PATIENCE, PATIENCE))

        with contextlib.suppress(Error, ValueError), contextlib.ExitStack() as stack:
            while not self._freeing.acquire(timeout=0.02):  # Frees under way count too.
                context.check()
            stack.callback(self._freeing.release)
            for session_id, dropped in self._dropped.copy().items():
                while dropped.qsize():
                    self._free_batch(step(), session_id)
                    self._renew_if_due(step())
            return True
        return False

    def _free_batch(self, context: CallContext, session_id: str) -> None:
        with (
            self._taken(session_id, _BATCH if self._stub.info.revision >= 1 else 1) as ids,
            contextlib.suppress(NotFoundError, InvalidArgumentError),  # Gone already.
        ):
            named: Any = {"buffer_id": ids[0]} if len(ids) == 1 else {"buffer_ids": ids}
            request = pb.FreeBufferRequest(session_id=session_id, **named)
            self._stub.unary(context, "FreeBuffer", request)

    def _renew_if_due(self, context: CallContext) -> float:
        """Returns the seconds until it is due again."""
        # Several renewals can fail before a buffer is lost.
        period = min(self._stub.info.limits.buffer_ttl_ms / 5000 or 60, 60)
        if time.monotonic() - self._renewed >= period:
            self._renewed = time.monotonic()
            if ids := [*self._leased(), *self.borrowed.copy().values()]:
                request = pb.RenewBuffersRequest(buffer_ids=ids)
                with contextlib.suppress(Error):
                    reply = self._stub.unary(context, "RenewBuffers", request)
                    for lost in self.held.keys() & reply.missing_buffer_ids:
                        self.held[lost] = False
        return max(self._renewed + period - time.monotonic(), 0.001)
