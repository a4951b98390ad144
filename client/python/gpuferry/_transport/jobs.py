"""Work for other threads.

Ctrl-C lands between any two steps of the main thread, so starting a job and waiting for it use
SimpleQueue, which is written in C and cannot be left halfway.
"""

import _thread
import queue
import sys
import threading
import traceback
from collections.abc import Callable
from typing import Any

from gpuferry._transport import fork

_IDLE_SECONDS = 2  # after which a thread ends

_idle: list[queue.SimpleQueue["Job"]] = []  # the inboxes of the threads that wait for one


class Job:
    """Once taken it refers to nothing, so arrays are freed as soon as the user drops them."""

    def __init__(self, run: Callable[[], Any]) -> None:
        self.done = False
        self.error: BaseException | None = None
        self._run, self._result = [run], None
        self._wake: queue.SimpleQueue[None] = queue.SimpleQueue()

    def start(self, needs_thread: bool = False) -> "Job":
        """On another thread, at once; or here if there are no more, as when Python exits."""
        try:
            # All in C, so that no thread leaves the list without getting the job.
            next(map(queue.SimpleQueue.put, iter(_idle.pop, None), [self]))
        except IndexError:
            try:
                _thread.start_new_thread(_add_thread, ([self],))  # Thread.start takes locks.
            except RuntimeError:
                if needs_thread:
                    raise
                self.run()
        return self

    def run(self) -> None:
        handled = sys.exc_info()[1]  # which is the user's, as are its frames
        try:
            self._result = self._run.pop()()
        except BaseException as error:
            # Tracebacks would keep buffers and grpcio's objects alive, for the collector to find.
            cause: BaseException | None = error
            while cause is not None and cause is not handled:
                traceback.clear_frames(cause.__traceback__)
                cause = cause.__context__
            self.error = error
        self.done = True
        self._wake.put(None)
        del self  # An error's traceback holds this frame, which would make a cycle.

    def wait(self, seconds: float) -> bool:
        try:
            return self.done or self._wake.get(timeout=seconds) is None
        except queue.Empty:
            return self.done

    def take(self, check: Callable[[], object] = fork.check) -> Any:
        """Waits for the result, for as long as `check` does not raise."""
        while not self.wait(0.1):  # A signal that another thread receives does not end a wait.
            check()
        try:
            if self.error is not None:
                raise self.error
            return self._result
        finally:
            self.error = self._result = None


def _add_thread(jobs: list[Job]) -> None:
    try:
        threading.Thread(target=_serve, args=(jobs,), name="gpuferry", daemon=True).start()
    except RuntimeError:
        _serve(jobs)


def _serve(jobs: list[Job]) -> None:
    inbox: queue.SimpleQueue[Job] = queue.SimpleQueue()
    while jobs:
        jobs.pop().run()
        _idle.append(inbox)
        try:
            jobs.append(inbox.get(timeout=_IDLE_SECONDS))
        except queue.Empty:
            try:
                _idle.remove(inbox)
            except ValueError:  # A job has just come.
                jobs.append(inbox.get())
