"""As numpy.fft."""

import typing

import numpy

import gpuferry.numpy._functions.fft  # noqa: F401
from gpuferry.numpy._core.namespace import members

globals().update(members(numpy.fft))

if typing.TYPE_CHECKING:

    def __getattr__(name: str) -> typing.Any: ...
