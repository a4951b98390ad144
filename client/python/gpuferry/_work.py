"""Element-wise work, and the choice of its path: shared buffers, the ring, or gRPC."""

import abc
import contextlib
import itertools
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import grpc
import numpy as np

from gpuferry._arrays import Array, address_of, dtype_number, gather, scatter, wire_dtype
from gpuferry._buffers import Operand, Resident
from gpuferry._codec import Receiver, decode
from gpuferry._connections import trailer
from gpuferry._daemon import Daemon
from gpuferry._operation import Operation
from gpuferry._ring import CANNOT_SHARE, Ring
from gpuferry.errors import Error, NotFoundError, failure
from gpuferry.v1 import gpuferry_pb2 as pb

_MAX_UNARY_BYTES = 3 << 19
_PIECE_BYTES = 3 << 20  # of array data in a stream's message
MIN_LOCAL_BYTES = 128 << 10  # Less goes as fast in a message.
_MIN_STRIPE_BYTES = 4 << 20  # Less is not worth another thread and call.
_MIN_CHUNK_BYTES = 2 << 20  # Likewise on the ring.
_ALIGNMENT = 256  # elements
# The last bits of a sum depend on where it is cut, so load and settings have no say in that.
_REDUCTION_STRIPES = 8
_REDUCTION_CHUNKS = 16


