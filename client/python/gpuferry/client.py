"""The client."""

import functools
import operator
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NoReturn, cast

import numpy as np
import numpy.typing as npt

from gpuferry import _arguments
from gpuferry._memory.arrays import Array, as_array, as_shape, is_array, page_aligned, wire_dtype
from gpuferry._memory.buffers import KINDS, Buffer, Operand, Resident
from gpuferry._memory.finalizer import Finalized
from gpuferry._ops import transfers
from gpuferry._ops.bound_expression import BoundExpression
from gpuferry._ops.compute import Fma
from gpuferry._ops.map import Prepared, in_order
from gpuferry._ops.program import Program
from gpuferry._routing.daemon_connection import DaemonConnection
from gpuferry._routing.membership import Membership
from gpuferry._routing.router import Router, RoutingHints, Task
from gpuferry._transport import fork
from gpuferry._transport.address import DEFAULT, Address
from gpuferry._transport.call_context import CallContext, Report
from gpuferry._transport.carrier import Piece
from gpuferry._transport.credentials import Credentials, File
from gpuferry.device_array import DeviceArray, has_device_memory
from gpuferry.errors import Code, failure
from gpuferry.v1 import gpuferry_pb2 as pb

_MAX_SOLO_BYTES = 32 << 20
_BRIEF_BYTES = 64 << 10
_HOME = RoutingHints(home=True)


