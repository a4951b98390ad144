"""One of the user's calls, which may take several RPCs on several threads."""

import _signal  # type: ignore[import-not-found]  # `signal` takes microseconds to wrap its results
import contextlib
import functools
import signal
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from gpuferry._memory.buffers import Buffer
from gpuferry._transport import fork
from gpuferry._transport.jobs import Job
from gpuferry.errors import Code, failure
from gpuferry.v1 import gpuferry_pb2 as pb

_GRACE = 0.5  # seconds for an interrupted call to end by itself
# Their handlers often raise, which would leave a new buffer's id unread.
_RAISING_SIGNALS = [getattr(signal, name, signal.SIGTERM) for name in ("SIGALRM", "SIGTERM")]
_STAGES = [x for x in pb.Timing.DESCRIPTOR.fields_by_name if x not in ("backend", "total_ms")]
# A failed stripe discards a pending buffer and stops its siblings, which may report that first.
_ECHOES: dict[Code | None, int] = {Code.NOT_FOUND: 1, Code.CANCELLED: 2}


@dataclass
class Report:
    """How a transfer or computation went."""

    transport: str = "grpc"
    """The way of the arrays' bytes: "shared", with no CPU copy; "ring", copied through shared
    memory; or inside the calls, which is "direct" under that transport and otherwise "grpc"."""
    fallback_reason: str = ""
    """Why shared memory could not be used, if it was tried."""
    stripes: int = 1
    address: str = ""
    """Of the daemon that did it."""
    timings: list[pb.Timing] = field(default_factory=list, repr=False)
    """One for each call to the daemon."""
    carrier: str = "grpc"
    """The kind of connection that the calls took: "direct" or "grpc"."""
    carrier_reason: str = ""
    """Why no direct connection could be made, if one was wanted."""

    @property
    def timing(self) -> pb.Timing:
        """Each stage summed over the calls. The total is the mean of the stripes'."""
        timing = pb.Timing(total_ms=sum(one.total_ms for one in self.timings) / self.stripes)
        timing.backend = self.timings[0].backend if self.timings else ""
        for stage in _STAGES:
            setattr(timing, stage, sum(getattr(one, stage) for one in self.timings))
        return timing


class CallContext:
    def __init__(self, timeout: float | None, solo: bool = False) -> None:
        self.report = Report()
        self.solo = solo  # one of many that run side by side, so it starts no threads
        self.committed = False
        self.made: list[Buffer] = []  # which the user has not seen yet
        self.progress: Callable[[int], None] | None = None  # is given the bytes as they are sent
        self._failures: list[BaseException] = []
        self._deadline = None if timeout is None else time.monotonic() + timeout
        self.cancels: set[Callable[[], object]] = set()  # Each ends one of its RPCs.
        self.hang_ups: set[Callable[[], object]] = set()  # Likewise, at the cost of a connection.
        self._cancelled = [False]
        self._writers: set[int] = set()

    def attempt(self) -> "CallContext":
        """One try at it, which is cancelled with it. The threads of a failed try stay stopped."""
        self.check()
        self.report, attempt = Report(), object.__new__(CallContext)
        vars(attempt).update(vars(self), made=[], _failures=[])
        return attempt

    def commit(self) -> None:
        """Call this before doing what must not be repeated."""
        self.committed = True
        self.check()  # Only now, so that a retry either sees the mark or has stopped this thread.

    def lasts(self, seconds: float) -> bool:
        return self._deadline is None or time.monotonic() + seconds < self._deadline

    def check(self) -> float | None:
        """Raises once the work should stop. Returns the seconds left."""
        if self._failures or self._cancelled[0]:
            raise failure(Code.CANCELLED, "the call was cancelled")
        left = None if self._deadline is None else self._deadline - time.monotonic()
        if left is not None and left <= 0:
            raise failure(Code.DEADLINE_EXCEEDED, "the timeout passed")
        return left

    def cancel(self) -> None:
        self._cancelled[0] = True
        _start_each(self.cancels)

    def hang_up_soon(self) -> None:
        time.sleep(_GRACE)
        _start_each(self.hang_ups)

    def write(self, run: Callable[[], None]) -> None:
        """Makes a write to the user's memory, which must not outlast the call."""
        self._writers.add(threading.get_ident())
        try:
            self.check()  # Only now, so that whoever stops the work either sees us or is seen.
            run()
        finally:
            self._writers.discard(threading.get_ident())

    def run_shielded(self, run: Callable[[], Any]) -> Any:
        """Calls `run` where Ctrl-C cannot leave a lock held, or a new buffer's id unread."""
        job = Job(run)
        if not on_main_thread():
            job.run()
            return job.take()
        try:
            return job.start().take()
        except BaseException:
            try:
                self.cancel()
                job.wait(_GRACE)  # A call that ends by itself tells us that the daemon has stopped.
            finally:
                _start_each(self.hang_ups)
                self._await_writes()
            raise

    def run_briefly(self, run: Callable[[], Any], makes_buffer: bool) -> Any:
        """As run_shielded, for a call that moves little: it is not worth two hand-overs.

        Ctrl-C cancels the call, and is raised when that has ended. A second one is raised at once.
        """
        if (
            not on_main_thread()
            or _signal.getsignal(signal.SIGINT) is not signal.default_int_handler
        ):
            return self.run_shielded(run)
        if makes_buffer and any(map(callable, map(_signal.getsignal, _RAISING_SIGNALS))):
            return self.run_shielded(run)
        job = Job(run)

        def stop() -> None:
            self.cancel()
            if not job.wait(_GRACE):
                _start_each(self.hang_ups)

        def on_interrupt(*_: object) -> None:
            _signal.signal(signal.SIGINT, signal.default_int_handler)
            Job(stop).start()

        _signal.signal(signal.SIGINT, on_interrupt)
        try:
            job.run()
        finally:
            if _signal.signal(signal.SIGINT, signal.default_int_handler) is not on_interrupt:
                job.error = KeyboardInterrupt()
        if job.error:
            _start_each(self.hang_ups)
        return job.take()

    def run_stripes(self, count: int, run: Callable[[int], None]) -> None:
        """Calls run(0) to run(count - 1) at once. A failure stops them, or leaves them behind."""
        self.report.stripes = count
        if count == 1:
            return run(0)

        def stripe(index: int) -> None:
            try:
                run(index)
            except BaseException as error:
                self._stop(error)
                raise

        try:
            for job in [Job(functools.partial(stripe, index)).start() for index in range(count)]:
                while not job.wait(0.1):
                    self.check()
        except Exception as error:
            self._stop(error)
            self._await_writes()
        if failures := self._failures:
            self._failures = [Exception()]  # It stays stopped, without a cycle through the error.
            raise min(failures, key=lambda error: _ECHOES.get(getattr(error, "code", None), 0))

    def _stop(self, why: BaseException) -> None:
        self._failures.append(why)
        if self._failures[0] is why:  # Later, the RPCs may be those of the next attempt.
            for cancel in self.cancels.copy():
                cancel()

    def _await_writes(self) -> None:
        while self._writers:
            with contextlib.suppress(KeyboardInterrupt):  # The caller is about to raise anyway.
                time.sleep(0.001)


def on_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident


def _start_each(runs: set[Callable[[], object]]) -> None:
    if not fork.is_child():
        for run in runs.copy():
            Job(run).start()
