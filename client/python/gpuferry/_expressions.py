"""Expressions. docs/expressions.md has the language."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import grpc
import numpy as np

from gpuferry._arrays import Dtype, Shape, dtype_number, dtype_of
from gpuferry._buffers import Operand, Resident
from gpuferry._codec import encode
from gpuferry._daemon import Daemon
from gpuferry._operation import Operation
from gpuferry._work import Work, as_destination, as_operand, deliver, pieces
from gpuferry.errors import failure
from gpuferry.v1 import gpuferry_pb2 as pb

Scalar = bool | int | float

_types: dict[Any, tuple[Dtype, bool]] = {}  # which spares most calls a round trip


def common_shape(arrays: Mapping[str, Operand]) -> Shape:
    names = list(arrays)
    for name in names[1:]:
        if arrays[name].shape != arrays[names[0]].shape:
            raise ValueError(
                f"shapes differ: {names[0]} is {arrays[names[0]].shape} but {name} is "
                f"{arrays[name].shape}; operands are not broadcast"
            )
    return arrays[names[0]].shape if names else ()


@dataclass(frozen=True)
class Formula:
    """A checked expression and its operands."""

    expression: pb.Expression
    arrays: dict[str, Operand]
    shape: Shape
    dtype: Dtype
    reduces: bool

    @classmethod
    def check(
        cls,
        daemon: Daemon,
        operation: Operation,
        text: str,
        arrays: dict[str, Operand],
        scalars: dict[str, Scalar],
    ) -> "Formula":
        shape = common_shape(arrays)
        expression = pb.Expression(text=text)
        for name, value in scalars.items():
            if isinstance(value, int) and not -(2**63) <= value < 2**63:
                raise ValueError(f"{name} does not fit int64")
            setattr(expression.scalars[name], f"{type(value).__name__}_value", value)
        dtypes = {name: dtype_number(array.dtype) for name, array in arrays.items()}
        key = text, *dtypes.items(), *((name, type(value)) for name, value in scalars.items())
        if not (found := _types.get(key)):
            request = pb.CheckExpressionRequest(expression=expression, arrays=dtypes)
            reply = daemon.connections.unary(operation, "CheckExpression", request)
            if len(_types) >= 1024:
                _types.clear()
            found = _types[key] = dtype_of(reply.dtype), bool(reply.reduction)
        return cls(expression, arrays, shape, *found)


class Evaluation(Work):
    def __init__(
        self, daemon: Daemon, operation: Operation, formula: Formula, out: Operand | None
    ) -> None:
        super().__init__(daemon, operation, list(formula.arrays.values()), out)
        self._formula = formula
        self._common: dict[str, Any] = {
            "expression": formula.expression,
            "expected": {"dtype": dtype_number(formula.dtype), "reduces": formula.reduces},
        }
        self._partials: dict[int, tuple[int, int, Scalar]] = {}  # by first element

    def call(self, inputs: Sequence[Operand], out: Operand | None, first: int) -> None:
        request = pb.EvaluateRequest(**self._common, **as_destination(out))
        for name, operand in zip(self._formula.arrays, inputs, strict=True):
            request.arrays[name].CopyFrom(pb.Operand(**as_operand(operand)))
        if not inputs and isinstance(out, Resident):
            request.output_view.spec.ClearField("shape")
        response = self.unary("Evaluate", request)
        deliver(response.result.raw, out)
        self._keep(first, response)

    def stream(self, first: int, count: int) -> None:
        header, sent = pb.StreamEvaluateHeader(**self._common), []
        for name, array in zip(self._formula.arrays, self.inputs, strict=True):
            if isinstance(array, Resident):
                header.resident[name].view.CopyFrom(pb.BufferView(**array.view(first, count)))
            else:
                header.streamed.add(name=name, dtype=dtype_number(array.dtype))
                sent.append(array)
        if isinstance(self.out, Resident):
            header.output.CopyFrom(pb.BufferView(**self.out.view(first, count)))

        def requests() -> Iterator[bytes]:
            for start, length in pieces(first, count, sent):
                more = start + length < first + count
                head = pb.StreamEvaluateRequest(
                    header=header if start == first else None, more=more
                )
                yield encode(
                    head.SerializeToString(), {head.DATA_FIELD_NUMBER: sent}, start, length
                )

        for response in self.exchange("StreamEvaluate", requests, first, count):
            self._keep(first, response)

    def total(self) -> Any:
        """Combines a reduction's parts in the order of their elements, whichever came first."""
        parts = [part for _, part in sorted(self._partials.items())]
        if not parts or sum(count for _, count, _ in parts) != self.count:
            raise failure(grpc.StatusCode.DATA_LOSS, "the daemon left out part of a reduction")
        reduction, dtype = parts[0][0], self._formula.dtype
        values = np.array([value for _, _, value in parts])
        with np.errstate(all="ignore"):
            if reduction in (pb.REDUCTION_MIN, pb.REDUCTION_MAX):
                value = values.min() if reduction == pb.REDUCTION_MIN else values.max()
            else:
                value = values.cumsum()[-1]
            if reduction == pb.REDUCTION_MEAN:
                value = value / self.count if self.count else math.nan
            return (
                np.array(value)
                .astype("f4" if dtype.name == "bfloat16" else dtype)
                .astype(dtype)[()]
            )

    def _keep(self, first: int, response: Any) -> None:
        if response.HasField("partial"):
            partial = response.partial
            value = getattr(partial.value, partial.value.WhichOneof("value"))
            self._partials[first] = partial.reduction, partial.element_count, value