class Work(abc.ABC):
    """Reads `inputs` and writes `out`, all of `count` elements. A reduction has no `out`."""

    def __init__(
        self, daemon: Daemon, operation: Operation, inputs: Sequence[Operand], out: Operand | None
    ) -> None:
        self.daemon, self.operation, self.out = daemon, operation, out
        self.inputs, self._overwrites_input = _apart_from(out, inputs)
        self.count = self.arrays[0].size if self.arrays else 1
        self._ring: Ring | None = None  # while a series of calls runs on it

    @abc.abstractmethod
    def call(self, inputs: Sequence[Operand], out: Operand | None, first: int) -> None:
        """Does the work on these parts of the arrays, which start at element `first`, at once."""

    @abc.abstractmethod
    def stream(self, first: int, count: int) -> None:
        """Does part of the work in one streaming call."""

    @property
    def arrays(self) -> list[Operand]:
        return self.inputs if self.out is None else [*self.inputs, self.out]

    def run(self) -> None:
        moved = self._bytes_per_element() * self.count
        if moved and self.daemon.transport != "grpc":
            self.inputs = [self._in_place(operand) for operand in self.inputs]
            self.out = None if self.out is None else self._in_place(self.out)
            moved = self._bytes_per_element() * self.count
        ring = self._prepare_ring(moved) if moved and self.inputs else None
        if isinstance(self.out, Resident) and self.out.buffer not in self.operation.made:
            self.operation.commit()
        if ring:
            self.operation.report.transport = "ring"
            ring.claims.add(self)
            try:
                self._run_on_ring(ring)
            finally:
                ring.claims.discard(self)
        elif moved > _MAX_UNARY_BYTES:
            self._run_stripes(moved)
        else:
            if not moved and any(isinstance(x, Resident) and x.buffer.session for x in self.arrays):
                self.operation.report.transport = "shared"
            self.call(self.inputs, self.out, 0)

    def unary(self, method: str, request: Any) -> Any:
        connections, ring = self.daemon.connections, self._ring
        if ring is None:
            return connections.unary(self.operation, method, request)
        part = "later" if self.operation.report.timings else "first"
        metadata = ("gpuferry-part", part), ("gpuferry-ring", ring.name)
        response, call = connections.unary_with_call(self.operation, method, request, metadata)
        ring.busy = max(1, trailer(call, "gpuferry-busy-rings"))
        return response

    def exchange(self, method: str, requests: Any, first: int, count: int) -> list[Any]:
        """Runs a stream whose `data` is this part of the output. Returns what ends each item."""
        ends: list[Any] = []
        receiver = Receiver(self.out, first, count) if isinstance(self.out, np.ndarray) else None
        response_type = getattr(pb, method + "Response")

        def receive(wire: bytes) -> None:
            if receiver:
                response, data = decode(wire, response_type)
                with self._writing():
                    receiver.add(data)
            else:
                response = response_type.FromString(wire)
            if response.HasField("timing"):
                self.operation.report.timings.append(response.timing)
            if getattr(response, "item_done", False):
                ends.append(response)

        self.daemon.connections.stream(self.operation, method, requests, receive)
        if receiver:
            receiver.finish()
        return ends

    def deliver(self, raw: bytes, out: Operand | None) -> None:
        """Takes the inline result, if as_destination asked for one."""
        if isinstance(out, np.ndarray):
            receiver = Receiver(out, 0, out.size)
            with self._writing():
                receiver.add(raw)
            receiver.finish()

    def _writing(self) -> contextlib.AbstractContextManager[None]:
        if self._overwrites_input:
            self.operation.commit()
        return self.operation.writing()

    def _bytes_per_element(self) -> int:
        return sum(x.itemsize for x in self.arrays if isinstance(x, np.ndarray))

    def _in_place(self, operand: Operand) -> Operand:
        resident = Resident.of(operand) if isinstance(operand, np.ndarray) else None
        return resident if resident and resident.buffer.daemon is self.daemon else operand

    def _prepare_ring(self, moved: int) -> Ring | None:
        transport = self.daemon.transport
        if transport == "grpc" or (transport == "auto" and moved < MIN_LOCAL_BYTES):
            return None
        try:
            ring = self.daemon.local(self.operation)[1]
            if (
                ring.wide
                and self.out is not None
                and not self.operation.solo
                and moved >= 2 * ring.threads * ring.slot_bytes
            ):
                try:
                    ring.wide.prepare(self.operation)
                    return ring.wide
                except Error as error:
                    if error.code not in CANNOT_SHARE:
                        raise
            ring.prepare(self.operation)
        except Error as error:
            if transport == "shared" or error.code not in CANNOT_SHARE:
                raise
            self.operation.report.fallback_reason = str(error)
            return None
        return ring

    def _run_stripes(self, moved: int) -> None:
        most = (
            1
            if self.operation.solo
            else self.daemon.max_streams // self.daemon.connections.crowding
        )
        wanted = _REDUCTION_STRIPES if self.out is None else most
        stripes = max(1, min(moved // _MIN_STRIPE_BYTES, wanted))
        stride = self.count // stripes // _ALIGNMENT * _ALIGNMENT
        cuts = [*range(0, stride * stripes, stride), self.count]
        threads = max(1, min(stripes, most))

        def run(thread: int) -> None:
            for i in range(thread, stripes, threads):
                self.stream(cuts[i], cuts[i + 1] - cuts[i])

        self.operation.run_stripes(threads, run)

    def _run_on_ring(self, ring: Ring) -> None:
        """Each thread fills a slot, has the daemon work on it and empties it, out of step."""
        threads = 1 if self.operation.solo else ring.threads
        width = self._bytes_per_element()
        wanted = _REDUCTION_CHUNKS if self.out is None else threads
        size = max(width * self.count // wanted, _MIN_CHUNK_BYTES)
        size = min(size + width * _ALIGNMENT, ring.slot_bytes)
        chunk = size // width // _ALIGNMENT * _ALIGNMENT
        chunks = -(-self.count // chunk)
        starts = itertools.count(0, chunk)
        taking, exhausted = threading.Lock(), threading.Event()
        self._ring = ring if chunks > 1 else None

        def run(thread: int) -> None:
            while not exhausted.is_set():
                self.operation.check()
                # With many clients at work, more threads would only keep the daemon from its cores.
                if thread >= max(1, ring.threads // ring.busy):
                    exhausted.wait(0.02)
                    continue
                with taking:
                    first = next(starts)
                if first + chunk >= self.count:
                    exhausted.set()
                if first < self.count:
                    self._run_chunk(ring, first, min(chunk, self.count - first))

        self.operation.run_stripes(min(threads, chunks), run)

    def _run_chunk(self, ring: Ring, first: int, count: int) -> None:
        with ring.slot(self.operation) as slot:
            parts, used = [], 0
            for array in self.arrays:
                if isinstance(array, Resident):
                    parts.append(array.part(first, count))
                    continue
                parts.append(Resident(slot, wire_dtype(array.dtype), (count,), used))
                used += -(-count // _ALIGNMENT) * _ALIGNMENT * array.itemsize
                if len(parts) <= len(self.inputs):
                    gather(array, first, parts[-1].mapped())
            try:
                self.call(parts[: len(self.inputs)], None if self.out is None else parts[-1], first)
            except NotFoundError:
                if slot.session and slot.session.is_open:
                    raise
                message = f"{self.daemon.name}: the daemon restarted during the call"
                raise failure(grpc.StatusCode.UNAVAILABLE, message) from None
            if isinstance(self.out, np.ndarray):
                with self._writing():
                    scatter(parts[-1].mapped(), self.out, first)


def pieces(first: int, count: int, arrays: Sequence[Array]) -> Iterator[tuple[int, int]]:
    """Cuts a stripe into what one message can carry of `arrays`."""
    width = sum(array.itemsize for array in arrays)
    step = _PIECE_BYTES // width // _ALIGNMENT * _ALIGNMENT if width else count
    for start in range(first, first + count, step):
        yield start, min(step, first + count - start)


def as_operand(operand: Operand) -> dict[str, Any]:
    """The fields of a flat gpuferry.v1.Operand."""
    if isinstance(operand, Resident):
        return {"view": operand.view(0, operand.size)}
    dtype = wire_dtype(operand.dtype)
    return {"dtype": dtype_number(dtype), "raw": operand.astype(dtype, copy=False).tobytes()}


def as_destination(out: Operand | None) -> dict[str, Any]:
    if isinstance(out, Resident):
        return {"output_view": out.view(0, out.size)}
    return {"result_form": pb.RESULT_FORM_RAW}


def _memory_of(operand: Operand | None) -> Array | None:
    if isinstance(operand, Resident):
        return operand.mapped() if operand.buffer.mapping else None
    return operand


def _apart_from(out: Operand | None, inputs: Sequence[Operand]) -> tuple[list[Operand], bool]:
    """As in NumPy, an input that overlaps the output, other than exactly, is read first.

    Also says whether any overlaps it at all.
    """
    apart, overlaps, target = list(inputs), False, _memory_of(out)
    for i, source in enumerate(map(_memory_of, inputs)):
        if source is not None and target is not None and np.may_share_memory(source, target):
            overlaps = True
            if len({(address_of(x), x.shape, x.strides, x.itemsize) for x in (source, target)}) > 1:
                apart[i] = source.copy()
    return apart, overlaps
