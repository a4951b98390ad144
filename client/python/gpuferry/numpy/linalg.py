"""As numpy.linalg."""

import typing

import numpy

import gpuferry.numpy._functions.linalg
import gpuferry.numpy._functions.products
import gpuferry.numpy._functions.views  # noqa: F401
from gpuferry.numpy._core.namespace import members

globals().update(members(numpy.linalg))

if typing.TYPE_CHECKING:

    def __getattr__(name: str) -> typing.Any: ...
