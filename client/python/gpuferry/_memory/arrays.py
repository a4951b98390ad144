"""Arrays in this process: their dtypes, and copies to and from any layout."""

import importlib
import math
import mmap
import operator
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from gpuferry.errors import DtypeError
from gpuferry.v1 import gpuferry_pb2 as pb

Array = npt.NDArray[Any]
Dtype = np.dtype[Any]
Shape = tuple[int, ...]

_NUMBERS: dict[str, Any] = {
    name.removeprefix("DTYPE_").lower(): number for name, number in pb.Dtype.items() if number
}
_KNOWN = {np.dtype(name): number for name, number in _NUMBERS.items() if name != "bfloat16"}
_DTYPES = {number: dtype for dtype, number in _KNOWN.items()}


def wire_dtype(dtype: npt.DTypeLike) -> Dtype:
    """The little-endian form of a supported dtype."""
    dtype = np.dtype(dtype)
    if dtype in _KNOWN:
        return dtype
    if dtype.name not in _NUMBERS:
        raise DtypeError(f"dtype {dtype} is not supported; use one of {', '.join(_NUMBERS)}")
    return dtype.newbyteorder("<")


def dtype_number(dtype: Dtype) -> Any:
    return _KNOWN.get(dtype) or _NUMBERS[dtype.name]


def dtype_of(number: int) -> Dtype:
    if number != pb.DTYPE_BFLOAT16:
        return _DTYPES[number]
    try:
        importlib.import_module("ml_dtypes")  # It teaches NumPy the name.
    except ImportError:
        raise DtypeError("NumPy needs the package ml_dtypes to hold bfloat16") from None
    return np.dtype("bfloat16")


def as_shape(shape: int | Sequence[int]) -> Shape:
    extents = tuple(map(operator.index, shape if np.iterable(shape) else [shape]))
    if any(not 0 <= extent < 2**63 for extent in extents):
        raise ValueError(f"the shape {extents} has a negative or oversized extent")
    return extents


def is_array(obj: object) -> bool:
    """Whether `obj` brings a dtype of its own, as lists and Python numbers do not."""
    if (
        hasattr(obj, "__array__")
        or hasattr(obj, "__array_interface__")
        or hasattr(obj, "__dlpack__")
    ):
        return not isinstance(obj, type)
    try:
        memoryview(obj).release()  # type: ignore[arg-type]
    except TypeError:
        return False
    return True


def view_of(obj: Any) -> Array:
    """An ndarray over an object for which is_array holds."""
    # Naming np.ma would import it, which is slow and can swallow a Ctrl-C.
    if isinstance(obj, getattr(sys.modules.get("numpy.ma"), "MaskedArray", ())):
        raise TypeError("a masked array would lose its mask; pass its filled() values")
    if hasattr(obj, "__array__") or hasattr(obj, "__array_interface__"):
        return np.asarray(obj)
    return np.from_dlpack(obj) if hasattr(obj, "__dlpack__") else np.asarray(memoryview(obj))


def as_array(obj: Any, name: str, plain_dtype: Dtype | None = None) -> Array:
    """Takes lists and Python numbers too, which become `plain_dtype`."""
    if is_array(obj):
        array = view_of(obj)
    elif isinstance(obj, list | tuple | range | int | float | complex):
        array = np.asarray(obj, plain_dtype if isinstance(obj, int) else None)
        if plain_dtype is not None and array.dtype.kind in "biuf":
            array = array.astype(plain_dtype)
    else:
        raise TypeError(f"{name} must be an array, not {type(obj).__name__}")
    wire_dtype(array.dtype)
    return array


def address_of(array: Array) -> int:
    return int(array.__array_interface__["data"][0])


def bytes_in_place(array: Array) -> memoryview | None:
    """Its memory, if that is laid out as on the wire."""
    if array.flags.c_contiguous and array.dtype.isnative:
        return array.reshape(-1).view(np.uint8).data
    return None


def page_aligned(shape: Shape, dtype: Dtype) -> Array:
    """Zeros in ordinary memory."""
    size = math.prod(shape) * dtype.itemsize
    pages = np.zeros(size + mmap.PAGESIZE, np.uint8)
    return np.ndarray(shape, dtype, pages, -address_of(pages) % mmap.PAGESIZE)


def _blocks(array: Array, first: int, count: int) -> Iterator[Array]:
    """Views that together hold `count` elements from number `first`, in C order."""
    if array.ndim <= 1 or array.flags.c_contiguous:
        yield array.reshape(-1)[first : first + count]
        return
    row_size = array.size // len(array)
    while count > 0:
        row, column = divmod(first, row_size)
        if column == 0 and count >= row_size:
            done = count - count % row_size
            yield array[row : row + count // row_size]
        else:
            done = min(count, row_size - column)
            yield from _blocks(array[row], column, done)
        first, count = first + done, count - done


def gather(array: Array, first: int, flat: Array) -> None:
    """Fills `flat` from element number `first` on. Like scatter, it lets other threads run."""
    for block in _blocks(array, first, len(flat)):
        np.copyto(flat[: block.size].reshape(block.shape), block, "equiv")
        flat = flat[block.size :]


def scatter(flat: Array, array: Array, first: int) -> None:
    for block in _blocks(array, first, len(flat)):
        np.copyto(block, flat[: block.size].reshape(block.shape), "equiv")
        flat = flat[block.size :]
