"""Takes a session's statements to its daemon in order and exactly once, over as many streams as
that needs."""

import bisect
import collections
import contextlib
import functools
import itertools
import operator
import queue
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

from gpuferry._memory.buffers import Buffer, Operand, Resident
from gpuferry._ops.compute import spell_operand
from gpuferry._routing.daemon_connection import DaemonConnection
from gpuferry._routing.router import Router, RoutingHints
from gpuferry._transport.call_context import CallContext
from gpuferry._transport.carrier import Piece
from gpuferry._transport.jobs import Job
from gpuferry.errors import (
    Code,
    Error,
    NotFoundError,
    UnauthenticatedError,
    UnavailableError,
    failure,
)
from gpuferry.v1 import gpuferry_pb2 as pb

_REQUEST_BYTES = 512 << 10  # of text and operands, after which a request takes no more
_REQUEST_ITEMS = 2048
_EXPLAINED_ITEMS = 256  # A plan has only so many steps.
_LINGER = 0.25  # seconds after which what nobody waits for is sent too
_HAND_OVER = 0.001  # for the sender to take what is waiting
_GRACE = 0.5  # for work that its caller has given up to end by itself, and lose nothing
_PAUSE = 5  # between tries to reconnect while nobody waits

Statement = tuple[str, int]  # with its label


class Binding(NamedTuple):
    """Gives a new name an array, which must not change any more."""

    name: str
    array: Operand
    frees: bool = False  # The session takes its buffer over.


class Question:
    """Is answered once all before it has been taken. With no `fetch`, that is all it says."""

    def __init__(self, fetch: str = "", form: Any = pb.RESULT_FORM_RAW_OR_NEW_BUFFER) -> None:
        self.fetch, self.form = fetch, form
        self.buffers: list[Buffer] = []
        self.answer: Any = None  # a response or an exception
        self._wake: queue.SimpleQueue[None] = queue.SimpleQueue()

    def settle(self, answer: Any) -> None:
        self.answer, self.fetch = answer, ""
        self._wake.put(None)

    def wait(self, seconds: float) -> bool:
        if self.answer is None:
            with contextlib.suppress(queue.Empty):
                self._wake.get(timeout=seconds)
        return self.answer is not None


class _Request(NamedTuple):
    message: pb.RunSessionRequest
    bindings: list[Binding]  # which keep their buffers alive
    question: Question | None


