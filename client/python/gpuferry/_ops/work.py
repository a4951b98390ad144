"""Element-wise work, and the choice of its path: shared buffers, the ring, or messages."""

import abc
import contextlib
import functools
import itertools
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from gpuferry._memory.arrays import Array, Dtype, Shape, address_of, gather, scatter, wire_dtype
from gpuferry._memory.buffers import Operand, Resident, memory_of
from gpuferry._ops.gathering import Gathering
from gpuferry._routing.daemon_connection import DaemonConnection
from gpuferry._transport.call_context import CallContext
from gpuferry._transport.carrier import Headers, Piece
from gpuferry._transport.shared_slot_pool import CANNOT_SHARE, SharedSlotPool
from gpuferry.errors import Code, Error, NotFoundError, failure

_MAX_UNARY_BYTES = 3 << 19
_GRPC_PIECE_BYTES = 3 << 20  # grpcio spends half a millisecond on each message.
_SLOT_BYTES = 2 << 20
_MIN_RING_BYTES = 128 << 10  # Less goes as fast in a message.
_MIN_STRIPE_BYTES = 4 << 20  # Less is not worth another thread and call.
_MIN_CHUNK_BYTES = 2 << 20  # Likewise on the ring.
_ALIGNMENT = 256  # elements
# The last bits of a sum depend on where it is cut, so load and cores have no say in that.
_REDUCTION_PARTS = 8


