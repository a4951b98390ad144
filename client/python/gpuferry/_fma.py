"""Fused multiply-add."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from gpuferry._arrays import dtype_number
from gpuferry._buffers import Operand, Resident
from gpuferry._codec import encode
from gpuferry._work import Work, as_destination, as_operand, pieces
from gpuferry.v1 import gpuferry_pb2 as pb

_Request = pb.StreamFusedMultiplyAddRequest
_FIELDS = (_Request.A_FIELD_NUMBER, _Request.B_FIELD_NUMBER, _Request.C_FIELD_NUMBER)


class Fma(Work):
    def call(self, inputs: Sequence[Operand], out: Operand | None, first: int) -> None:
        a, b, c = map(as_operand, inputs)
        request = pb.FusedMultiplyAddRequest(a=a, b=b, c=c, **as_destination(out))
        self.deliver(self.unary("FusedMultiplyAdd", request).result.raw, out)

    def stream(self, first: int, count: int) -> None:
        header: dict[str, Any] = {
            "dtype": dtype_number(self.inputs[0].dtype),
            "element_count": count,
        }
        for name, array in zip(["a", "b", "c", "output"], self.arrays, strict=True):
            if isinstance(array, Resident):
                header[name] = array.position(first)
        sent = {
            field: x
            for field, x in zip(_FIELDS, self.inputs, strict=True)
            if isinstance(x, np.ndarray)
        }

        def requests() -> Iterator[bytes]:
            head = _Request(header=header).SerializeToString()
            for start, length in pieces(first, count, list(sent.values())):
                yield encode(head, {field: [x] for field, x in sent.items()}, start, length)
                head = b""

        self.exchange("StreamFusedMultiplyAdd", requests, first, count)