class Client(Finalized):
    """Talks to one daemon or several. Thread-safe. Connects at once, and closes when collected.

    Args:
        address: HOST:PORT, unix:PATH or a comma-separated list; by default $GPUFERRY_SERVER, or
            else 127.0.0.1:7455. Each IP address of a host name is one daemon.
        transport: "auto" takes the first that works of shared memory, direct connections and
            gRPC. "shared", "direct" and "grpc" each insist on one of them.
        connections: The most that one transfer is striped over, from 1 to 64.
        timeout: Seconds for each call; by default no limit.
        connect_timeout: Seconds for the first answer.
        retry_time: Seconds for which a call that is safe to repeat is tried again while daemons
            are unavailable. 0 turns that off.
        affinity: Of several daemons, clients with the same affinity make their buffers on the
            same one. By default each client picks at random.
        buffer_ttl: Seconds, or a time such as "8h", for which the daemon keeps this client's arrays
            after it last heard from it, if that is more than its own TTL.
        tls_ca: The PEM file of the authorities to trust. It turns TLS on.
        tls_cert, tls_key: The client's own certificate and key, for mutual TLS.
        tls_server_name: The name that the daemon's certificate must have, if not the address's.
        token, token_file: A bearer token, or a file that holds only that.
        insecure: Allows a token to go to another host without TLS.

    From `buffer_ttl` on, each defaults to a variable such as $GPUFERRY_CLIENT_TLS_CA.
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
        buffer_ttl: float | str | None = None,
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
        _arguments.check_choice("transport", transport, ("auto", "direct", "grpc", "shared"))
        if not 1 <= operator.index(connections) <= 64:
            raise ValueError(f"a client has 1 to 64 connections, not {connections}")
        if any(isinstance(x, str) for x in (timeout, connect_timeout, retry_time)):
            raise TypeError("timeouts and retry_time are numbers of seconds, not text")
        if not all(x is None or 0 < x < 1e9 for x in (connect_timeout, timeout)):
            raise ValueError("a timeout is a positive, finite number of seconds")
        if not retry_time >= 0:
            raise ValueError(f"retry_time is 0 or more seconds, not {retry_time}")
        self.address = address or os.environ.get("GPUFERRY_SERVER") or DEFAULT
        self._timeout, self._transport = timeout, transport
        self._last = threading.local()
        self._session: Any = None  # that of gpuferry.numpy
        self._before_writing: Callable[[], object] = tuple  # a buffer that the session may read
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
        ttl = _arguments.ttl_text(buffer_ttl)
        fork.check()
        self._members = Membership(
            addresses,
            lambda one: DaemonConnection(
                one, credentials, transport, connections, connect_timeout, ttl
            ),
            connect_timeout,
        )
        self._router = Router(self._members, retry_time, affinity)
        self.on_collect = self._members.end
        try:
            context = CallContext(None)
            context.run_shielded(functools.partial(self._members.open, context))
            if transport == "shared":
                self._run(DaemonConnection.open_session, _HOME, CallContext(connect_timeout))
        except BaseException:
            self.on_collect()
            raise

    def close(self) -> None:
        """Frees the device arrays. Arrays over shared memory stay valid, as ordinary memory."""
        self._members.close()

    @property
    def closed(self) -> bool:
        return self._members.closed

    @property
    def last_report(self) -> Report | None:
        """The path and timing of this thread's last transfer or computation."""
        return getattr(self._last, "report", None)

    def info(self) -> pb.GetServerInfoResponse:
        """The home daemon's version, device, limits and use."""

        def task(daemon: DaemonConnection, context: CallContext) -> Any:
            daemon.keeper.flush(min(context.check() or 1, 1) / 2)  # so that they do not count
            return daemon.stub.unary(context, "GetServerInfo", pb.GetServerInfoRequest())

        return cast(pb.GetServerInfoResponse, self._run(task))

    def fused_multiply_add(self, a: Any, b: Any, c: Any, out: Any = None) -> Any:
        """a * b + c, rounded once, on float32 or float64 arrays of one shape and any size.

        Lists and numbers take the dtype of the arrays, or are float64. Numbers and 0-d arrays are
        broadcast. The result is `out`, which may be an operand; or a DeviceArray if any operand is
        one; or else an ndarray.
        """
        bound = _arguments.bind_fma(a, b, c)
        if len({x.shape for x in bound.arrays.values()}) == 1:
            return self._compute(Fma, bound, out)
        given = zip(bound.arrays, (a, b, c), strict=True)
        as_given = {name: x for name, x in given if isinstance(x, int | float | DeviceArray)}
        return self.evaluate(bound.text, bound.arrays | as_given, out=out)

    def evaluate(
        self,
        expression: str,
        operands: Mapping[str, Any] | None = None,
        /,
        *,
        out: Any = None,
        **named: Any,
    ) -> Any:
        """Computes a program in NumPy's spelling, such as "m = mean(x, axis=0); m, (x - m) @ w".

        A reduction to one number is a NumPy scalar. Other results are as for fused_multiply_add,
        and a tuple gives a tuple. The operands are never changed.
        """
        bound = _arguments.bind(expression, operands or {}, named)
        return self._compute(Program, bound, out)

    def explain(
        self, expression: str, operands: Mapping[str, Any] | None = None, /, **named: Any
    ) -> list[pb.PlanStep]:
        """Runs a program on whole arrays, and gives its kernels with their bytes and times."""
        bound = _arguments.bind(expression, operands or {}, named)

        def task(daemon: DaemonConnection, context: CallContext) -> Any:
            return Program(bound, False, daemon, context).plan()

        return cast(list[pb.PlanStep], self._run(task, self._hints(bound.arrays.values())))

    def map_arrays(
        self, expression: str, items: Iterable[Mapping[str, Any]], /, **fixed: Any
    ) -> Iterator[Any]:
        """Evaluates an expression on each item and `fixed`, lazily and in order.

        A few items are under way at a time. The source may reuse an item's memory for the next.
        A result stays on the GPU only if its item has a DeviceArray.
        """
        fixed_arrays = _arguments.bind(expression, fixed).arrays

        def prepare(item: Mapping[str, Any]) -> Prepared:
            self._check_open()
            bound = _arguments.bind(expression, item, fixed)
            own = {name: x for name, x in bound.arrays.items() if name not in fixed_arrays}
            ordinary = {name: x for name, x in own.items() if isinstance(x, np.ndarray)}
            stays = len(ordinary) < len(own)
            solo = not stays and sum(x.nbytes for x in ordinary.values()) <= _MAX_SOLO_BYTES
            if solo:
                bound.arrays |= {name: x.copy() for name, x in ordinary.items()}
            context = CallContext(self._timeout, solo)
            task, hints = self._computation(Program, bound, None, stays)
            return context, functools.partial(self._run, task, hints, context)

        return in_order(iter(items), prepare)

    def zeros(
        self, shape: int | Sequence[int], dtype: npt.DTypeLike = np.float32, kind: str = "device"
    ) -> DeviceArray:
        """A new device array."""
        _arguments.check_choice("kind", kind, KINDS)
        spec = as_shape(shape), wire_dtype(dtype), kind
        return cast(DeviceArray, self._run(lambda daemon, context: daemon.create(context, *spec)))

    def as_device_array(self, obj: Any, kind: str | None = None, copy: bool = True) -> DeviceArray:
        """`obj` itself, with no copy, if the GPU can reach it; or else a new array of `kind`.

        The new one has the values of `obj` if `copy`, and otherwise zeros. The default kind is
        "shared", or "host" if the daemon is remote.
        """
        if kind is not None:
            _arguments.check_choice("kind", kind, KINDS)
        self._check_open()
        if isinstance(obj := _arguments.unwrapped(obj), DeviceArray):
            self._hints([obj._live()])  # which checks that it is ours
            return obj
        if not is_array(obj):
            raise TypeError(f"obj must be an array, not {type(obj).__name__}")
        array = as_array(obj, "obj")
        if (found := Resident.of(array)) and found.buffer.client is self:
            return DeviceArray._of(found)

        def task(daemon: DaemonConnection, context: CallContext, kind: str | None = kind) -> Any:
            if kind is None:
                with daemon.if_it_can_share(context):
                    return task(daemon, context, "shared")
            if copy:
                return transfers.upload(array, kind or "host", daemon, context)
            return daemon.create(context, array.shape, wire_dtype(array.dtype), kind or "host")

        return cast(DeviceArray, self._run(task))

    def list_buffers(self) -> list[pb.Buffer]:
        """This identity's buffers on each daemon that is up, whichever client made them."""

        def task(daemon: DaemonConnection, context: CallContext) -> list[pb.Buffer]:
            request, buffers = pb.ListBuffersRequest(), []
            while True:
                page = daemon.stub.unary(context, "ListBuffers", request)
                buffers += page.buffers
                if not page.next_page_token:
                    return buffers
                request.page_token = page.next_page_token

        up = [RoutingHints(prefer=daemon) for daemon in self._members.daemons if daemon.up]
        # Two addresses may lead to one daemon.
        found = {one.id: one for hints in up or [_HOME] for one in self._run(task, hints)}
        return list(found.values())

    def attach(self, buffer_id: str) -> DeviceArray:
        """A device array for a buffer that exists, such as one from `gpuferry upload`.

        It is renewed while held. Only its `free` frees it; collecting it or closing does not.
        """
        if not isinstance(buffer_id, str):
            raise TypeError(f"a buffer's id is a str, not {type(buffer_id).__name__}")
        buffer_id = buffer_id.strip().removeprefix("@")
        known = [x for x in self._members.daemons if x.stub.info.instance_id]
        owner = next((x for x in known if buffer_id.startswith(x.stub.info.instance_id)), None)
        hints = RoutingHints(prefer=owner, home=True)
        return cast(DeviceArray, self._run(lambda x, context: x.attach(context, buffer_id), hints))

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

        def task(daemon: DaemonConnection, context: CallContext) -> Any:
            with daemon.if_it_can_share(context):
                return daemon.create(context, shape, native, "shared")
            return page_aligned(shape, native)

        return np.asarray(self._run(task)).view(dtype)

    def transfer_to_device(self, host_buffer: Any) -> DeviceArray:
        """Copies an array into the GPU's own memory."""
        source = _arguments.operand(host_buffer, "host_buffer")
        task = functools.partial(transfers.upload, source, "device")
        return cast(DeviceArray, self._run(task, self._hints([source], home=True)))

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

        def task(daemon: DaemonConnection, context: CallContext) -> float:
            start = time.perf_counter()
            transfers.copy(array, device._live(), daemon, context)
            transfers.copy(device._live(), back, daemon, context)
            return time.perf_counter() - start

        with self.zeros(array.shape, array.dtype) as device:
            hints = self._hints([device._live()])
            seconds: list[float] = [self._run(task, hints) for _ in range(num_iterations + 1)]
        if not np.array_equal(array.ravel().view(np.uint8), back.ravel().view(np.uint8)):
            raise failure(Code.DATA_LOSS, "the array changed on its way, or was written meanwhile")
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
        request = pb.MeasureTransfersRequest(
            sizes_bytes=sizes,
            directions=_arguments.enum_numbers("direction", pb.Direction, directions),
            host_memory=_arguments.enum_numbers("host memory", pb.HostMemory, host_memory),
            iterations=iterations,
            warmup=warmup,
        )
        replies: list[pb.MeasureTransfersResponse] = []

        def task(daemon: DaemonConnection, context: CallContext) -> None:
            context.commit()
            pieces = [Piece(request)].__iter__
            daemon.stub.stream(context, "MeasureTransfers", pieces, lambda x, _: replies.append(x))

        self._run(task)
        return replies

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

        def task(daemon: DaemonConnection, context: CallContext) -> Any:
            context.commit()
            return daemon.stub.unary(context, "MeasureOverlap", request)

        return cast(pb.MeasureOverlapResponse, self._run(task))

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a client cannot be pickled or copied; pass its address")

    def __repr__(self) -> str:
        return f"<gpuferry.Client {self.address}{', closed' if self.closed else ''}>"

    def _check_open(self) -> None:
        fork.check()
        if self.closed:
            raise ValueError("the client is closed")

    def _hints(
        self, operands: Iterable[Operand | None], out: Any = None, home: bool = False
    ) -> RoutingHints:
        buffers = [one.buffer for one in operands if isinstance(one, Resident)]
        for buffer in buffers:
            if buffer.client is not self:
                raise ValueError("the device array belongs to another client")
        return RoutingHints(buffers, None, home, out if isinstance(out, np.ndarray) else None)

    def _computation(
        self, work: type[Fma | Program], bound: BoundExpression, out: Any, may_stay: bool = True
    ) -> tuple[Task, RoutingHints]:
        target = None if out is None else _arguments.writable(out)
        hints = self._hints([*bound.arrays.values(), target], target)
        if isinstance(target, Resident):
            self._before_writing()

        def task(daemon: DaemonConnection, context: CallContext) -> Any:
            stays = may_stay and out is None and bool(hints.buffers)
            result = work(bound, stays, daemon, context).result(target)
            return result if out is None else out

        return task, hints

    def _compute(self, work: type[Fma | Program], bound: BoundExpression, out: Any) -> Any:
        task, hints = self._computation(work, bound, out)
        small = max(bound.host_bytes, 0 if hints.out is None else hints.out.nbytes) < _BRIEF_BYTES
        return self._run(task, hints, brief=small and self._transport != "shared")

    def _copy(self, source: Operand, target: Operand) -> None:
        self._check_open()
        hints = self._hints([source, target])
        if isinstance(target, Resident):
            self._before_writing()
        if not transfers.copy_here(source, target):  # which needs no daemon
            self._run(functools.partial(transfers.copy, source, target), hints)

    def _run(
        self,
        task: Task,
        hints: RoutingHints = _HOME,
        context: CallContext | None = None,
        brief: bool = False,
    ) -> Any:
        """A Buffer that the task returns becomes a DeviceArray."""
        self._check_open()
        context = context or CallContext(self._timeout)
        run = functools.partial(self._router.run, task, hints, context)
        result = (
            context.run_briefly(run, bool(hints.buffers)) if brief else context.run_shielded(run)
        )
        if context.report.timings or context.report.fallback_reason:
            self._last.report = context.report
            if self._transport == "direct":
                context.report.transport = "direct"
        return tuple(map(self._adopt, result)) if isinstance(result, tuple) else self._adopt(result)

    def _adopt(self, result: Any) -> Any:
        if not isinstance(result, Buffer):
            return result
        result.client = self
        return DeviceArray._of(Resident.whole(result))
