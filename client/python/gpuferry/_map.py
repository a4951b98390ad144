"""Runs a sequence of items side by side, and gives their results in order."""

import collections
import functools
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from gpuferry._operation import Operation
from gpuferry._workers import Job, Workers
from gpuferry.errors import Error, failure

_WORKERS = 4  # More only queue for the GIL.
_AHEAD = 2 * _WORKERS


@dataclass
class Task:
    operation: Operation
    run: Callable[[], Any]
    """If the operation is not solo, the next task is not asked for until this has run."""


def in_order(workers: Workers, tasks: Iterator[Task]) -> Iterator[Any]:
    """The first error, from `tasks` too, comes after all earlier results."""
    window: collections.deque[tuple[Operation, Job[Any]]] = collections.deque()
    turns = threading.Semaphore(_WORKERS)

    def in_turn(run: Callable[[], Any]) -> Any:
        with turns:
            return run()

    def results(leave: int) -> Iterator[Any]:
        while len(window) > leave or (window and window[0][1].done):
            workers.wait(window[0][1])
            yield window.popleft()[1].take()

    try:
        while True:
            try:
                task = next(tasks, None)
            except Exception:
                yield from results(0)
                raise
            if task is None:
                break
            window.append((task.operation, Job(functools.partial(in_turn, task.run))))
            workers.submit(window[-1][1])
            yield from results(_AHEAD if task.operation.solo else 0)
        yield from results(0)
    finally:
        for operation, _ in window:
            workers.cancel(operation)


def for_item(index: int, run: Callable[[], Any]) -> Any:
    """Calls `run`, and names the item in its errors."""
    try:
        return run()
    except Error as error:
        raise failure(error.code, f"item {index}: {error}") from None
    except (TypeError, ValueError) as error:
        error.args = (f"item {index}: {error}",)
        raise
