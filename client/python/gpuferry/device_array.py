"""Arrays that the GPU can reach."""

import functools
import math
import numbers
import operator
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np
import numpy.typing as npt

from gpuferry._memory.arrays import Array, Dtype, Shape, is_array, view_of
from gpuferry._memory.buffers import Resident, buffer_behind
from gpuferry.errors import Error


class DeviceArray:
    """A C-contiguous array in the daemon, which is renewed while held and freed when collected.

    `np.asarray` gives a shared one's own pages, and downloads any other; so do comparing and
    iterating. As a context manager it frees itself. A Client makes them.
    """

    def __init__(self, resident: Resident) -> None:
        self._resident: Resident | None = resident
        self._shape, self._dtype = resident.shape, resident.dtype
        self._id, self._kind = resident.buffer.id, resident.buffer.kind
        self._client = resident.buffer.client

    @classmethod
    def _of(cls, resident: Resident) -> "DeviceArray":
        """Always the same one for a whole buffer."""
        if resident != Resident.whole(buffer := resident.buffer):
            return cls(resident)
        array: DeviceArray | None = buffer.handle()
        if array is None or array._resident is None:
            buffer.handle = weakref.ref(array := cls(resident))
        return array

    @property
    def shape(self) -> Shape:
        return self._shape

    @property
    def dtype(self) -> Dtype:
        return self._dtype

    @property
    def ndim(self) -> int:
        return len(self._shape)

    @property
    def size(self) -> int:
        return math.prod(self._shape)

    @property
    def nbytes(self) -> int:
        return self.size * self._dtype.itemsize

    @property
    def kind(self) -> str:
        """One of "device", "host" and "shared"."""
        return self._kind

    @property
    def id(self) -> str:
        """Its buffer's id, as the CLI and the protocol know it."""
        return self._id

    @property
    def client(self) -> Any:
        """The gpuferry.Client that made it."""
        return self._client

    def free(self) -> None:
        """Frees it now. Shared memory stays for as long as any view of it does."""
        resident, self._resident = self._resident, None
        if resident is not None:
            keeper = resident.buffer.daemon.keeper
            if self._kind != "shared":
                resident.buffer.drop()
            del resident
            keeper.flush(self._client._timeout)

    def _live(self) -> Resident:
        if (resident := self._resident) is None:
            raise ValueError("the device array has been freed")
        return resident

    def __array__(self, dtype: npt.DTypeLike | None = None, copy: bool | None = None) -> Array:
        if self._kind == "shared":
            array = self._live().mapped()
        elif copy is False:
            raise ValueError(f"a {self._kind} array cannot be read without a copy")
        else:
            array, copy = np.empty(self._shape, self._dtype), None
            self._client.copy_to_numpy(self, array)
        if copy is False and dtype is not None and np.dtype(dtype) != self._dtype:
            raise ValueError("another dtype takes a copy")
        return array.astype(self._dtype if dtype is None else dtype, copy=bool(copy))

    def __len__(self) -> int:
        if not self._shape:
            raise TypeError("a 0-d array has no length")
        return self._shape[0]

    def __iter__(self) -> Iterator[Any]:
        """pandas and others take what cannot be iterated over for a single value."""
        return iter(np.asarray(self))

    def _compare(self, compare: Callable[[Any, Any], Any], other: Any) -> Any:
        if not (is_array(other) or isinstance(other, numbers.Number | list | tuple | range)):
            return NotImplemented
        if compare in (operator.eq, operator.ne):
            return _Equality(compare, self, other)  # type: ignore[abstract]
        return compare(np.asarray(self), other)

    __eq__ = functools.partialmethod(_compare, operator.eq)
    __ne__ = functools.partialmethod(_compare, operator.ne)
    __lt__ = functools.partialmethod(_compare, operator.lt)
    __le__ = functools.partialmethod(_compare, operator.le)
    __gt__ = functools.partialmethod(_compare, operator.gt)
    __ge__ = functools.partialmethod(_compare, operator.ge)
    __hash__ = object.__hash__

    def __bool__(self) -> bool:
        """Always true, so that `if has_device_memory(x)` holds for an empty array too."""
        return True

    def __enter__(self) -> "DeviceArray":
        return self

    def __exit__(self, *exception: object) -> None:
        self.free()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a device array cannot be pickled or copied; use np.asarray")

    def __repr__(self) -> str:
        where = "freed" if self._resident is None else f"on {self._resident.buffer.daemon.name}"
        return f"<gpuferry.DeviceArray {self._dtype} {self._shape}, {self._kind} memory, {where}>"


class _Equality(np.lib.mixins.NDArrayOperatorsMixin):
    """What == and != give: a mask. If NumPy's has no truth, `in` gets that of identity."""

    def __init__(self, compare: Callable[[Any, Any], Any], array: DeviceArray, other: Any) -> None:
        self._truth: bool = compare(id(array), id(other))
        self._mask: Array | str = (  # or why there is none, which must not trouble `in`
            "== and != tell only whether two device arrays are the same object; "
            'for their elements use evaluate("a == b", a=a, b=b)'
        )
        if not isinstance(other, DeviceArray):
            try:
                self._mask = np.asarray(compare(np.asarray(array), other))
            except (Error, ValueError) as error:
                self._mask = f"the elements cannot be compared: {error}"

    def __bool__(self) -> bool:
        is_one_element = not isinstance(self._mask, str) and self._mask.size == 1
        return bool(self._mask) if is_one_element else self._truth

    def __array__(self, dtype: npt.DTypeLike | None = None, copy: bool | None = None) -> Array:
        if isinstance(self._mask, str):
            raise TypeError(self._mask)
        return self._mask.astype(dtype or bool, copy=bool(copy))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.__array__(), name)

    def __getitem__(self, index: Any) -> Any:
        return self.__array__()[index]

    def __len__(self) -> int:
        return len(self.__array__())

    def __repr__(self) -> str:
        return repr(self._truth if isinstance(self._mask, str) else self._mask)


def has_device_memory(obj: Any) -> DeviceArray | None:
    """The device array behind `obj`, or None. For a view, that is the whole array."""
    if isinstance(obj, DeviceArray):
        return obj if obj._resident is not None else None
    try:
        buffer = buffer_behind(view_of(obj)) if is_array(obj) else None
    except (TypeError, ValueError, RuntimeError, BufferError):
        return None  # such as another library's GPU array
    return DeviceArray._of(Resident.whole(buffer)) if buffer else None
