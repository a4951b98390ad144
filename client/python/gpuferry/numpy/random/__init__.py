"""As numpy.random. The numbers come from the daemon's Philox stream, and so are not NumPy's."""

from typing import Any

import numpy

from gpuferry.numpy._core import fallback
from gpuferry.numpy.random._generator import Generator, default_rng
from gpuferry.numpy.random._legacy import RandomState

__all__ = ["Generator", "RandomState", "default_rng"]

_global = RandomState()


def __getattr__(name: str) -> Any:
    if not name.startswith("_") and hasattr(numpy.random.RandomState, name):
        return getattr(_global, name)
    return fallback.missing(numpy.random, name)
