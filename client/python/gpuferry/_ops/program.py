"""Programs on whole arrays, and the choice between that and working piece by piece."""

from typing import Any

import numpy as np

from gpuferry._memory.arrays import Array, dtype_of
from gpuferry._memory.buffers import Buffer, Operand, Resident
from gpuferry._ops import transfers
from gpuferry._ops.bound_expression import BoundExpression
from gpuferry._ops.compute import Computation, check_output, spell_operand
from gpuferry._routing.daemon_connection import DaemonConnection
from gpuferry._transport.call_context import CallContext
from gpuferry.errors import Code, InvalidArgumentError, failure
from gpuferry.v1 import gpuferry_pb2 as pb

_MAX_INLINE_BYTES = 1 << 20  # of all operands
_MAX_FLAT_ARRAYS = 16

_not_flat: set[Any] = set()  # which spares the next call a round trip


class Program:
    """Evaluates anything. Element-wise work on large host arrays is left to a Computation."""

    def __init__(
        self, bound: BoundExpression, stays: bool, daemon: DaemonConnection, context: CallContext
    ) -> None:
        self._bound, self._stays, self._daemon, self._context = bound, stays, daemon, context

    def result(self, out: Operand | None) -> Any:
        bound, arrays = self._bound, self._bound.arrays.values()
        key = bound.text, *map(type, bound.scalars.values()), *[x.dtype for x in arrays]
        flat = not (bound.mismatch or key in _not_flat or len(arrays) > _MAX_FLAT_ARRAYS)
        if self._daemon.stub.info.revision < 1:
            if bound.mismatch:
                why = f"the daemon at {self._daemon.name} is too old to broadcast"
                raise failure(Code.INVALID_ARGUMENT, f"{bound.mismatch}, and {why}")
        elif not flat or (self._stays and bound.shape and bound.host_bytes < 128 << 10):
            return self._on_whole_arrays(out)
        try:
            return Computation(bound, self._stays, self._daemon, self._context).result(out)
        except InvalidArgumentError as error:
            if "gpuferry-whole-arrays" not in error.trailers:
                raise
        if len(_not_flat) >= 1024:
            _not_flat.clear()
        _not_flat.add(key)
        return self._on_whole_arrays(out)

    def plan(self) -> list[pb.PlanStep]:
        if self._daemon.stub.info.revision < 1:
            raise failure(Code.UNIMPLEMENTED, f"the daemon at {self._daemon.name} is too old")
        request, _uploaded = self._request(explain=True, result_form=pb.RESULT_FORM_NEW_BUFFER)
        return list(self._daemon.compute_buffers(self._context, "Evaluate", request)[0].plan)

    def _request(self, **fields: Any) -> tuple[pb.EvaluateRequest, list[Buffer]]:
        """Large operands are uploaded, and freed when the list goes."""
        request, uploaded, room = pb.EvaluateRequest(**fields), [], _MAX_INLINE_BYTES
        self._bound.spell(request.expression, None)
        for name, array in self._bound.arrays.items():
            if isinstance(array, np.ndarray) and array.nbytes > room:
                uploaded.append(transfers.upload(array, "device", self._daemon, self._context))
                array = Resident.whole(uploaded[-1])
            elif isinstance(array, np.ndarray):
                room -= array.nbytes
            elif array.buffer.session:
                self._context.report.transport = "shared"
            spell_operand(array, request.arrays[name])
        return request, uploaded

    def _on_whole_arrays(self, out: Operand | None) -> Any:
        if isinstance(out, Resident):
            request, _uploaded = self._request(output_view=out.view())
            self._context.commit()
            self._daemon.keeper.carry(self._context, "Evaluate", request)
            return out
        form = (
            pb.RESULT_FORM_NEW_BUFFER_UNLESS_0D if self._stays else pb.RESULT_FORM_RAW_OR_NEW_BUFFER
        )
        request, _uploaded = self._request(result_form=form)
        response, buffers = self._daemon.compute_buffers(self._context, "Evaluate", request)
        by_id = {buffer.id: buffer for buffer in buffers}
        if not response.is_tuple:
            return self._take(
                by_id.get(response.result.buffer_id) or inline_result(response.result), out
            )
        if out is not None:
            raise ValueError("`out` takes one result, not a tuple")
        return tuple(
            self._take(by_id.get(x.buffer_id) or inline_result(x), None) for x in response.results
        )

    def _take(self, result: Buffer | Array, out: Array | None) -> Any:
        if out is None and not result.shape:
            return np.asarray(result)[()]
        if self._stays:
            return result
        if out is None:
            out = np.empty(result.shape, result.dtype)
        else:
            check_output(out, result.dtype, result.shape)
            self._context.commit()  # It may be an operand too.
        if isinstance(result, Buffer):
            transfers.copy(Resident.whole(result), out, self._daemon, self._context)
        else:
            self._context.write(lambda: np.copyto(out, result))
        return out


def inline_result(result: pb.Operand) -> Array:
    shape = () if result.zero_dim else tuple(result.shape) or (-1,)
    return np.frombuffer(result.raw, dtype_of(result.dtype)).reshape(shape).copy()
