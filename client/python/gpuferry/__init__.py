"""Compute on a GPU that gpuferryd serves, from NumPy, with no CUDA."""

from gpuferry._functions import (
    as_device_array,
    copy_from_numpy,
    copy_to_numpy,
    default_client,
    evaluate,
    fused_multiply_add,
    map_arrays,
)
from gpuferry._transport.call_context import Report
from gpuferry.client import Client
from gpuferry.device_array import DeviceArray, has_device_memory
from gpuferry.errors import (
    DeadlineExceededError,
    DtypeError,
    Error,
    IndexOutOfRangeError,
    InvalidArgumentError,
    LinAlgError,
    NotFoundError,
    OperandTypeError,
    ResourceExhaustedError,
    UnauthenticatedError,
    UnavailableError,
)
from gpuferry.transfer_optimizer import (
    create_optimized_buffer,
    measure_transfer_time,
    transfer_from_device,
    transfer_to_device,
)

__version__ = "0.1.0"

__all__ = [
    "Client",
    "DeadlineExceededError",
    "DeviceArray",
    "DtypeError",
    "Error",
    "IndexOutOfRangeError",
    "InvalidArgumentError",
    "LinAlgError",
    "NotFoundError",
    "OperandTypeError",
    "Report",
    "ResourceExhaustedError",
    "UnauthenticatedError",
    "UnavailableError",
    "as_device_array",
    "copy_from_numpy",
    "copy_to_numpy",
    "create_optimized_buffer",
    "default_client",
    "evaluate",
    "fused_multiply_add",
    "has_device_memory",
    "map_arrays",
    "measure_transfer_time",
    "transfer_from_device",
    "transfer_to_device",
]
