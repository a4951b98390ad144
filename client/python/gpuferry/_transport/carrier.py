"""The seam under every call: what takes messages to one daemon and back."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from gpuferry._memory.arrays import Array
from gpuferry._transport.call_context import CallContext
from gpuferry.errors import Error

Headers = tuple[tuple[str, str], ...]
Trailers = Mapping[str, Any]
Receive = Callable[[Any, bytes | memoryview], None]  # a response, and apart from it its `data`
# Takes the size of the next `data`, and what reads that into memory. False if it has no place.
Fill = Callable[[int, Callable[[memoryview], None]], bool]

SILENCE_MS = 40_000  # after which a daemon counts as gone


class Piece(NamedTuple):
    """A stream's request: `head`, and in each numbered field a run of each array's elements."""

    head: Any
    fields: Mapping[int, Sequence[Array]] = {}
    start: int = 0
    length: int = 0


class Conversation(NamedTuple):
    """Both sides of a streaming call."""

    pieces: Iterator[Piece]
    receive: Receive
    fill: Fill  # which a carrier may use to save a copy; `receive` then gets no data
    pauses: bool  # The next piece may take any time, and depend on a response.


class Carrier(Protocol):
    """Thread-safe. A call that fails raises an Error with its trailers; after `close`, ValueError.

    A call ends at its context's deadline. While it runs, it leaves a way to end it sooner in the
    context's `cancels` or `hang_ups`.
    """

    @property
    def is_direct(self) -> bool:
        """Whether the next call is expected to take a direct connection."""

    def unary(
        self, context: CallContext, method: str, headers: Headers, request: Any
    ) -> tuple[Any, Trailers]: ...

    def stream(
        self, context: CallContext, method: str, headers: Headers, talk: Conversation
    ) -> Trailers:
        """Sends and receives at the same time."""

    def reconnect(self) -> None:
        """Later calls connect anew, without delay."""

    def diagnose(self, error: Error, timeout: float) -> str:
        """Why a first call could not connect, and the remedy. Empty if the daemon did answer."""

    def close(self) -> None: ...
