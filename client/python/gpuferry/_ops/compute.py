"""The one path of Evaluate and FMA, which differ only in how their requests are spelled."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuferry._memory.arrays import Dtype, Shape, dtype_number, wire_dtype
from gpuferry._memory.buffers import Operand, Resident
from gpuferry._ops.bound_expression import BoundExpression, Checked, Scalar
from gpuferry._ops.gathering import check_size
from gpuferry._ops.work import Work
from gpuferry._routing.daemon_connection import DaemonConnection
from gpuferry._transport.call_context import CallContext
from gpuferry._transport.carrier import Headers
from gpuferry.errors import DtypeError
from gpuferry.v1 import gpuferry_pb2 as pb


class Computation(Work):
    method = "Evaluate"

    def __init__(
        self, bound: BoundExpression, stays: bool, daemon: DaemonConnection, context: CallContext
    ) -> None:
        """If the result `stays`, it is a new Buffer."""
        self._stays = stays
        bound = bound.with_lone_values_read(daemon, context)
        super().__init__(bound.arrays.values(), daemon, context)
        self._bound = bound
        self._partials: dict[int, tuple[int, int, Scalar]] = {}  # by first element

    def result(self, out: Operand | None) -> Any:
        """A reduction's value; or else `out`, or a new array."""
        bound = self._bound
        self._checked = self._check(None if out is None else wire_dtype(out.dtype))
        dtype = self._checked.dtype
        if self._checked.reduces:
            if out is not None:
                raise ValueError("a reduction returns its value, and takes no `out`")
            self.run(None)
            return self._total()
        if self._stays:  # Pending, so that nobody reads half of it.
            pending = self.daemon.stub.info.revision >= 1
            self.run(new := self.create_output(bound.shape, dtype, "device", pending))
            return new.buffer
        if out is None:
            out = np.empty(bound.shape, dtype)
        check_output(out, dtype, bound.shape)
        self.run(out)
        return out

    def send(
        self, inputs: Sequence[Operand], out: Operand | None, first: int, headers: Headers = ()
    ) -> None:
        if isinstance(out, Resident):
            request = self._request(inputs, output_view=out.view())
        else:
            request = self._request(inputs, result_form=pb.RESULT_FORM_RAW)
        response = self.daemon.keeper.carry(self.context, self.method, request, headers)
        if out is None:
            self._keep(first, response.partial)
        elif isinstance(out, np.ndarray):
            check_size(len(raw := response.result.raw) == out.nbytes)
            flat = np.frombuffer(raw, self._checked.dtype).reshape(out.shape)
            self.write(functools.partial(np.copyto, out, flat, "equiv"))

    def stream(self, first: int, count: int) -> None:
        header, sent = self._checked.spell(pb.StreamEvaluateHeader()), []
        for name, array in zip(self._bound.arrays, self.inputs, strict=True):
            if isinstance(array, Resident):
                header.resident[name].CopyFrom(pb.Operand(view=array.part(first, count).view()))
            else:
                header.streamed.add(name=name, dtype=dtype_number(array.dtype))
                sent.append(array)
        if isinstance(self.out, Resident):
            header.output.CopyFrom(pb.BufferView(**self.out.part(first, count).view()))
        head = pb.StreamEvaluateRequest(header=header)
        for end in self.exchange(
            "StreamEvaluate", head, {head.DATA_FIELD_NUMBER: sent}, first, count
        ):
            self._keep(first, end.partial)

    def _check(self, out_dtype: Dtype | None) -> Checked:
        return self._bound.check(out_dtype, self.daemon, self.context)

    def _request(self, inputs: Sequence[Operand], **result: Any) -> Any:
        request = self._checked.spell(pb.EvaluateRequest(**result))
        for name, operand in zip(self._bound.arrays, inputs, strict=True):
            spell_operand(operand, request.arrays[name])
        return request

    def _keep(self, first: int, partial: pb.Partial) -> None:
        if which := partial.value.WhichOneof("value"):
            value = getattr(partial.value, which)
            self._partials[first] = partial.reduction, partial.element_count, value

    def _total(self) -> Any:
        """Combines a reduction's parts in the order of their elements, whichever came first."""
        parts = [part for _, part in sorted(self._partials.items())]
        check_size(bool(parts) and sum(count for _, count, _ in parts) == self.count)
        reduction, dtype = parts[0][0], self._checked.dtype
        values = np.array([value for _, _, value in parts])
        if dtype == np.uint64:
            values = values.view(dtype)
        with np.errstate(all="ignore"):
            if reduction in (pb.REDUCTION_MIN, pb.REDUCTION_MAX):
                value = values.min() if reduction == pb.REDUCTION_MIN else values.max()
            else:
                value = values.cumsum()[-1]
            if reduction == pb.REDUCTION_MEAN:
                value = value / self.count if self.count else math.nan
            bfloat16 = dtype_number(dtype) == pb.DTYPE_BFLOAT16
            return np.array(value).astype("f4" if bfloat16 else dtype).astype(dtype)[()]


class Fma(Computation):
    """On a, b and c of one shape and dtype, for which the daemon has a precompiled kernel."""

    method = "FusedMultiplyAdd"

    def result(self, out: Operand | None) -> Any:
        if not (self._stays and self.takes_one_call and self.daemon.stub.info.revision >= 1):
            return super().result(out)
        self._begin()
        request = self._request(self.inputs, result_form=pb.RESULT_FORM_NEW_BUFFER)
        return self.daemon.compute_buffers(self.context, self.method, request)[1][0]

    def stream(self, first: int, count: int) -> None:
        header: dict[str, Any] = dict(dtype=dtype_number(self._checked.dtype), element_count=count)
        fields, sent = pb.StreamFusedMultiplyAddRequest.DESCRIPTOR.fields_by_name, {}
        for name, array in zip(["a", "b", "c", "output"], self.arrays, strict=True):
            if isinstance(array, Resident):
                header[name] = array.part(first, count).position()
            elif name in fields:
                sent[fields[name].number] = [array]
        head = pb.StreamFusedMultiplyAddRequest(header=header)
        self.exchange("StreamFusedMultiplyAdd", head, sent, first, count)

    def _check(self, out_dtype: Dtype | None) -> Checked:
        return Checked(self._bound, None, wire_dtype(self.inputs[0].dtype), reduces=False)

    def _request(self, inputs: Sequence[Operand], **result: Any) -> Any:
        request = pb.FusedMultiplyAddRequest(**result)
        for operand, message in zip(inputs, (request.a, request.b, request.c), strict=True):
            spell_operand(operand, message)
        return request


def check_output(out: Operand, dtype: Dtype, shape: Shape) -> None:
    if wire_dtype(out.dtype) != dtype:
        raise DtypeError(f"the result is {dtype} but out is {out.dtype}")
    if out.shape != shape:
        raise ValueError(f"shapes differ: the result is {shape} but out is {out.shape}")


def spell_operand(operand: Operand, message: pb.Operand) -> None:
    if isinstance(operand, Resident):
        view = message.view
        view.buffer_id, view.offset_bytes = operand.buffer.id, operand.offset
        view.spec.dtype, view.spec.shape[:] = dtype_number(operand.dtype), operand.shape
    else:
        dtype = wire_dtype(operand.dtype)
        message.dtype, message.raw = (
            dtype_number(dtype),
            operand.astype(dtype, copy=False).tobytes(),
        )
        message.shape[:], message.zero_dim = operand.shape, not operand.shape