class Work(abc.ABC):
    """Reads `inputs` and writes `out`, all of `count` elements. A reduction has no `out`."""

    def __init__(
        self, inputs: Iterable[Operand], daemon: DaemonConnection, context: CallContext
    ) -> None:
        self.daemon, self.context = daemon, context
        self.inputs = list(map(self._in_place, inputs))
        self.out: Operand | None = None
        self.count = self.inputs[0].size if self.inputs else 1
        self._overwrites_input = False

    @abc.abstractmethod
    def send(
        self, inputs: Sequence[Operand], out: Operand | None, first: int, headers: Headers = ()
    ) -> None:
        """Does the work on these parts of the arrays, which start at element `first`, at once."""

    @abc.abstractmethod
    def stream(self, first: int, count: int) -> None:
        """Does part of the work in one streaming call."""

    @property
    def arrays(self) -> list[Operand]:
        return self.inputs if self.out is None else [*self.inputs, self.out]

    @property
    def moved(self) -> int:
        """The bytes of the arrays so far that are not resident."""
        return _width(self.arrays) * self.count

    @property
    def wants_ring(self) -> bool:
        least = {"shared": 1, "auto": _MIN_RING_BYTES}.get(self.daemon.transport)
        return bool(least and self.inputs and self.moved >= least)

    @property
    def takes_one_call(self) -> bool:
        return self.moved <= _MAX_UNARY_BYTES and not self.wants_ring

    def create_output(self, shape: Shape, dtype: Dtype, kind: str, pending: bool) -> Resident:
        if self.wants_ring:  # The buffer can then end with the session, if this process dies.
            with self.daemon.if_it_can_share(self.context, CANNOT_SHARE):
                self.daemon.open_session(self.context)
        return Resident.whole(self.daemon.create(self.context, shape, dtype, kind, pending))

    def run(self, out: Operand | None) -> None:
        if out is not None:
            self.out = self._in_place(out)
            self._read_overlaps_first(memory_of(out))
        if self.wants_ring:
            with contextlib.ExitStack() as claim:
                if pool := self._claim_pool(claim):
                    return self._run_on_ring(pool)
        self._run_in_messages()

    def exchange(
        self, method: str, head: Any, fields: Mapping[int, Sequence[Array]], first: int, count: int
    ) -> list[Any]:
        """Streams this part of `fields` after `head`, and takes the same part of the output.

        Returns the responses that end an item.
        """
        width = _width(itertools.chain(*fields.values()))
        step = self._piece_bytes(width) // width // _ALIGNMENT * _ALIGNMENT if width else count
        end, ends = first + count, []
        result = Gathering(self.out, first, count, self.write)

        def pieces() -> Iterator[Piece]:
            for start in range(first, end, step) if count else [first]:
                message = head if start == first else type(head)()
                if hasattr(message, "more"):
                    message.more = start + step < end
                yield Piece(message, fields, start, length := min(step, end - start))
                if self.context.progress:
                    self.context.progress(length * width)

        def receive(response: Any, data: bytes | memoryview) -> None:
            if getattr(response, "item_done", False):
                ends.append(response)
            result.take(data)

        self.daemon.stub.stream(self.context, method, pieces, receive, result.fill)
        result.check_complete()
        return ends

    def write(self, run: Callable[[], None]) -> None:
        """Makes a write to `out`."""
        if self._overwrites_input:
            self.context.commit()
        self.context.write(run)

    def _piece_bytes(self, width: int) -> int:
        """Of the arrays in a stream's message, which have `width` bytes for each element."""
        if not self.daemon.stub.carrier.is_direct:
            return _GRPC_PIECE_BYTES
        # A piece and its result, or its partial results, fill one of the daemon's slots.
        return (_SLOT_BYTES - (8 << 10) * (self.out is None)) * width // _width(self.arrays)

    def _in_place(self, operand: Operand) -> Operand:
        resident = isinstance(operand, np.ndarray) and operand.size > 0 and Resident.of(operand)
        return resident if resident and resident.buffer.daemon is self.daemon else operand

    def _read_overlaps_first(self, out: Array | None) -> None:
        """As NumPy does with an input that overlaps the output, other than exactly."""
        for i, source in enumerate(map(memory_of, self.inputs)):
            if source is not None and out is not None and np.may_share_memory(source, out):
                self._overwrites_input = True
                if (
                    len({(address_of(x), x.shape, x.strides, x.itemsize) for x in (source, out)})
                    > 1
                ):
                    self.inputs[i] = source.copy()

    def _begin(self, transport: str = "grpc") -> None:
        sessions = [x.buffer.session for x in self.arrays if isinstance(x, Resident)]
        shared = any(sessions) and not self.moved
        self.context.report.transport = "shared" if shared else transport
        if isinstance(self.out, Resident) and self.out.buffer not in self.context.made:
            self.context.commit()

    def _claim_pool(self, claim: contextlib.ExitStack) -> SharedSlotPool | None:
        with self.daemon.if_it_can_share(self.context, CANNOT_SHARE):
            self.daemon.open_session(self.context)
            narrow, wide = self.daemon.pools
            if self.out is None:
                large = wide.threads > 0 and self.moved > _REDUCTION_PARTS * narrow.slot_bytes
            else:
                roomy = wide.threads == narrow.threads and not self.context.solo
                large = roomy and self.moved >= 2 * wide.threads * narrow.slot_bytes
            try:
                return claim.enter_context((wide if large else narrow).claim(self.context))
            except Error as error:
                if not large or error.code not in CANNOT_SHARE:
                    raise
            return claim.enter_context(narrow.claim(self.context))
        return None

    def _run_in_messages(self) -> None:
        self._begin()
        if (moved := self.moved) <= _MAX_UNARY_BYTES:
            return self.send(self.inputs, self.out, 0)
        most = 1 if self.context.solo else self.daemon.stub.stripes
        wanted = _REDUCTION_PARTS if self.out is None else most
        stripes = max(1, min(moved // _MIN_STRIPE_BYTES, wanted))
        stride = self.count // stripes // _ALIGNMENT * _ALIGNMENT
        cuts = [*range(0, stride * stripes, stride), self.count]
        threads = min(stripes, most)

        def run(thread: int) -> None:
            for i in range(thread, stripes, threads):
                self.stream(cuts[i], cuts[i + 1] - cuts[i])

        self.context.run_stripes(threads, run)

    def _run_on_ring(self, pool: SharedSlotPool) -> None:
        """Each thread fills a slot, has the daemon work on it and empties it, out of step."""
        self._begin("ring")
        threads, width = 1 if self.context.solo else pool.threads, _width(self.arrays)
        wanted = _REDUCTION_PARTS if self.out is None else threads
        size = max(width * self.count // wanted, _MIN_CHUNK_BYTES)
        size = min(size + width * _ALIGNMENT, pool.slot_bytes)
        chunk = size // width // _ALIGNMENT * _ALIGNMENT
        starts, exhausted = itertools.count(0, chunk), threading.Event()

        def run(thread: int) -> None:
            while not exhausted.is_set():
                self.context.check()
                # With many clients at work, more threads would only keep the daemon from its cores.
                if thread >= max(1, pool.threads // self.daemon.stub.busy_rings):
                    exhausted.wait(0.02)
                    continue
                if (first := next(starts)) + chunk >= self.count:
                    exhausted.set()
                if first < self.count:
                    self._run_chunk(pool, first, min(chunk, self.count - first))

        self.context.run_stripes(min(threads, -(-self.count // chunk)), run)

    def _run_chunk(self, pool: SharedSlotPool, first: int, count: int) -> None:
        with pool.slot(self.context) as slot:
            parts, used = [], 0
            for array in self.arrays:
                if isinstance(array, Resident):
                    parts.append(array.part(first, count))
                    continue
                parts.append(Resident(slot, wire_dtype(array.dtype), (count,), used))
                used += -(-count // _ALIGNMENT) * _ALIGNMENT * array.itemsize
                if len(parts) <= len(self.inputs):
                    gather(array, first, parts[-1].mapped())
            part = "later" if self.context.report.timings else "first"
            series = ("gpuferry-part", part), ("gpuferry-ring", pool.name)
            inputs, out = parts[: len(self.inputs)], None if self.out is None else parts[-1]
            try:
                self.send(inputs, out, first, series if count < self.count else ())
            except NotFoundError:
                if slot.session.is_open:
                    raise
                message = f"{self.daemon.name}: the daemon restarted during the call"
                raise failure(Code.UNAVAILABLE, message) from None
            if isinstance(self.out, np.ndarray):
                self.write(functools.partial(scatter, parts[-1].mapped(), self.out, first))
            if self.context.progress:
                self.context.progress(count * _width(self.inputs))


def _width(arrays: Iterable[Operand]) -> int:
    """The bytes that must move for each element."""
    return sum([x.itemsize for x in arrays if isinstance(x, np.ndarray)])
