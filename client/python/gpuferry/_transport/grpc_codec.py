"""Protobuf messages with large `bytes` fields, without the copies that protobuf would make."""

import ctypes
from typing import Any

import numpy as np

from gpuferry._memory.arrays import gather, wire_dtype
from gpuferry._transport.carrier import Piece

_new_bytes = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_ssize_t)(
    ("PyBytes_FromStringAndSize", ctypes.pythonapi)
)
_contents = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object)(
    ("PyBytes_AsString", ctypes.pythonapi)
)
_Window = ctypes.c_char * (4 << 20)  # No message is longer.


def _prefix(field: int, length: int) -> bytes:
    prefix = bytearray([field << 3 | 2])
    while length >= 0x80:
        prefix.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*prefix, length])


def encode(piece: Piece) -> bytes:
    head, (_, fields, first, count) = piece.head.SerializeToString(), piece
    sizes = [count * sum(array.itemsize for array in arrays) for arrays in fields.values()]
    prefixes = list(map(_prefix, fields, sizes))
    total = len(head) + sum(sizes) + sum(map(len, prefixes))
    # grpcio takes only bytes, and every way of making them in Python copies under the GIL, which
    # would leave the stripes one core between them. CPython lets new bytes be filled in place.
    message: bytes = _new_bytes(None, total)
    rest = np.frombuffer(_Window.from_address(_contents(message)), np.uint8, total)
    for prefix, arrays in zip([head, *prefixes], [(), *fields.values()], strict=True):
        rest[: len(prefix)] = np.frombuffer(prefix, np.uint8)
        rest = rest[len(prefix) :]
        for array in arrays:
            size = count * array.itemsize
            gather(array, first, rest[:size].view(wire_dtype(array.dtype)))
            rest = rest[size:]
    return message


def decode(wire: bytes, response_type: Any) -> tuple[Any, bytes | memoryview]:
    """A response, and apart from it the value of its field `data`."""
    data = memoryview(b"")
    if wire[0] == getattr(response_type, "DATA_FIELD_NUMBER", 0) << 3 | 2:
        length = 0
        for end in range(2, 7):
            length |= (wire[end - 1] & 0x7F) << 7 * (end - 2)
            if wire[end - 1] < 0x80:
                break
        data, wire = memoryview(wire)[end : end + length], wire[end + length :]
    response = response_type.FromString(wire)
    return response, getattr(response, "data", b"") or data
