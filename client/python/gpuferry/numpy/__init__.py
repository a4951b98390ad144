"""NumPy on a GPU that gpuferryd serves: `import gpuferry.numpy as np`.

It implements the Python array API standard 2025.12, and takes NumPy's own names and idioms. Arrays
live on the daemon at $GPUFERRY_SERVER, or on that of the gpuferry.Client given as `device`.
Operations are recorded and fused there, and only reading a value waits.
"""

import typing

import numpy

if numpy.lib.NumpyVersion(numpy.__version__) < "2.3.0":
    raise ImportError(f"gpuferry.numpy needs NumPy 2.3 or newer, not {numpy.__version__}")

import gpuferry.numpy._functions.creation
import gpuferry.numpy._functions.data_types
import gpuferry.numpy._functions.elementwise
import gpuferry.numpy._functions.indexing
import gpuferry.numpy._functions.joining
import gpuferry.numpy._functions.ordering
import gpuferry.numpy._functions.products
import gpuferry.numpy._functions.statistics
import gpuferry.numpy._functions.views  # noqa: F401
from gpuferry.numpy import fft as fft
from gpuferry.numpy import linalg as linalg
from gpuferry.numpy import random as random
from gpuferry.numpy._core.array import API_VERSIONS as _API_VERSIONS
from gpuferry.numpy._core.array import ndarray as ndarray
from gpuferry.numpy._core.elementwise import ufunc as ufunc
from gpuferry.numpy._core.fallback import FallbackWarning as FallbackWarning
from gpuferry.numpy._core.namespace import members as _members
from gpuferry.numpy._inspection import Info as _Info
from gpuferry.numpy._inspection import set_default_device as set_default_device
from gpuferry.numpy._profile import profile as profile

__version__ = numpy.__version__
__array_api_version__ = _API_VERSIONS[-1]
__array_namespace_info__ = _Info

globals().update(_members(numpy))

if typing.TYPE_CHECKING:

    def __getattr__(name: str) -> typing.Any: ...
