"""Runs a sequence of items side by side, and gives their results in order."""

import collections
import functools
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from gpuferry._transport.call_context import CallContext
from gpuferry._transport.jobs import Job
from gpuferry.errors import Error, failure

_WORKERS = 4  # More only queue for the GIL.
_AHEAD = 2 * _WORKERS

Prepared = tuple[CallContext, Callable[[], Any]]


def in_order(items: Iterable[Any], prepare: Callable[[Any], Prepared]) -> Iterator[Any]:
    """The first error, from `items` too, comes after all earlier results.

    If an item's context is not solo, the next item is not asked for until it has run.
    """
    window: collections.deque[tuple[int, CallContext, Job]] = collections.deque()
    turns = threading.Semaphore(_WORKERS)
    prepared = ((i, *_for_item(i, functools.partial(prepare, x))) for i, x in enumerate(items))

    def in_turn(run: Callable[[], Any]) -> Any:
        with turns:
            return run()

    def results(leave: int) -> Iterator[Any]:
        while len(window) > leave or (window and window[0][2].done):
            yield _for_item(window[0][0], window[0][2].take)
            window.popleft()

    try:
        while True:
            try:
                index, context, run = next(prepared)
            except StopIteration:
                break
            except Exception:
                yield from results(0)
                raise
            window.append((index, context, Job(functools.partial(in_turn, run))))
            window[-1][2].start()
            yield from results(_AHEAD if context.solo else 0)
        yield from results(0)
    finally:
        for _, context, _ in window:
            context.cancel()


def _for_item(index: int, run: Callable[[], Any]) -> Any:
    """Calls `run`, and names the item in its errors."""
    try:
        return run()
    except Error as error:
        raise failure(error.code, f"item {index}: {error}") from None
    except (TypeError, ValueError) as error:
        error.args = (f"item {index}: {error}",)
        raise
