"""One call on a direct connection. Each gives the status and the trailers that end it."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpuferry._memory.arrays import Array, bytes_in_place, gather, wire_dtype
from gpuferry._transport.call_context import CallContext
from gpuferry._transport.carrier import Conversation, Piece
from gpuferry._transport.direct_link import BEAT, END, MESSAGE, Link, Part, frame
from gpuferry._transport.jobs import Job
from gpuferry._transport.sigpipe import without_sigpipe
from gpuferry.errors import Code

Ending = tuple[Code, str, dict[str, str]]

_FRAMES_AT_ONCE = 4  # Each system call is a turn at the GIL, for which the other streams wait.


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
    frames = _frames(opening, talk.pieces)
    if talk.pauses:
        Job(lambda: without_sigpipe(_send_all, link, frames)).start(needs_thread=True)
    else:  # Progress is counted as frames are made, so it would run ahead of batches.
        link.source = frames if context.progress else _in_batches(frames)
    while True:
        kind, detail, head, bulk = link.read_header()
        if kind == END:
            return link.read_end(detail, head, bulk)
        context.check()
        if kind == MESSAGE:
            response = response_type.FromString(link.read(head))
            if bulk and not talk.fill(bulk, link.read_into):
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


def _in_batches(frames: Iterator[list[Part]]) -> Iterator[list[Part]]:
    while batch := [x for parts in itertools.islice(frames, _FRAMES_AT_ONCE) for x in parts]:
        yield batch


def _frames(opening: bytes, pieces: Iterator[Piece]) -> Iterator[list[Part]]:
    for head, fields, first, count in pieces:
        bulk = [_bytes_of(x, first, count) for xs in fields.values() for x in xs if count]
        numbers = sum(1 << number for number, arrays in fields.items() if arrays and count)
        start = frame(MESSAGE, head.SerializeToString(), numbers, sum(map(len, bulk)))
        yield [opening + start, *bulk]
        opening = b""
    yield [opening + frame(END)]


def _bytes_of(array: Array, first: int, count: int) -> memoryview:
    if (whole := bytes_in_place(array)) is not None:
        return whole[first * array.itemsize : (first + count) * array.itemsize]
    gather(array, first, flat := np.empty(count, wire_dtype(array.dtype)))
    return flat.view(np.uint8).data
