"""Expressions. docs/expressions.md has the language."""

import contextlib
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from gpuferry._memory.arrays import Dtype, Shape, dtype_number, dtype_of, wire_dtype
from gpuferry._memory.buffers import Operand
from gpuferry._ops.transfers import copy
from gpuferry._routing.daemon_connection import DaemonConnection
from gpuferry._transport.call_context import CallContext
from gpuferry.errors import Code, InvalidArgumentError, failure
from gpuferry.v1 import gpuferry_pb2 as pb

Scalar = bool | int | float | complex | np.generic  # Only NumPy's have a dtype; the others adapt.

_types: dict[Any, tuple[Dtype, bool]] = {}  # which spares most calls a round trip
_FIRST_CASTS = ("float16", "bfloat16", "float32", "float64", "int32", "int64", "uint8", "bool")


class Checked(NamedTuple):
    bound: "BoundExpression"
    out_dtype: Dtype | None
    dtype: Dtype  # of the result
    reduces: bool

    def spell(self, request: Any) -> Any:
        """Fills in a request, so that the daemon refuses to give any other result."""
        self.bound.spell(request.expression, self.out_dtype)
        expected = request.expected
        expected.reduces, expected.unsigned_partials = self.reduces, True
        expected.dtype = dtype_number(self.dtype)
        return request


class BoundExpression:
    """An expression and its operands."""

    def __init__(
        self, text: str, arrays: dict[str, Operand], scalars: Mapping[str, Scalar]
    ) -> None:
        self.text, self.arrays, self.scalars = text, arrays, scalars
        self.shape: Shape = ()
        self.mismatch, first = "", ""
        for name, array in arrays.items():
            if not self.shape:
                self.shape, first = array.shape, name
            elif array.shape not in ((), self.shape) and not self.mismatch:
                self.mismatch = (
                    f"shapes differ: {first} is {self.shape} but {name} is {array.shape}"
                )

    @property
    def host_bytes(self) -> int:
        return sum([x.nbytes for x in self.arrays.values() if isinstance(x, np.ndarray)])

    def with_lone_values_read(
        self, daemon: DaemonConnection, context: CallContext
    ) -> "BoundExpression":
        """Beside arrays that have a shape, 0-d ones become scalars."""
        lone: dict[str, Any] = {}
        for name, array in self.arrays.items():
            if array.shape != self.shape and array.dtype.kind != "c":
                copy(array, value := np.empty((), wire_dtype(array.dtype)), daemon, context)
                lone[name] = value[()]
        if not lone:
            return self
        arrays = {name: array for name, array in self.arrays.items() if name not in lone}
        return BoundExpression(self.text, arrays, {**self.scalars, **lone})

    def spell(self, expression: pb.Expression, out_dtype: Dtype | None) -> None:
        expression.text = self.text
        for name, value in self.scalars.items():
            _spell(value, expression.scalars[name])
        if out_dtype is not None:
            expression.output_dtype = dtype_number(out_dtype)

    def check(
        self, out_dtype: Dtype | None, daemon: DaemonConnection, context: CallContext
    ) -> Checked:
        if daemon.stub.info.revision >= 1:
            return self._ask(out_dtype, daemon, context)
        try:
            weak = self._ask(None, daemon, context)  # which finds mistakes at their own columns
            if out_dtype is None or weak.dtype != out_dtype:
                return self._with_casts()._ask(None, daemon, context)
            with contextlib.suppress(InvalidArgumentError):
                if (typed := self._with_casts()._ask(None, daemon, context)).dtype == out_dtype:
                    return typed
            return weak
        except InvalidArgumentError as error:
            why = f"{error} (if that is valid, the daemon at {daemon.name} is too old for it)"
            raise failure(error.code, why) from None

    def _ask(
        self, out_dtype: Dtype | None, daemon: DaemonConnection, context: CallContext
    ) -> Checked:
        dtypes = {name: dtype_number(array.dtype) for name, array in self.arrays.items()}
        kinds = ((name, _what_types(value, self.text)) for name, value in self.scalars.items())
        key = daemon.stub.info.revision, self.text, out_dtype, *dtypes.items(), *kinds
        found = _types.get(key)
        # Whether `out` can take the result may depend on the value of a scalar.
        if not found or (out_dtype is not None and found[0] != out_dtype):
            request = pb.CheckExpressionRequest(arrays=dtypes)
            self.spell(request.expression, out_dtype)
            reply = daemon.stub.unary(context, "CheckExpression", request)
            if len(_types) >= 1024:
                _types.clear()
            found = _types[key] = dtype_of(reply.dtype), bool(reply.reduction)
        return Checked(self, out_dtype, *found)

    def _with_casts(self) -> "BoundExpression":
        """For a daemon of revision 0, which ignores scalars' dtypes and has only some casts."""
        text, plain = self.text, {}
        numbers = [x.dtype for x in self.arrays.values() if x.dtype != bool]
        for i, (name, value) in enumerate(self.scalars.items()):
            if isinstance(value, np.generic):
                if value.dtype.name in _FIRST_CASTS:
                    text, name = f"{name} = {value.dtype.name}(_cast{i}); {text}", f"_cast{i}"
                elif not (numbers and all(np.can_cast(value.dtype, other) for other in numbers)):
                    raise failure(Code.INVALID_ARGUMENT, f"{name} is {value.dtype}")
            plain[name] = value
        return BoundExpression(text, self.arrays, plain)


def _spell(value: Scalar, message: pb.Scalar) -> None:
    if isinstance(value, np.generic):
        message.dtype, value = dtype_number(wire_dtype(value.dtype)), value.item()
    if isinstance(value, complex):
        message.complex_value.real, message.complex_value.imag = value.real, value.imag
    elif isinstance(value, int) and not -(2**63) <= value < 2**63:
        message.big_int_value = str(value)
    else:
        setattr(message, f"{type(value).__name__}_value", value)


def _what_types(scalar: Scalar, text: str) -> Any:
    """As much of a scalar as can decide the result's dtype: 10 ** k is a float if k < 0."""
    if isinstance(scalar, int) and (abs(scalar) >= 2**31 or re.search(r"\*\*|pow|<<", text)):
        return type(scalar), scalar
    if isinstance(scalar, np.integer) and scalar.dtype.kind != "m":  # timedelta64 is refused later
        return type(scalar), scalar < 0, int(scalar).bit_length()
    return type(scalar)
