"""Expressions. docs/expressions.md has the language."""

import contextlib
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import grpc
import numpy as np

from gpuferry._arrays import Dtype, Shape, dtype_number, dtype_of, wire_dtype
from gpuferry._buffers import Operand, Resident
from gpuferry._codec import encode
from gpuferry._daemon import Daemon
from gpuferry._operation import Operation
from gpuferry._work import Work, as_destination, as_operand, pieces
from gpuferry.errors import InvalidArgumentError, failure
from gpuferry.v1 import gpuferry_pb2 as pb

Scalar = bool | int | float | np.generic  # Only NumPy's have a dtype; the others adapt.

_types: dict[Any, tuple[Dtype, bool]] = {}  # which spares most calls a round trip
_FIRST_CASTS = ("float16", "bfloat16", "float32", "float64", "int32", "int64", "uint8", "bool")


def common_shape(arrays: Mapping[str, Operand]) -> Shape:
    names = [name for name, array in arrays.items() if array.shape]
    for name in names[1:]:
        if arrays[name].shape != arrays[names[0]].shape:
            raise ValueError(
                f"shapes differ: {names[0]} is {arrays[names[0]].shape} but {name} is "
                f"{arrays[name].shape}; only scalars and 0-d arrays are broadcast"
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
        out_dtype: Dtype | None,
    ) -> "Formula":
        dtypes = {name: dtype_number(array.dtype) for name, array in arrays.items()}

        def checked(text: str, scalars: Mapping[str, Scalar]) -> "Formula":
            expression = pb.Expression(
                text=text, scalars={name: _encode(value) for name, value in scalars.items()}
            )
            if out_dtype is not None:
                expression.output_dtype = dtype_number(out_dtype)
            kinds = ((name, _what_types(value, text)) for name, value in scalars.items())
            key = daemon.revision, text, expression.output_dtype, *dtypes.items(), *kinds
            found = _types.get(key)
            # Whether `out` can take the result may depend on the value of a scalar.
            if not found or (daemon.revision and out_dtype is not None and found[0] != out_dtype):
                request = pb.CheckExpressionRequest(expression=expression, arrays=dtypes)
                reply = daemon.connections.unary(operation, "CheckExpression", request)
                if len(_types) >= 1024:
                    _types.clear()
                found = _types[key] = dtype_of(reply.dtype), bool(reply.reduction)
            return cls(expression, arrays, common_shape(arrays), *found)

        if daemon.revision >= 1:
            return checked(text, scalars)
        try:
            weak = checked(text, scalars)  # which finds mistakes at their own columns
            if not any(isinstance(value, np.generic) for value in scalars.values()):
                return weak
            if out_dtype is not None and weak.dtype == out_dtype:
                with contextlib.suppress(InvalidArgumentError):
                    typed = checked(*_with_casts(text, arrays, scalars))
                    return typed if typed.dtype == out_dtype else weak
                return weak
            return checked(*_with_casts(text, arrays, scalars))
        except InvalidArgumentError as error:
            why = f"{error} (if that is valid, the daemon at {daemon.name} is too old for it)"
            raise failure(error.code, why) from None


def _encode(scalar: Scalar) -> pb.Scalar:
    message, value = pb.Scalar(), scalar
    if isinstance(scalar, np.generic):
        message.dtype, value = dtype_number(wire_dtype(scalar.dtype)), scalar.item()
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        message.big_int_value = str(value)
    else:
        setattr(message, f"{type(value).__name__}_value", value)
    return message


def _what_types(scalar: Scalar, text: str) -> Any:
    """As much of a scalar as can decide the result's dtype: 10 ** k is a float if k < 0."""
    if isinstance(scalar, int) and (abs(scalar) >= 2**31 or re.search(r"\*\*|pow|<<", text)):
        return type(scalar), scalar
    if isinstance(scalar, np.integer):
        return type(scalar), scalar < 0, int(scalar).bit_length()
    return type(scalar)


def _with_casts(
    text: str, arrays: Mapping[str, Operand], scalars: Mapping[str, Scalar]
) -> tuple[str, dict[str, Scalar]]:
    """For a daemon of revision 0, which ignores the dtypes of scalars and has only some casts."""
    plain: dict[str, Scalar] = {}
    for i, (name, value) in enumerate(scalars.items()):
        if isinstance(value, np.generic):
            numbers = [x.dtype for x in arrays.values() if x.dtype != bool]
            if value.dtype.name in _FIRST_CASTS:
                text, name = f"{name} = {value.dtype.name}(_cast{i}); {text}", f"_cast{i}"
            elif not (numbers and all(np.can_cast(value.dtype, other) for other in numbers)):
                raise failure(grpc.StatusCode.INVALID_ARGUMENT, f"{name} is {value.dtype}")
        plain[name] = value
    return text, plain


class Evaluation(Work):
    def __init__(
        self, daemon: Daemon, operation: Operation, formula: Formula, out: Operand | None
    ) -> None:
        super().__init__(daemon, operation, list(formula.arrays.values()), out)
        self._formula = formula
        self._common: dict[str, Any] = {
            "expression": formula.expression,
            "expected": {
                "dtype": dtype_number(formula.dtype),
                "reduces": formula.reduces,
                "unsigned_partials": True,
            },
        }
        self._partials: dict[int, tuple[int, int, Scalar]] = {}  # by first element

    def call(self, inputs: Sequence[Operand], out: Operand | None, first: int) -> None:
        request = pb.EvaluateRequest(**self._common, **as_destination(out))
        for name, operand in zip(self._formula.arrays, inputs, strict=True):
            request.arrays[name].CopyFrom(pb.Operand(**as_operand(operand)))
        if not inputs and isinstance(out, Resident):
            request.output_view.spec.ClearField("shape")
        response = self.unary("Evaluate", request)
        self.deliver(response.result.raw, out)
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
        if dtype == np.uint64:
            values = values.view(dtype)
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
