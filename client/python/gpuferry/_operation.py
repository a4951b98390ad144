"""One of the user's calls, which may take several RPCs on several threads."""

import contextlib
import queue
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import grpc

from gpuferry.errors import NotFoundError, failure
from gpuferry.v1 import gpuferry_pb2 as pb

_STAGES = [
    name for name in pb.Timing.DESCRIPTOR.fields_by_name if name not in ("backend", "total_ms")
]


@dataclass
class Report:
    """How a transfer or computation went."""

    transport: str = "grpc"
    """"grpc"; "shared", with no CPU copy; or "ring", copied through shared memory."""
    fallback_reason: str = ""
    """Why shared memory could not be used, if it was tried."""
    stripes: int = 1
    address: str = ""
    """Of the daemon that did it."""
    timings: list[pb.Timing] = field(default_factory=list, repr=False)
    """One for each call to the daemon."""

    @property
    def timing(self) -> pb.Timing:
        """Each stage summed over the calls. The total is the mean of the stripes'."""
        timing = pb.Timing(total_ms=sum(one.total_ms for one in self.timings) / self.stripes)
        timing.backend = self.timings[0].backend if self.timings else ""
        for stage in _STAGES:
            setattr(timing, stage, sum(getattr(one, stage) for one in self.timings))
        return timing


class Operation:
    def __init__(self, timeout: float | None, solo: bool = False) -> None:
        self.report = Report()
        self.solo = solo  # one of many that run side by side, so it starts no threads
        self.running: set[Any] = set()  # streams or an attempt, to cancel when it stops
        self.blocked: set[Callable[[], None]] = set()  # each ends one of its unary calls
        self.made: list[Any] = []  # new buffers, which the user has not seen yet
        self.committed = False
        self._deadline = None if timeout is None else time.monotonic() + timeout
        self._failures: list[BaseException] = []
        self._refused: list[bool] = []  # Its attempts share this, `blocked` and `_writers`.
        self._writers: set[int] = set()

    def attempt(self) -> "Operation":
        """One try at it, with its deadline. The threads of a failed try stay stopped."""
        attempt = Operation(None, self.solo)
        attempt._deadline, self.report, self.running = self._deadline, attempt.report, {attempt}
        attempt._refused, attempt._writers = self._refused, self._writers
        attempt.blocked = self.blocked
        self.check()
        return attempt

    def commit(self) -> None:
        """Call this before doing what must not be repeated."""
        self.committed = True
        self.check()  # Only now, so that a retry either sees the mark or has stopped this thread.

    def lasts(self, seconds: float) -> bool:
        return self._deadline is None or time.monotonic() + seconds < self._deadline

    def check(self) -> float | None:
        """Raises once the work should stop. Returns the seconds left."""
        if self._failures or self._refused:
            raise failure(grpc.StatusCode.CANCELLED, "the call was cancelled")
        left = None if self._deadline is None else self._deadline - time.monotonic()
        if left is not None and left <= 0:
            raise failure(grpc.StatusCode.DEADLINE_EXCEEDED, "the timeout passed")
        return left

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Surrounds each write to the user's memory, which must not outlast the call."""
        self._writers.add(threading.get_ident())
        try:
            self.check()  # Only now, so that whoever stops the work either sees us or is seen.
            yield
        finally:
            self._writers.discard(threading.get_ident())

    def await_writes(self) -> None:
        """Call this once the work is stopped, and so on the way to raising."""
        while self._writers:
            with contextlib.suppress(KeyboardInterrupt):
                time.sleep(0.001)

    def refuse_more(self) -> None:
        """Makes `check` raise. Unlike `cancel`, it is safe on the main thread."""
        self._refused.append(True)

    def hang_up(self) -> None:
        for end_call in self.blocked.copy():
            end_call()

    def stop(self, why: BaseException) -> None:
        self._failures.append(why)
        for one in self.running.copy():
            one.cancel()

    def cancel(self) -> None:
        self.stop(failure(grpc.StatusCode.CANCELLED, "the call was cancelled"))

    def run_stripes(self, count: int, run: Callable[[int], None]) -> None:
        """Calls run(0) to run(count - 1) at once. The first failure stops the others."""
        self.report.stripes = count
        if count == 1:
            run(0)
        else:
            self.run_threads(count, run)

    def run_threads(self, count: int, run: Callable[[int], None]) -> None:
        """Likewise, but never on this thread, which leaves behind any that are stuck."""
        finished: queue.SimpleQueue[None] = queue.SimpleQueue()

        def guarded(index: int) -> None:
            try:
                run(index)
            except BaseException as error:
                forget_locals(error)
                self.stop(error)
            finally:
                finished.put(None)

        try:
            for index in range(count):
                threading.Thread(target=guarded, args=(index,), daemon=True).start()
            while count:
                try:
                    finished.get(timeout=0.1)
                    count -= 1
                except queue.Empty:
                    self.check()
        except Exception as error:
            self.stop(error)
            self.await_writes()
        if self._failures:
            # A failed stripe discards a pending buffer, so its siblings may report that first.
            first = self._failures[0]
            if isinstance(first, NotFoundError):
                first = next(filter(_is_cause, self._failures), first)
            self._failures = [Exception()]  # It stays stopped, without a cycle through `first`.
            raise first


def forget_locals(error: BaseException | None, handled: BaseException | None = None) -> None:
    """A traceback would keep buffers and grpcio's objects alive, for the collector to find."""
    while error is not None and error is not handled:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__


def _is_cause(error: BaseException) -> bool:
    return getattr(error, "code", None) not in (
        grpc.StatusCode.NOT_FOUND,
        grpc.StatusCode.CANCELLED,
    )
