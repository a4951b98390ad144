"""The client."""

import contextlib
import functools
import operator
import os
import threading
import time
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

import grpc
import numpy as np
import numpy.typing as npt

from gpuferry import _arguments, _benchmarks, _fork
from gpuferry._address import DEFAULT, Address
from gpuferry._arrays import (
    Array,
    Dtype,
    Shape,
    as_array,
    as_shape,
    is_array,
    page_aligned,
    wire_dtype,
)
from gpuferry._buffers import Operand, Resident
from gpuferry._daemon import Daemon
from gpuferry._expressions import Evaluation, Formula, Scalar
from gpuferry._fma import Fma
from gpuferry._map import Task, for_item, in_order
from gpuferry._operation import Operation, Report
from gpuferry._transfers import Copy
from gpuferry.device_array import DeviceArray, has_device_memory
from gpuferry.errors import Error, failure
from gpuferry.v1 import gpuferry_pb2 as pb

_MAX_SOLO_BYTES = 32 << 20


class Client:
    """Talks to a daemon. Thread-safe. Connects at once, and closes when it is collected.

    Args:
        address: HOST:PORT or unix:PATH; by default $GPUFERRY_SERVER, or else 127.0.0.1:7455.
        transport: "auto" shares memory with a daemon on this host, "grpc" never does, and
            "shared" fails if it cannot.
        connections: The most that one transfer is striped over, from 1 to 64.
        timeout: Seconds for each call; by default no limit.
        connect_timeout: Seconds for the first answer.
    """

    def __init__(
        self,
        address: str | None = None,
        transport: str = "auto",
        *,
        connections: int = 8,
        timeout: float | None = None,
        connect_timeout: float = 3,
    ) -> None:
        if not isinstance(address, str | None):
            raise TypeError(f"the address must be a str, not {type(address).__name__}")
        _arguments.check_choice("transport", transport, ("auto", "grpc", "shared"))
        if not 1 <= operator.index(connections) <= 64:
            raise ValueError(f"a client has 1 to 64 connections, not {connections}")
        if not all(
            0 < seconds < 1e9 for seconds in (connect_timeout, timeout) if seconds is not None
        ):
            raise ValueError("a timeout is a positive, finite number of seconds")
        self.address = address or os.environ.get("GPUFERRY_SERVER") or DEFAULT
        self._timeout = timeout
        self._last = threading.local()
        self._daemon = Daemon(Address.parse(self.address), transport, connections, connect_timeout)
        self._end = weakref.finalize(self, self._daemon.keeper.end, False)
        self._end.atexit = False  # type: ignore[misc]
        if transport == "shared":
            self._daemon.local(Operation(connect_timeout))

    def close(self) -> None:
        """Frees the device arrays. Arrays over shared memory stay valid, as ordinary memory."""
        self._end()
        self._daemon.keeper.end(wait=True)

    @property
    def closed(self) -> bool:
        return not self._end.alive

    @property
    def last_report(self) -> Report | None:
        """The path and timing of this thread's last transfer or computation."""
        return getattr(self._last, "report", None)

    def info(self) -> pb.GetServerInfoResponse:
        """The daemon's version, device, limits and use."""
        with self._call() as (daemon, operation):
            daemon.keeper.flush()
            info: pb.GetServerInfoResponse = daemon.connections.unary(
                operation, "GetServerInfo", pb.GetServerInfoRequest()
            )
            return info

    def fused_multiply_add(self, a: Any, b: Any, c: Any, out: Any = None) -> Any:
        """a * b + c, rounded once, on float32 or float64 arrays of one shape and any size.

        Lists and numbers take the dtype of the arrays, or are float64. The result is `out`, which
        may be an operand; or a DeviceArray if any operand is one; or else an ndarray.
        """
        inputs = _arguments.fma_operands(a, b, c)
        shape, dtype = inputs[0].shape, wire_dtype(inputs[0].dtype)
        with self._call(a, b, c, out) as (daemon, operation):
            result = (
                out if out is not None else self._result(daemon, operation, shape, dtype, inputs)
            )
            Fma(daemon, operation, inputs, _arguments.output(result, shape, dtype)).run()
            return result

    def evaluate(
        self,
        expression: str,
        operands: Mapping[str, Any] | None = None,
        /,
        *,
        out: Any = None,
        **named: Any,
    ) -> Any:
        """Computes an expression, such as "sum(x * y + k)", on arrays of one shape and scalars.

        A reduction gives a NumPy scalar. Any other result is as for fused_multiply_add.
        """
        arrays, scalars = _arguments.expression_operands(expression, operands or {}, named)
        with self._call(*arrays.values(), out) as (daemon, operation):
            return self._evaluate(
                daemon, operation, expression, arrays, scalars, out, arrays.values()
            )

    def map_arrays(
        self, expression: str, items: Iterable[Mapping[str, Any]], /, **fixed: Any
    ) -> Iterator[Any]:
        """Evaluates an expression on each item and `fixed`, lazily and in order.

        A few items are under way at a time. The source may reuse an item's memory for the next.
        A result stays on the GPU only if its item has a DeviceArray.
        """
        _arguments.expression_operands(expression, fixed)

        def prepare(index: int, item: Mapping[str, Any]) -> Task:
            arrays, scalars = _arguments.expression_operands(expression, item, fixed)
            own = {name: x for name, x in arrays.items() if name in item}
            ordinary = {name: x for name, x in own.items() if isinstance(x, np.ndarray)}
            solo = (
                len(ordinary) == len(own)
                and sum(x.nbytes for x in ordinary.values()) <= _MAX_SOLO_BYTES
            )
            if solo:
                arrays |= {name: x.copy() for name, x in ordinary.items()}
            operation = Operation(self._timeout, solo)

            def run() -> Any:
                with self._call(*arrays.values(), operation=operation) as (daemon, _):
                    return self._evaluate(
                        daemon, operation, expression, arrays, scalars, None, own.values()
                    )

            return Task(operation, functools.partial(for_item, index, run))

        return in_order(for_item(i, functools.partial(prepare, i, x)) for i, x in enumerate(items))

    def zeros(
        self, shape: int | Sequence[int], dtype: npt.DTypeLike = np.float32, kind: str = "device"
    ) -> DeviceArray:
        """A new device array."""
        _arguments.check_kind(kind)
        with self._call() as (daemon, operation):
            return self._create(daemon, operation, as_shape(shape), wire_dtype(dtype), kind)

    def as_device_array(self, obj: Any, kind: str | None = None, copy: bool = True) -> DeviceArray:
        """`obj` itself, with no copy, if the GPU can reach it; or else a new array of `kind`.

        The new one has the values of `obj` if `copy`, and otherwise zeros. The default kind is
        "shared", or "host" if the daemon is remote.
        """
        if kind is not None:
            _arguments.check_kind(kind)
        if isinstance(obj, DeviceArray):
            with self._call(obj):
                return obj
        if not is_array(obj):
            raise TypeError(f"obj must be an array, not {type(obj).__name__}")
        array = as_array(obj, "obj")
        with self._call() as (daemon, operation):
            if (found := Resident.of(array)) and found.buffer.client is self:
                whole = found == Resident.whole(found.buffer)
                return DeviceArray._of(found.buffer) if whole else DeviceArray(found)
            kind = kind or ("shared" if _can_share(daemon, operation) else "host")
            if copy:
                return self._upload(daemon, operation, array, kind)
            return self._create(daemon, operation, array.shape, wire_dtype(array.dtype), kind)

    def copy_from_numpy(self, device_array: DeviceArray, array: Array) -> None:
        """Fills a device array from a C-contiguous ndarray of the same dtype and size."""
        resident, array = _arguments.copy_pair(device_array, array, contiguous=True, written=False)
        with self._call(resident) as (daemon, operation):
            _copy(daemon, operation, array, resident)

    def copy_to_numpy(self, device_array: DeviceArray, array: Array) -> None:
        """Fills a C-contiguous ndarray from a device array of the same dtype and size."""
        resident, array = _arguments.copy_pair(device_array, array, contiguous=True, written=True)
        with self._call(resident) as (daemon, operation):
            _copy(daemon, operation, resident, array)

    def create_optimized_buffer(
        self, shape: int | Sequence[int], dtype: npt.DTypeLike = np.float32
    ) -> Array:
        """An ndarray of zeros: pinned and shared with a daemon on this host, or else page-aligned.

        has_device_memory tells which. It and its views stay valid after the client closes.
        """
        shape, native = as_shape(shape), wire_dtype(dtype)
        with self._call() as (daemon, operation):
            if not _can_share(daemon, operation):
                return page_aligned(shape, np.dtype(dtype))
            return np.asarray(self._create(daemon, operation, shape, native, "shared")).view(dtype)

    def transfer_to_device(self, host_buffer: Any) -> DeviceArray:
        """Copies an array into the GPU's own memory."""
        source = _arguments.operand(host_buffer, "host_buffer")
        with self._call(source) as (daemon, operation):
            return self._upload(daemon, operation, source, "device")

    def transfer_from_device(self, device_memory: DeviceArray, host_buffer: Array) -> None:
        """Fills an ndarray of the same dtype and size, in any layout."""
        resident, array = _arguments.copy_pair(
            device_memory, host_buffer, contiguous=False, written=True
        )
        with self._call(resident) as (daemon, operation):
            _copy(daemon, operation, resident, array)

    def measure_transfer_time(self, data_array: Any, num_iterations: int = 100) -> float:
        """The mean milliseconds that this array takes to the GPU and back, after one warm-up.

        It comes back into memory of the same sort as its own, and is then compared.
        """
        if operator.index(num_iterations) < 1:
            raise ValueError(f"num_iterations must be at least 1, not {num_iterations}")
        array = as_array(data_array, "data_array")
        allocate = self.create_optimized_buffer if has_device_memory(array) else np.zeros
        back = allocate(array.shape, array.dtype)
        seconds = []
        with self.zeros(array.shape, array.dtype) as device:
            for _ in range(num_iterations + 1):
                with self._call(device) as (daemon, operation):
                    start = time.perf_counter()
                    _copy(daemon, operation, array, device._live())
                    _copy(daemon, operation, device._live(), back)
                    seconds.append(time.perf_counter() - start)
        if not np.array_equal(array.ravel().view(np.uint8), back.ravel().view(np.uint8)):
            raise failure(
                grpc.StatusCode.DATA_LOSS, "the array changed on its way, or was written meanwhile"
            )
        return 1e3 * sum(seconds[1:]) / num_iterations

    def measure_transfers(
        self,
        sizes: Iterable[int] = (),
        *,
        directions: Iterable[str] = (),
        host_memory: Iterable[str] = (),
        iterations: int | None = None,
        warmup: int | None = None,
    ) -> list[pb.MeasureTransfersResponse]:
        """Has the daemon time its own link, as `gpuferry bench` does, with the same names."""
        request = _benchmarks.transfers_request(sizes, directions, host_memory, iterations, warmup)
        with self._call() as (daemon, operation):
            replies = daemon.connections.stream(
                operation, "MeasureTransfers", lambda: iter([request])
            )
            return list(map(pb.MeasureTransfersResponse.FromString, replies))

    def measure_overlap(
        self,
        *,
        arrays: int | None = None,
        array_bytes: int | None = None,
        kernel_ms: float | None = None,
        depth: int | None = None,
    ) -> pb.MeasureOverlapResponse:
        """A timeline of copies and kernels, as `gpuferry overlap` draws it."""
        request = pb.MeasureOverlapRequest(
            arrays=arrays, array_bytes=array_bytes, kernel_ms=kernel_ms, depth=depth
        )
        with self._call() as (daemon, operation):
            reply: pb.MeasureOverlapResponse = daemon.connections.unary(
                operation, "MeasureOverlap", request
            )
            return reply

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a client cannot be pickled or copied; pass its address")

    def __repr__(self) -> str:
        return f"<gpuferry.Client {self.address}{', closed' if self.closed else ''}>"

    @contextlib.contextmanager
    def _call(
        self, *operands: Any, operation: Operation | None = None
    ) -> Iterator[tuple[Daemon, Operation]]:
        _fork.check()
        if self.closed:
            raise ValueError("the client is closed")
        for one in operands:
            one = one._live() if isinstance(one, DeviceArray) else one
            if isinstance(one, Resident) and one.buffer.client is not self:
                raise ValueError("the device array belongs to another client")
        operation = operation or Operation(self._timeout)
        yield self._daemon, operation
        if operation.report.timings:
            self._last.report = operation.report

    def _create(
        self,
        daemon: Daemon,
        operation: Operation,
        shape: Shape,
        dtype: Dtype,
        kind: str,
        pending: bool = False,
    ) -> DeviceArray:
        buffer = daemon.create(operation, shape, dtype, kind, pending)
        buffer.client = self
        return DeviceArray._of(buffer)

    def _upload(
        self, daemon: Daemon, operation: Operation, source: Operand, kind: str
    ) -> DeviceArray:
        with contextlib.ExitStack() as undo:
            dtype = wire_dtype(source.dtype)
            array = undo.enter_context(
                self._create(daemon, operation, source.shape, dtype, kind, True)
            )
            _copy(daemon, operation, source, array._live())
            undo.pop_all()
        return array

    def _result(
        self,
        daemon: Daemon,
        operation: Operation,
        shape: Shape,
        dtype: Dtype,
        operands: Iterable[Operand],
    ) -> Array | DeviceArray:
        if any(isinstance(one, Resident) for one in operands):
            return self._create(daemon, operation, shape, dtype, "device")
        return np.empty(shape, dtype)

    def _evaluate(
        self,
        daemon: Daemon,
        operation: Operation,
        text: str,
        arrays: dict[str, Operand],
        scalars: dict[str, Scalar],
        out: Any,
        deciding: Iterable[Operand],
    ) -> Any:
        formula = Formula.check(daemon, operation, text, arrays, scalars)
        if formula.reduces:
            if out is not None:
                raise ValueError("a reduction returns its value, and takes no `out`")
            evaluation = Evaluation(daemon, operation, formula, None)
            evaluation.run()
            return evaluation.total()
        if out is None:
            out = self._result(daemon, operation, formula.shape, formula.dtype, deciding)
        Evaluation(
            daemon, operation, formula, _arguments.output(out, formula.shape, formula.dtype)
        ).run()
        return out


def _can_share(daemon: Daemon, operation: Operation) -> bool:
    try:
        daemon.local(operation)
    except Error as error:
        if error.code != grpc.StatusCode.FAILED_PRECONDITION or daemon.transport == "shared":
            raise
        return False
    return True


def _copy(daemon: Daemon, operation: Operation, source: Operand, target: Operand) -> None:
    ends = [
        x.mapped() if isinstance(x, Resident) and x.buffer.mapping else x for x in (source, target)
    ]
    if isinstance(ends[0], np.ndarray) and isinstance(ends[1], np.ndarray):  # Both are right here.
        np.copyto(ends[1], ends[0].reshape(ends[1].shape), "equiv")
    else:
        Copy(daemon, operation, [source], target).run()
