"""As numpy.fft."""

import numpy

import gpuferry.numpy._functions.fft  # noqa: F401
from gpuferry.numpy._core.namespace import members

globals().update(members(numpy.fft))
