"""The array class."""

import enum
import functools
import operator
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuferry._memory.arrays import Array
from gpuferry.device_array import DeviceArray
from gpuferry.numpy._core import elementwise, indexing, reading
from gpuferry.numpy._core.fallback import run_locally
from gpuferry.numpy._core.registry import BY_HOST, FUNCTIONS, xp
from gpuferry.numpy._core.specs import NoRemoteForm, check_writeable
from gpuferry.numpy._core.value import Value, become, fetch

API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")
_FOREIGN_UFUNCS = ("erf", "erfc")  # SciPy's, which the daemon has too


class _DlpackDevice(enum.IntEnum):
    CPU = 1


class ndarray(Value):
    """An array in a daemon's session, which behaves as NumPy's does.

    Operations are recorded and return at once. Reading a value, as `float`, `print` and
    `numpy.asarray` do, waits for it. One that NumPy would give as a scalar has no axes here.
    """

    __slots__ = ()
    __module__ = "gpuferry.numpy"
    __array_priority__ = 100
    __getitem__ = indexing.get_item
    __setitem__ = indexing.set_item

    if TYPE_CHECKING:  # for those of _add_methods

        def __getattr__(self, name: str) -> Any: ...

    def __new__(cls, shape: Any, dtype: Any = float) -> Any:
        return xp.empty(shape, dtype)

    def __class_getitem__(cls, item: Any) -> type["ndarray"]:
        return cls

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def T(self) -> Any:
        return xp.transpose(self)

    @property
    def mT(self) -> Any:
        return xp.matrix_transpose(self)

    @property
    def real(self) -> Any:
        return xp.real(self)

    @real.setter
    def real(self, values: Any) -> None:
        self.real[...] = values

    @property
    def imag(self) -> Any:
        return xp.imag(self)

    @imag.setter
    def imag(self, values: Any) -> None:
        self.imag[...] = values

    @property
    def flat(self) -> reading.Flat:
        return reading.Flat(self)

    @flat.setter
    def flat(self, values: Any) -> None:
        self.flat[:] = values

    def astype(
        self,
        dtype: Any,
        order: str = "K",
        casting: Any = "unsafe",
        subok: bool = True,
        copy: bool = True,
    ) -> Any:
        if not np.can_cast(self.dtype, dtype, casting):
            raise TypeError(
                f"cannot cast {self.dtype} to {np.dtype(dtype)} by the rule {casting!r}"
            )
        return xp.astype(self, dtype, copy=copy)

    def reshape(self, *shape: Any, **options: Any) -> Any:
        return xp.reshape(self, shape[0] if len(shape) == 1 else shape, **options)

    def transpose(self, *axes: Any) -> Any:
        return xp.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def flatten(self, order: str = "C") -> Any:
        return xp.ravel(self, order).copy()

    def view(self, dtype: Any = None) -> Any:
        if dtype is None or dtype is ndarray or np.dtype(dtype) == self.dtype:
            return self[...]
        copy = run_locally("ndarray.view", np.ndarray.view, (self, dtype), {})
        return xp.broadcast_to(copy, copy.shape)  # read-only, as a write would be lost

    def compress(self, condition: Any, *args: Any, **kwargs: Any) -> Any:
        return xp.compress(condition, self, *args, **kwargs)

    def clip(self, min: Any = None, max: Any = None, out: Any = None) -> Any:
        return xp.clip(self, min, max, out=out)

    def conj(self, out: Any = None, /) -> Any:
        if self.dtype.kind == "c":
            return xp.conj(self, out=out)
        if out is None:
            return self
        xp.copyto(out, self)
        return out

    conjugate = conj

    def fill(self, value: Any) -> None:
        self[...] = value

    def sort(self, *args: Any, **kwargs: Any) -> None:
        self[...] = xp.sort(self, *args, **kwargs)

    def partition(self, *args: Any, **kwargs: Any) -> None:
        self[...] = xp.partition(self, *args, **kwargs)

    def item(self, *index: Any) -> Any:
        if index:
            is_flat = len(index) == 1 and not isinstance(index[0], tuple)
            source: Any = self.ravel() if is_flat else self
            return source[index[0] if len(index) == 1 else index].item()
        if self.size != 1:
            raise ValueError("can only convert an array of size 1 to a Python scalar")
        return fetch(self).item()

    def to_device(self, device: Any, /, *, stream: None = None) -> Any:
        """Another client's copy, made by way of this machine."""
        if stream is not None:
            raise ValueError("a session has one stream, so `stream` must be None")
        return xp.asarray(self, device=device)

    def _as_device_array(self) -> DeviceArray:
        array: DeviceArray = self.device._adopt(self._session.keep(self._name))
        return array

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        if not self.shape:
            raise TypeError("iteration over a 0-d array")
        return reading.elements(self) if self.ndim == 1 else (self[i] for i in range(len(self)))

    def __contains__(self, item: Any) -> bool:
        return bool(xp.any(self == item))

    def __matmul__(self, other: Any) -> Any:
        return _product(self, other)

    def __rmatmul__(self, other: Any) -> Any:
        return _product(other, self)

    def __imatmul__(self, other: Any) -> Any:
        check_writeable(self._spec)
        return xp.matmul(self, other, out=self)

    def __divmod__(self, other: Any) -> Any:
        return xp.divmod(self, other)

    def __rdivmod__(self, other: Any) -> Any:
        return xp.divmod(other, self)

    def __round__(self, ndigits: int | None = None) -> Any:
        return round(self._converted(operator.itemgetter(())), ndigits)

    def __trunc__(self) -> int:
        return int(self)

    def is_integer(self) -> bool:
        return float(self).is_integer()

    def __format__(self, spec: str) -> str:
        return format(fetch(self), spec) if not self.shape else object.__format__(self, spec)

    def __repr__(self) -> str:
        return reading.printed(self, repr)

    def __str__(self) -> str:
        return reading.printed(self, str)

    def __hash__(self) -> int:
        if not self._spec.is_scalar:
            raise TypeError("unhashable type: 'gpuferry.numpy.ndarray'")
        return hash(fetch(self)[()])

    def _converted(self, convert: Callable[[Any], Any]) -> Any:
        convert(self._spec.ghost)  # A refusal then needs no download.
        return convert(fetch(self))

    __bool__ = functools.partialmethod(_converted, bool)
    __int__ = functools.partialmethod(_converted, int)
    __float__ = functools.partialmethod(_converted, float)
    __complex__ = functools.partialmethod(_converted, complex)
    __index__ = functools.partialmethod(_converted, operator.index)

    def copy(self, order: str = "C") -> Any:
        return xp.copy(self)[()] if self._spec.is_scalar else xp.copy(self)

    def __copy__(self) -> Any:
        return self.copy()

    def __deepcopy__(self, memo: Any) -> Any:
        return self.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        """It is unpickled onto that process's default device."""
        return (_scalar if self._spec.is_scalar else xp.asarray), (fetch(self),)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("an array on the GPU cannot be read without a copy")
        return np.asarray(fetch(self), dtype)

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: Any = None,
        dl_device: Any = None,
        copy: bool | None = None,
    ) -> Any:
        if copy is False:
            raise BufferError("an array on the GPU cannot be exported without a copy")
        return fetch(self).__dlpack__(stream=stream, max_version=max_version, dl_device=dl_device)

    def __dlpack_device__(self) -> tuple[enum.IntEnum, int]:
        return _DlpackDevice.CPU, 0

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        if api_version is not None and api_version not in API_VERSIONS:
            raise ValueError(f"version {api_version!r} of the array API standard is not supported")
        return __import__("gpuferry.numpy").numpy

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *args: Any, **kwargs: Any) -> Any:
        own = BY_HOST.get(ufunc)
        if own is None and ufunc.__name__ in _FOREIGN_UFUNCS:
            own = elementwise.ufunc(ufunc)
        if len(out := kwargs.get("out", ())) == 1:
            kwargs["out"] = out[0]
        if hasattr(own, method) and own is not None:
            return getattr(own, method)(*args, **kwargs)
        return run_locally(ufunc.__name__, getattr(ufunc, method), args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if own := BY_HOST.get(function):
            return own(*args, **kwargs)
        name = f"{function.__module__}.{function.__name__}".removeprefix("numpy.")
        return run_locally(name, getattr(function, "_implementation", function), args, kwargs)


def _scalar(array: Array) -> Any:
    return xp.asarray(array)[()]


def _product(a: Any, b: Any) -> Any:
    try:
        return xp.matmul.remote(a, b)
    except NoRemoteForm:  # such as a sparse matrix, which then has its turn
        return NotImplemented


def _calling(name: str) -> Callable[..., Any]:
    def method(self: ndarray, /, *args: Any, **kwargs: Any) -> Any:
        return FUNCTIONS[name](self, *args, **kwargs)

    method.__name__, method.__doc__ = name, f"As gpuferry.numpy.{name}."
    return method


def _fetching(name: str) -> Callable[..., Any]:
    def method(self: ndarray, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(fetch(self), name)(*args, **kwargs)

    method.__name__, method.__doc__ = name, f"Fetches it, and calls numpy.ndarray.{name}."
    return method


def _add_methods() -> None:
    arithmetic = {
        "add": "+",
        "sub": "-",
        "mul": "*",
        "truediv": "/",
        "floordiv": "//",
        "mod": "%",
        "pow": "**",
        "and": "&",
        "or": "|",
        "xor": "^",
        "lshift": "<<",
        "rshift": ">>",
    }
    comparisons = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
    unary = {"neg": "negative", "pos": "positive", "abs": "absolute", "invert": "invert"}
    functions = """all any argmax argmin argpartition argsort choose cumprod cumsum diagonal dot
        max mean min nonzero prod put ravel repeat round searchsorted squeeze std sum swapaxes take
        trace var"""

    methods = {name: _calling(name) for name in functions.split()}
    methods |= {f"__{name}__": _calling(function) for name, function in unary.items()}
    methods |= {name: _fetching(name) for name in ["dump", "dumps", "tobytes", "tofile", "tolist"]}
    methods["shape"] = vars(Value)["shape"].setter(lambda x, new: become(x, xp.reshape(x, new)))
    for name, symbol in (arithmetic | comparisons).items():
        host = getattr(operator, f"__{name}__")
        methods[f"__{name}__"] = elementwise.operator(symbol, host)
        if name in arithmetic:
            methods[f"__r{name}__"] = elementwise.operator(symbol, host, reflected=True)
            methods[f"__i{name}__"] = elementwise.in_place_operator(
                symbol, getattr(operator, f"__i{name}__")
            )
    for name, method in methods.items():
        setattr(ndarray, name, method)


_add_methods()
Value.public = ndarray
