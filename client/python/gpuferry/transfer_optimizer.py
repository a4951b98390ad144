"""Moving arrays to the GPU and back as fast as the daemon's place allows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from gpuferry import _arguments
from gpuferry._functions import choose
from gpuferry._memory.arrays import Array
from gpuferry.client import Client
from gpuferry.device_array import DeviceArray

__all__ = [
    "create_optimized_buffer",
    "measure_transfer_time",
    "transfer_from_device",
    "transfer_to_device",
]


def create_optimized_buffer(
    shape: int | Sequence[int], dtype: npt.DTypeLike = np.float32, *, client: Client | None = None
) -> Array:
    """An ndarray of zeros: pinned and shared with a daemon on this host, or else page-aligned.

    gpuferry.has_device_memory tells which. It and its views stay valid after the client closes.
    """
    return choose(client).create_optimized_buffer(shape, dtype)


def transfer_to_device(host_buffer: Any, *, client: Client | None = None) -> DeviceArray:
    """Copies an array into the GPU's own memory."""
    return choose(client, host_buffer).transfer_to_device(host_buffer)


def transfer_from_device(device_memory: DeviceArray, host_buffer: Array) -> None:
    """Fills an ndarray of the same dtype and size, in any layout."""
    _arguments.device_array(device_memory).client.transfer_from_device(device_memory, host_buffer)


def measure_transfer_time(
    data_array: Any, num_iterations: int = 100, *, client: Client | None = None
) -> float:
    """The mean milliseconds that this array takes to the GPU and back, after one warm-up."""
    return choose(client).measure_transfer_time(data_array, num_iterations)
