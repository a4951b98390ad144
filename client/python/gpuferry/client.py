"""The client."""

import contextlib
import functools
import operator
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NoReturn, TypeVar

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
from gpuferry._buffers import Buffer, Operand, Resident, buffer_behind
from gpuferry._credentials import Credentials, File
from gpuferry._daemon import Daemon
from gpuferry._expressions import Evaluation, Formula, Scalar, common_shape
from gpuferry._finalizer import Finalized
from gpuferry._fleet import Fleet, Route
from gpuferry._fma import Fma
from gpuferry._map import Task, for_item, in_order
from gpuferry._operation import Operation, Report
from gpuferry._transfers import Copy
from gpuferry._work import MIN_LOCAL_BYTES
from gpuferry.device_array import DeviceArray, has_device_memory
from gpuferry.errors import Error, ResourceExhaustedError, failure
from gpuferry.v1 import gpuferry_pb2 as pb

T = TypeVar("T")

_MAX_SOLO_BYTES = 32 << 20


class Client(Finalized):
    """Talks to one daemon or several. Thread-safe. Connects at once, and closes when collected.

    Args:
        address: HOST:PORT, unix:PATH or a comma-separated list; by default $GPUFERRY_SERVER, or
            else 127.0.0.1:7455. Each IP address of a host name is one daemon.
        transport: "auto" shares memory with a daemon on this host, "grpc" never does, and
            "shared" fails if it cannot.
        connections: The most that one transfer is striped over, from 1 to 64.
        timeout: Seconds for each call; by default no limit.
        connect_timeout: Seconds for the first answer.
        retry_time: Seconds for which a call that is safe to repeat is tried again while daemons
            are unavailable. 0 turns that off.
        affinity: Of several daemons, clients with the same affinity make their buffers on the
            same one. By default each client picks at random.
        tls_ca: The PEM file of the authorities to trust. It turns TLS on.
        tls_cert, tls_key: The client's own certificate and key, for mutual TLS.
        tls_server_name: The name that the daemon's certificate must have, if not the address's.
        token, token_file: A bearer token, or a file that holds only that.
        insecure: Allows a token to go to another host without TLS.

    From `tls_ca` on, each defaults to a variable such as $GPUFERRY_CLIENT_TLS_CA.
    """

    def __init__(
        self,
        address: str | None = None,
        transport: str = "auto",
        *,
        connections: int = 8,
        timeout: float | None = None,
        connect_timeout: float = 3,
        retry_time: float = 5,
        affinity: str | None = None,
        tls_ca: File | None = None,
        tls_cert: File | None = None,
        tls_key: File | None = None,
        tls_server_name: str | None = None,
        token: str | None = None,
        token_file: File | None = None,
        insecure: bool | None = None,
    ) -> None:
        for name, value in {"the address": address, "affinity": affinity}.items():
            if not isinstance(value, str | None):
                raise TypeError(f"{name} must be a str, not {type(value).__name__}")
        _arguments.check_choice("transport", transport, ("auto", "grpc", "shared"))
        if not 1 <= operator.index(connections) <= 64:
            raise ValueError(f"a client has 1 to 64 connections, not {connections}")
        if not all(
            0 < seconds < 1e9 for seconds in (connect_timeout, timeout) if seconds is not None
        ):
            raise ValueError("a timeout is a positive, finite number of seconds")
        if not retry_time >= 0:
            raise ValueError(f"retry_time is 0 or more seconds, not {retry_time}")
        self.address = address or os.environ.get("GPUFERRY_SERVER") or DEFAULT
        self._timeout = timeout
        self._last = threading.local()
        addresses = Address.parse_list(self.address)
        credentials = Credentials(
            tls_ca=tls_ca,
            tls_cert=tls_cert,
            tls_key=tls_key,
            tls_server_name=tls_server_name,
            token=token,
            token_file=token_file,
            insecure=insecure,
        )
        for one in addresses:
            credentials.check_safe_for(one)
        self._fleet = Fleet(
            addresses,
            lambda one: Daemon(one, credentials, transport, connections),
            connect_timeout,
            retry_time,
            affinity,
        )
        self.on_collect = functools.partial(self._fleet.workers.submit, self._fleet.end)
        try:
            self._fleet.connect()
            if transport == "shared":
                self._run(Daemon.local, self._fleet.home, Operation(connect_timeout))
        except BaseException:
            self.on_collect()
            raise

    def close(self) -> None:
        """Frees the device arrays. Arrays over shared memory stay valid, as ordinary memory."""
        self._fleet.close()

    @property
    def closed(self) -> bool:
        return self._fleet.ended

    @property
    def last_report(self) -> Report | None:
        """The path and timing of this thread's last transfer or computation."""
        return getattr(self._last, "report", None)

    def info(self) -> pb.GetServerInfoResponse:
        """The home daemon's version, device, limits and use."""

        def work(daemon: Daemon, operation: Operation) -> Any:
            daemon.keeper.flush(min(operation.check() or 1, 1) / 2)  # so that they do not count
            return daemon.connections.unary(operation, "GetServerInfo", pb.GetServerInfoRequest())

        info: pb.GetServerInfoResponse = self._run(work, self._fleet.home)
        return info

    def fused_multiply_add(self, a: Any, b: Any, c: Any, out: Any = None) -> Any:
        """a * b + c, rounded once, on float32 or float64 arrays of one shape and any size.

        Lists and numbers take the dtype of the arrays, or are float64. Numbers and 0-d arrays are
        broadcast. The result is `out`, which may be an operand; or a DeviceArray if any operand is
        one; or else an ndarray.
        """
        arrays = _arguments.fma_operands(a, b, c)
        inputs = list(arrays.values())
        if len({x.shape for x in inputs}) > 1:
            given = zip(arrays, (a, b, c), strict=True)
            as_given = {name: x for name, x in given if isinstance(x, int | float | DeviceArray)}
            return self.evaluate("fma(a, b, c)", arrays | as_given, out=out)
        shape, dtype = inputs[0].shape, wire_dtype(inputs[0].dtype)

        def work(daemon: Daemon, operation: Operation) -> Any:
            result = (
                out if out is not None else self._result(daemon, operation, shape, dtype, inputs)
            )
            Fma(daemon, operation, inputs, _arguments.output(result, shape, dtype)).run()
            return result

        return self._run(work, self._route(inputs, out))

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
        work = functools.partial(self._evaluate, expression, arrays, scalars, out, arrays.values())
        return self._run(work, self._route(arrays.values(), out))

    def map_arrays(
        self, expression: str, items: Iterable[Mapping[str, Any]], /, **fixed: Any
    ) -> Iterator[Any]:
        """Evaluates an expression on each item and `fixed`, lazily and in order.

        A few items are under way at a time. The source may reuse an item's memory for the next.
        A result stays on the GPU only if its item has a DeviceArray.
        """
        fixed_arrays, _ = _arguments.expression_operands(expression, fixed)

        def prepare(index: int, item: Mapping[str, Any]) -> Task:
            self._check_open()
            arrays, scalars = _arguments.expression_operands(expression, item, fixed)
            own = {name: arrays[name] for name in arrays if name not in fixed_arrays}
            ordinary = {name: x for name, x in own.items() if isinstance(x, np.ndarray)}
            solo = (
                len(ordinary) == len(own)
                and sum(x.nbytes for x in ordinary.values()) <= _MAX_SOLO_BYTES
            )
            if solo:
                arrays |= {name: x.copy() for name, x in ordinary.items()}
            operation = Operation(self._timeout, solo)
            work = functools.partial(
                self._evaluate, expression, arrays, scalars, None, own.values()
            )
            run = functools.partial(self._run, work, self._route(arrays.values()), operation)
            return Task(operation, functools.partial(for_item, index, run))

        tasks = (for_item(i, functools.partial(prepare, i, x)) for i, x in enumerate(items))
        return in_order(self._fleet.workers, tasks)

    def zeros(
        self, shape: int | Sequence[int], dtype: npt.DTypeLike = np.float32, kind: str = "device"
    ) -> DeviceArray:
        """A new device array."""
        _arguments.check_kind(kind)
        shape, dtype = as_shape(shape), wire_dtype(dtype)
        work = functools.partial(self._create, shape=shape, dtype=dtype, kind=kind)
        return self._run(work, self._fleet.home)

    def as_device_array(self, obj: Any, kind: str | None = None, copy: bool = True) -> DeviceArray:
        """`obj` itself, with no copy, if the GPU can reach it; or else a new array of `kind`.

        The new one has the values of `obj` if `copy`, and otherwise zeros. The default kind is
        "shared", or "host" if the daemon is remote.
        """
        if kind is not None:
            _arguments.check_kind(kind)
        if isinstance(obj, DeviceArray):
            self._check_open()
            self._buffers([obj])
            return obj
        if not is_array(obj):
            raise TypeError(f"obj must be an array, not {type(obj).__name__}")
        array = as_array(obj, "obj")
        self._check_open()
        if (found := Resident.of(array)) and found.buffer.client is self:
            whole = found == Resident.whole(found.buffer)
            return DeviceArray._of(found.buffer) if whole else DeviceArray(found)

        def make(daemon: Daemon, operation: Operation, kind: str) -> DeviceArray:
            if copy:
                return self._upload(daemon, operation, array, kind)
            return self._create(daemon, operation, array.shape, wire_dtype(array.dtype), kind)

        def work(daemon: Daemon, operation: Operation) -> DeviceArray:
            if kind is None:
                with _if_it_can_share(daemon, operation):
                    return make(daemon, operation, "shared")
            return make(daemon, operation, kind or "host")

        return self._run(work, self._fleet.home)

    def copy_from_numpy(self, device_array: DeviceArray, array: Array) -> None:
        """Fills a device array from a C-contiguous ndarray of the same dtype and size."""
        resident, array = _arguments.copy_pair(device_array, array, contiguous=True, written=False)
        self._copy(array, resident)

    def copy_to_numpy(self, device_array: DeviceArray, array: Array) -> None:
        """Fills a C-contiguous ndarray from a device array of the same dtype and size."""
        resident, array = _arguments.copy_pair(device_array, array, contiguous=True, written=True)
        self._copy(resident, array)

    def create_optimized_buffer(
        self, shape: int | Sequence[int], dtype: npt.DTypeLike = np.float32
    ) -> Array:
        """An ndarray of zeros: pinned and shared with a daemon on this host, or else page-aligned.

        has_device_memory tells which. It and its views stay valid after the client closes.
        """
        shape, native = as_shape(shape), wire_dtype(dtype)

        def work(daemon: Daemon, operation: Operation) -> Array:
            with _if_it_can_share(daemon, operation):
                shared = self._create(daemon, operation, shape, native, "shared")
                return np.asarray(shared).view(dtype)
            return page_aligned(shape, np.dtype(dtype))

        return self._run(work, self._fleet.home)

    def transfer_to_device(self, host_buffer: Any) -> DeviceArray:
        """Copies an array into the GPU's own memory."""
        source = _arguments.operand(host_buffer, "host_buffer")
        route = self._route([source]) if isinstance(source, Resident) else self._fleet.home
        return self._run(functools.partial(self._upload, source=source, kind="device"), route)

    def transfer_from_device(self, device_memory: DeviceArray, host_buffer: Array) -> None:
        """Fills an ndarray of the same dtype and size, in any layout."""
        resident, array = _arguments.copy_pair(
            device_memory, host_buffer, contiguous=False, written=True
        )
        self._copy(resident, array)

    def measure_transfer_time(self, data_array: Any, num_iterations: int = 100) -> float:
        """The mean milliseconds that this array takes to the GPU and back, after one warm-up.

        It comes back into memory of the same sort as its own, and is then compared.
        """
        if operator.index(num_iterations) < 1:
            raise ValueError(f"num_iterations must be at least 1, not {num_iterations}")
        array = as_array(data_array, "data_array")
        allocate = self.create_optimized_buffer if has_device_memory(array) else np.zeros
        back = allocate(array.shape, array.dtype)

        def work(daemon: Daemon, operation: Operation) -> float:
            start = time.perf_counter()
            _copy(daemon, operation, array, device._live())
            _copy(daemon, operation, device._live(), back)
            return time.perf_counter() - start

        with self.zeros(array.shape, array.dtype) as device:
            seconds = [self._run(work, self._route([device])) for _ in range(num_iterations + 1)]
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

        def work(daemon: Daemon, operation: Operation) -> list[pb.MeasureTransfersResponse]:
            operation.commit()
            replies: list[bytes] = []
            daemon.connections.stream(
                operation, "MeasureTransfers", lambda: iter([request]), replies.append
            )
            return list(map(pb.MeasureTransfersResponse.FromString, replies))

        return self._run(work, self._fleet.home)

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

        def work(daemon: Daemon, operation: Operation) -> Any:
            operation.commit()
            return daemon.connections.unary(operation, "MeasureOverlap", request)

        reply: pb.MeasureOverlapResponse = self._run(work, self._fleet.home)
        return reply

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a client cannot be pickled or copied; pass its address")

    def __repr__(self) -> str:
        return f"<gpuferry.Client {self.address}{', closed' if self.closed else ''}>"

    def _check_open(self) -> None:
        _fork.check()
        if self.closed:
            raise ValueError("the client is closed")

    def _buffers(self, operands: Iterable[Any]) -> list[Buffer]:
        live = [one._live() if isinstance(one, DeviceArray) else one for one in operands]
        buffers = [one.buffer for one in live if isinstance(one, Resident)]
        if any(buffer.client is not self for buffer in buffers):
            raise ValueError("the device array belongs to another client")
        return buffers

    def _route(self, inputs: Iterable[Any], out: Any = None) -> Route:
        """To the daemon with the device arrays, or that shares `out`, or else to any."""
        if buffers := self._buffers([*inputs, out]):
            return functools.partial(self._fleet.owner, buffers)
        if self._fleet.is_single or not isinstance(out, np.ndarray):
            return self._fleet.next

        def route(operation: Operation) -> Daemon:
            shared = buffer_behind(out)  # Once its daemon has gone, it is ordinary memory.
            if shared and shared.client is self and shared.daemon.up:
                return shared.daemon
            return self._fleet.next(operation)

        return route

    def _run(
        self,
        work: Callable[[Daemon, Operation], T],
        route: Route,
        operation: Operation | None = None,
    ) -> T:
        self._check_open()
        operation = operation or Operation(self._timeout)
        result = self._fleet.run(operation, route, work)
        if operation.report.timings or operation.report.fallback_reason:
            self._last.report = operation.report
        return result

    def _copy(self, source: Operand, target: Operand) -> None:
        self._check_open()
        route = self._route([source, target])
        if not _copy_here(source, target):  # which needs no daemon
            self._run(functools.partial(_copy, source=source, target=target), route)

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
        _open_session_for(daemon, operation, [source])
        array = self._create(daemon, operation, source.shape, wire_dtype(source.dtype), kind, True)
        _copy(daemon, operation, source, array._live())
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
            _open_session_for(daemon, operation, operands)
            pending = daemon.revision >= 1  # so that nobody reads half of it
            return self._create(daemon, operation, shape, dtype, "device", pending)
        return np.empty(shape, dtype)

    def _evaluate(
        self,
        text: str,
        arrays: dict[str, Operand],
        scalars: dict[str, Scalar],
        out: Any,
        deciding: Iterable[Operand],
        daemon: Daemon,
        operation: Operation,
    ) -> Any:
        if common_shape(arrays):
            lone = {name: x for name, x in arrays.items() if not x.shape and x.dtype.kind != "c"}
            scalars = scalars | {name: _read(daemon, operation, x) for name, x in lone.items()}
            arrays = {name: x for name, x in arrays.items() if name not in lone}
        out_dtype = None if out is None else wire_dtype(_arguments.writable(out).dtype)
        text = _arguments.with_normal_names(text)
        formula = Formula.check(daemon, operation, text, arrays, scalars, out_dtype)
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


