"""One client's arrays: records their statements, and waits for their values."""

import collections
import functools
import itertools
import threading
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from gpuferry._functions import default_client
from gpuferry._memory.arrays import Array
from gpuferry._memory.buffers import Buffer, Resident
from gpuferry._ops import transfers
from gpuferry._ops.program import inline_result
from gpuferry._ops.session_stream import Binding, Question, SessionStream
from gpuferry._transport import fork
from gpuferry._transport.call_context import CallContext
from gpuferry.client import Client
from gpuferry.errors import Code, DeadlineExceededError, ResourceExhaustedError, failure
from gpuferry.numpy._core import places, progress
from gpuferry.v1 import gpuferry_pb2 as pb

_FIRST_BATCH, _BATCH = 32, 256  # statements. After a wait the GPU is idle, so they start small.
_BATCHES_PER_RECEIPT = 8
_RECEIPTS_AHEAD = 3
_BYTES_PER_STATEMENT = 2048  # of operands, for the same pacing
_MAX_INLINE_BYTES = 2 << 20
_CODES = {code.value[0]: code for code in Code}

_opening = threading.Lock()


class Session:
    default: ClassVar[Client | None] = None

    def __init__(self, client: Client) -> None:
        self.client = client
        self.stream = SessionStream(client._router)
        self.append = self.stream.items.append
        self.numbers = itertools.count()
        self.writes = 0  # grows with each statement that changes an array
        self.has_large_work = False  # unsent, and worth a pause to get the GPU started on
        # While profiling: is given the round trips, and the bytes up and down.
        self.meter: Callable[[int, int, int], None] | None = None
        self._batch = self._credit = _FIRST_BATCH
        self._batches = 0
        self._receipts: collections.deque[Question] = collections.deque()
        self._refusal = ""

    @classmethod
    def of(cls, device: Any) -> "Session":
        client = (cls.default or default_client()) if device is None else device
        if not isinstance(client, Client):
            raise ValueError(f"device must be a gpuferry.Client or None, not {device!r}")
        if client._session is None:
            client._check_open()
            with _opening:
                client._session = client._session or cls(client)
        session: Session = client._session
        return session

    def record(self, statement: str) -> None:
        self._credit -= 1
        if self._credit <= 0:
            self._pace()
        self.append((statement, places.current_label()))

    def write(self, statement: str) -> None:
        self.record(statement)
        self.writes += 1

    def upload(self, name: str, array: Array) -> None:
        if array.nbytes <= _MAX_INLINE_BYTES:
            self._credit -= 1 + array.nbytes // _BYTES_PER_STATEMENT
            if self._credit <= 0:
                self._pace()
            self.append(Binding(name, array.copy()))
        else:
            try:
                buffer = self._upload(array)
            except ResourceExhaustedError:
                self.finish()  # Garbage may be in the way, or operands of pending work.
                buffer = self._upload(array)
            self.append(Binding(name, Resident.whole(buffer), frees=True))
            self.stream.send()
        if self.meter:
            self.meter(array.nbytes > _MAX_INLINE_BYTES, array.nbytes, 0)

    def share(self, name: str, resident: Resident) -> None:
        """Names a buffer's memory."""
        self.client._hints([resident])  # which checks that it is this client's
        self.client._before_writing = self.finish
        self.append(Binding(name, resident))
        self.fetch(f"{name}.ndim")

    def finish(self) -> None:
        """Waits for all work so far, and has the daemon free what the session does not need."""
        self.ask(Question("()"))

    def fetch(self, expression: str) -> list[Array]:
        response, buffers = self.ask(Question(expression))
        large = {buffer.id: buffer for buffer in buffers}
        arrays = [
            self._download(large[one.buffer_id]) if one.buffer_id else inline_result(one)
            for one in response.results
        ]
        if self.meter:
            self.meter(len(large), 0, sum(array.nbytes for array in arrays))
        return arrays

    def keep(self, name: str) -> Buffer:
        self.client._before_writing = self.finish
        if daemon := self.stream.daemon:  # An earlier buffer on the same memory would force a copy.
            daemon.keeper.flush(1)
        return self.ask(Question(name, pb.RESULT_FORM_NEW_BUFFER))[1][0]

    def ask(self, question: Question) -> tuple[pb.RunSessionResponse, list[Buffer]]:
        self.client._check_open()
        self._batch = self._credit = _FIRST_BATCH
        self._batches, self.has_large_work = 0, False
        self.append(question)
        response = self._await(question)
        buffers, question.buffers = question.buffers, []
        if self.meter:
            self.meter(1, 0, 0)
        if response.HasField("fetch_error"):
            raise self._explained(response.fetch_error)
        return response, buffers

    def _pace(self) -> None:
        """Keeps only a few thousand statements ahead of the daemon.

        A receipt may make the daemon start work, so its place depends on the program alone.
        """
        self._batches += 1 - self._credit // _BATCH
        self._batch = self._credit = min(2 * self._batch, _BATCH)
        if self.has_large_work:
            self.has_large_work = False
            self.stream.hand_over()
        else:
            self.stream.send()
        if self._batches >= _BATCHES_PER_RECEIPT:
            self.client._check_open()
            self._batches, receipt = 0, Question()
            self.append(receipt)
            self._receipts.append(receipt)
            if len(self._receipts) > _RECEIPTS_AHEAD:
                oldest = self._receipts.popleft()
                if not isinstance(oldest.answer, Exception):
                    self._await(oldest)

    def _await(self, question: Question) -> pb.RunSessionResponse:
        context = CallContext(self.client._timeout)
        try:
            self.stream.send()
            while not question.wait(0.05):
                fork.check()
                context.check()
                if self.stream.closed:
                    raise ValueError("the client is closed")
        except (KeyboardInterrupt, DeadlineExceededError):
            question.fetch = ""
            self.stream.give_up()
            raise
        if isinstance(question.answer, Exception):
            raise question.answer.with_traceback(None)
        response: pb.RunSessionResponse = question.answer
        if response.statement_error.code and response.statement_error.kind != pb.ERROR_KIND_NAME:
            self._refusal = response.statement_error.message
        return response

    def _explained(self, error: pb.ProgramError) -> Exception:
        message = error.message
        if error.kind == pb.ERROR_KIND_NAME and self.stream.loss:
            return failure(Code.NOT_FOUND, f"the array was lost: {self.stream.loss}; make it again")
        if _CODES[error.code] == Code.ABORTED:
            message = (
                "its result was lost, as an interrupt, a timeout or a broken connection stopped it"
            )
        if error.kind == pb.ERROR_KIND_NAME and self._refusal:  # The session had no room for it.
            message = self._refusal
        elif error.label:
            message += '\n  caused by File "{}", line {}\n    {}'.format(
                *places.describe(error.label)
            )
        return failure(_CODES[error.code], message, {"gpuferry-error-kind": str(error.kind)})

    def _upload(self, array: Array) -> Buffer:
        context = CallContext(self.client._timeout)
        task = functools.partial(transfers.upload, array, "device")
        with progress.shown(array.nbytes) as context.progress:
            buffer: Buffer = self.client._run(task, self.stream.hints, context)._live().buffer
        buffer.client = None  # The stream holds it for a while, and must not hold the client.
        return buffer

    def _download(self, buffer: Buffer) -> Array:
        buffer.client, array = self.client, np.empty(buffer.shape, buffer.dtype)
        try:
            self.client._copy(Resident.whole(buffer), array)
        finally:
            buffer.drop()
        return array
