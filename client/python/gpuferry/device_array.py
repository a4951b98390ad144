"""Arrays that the GPU can reach."""

import math
import weakref
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import numpy.typing as npt

from gpuferry._arrays import Array, Dtype, Shape, is_array, view_of
from gpuferry._buffers import Buffer, Resident, buffer_behind

if TYPE_CHECKING:
    from gpuferry.client import Client


class DeviceArray:
    """A C-contiguous array in the daemon, which is renewed while held and freed when collected.

    `np.asarray` gives a shared one's own pages, and downloads any other. As a context manager it
    frees itself. A Client makes them.
    """

    def __init__(self, resident: Resident) -> None:
        self._resident: Resident | None = resident
        self._shape, self._dtype = resident.shape, resident.dtype
        self._id, self._kind = resident.buffer.id, resident.buffer.kind
        self._client: Client = resident.buffer.client

    @classmethod
    def _of(cls, buffer: Buffer) -> "DeviceArray":
        """The one that stands for the whole buffer."""
        array: DeviceArray | None = buffer.handle()
        if array is None or array._resident is None:
            array = cls(Resident.whole(buffer))
            buffer.handle = weakref.ref(array)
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
    def client(self) -> "Client":
        return self._client

    def free(self) -> None:
        """Frees it now. Shared memory stays for as long as any view of it does."""
        resident, self._resident = self._resident, None
        if resident is not None:
            keeper = resident.buffer.daemon.keeper
            if self._kind != "shared":
                resident.buffer.drop()
            del resident
            keeper.flush()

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


def has_device_memory(obj: Any) -> DeviceArray | None:
    """The device array behind `obj`, or None. For a view, that is the whole array."""
    if isinstance(obj, DeviceArray):
        return obj if obj._resident is not None else None
    try:
        buffer = buffer_behind(view_of(obj)) if is_array(obj) else None
    except (TypeError, ValueError, RuntimeError, BufferError):
        return None  # such as another library's GPU array
    return DeviceArray._of(buffer) if buffer else None