@contextlib.contextmanager
def _if_it_can_share(daemon: Daemon, operation: Operation) -> Iterator[None]:
    """Leaves the block, and notes why, if the daemon is elsewhere or cannot pin shared memory."""
    try:
        yield
    except Error as error:
        if error.code != grpc.StatusCode.FAILED_PRECONDITION or daemon.transport == "shared":
            raise
        if daemon.transport == "auto":
            operation.report.fallback_reason = str(error)


def _open_session_for(daemon: Daemon, operation: Operation, inputs: Iterable[Operand]) -> None:
    """If they will take the ring, so that a buffer that they fill can end with its session."""
    if sum(x.nbytes for x in inputs if isinstance(x, np.ndarray)) >= MIN_LOCAL_BYTES:
        with contextlib.suppress(ResourceExhaustedError), _if_it_can_share(daemon, operation):
            daemon.local(operation)


def _copy_here(source: Operand, target: Operand) -> bool:
    """Copies if both ends are in this process."""
    a, b = (
        x.mapped() if isinstance(x, Resident) and x.buffer.mapping else x for x in (source, target)
    )
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        np.copyto(b, a.reshape(b.shape), "equiv")
        return True
    return False


def _copy(daemon: Daemon, operation: Operation, source: Operand, target: Operand) -> None:
    if not _copy_here(source, target):
        Copy(daemon, operation, [source], target).run()


def _read(daemon: Daemon, operation: Operation, zero_dim: Operand) -> Any:
    value = np.empty((), wire_dtype(zero_dim.dtype))
    _copy(daemon, operation, zero_dim, value)
    return value[()]
