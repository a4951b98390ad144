"""Threads that make the main thread's calls.

Ctrl-C lands between any two steps of the main thread. Inside grpcio that would leave a lock held,
a call open or a new buffer's id unread, so the main thread only hands work over and waits. It uses
SimpleQueue for both, which is written in C and cannot be left halfway.
"""

import _thread
import contextlib
import queue
import sys
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from gpuferry import _fork
from gpuferry._operation import Operation, forget_locals

T = TypeVar("T")

_MAX_IDLE = 16
_GRACE = 0.5  # seconds for an interrupted call to end by itself


class Job(Generic[T]):
    """Once it is done it refers to nothing, so arrays are freed as soon as the user drops them."""

    def __init__(self, run: Callable[[], T]) -> None:
        self.done = False
        self._run = [run]
        self._results: list[T] = []
        self._errors: list[BaseException] = []
        self._wake: queue.SimpleQueue[None] = queue.SimpleQueue()

    def __call__(self) -> None:
        handled = sys.exc_info()[1]
        try:
            self._results.append(self._run.pop()())
        except BaseException as error:
            forget_locals(error, handled)
            self._errors.append(error)
        self.done = True
        self._wake.put(None)
        del self  # An error's traceback holds this frame, which would make a cycle.

    def wait(self, seconds: float) -> bool:
        if not self.done:
            with contextlib.suppress(queue.Empty):
                self._wake.get(timeout=seconds)
        return self.done

    def take(self) -> T:
        if self._errors:
            raise self._errors.pop()
        return self._results.pop()


class Workers:
    """Each job starts at once, because the last idle thread starts another before it works."""

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[Callable[[], Any] | None] = queue.SimpleQueue()
        self.submit = self._jobs.put
        self._lock = threading.Lock()
        self._count = self._idle = 1

    def start(self) -> None:
        _thread.start_new_thread(self._add, ())  # Thread.start waits on a lock in Python.

    def end(self) -> None:
        self.submit(None)

    def run(self, operation: Operation, run: Callable[[], T]) -> T:
        """Calls `run` where no signal reaches it."""
        job = Job(run)
        if threading.get_ident() != threading.main_thread().ident:
            job()
            return job.take()
        try:
            self.submit(job)
            self.wait(job)
        except BaseException:
            try:
                self.cancel(operation)
                job.wait(_GRACE)  # A call that ends by itself tells us that the daemon has stopped.
            finally:
                self.submit(operation.hang_up)
                operation.await_writes()
            raise
        return job.take()

    def wait(self, job: Job[Any]) -> None:
        while not job.wait(0.1):  # A signal that another thread receives does not end a wait.
            _fork.check()
            if not (self._count or job.done):
                raise ValueError("the client is closed")

    def cancel(self, operation: Operation) -> None:
        operation.refuse_more()
        self.submit(operation.cancel)

    def _add(self) -> None:
        try:
            threading.Thread(target=self._serve, name="gpuferry-worker", daemon=True).start()
        except RuntimeError:  # The system has no thread to spare, so jobs wait their turn.
            with self._lock:
                self._count, self._idle = self._count - 1, self._idle - 1

    def _serve(self) -> None:
        while job := self._jobs.get():
            with self._lock:
                if last := self._idle == 1:
                    self._count += 1
                else:
                    self._idle -= 1
            if last:
                self._add()
            job()
            del job
            with self._lock:
                if self._idle >= _MAX_IDLE:
                    self._count -= 1
                    return
                self._idle += 1
        self.end()  # for the next thread
        with self._lock:
            self._count, self._idle = self._count - 1, self._idle - 1