class SessionStream:
    """Callers only append to `items`, which takes no lock and so is safe from any thread, from a
    finalizer and under Ctrl-C. Its own threads do the rest.
    """

    def __init__(self, router: Router) -> None:
        self.items: list[Statement | Binding | Question] = []
        self.daemon: DaemonConnection | None = None
        self.plan: list[pb.PlanStep] | None = None  # While it is a list, it collects the steps.
        self.loss = ""  # why the earlier names are gone, if they are
        self.closed = False
        self._router, self._context = router, CallContext(None)
        self._unconfirmed: collections.deque[_Request] = collections.deque()
        self._given_up: Question | None = None  # Nothing more is sent until it is answered.
        self._ending = False
        self._eviction = ""  # what the daemon said of it, if that ended the last stream
        self._taken: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._wake: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._open()
        self._life = Job(self._live).start(needs_thread=True)

    @property
    def hints(self) -> RoutingHints:
        return RoutingHints(home=True, prefer=self.daemon)

    def send(self) -> None:
        self._wake.put(None)

    def hand_over(self) -> None:
        """Sends, for a caller that goes on working, and would keep the GIL from the sender."""
        self._taken = taken = queue.SimpleQueue[None]()
        self.send()
        with contextlib.suppress(queue.Empty):
            taken.get(timeout=_HAND_OVER)

    def give_up(self) -> None:
        """Stops the work so far, unless it is nearly done. What is cut off fails with ABORTED."""
        self.items.append(end := Question())
        Job(functools.partial(self._stop_at, end)).start()

    def _open(self) -> None:
        """A request of its own, so that the id comes back even if the first work never ends."""
        with self._lock:
            self._id, self._done = "", 0
            opening = pb.RunSessionRequest(header={"resumable": True})
            self._unconfirmed.appendleft(_Request(opening, [], None))

    def _stop_at(self, end: Question) -> None:
        with self._lock:
            if end.answer is not None:
                return
            while any(item is end for item in self.items):
                self._take_request()
            self._given_up = end
        self.send()
        if not end.wait(_GRACE):
            self._abandon(end)

    def _abandon(self, last: Question | None) -> None:
        with self._lock:
            if last and last.answer is not None:
                return
            for request in self._unconfirmed:
                request.message.abandon = True
                if last and request.question is last:
                    break
            self._context.cancel()

    def _end(self) -> None:
        """Only a stream that ends in good order frees its session before the TTL."""
        self._ending = True
        self.send()
        if not self._life.wait(_GRACE):
            self._abandon(None)
            self._life.wait(4 * _GRACE)

    def _live(self) -> None:
        while not self.closed:
            self._context = CallContext(None)
            try:
                self._router.run(self._converse, self.hints, self._context)
            except Error as error:
                if error.code == Code.ABORTED:
                    self._eviction = str(error)
                if error.code != Code.CANCELLED:
                    self._fail_questions(error)
                    self.closed = self._ending
                    with contextlib.suppress(queue.Empty):
                        self._wake.get(timeout=0 if self._ending else _PAUSE)
            except Exception:  # The client has closed, or Python is exiting.
                self.closed = True
        self._fail_questions(ValueError("the client is closed"))

    def _fail_questions(self, error: Exception) -> None:
        with self._lock:
            self._wake = queue.SimpleQueue()
            for item in [*(request.question for request in self._unconfirmed), *self.items]:
                if isinstance(item, Question) and item.answer is None:
                    item.settle(error)

    def _converse(self, daemon: DaemonConnection, context: CallContext) -> None:
        """Runs one stream. It raises only if that never got an answer."""
        if daemon.stub.info.revision < 1:
            why = f"the daemon at {daemon.name} is too old to run array programs"
            raise failure(Code.UNIMPLEMENTED, why)
        self.daemon, resuming, heard = daemon, bool(self._id), threading.Event()

        def receive(response: pb.RunSessionResponse, _: object) -> None:
            self._receive(daemon, response, lost_answers=resuming and not heard.is_set())
            if not heard.is_set():
                heard.set()
                self.send()

        daemon.farewells.add(self._end)
        try:
            daemon.stub.stream(
                context, "RunSession", lambda: self._begin(heard), receive, pauses=True
            )
            self.closed = True
        except NotFoundError:
            # What is unconfirmed runs again in a new session, where it finds no older array.
            self._open()
            self.loss = self._eviction or (
                f"the daemon at {daemon.name} restarted, or was out of reach for longer than the "
                "TTL, which GPUFERRY_CLIENT_BUFFER_TTL can raise"
            )
            self._eviction = ""
        except (UnavailableError, UnauthenticatedError):  # Another token may resume it.
            if not heard.is_set():
                raise
        finally:
            daemon.farewells.discard(self._end)
            self._retire_sender()

    def _retire_sender(self) -> queue.SimpleQueue[None]:
        with self._lock:
            old, self._wake = self._wake, queue.SimpleQueue()
        old.put(None)
        return self._wake

    def _begin(self, heard: threading.Event) -> Iterator[Piece]:
        return map(Piece, self._messages(self._retire_sender(), heard))

    def _messages(
        self, wake: queue.SimpleQueue[None], heard: threading.Event
    ) -> Iterator[pb.RunSessionRequest]:
        resuming, sent = bool(self._id), 0
        if resuming:
            yield pb.RunSessionRequest(header={"resume_session_id": self._id})
        while True:
            with self._lock:
                if wake is not self._wake or self._ending:
                    return
                sent = max(sent, self._done)
                may_send = heard.is_set() or not resuming
                held = self._given_up and self._given_up.answer is None
                if may_send and self.items and not held and sent == self._count:
                    self._take_request()
                request = may_send and sent < self._count and self._unconfirmed[sent - self._done]
            if not request:
                with contextlib.suppress(queue.Empty):
                    wake.get(timeout=_LINGER)
                continue
            message, question = request.message, request.question
            message.fetch = question.fetch if question else ""
            sent += 1
            if self._taken.empty():
                self._taken.put(None)
            yield message

    @property
    def _count(self) -> int:
        return self._done + len(self._unconfirmed)

    def _take_request(self) -> None:
        message = pb.RunSessionRequest(explain=self.plan is not None)
        items: list[Any] = self.items[: _EXPLAINED_ITEMS if message.explain else _REQUEST_ITEMS]
        statements: list[Statement] = []
        bindings, question, room, taken = [], None, _REQUEST_BYTES, 0
        while taken < len(items) and room > 0 and not question:
            item = items[taken]
            if isinstance(item, Question):
                question, message.acknowledge, message.result_form = item, True, item.form
            elif isinstance(item, Binding):
                spell_operand(item.array, message.arrays[item.name])
                if isinstance(item.array, Resident):
                    bindings.append(item)
                    message.acknowledge = True
                    message.free_buffer_ids.extend([item.array.buffer.id] * item.frees)
                else:
                    room -= item.array.nbytes
            else:
                run = list(next(itertools.groupby(itertools.islice(items, taken, None), type))[1])
                ends = list(itertools.accumulate(map(len, map(operator.itemgetter(0), run))))
                # One that is too long goes alone, since the daemon refuses the whole text.
                count = max(bisect.bisect(ends, room), taken == 0)
                statements += run[:count]
                room, taken = room - ends[-1], taken + count
                continue
            taken += 1
        del self.items[:taken]
        if statements:
            texts, message.labels[:] = zip(*statements, strict=True)
            message.statements = "\n".join(texts)
        self._unconfirmed.append(_Request(message, bindings, question))

    def _receive(
        self, daemon: DaemonConnection, response: pb.RunSessionResponse, lost_answers: bool
    ) -> None:
        buffers = [daemon.adopt(info) for info in response.buffers]
        if (plan := self.plan) is not None:
            plan += response.plan
        with self._lock:
            self._id = response.session_id or self._id
            while self._done < response.requests_done:
                question = self._unconfirmed.popleft().question
                self._done += 1
                if question and question.fetch and lost_answers:
                    self.items.insert(0, question)
                elif question:
                    question.buffers = buffers
                    question.settle(response)
            if self._given_up and self._given_up.answer is not None:
                self._given_up = None
                self.send()
