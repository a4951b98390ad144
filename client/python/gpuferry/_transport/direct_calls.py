"""One call on a direct connection. Each gives the status and the trailers that end it."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpuferry._memory.arrays import bytes_in_place, gather, wire_dtype
from gpuferry._transport.call_context import CallContext
from gpuferry._transport.carrier import Conversation, Piece
from gpuferry._transport.direct_link import BEAT, END, MESSAGE, Link, Part, frame
from gpuferry._transport.jobs import Job
from gpuferry._transport.sigpipe import without_sigpipe
from gpuferry.errors import Code

Ending = tuple[Code, str, dict[str, str]]

_FRAMES_AT_ONCE = 16  # Each system call is a turn at the GIL, for which the other streams wait.


def unary(link: Link, opening: bytes, request: Any) -> tuple[Part, Ending]:
    link.queue([opening + frame(MESSAGE, request.SerializeToString())])
    reply: Part = b""
    while True:
        kind, detail, head, bulk = link.read_header()
        if kind == END:
            return reply, link.read_end(detail, head, bulk)
        if kind == MESSAGE:
            reply = link.read(head)


def stream(
    link: Link, opening: bytes, context: CallContext, response_type: Any, talk: Conversation
) -> Ending:
    # Progress is counted as frames are made, so it would run ahead of a batch.
    at_once = 1 if talk.pauses or context.progress else _FRAMES_AT_ONCE
    frames = _frames(opening, talk.pieces, at_once)
    read_bulk = functools.partial(link.read_into, frame_follows=not talk.pauses)
    if talk.pauses:
        Job(lambda: without_sigpipe(_send_all, link, frames)).start(needs_thread=True)
    else:
        link.source = frames
    while True:
        kind, detail, head, bulk = link.read_header()
        if kind == END:
            return link.read_end(detail, head, bulk)
        context.check()
        if kind == MESSAGE:
            response = response_type.FromString(link.read(head))
            if bulk and not talk.fill(bulk, read_bulk):
                talk.receive(response, link.read(bulk))
            else:
                talk.receive(response, getattr(response, "data", b""))
        elif talk.pauses:  # The daemon then knows that this process is still there.
            link.queue([frame(BEAT)])


def _send_all(link: Link, frames: Iterator[list[Part]]) -> None:
    try:
        for parts in frames:
            link.queue(parts)
            link.flush()
    except BaseException:
        link.abort()
        raise


def _frames(opening: bytes, pieces: Iterator[Piece], at_once: int) -> Iterator[list[Part]]:
    """Up to `at_once` together, unless that would keep several copies of arrays' parts."""
    parts: list[Part] = []
    for number, (head, fields, first, count) in enumerate(pieces, 1):
        bulk, copied = [], False
        for array in itertools.chain(*fields.values()) if count else ():
            if (whole := bytes_in_place(array)) is not None:
                bulk.append(whole[first * array.itemsize : (first + count) * array.itemsize])
                continue
            gather(array, first, flat := np.empty(count, wire_dtype(array.dtype)))
            bulk.append(flat.view(np.uint8).data)
            copied = True
        numbers = sum(1 << field for field, arrays in fields.items() if arrays and count)
        start = frame(MESSAGE, head.SerializeToString(), numbers, sum(map(len, bulk)))
        parts += opening + start, *bulk
        opening = b""
        if copied or number % at_once == 0:
            yield parts
            parts = []
    yield [*parts, opening + frame(END)]
