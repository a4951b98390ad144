"""Checks what the user passes, and turns it into operands."""

import os
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from gpuferry._memory.arrays import Array, Dtype, as_array, is_array, view_of, wire_dtype
from gpuferry._memory.buffers import Operand, Resident
from gpuferry._ops.bound_expression import BoundExpression, Scalar
from gpuferry.device_array import DeviceArray
from gpuferry.errors import DtypeError

_FMA_DTYPES = np.dtype("f4"), np.dtype("f8")


def check_choice(what: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"unknown {what} {value!r}; use one of {', '.join(choices)}")
    return value


def enum_numbers(what: str, enum: Any, names: Iterable[str]) -> list[Any]:
    """For names as the CLI has them, such as "to-device" for DIRECTION_TO_DEVICE."""
    known = {name[len(what) + 1 :].lower().replace("_", "-"): n for name, n in enum.items() if n}
    names = [names] if isinstance(names, str) else names
    return [known[check_choice(what, name, known)] for name in names]


def unwrapped(obj: Any) -> Any:
    """The DeviceArray for an array of gpuferry.numpy, which is thus never downloaded."""
    return obj._as_device_array() if hasattr(type(obj), "_as_device_array") else obj


def operand(obj: Any, name: str, plain_dtype: Dtype | None = None) -> Operand:
    if type(obj) is np.ndarray:
        wire_dtype(obj.dtype)
        return obj
    obj = unwrapped(obj)
    return obj._live() if isinstance(obj, DeviceArray) else as_array(obj, name, plain_dtype)


def bind_fma(*objects: Any) -> BoundExpression:
    """Those that are broadcast may have any dtype, and promote as in an expression."""
    named = dict(zip("abc", objects, strict=True))
    a, b, c = objects
    plain = type(a) is type(b) is type(c) is np.ndarray and a.dtype in _FMA_DTYPES
    if plain and a.dtype == b.dtype == c.dtype and a.shape == b.shape == c.shape:
        return BoundExpression("fma(a, b, c)", named, {})
    typed = {name: operand(obj, name) for name, obj in named.items() if is_array(obj)}
    deciding = [x for x in typed.values() if x.shape]
    if not (deciding or any(isinstance(obj, list | tuple | range) for obj in objects)):
        deciding = list(typed.values())
    dtype = wire_dtype(deciding[0].dtype if deciding else np.float64)
    if dtype not in _FMA_DTYPES:
        raise DtypeError(f"fused multiply-add takes float32 or float64, not {dtype}")
    arrays = {
        name: typed[name] if name in typed else operand(obj, name, dtype)
        for name, obj in named.items()
    }
    bound = BoundExpression("fma(a, b, c)", arrays, {})
    if bound.mismatch:
        raise ValueError(f"{bound.mismatch}; only scalars and 0-d arrays are broadcast")
    for name, array in arrays.items():
        if array.shape == bound.shape and wire_dtype(array.dtype) != dtype:
            raise DtypeError(
                f"dtypes differ: {name} is {array.dtype} but {dtype} is expected; "
                "convert them to one dtype"
            )
    return bound


def _with_normal_names(text: str) -> str:
    """Spells each name as Python does a keyword, where the micro sign becomes the letter mu."""
    if text.isascii():
        return text
    return re.sub(
        r"[\w\x80-\U0010ffff]+",
        lambda word: unicodedata.normalize("NFKC", word[0]) if word[0].isidentifier() else word[0],
        text,
    )


def bind(text: Any, *groups: Mapping[str, Any]) -> BoundExpression:
    if not isinstance(text, str):
        raise TypeError(f"the expression must be a str, not {type(text).__name__}")
    arrays: dict[str, Operand] = {}
    scalars: dict[str, Scalar] = {}
    for group in groups:
        if not isinstance(group, Mapping):
            raise TypeError(f"operands come in a dict by name, not in a {type(group).__name__}")
        for name, obj in group.items():
            if not isinstance(name, str):
                raise TypeError(f"an operand's name must be a str, not {name!r}")
            name = _with_normal_names(name)
            if name in arrays or name in scalars:
                raise ValueError(f"{name} is given twice")
            if isinstance(obj, np.generic) or type(obj) in (bool, int, float, complex):
                scalars[name] = obj
            elif isinstance(obj, int | float | complex):  # In NumPy, a subclass does not adapt.
                scalars[name] = np.asarray(obj).flat[0]
            else:
                arrays[name] = operand(obj, name)
    return BoundExpression(_with_normal_names(text), arrays, scalars)


def _ndarray(obj: Any, name: str, written: bool) -> Array:
    if not isinstance(obj, np.ndarray):
        raise TypeError(f"{name} must be an ndarray, not {type(obj).__name__}")
    if written and not obj.flags.writeable:
        raise ValueError(f"{name} is read-only")
    return view_of(obj)


def writable(obj: Any) -> Operand:
    return obj._live() if isinstance(obj, DeviceArray) else _ndarray(obj, "out", written=True)


def device_array(obj: Any) -> DeviceArray:
    if not isinstance(obj, DeviceArray):
        raise TypeError(f"the first argument must be a DeviceArray, not {type(obj).__name__}")
    return obj


def copy_pair(device: Any, obj: Any, contiguous: bool, written: bool) -> tuple[Resident, Array]:
    device = device_array(device)
    array = _ndarray(obj, "the host array", written)
    if wire_dtype(array.dtype) != device.dtype:
        raise DtypeError(f"the device array is {device.dtype} but the host array is {array.dtype}")
    if array.size != device.size:
        raise ValueError(
            f"sizes differ: the device array is {device.shape} but the host array is {array.shape}"
        )
    if contiguous and not array.flags.c_contiguous:
        raise ValueError("the host array is not C-contiguous")
    return device._live(), array


def ttl_text(ttl: float | str | None) -> str:
    """As the daemon reads it, or empty if none is asked for."""
    if ttl is None:
        ttl = os.environ.get("GPUFERRY_CLIENT_BUFFER_TTL", "")
    text = ttl.strip() if isinstance(ttl, str) else f"{float(ttl):f}s"
    if not re.fullmatch(r"([0-9.]+(ms|s|m|h))*", text):
        raise ValueError(
            f"a TTL (buffer_ttl or GPUFERRY_CLIENT_BUFFER_TTL) is a positive time such as '8h' or "
            f"'90m', not {ttl!r}"
        )
    return text
