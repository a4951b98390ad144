"""Fourier transforms."""

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from gpuferry.numpy._core import rules
from gpuferry.numpy._core.registry import define, register
from gpuferry.numpy._core.specs import Spec, remote_dtype, spec_like, spec_of
from gpuferry.numpy._core.value import emit, literal, session_for, spell


def _transformed(host: Any, x: Spec, lengths: Any, axes: Any, result: Any) -> Spec:
    """`result` is NumPy's for at most 2 elements along each axis."""
    name, shape = host.__name__, list(x.shape)
    axes = normalize_axis_tuple(axes, len(shape), allow_duplicate=True)
    for i, (axis, length) in reversed(list(enumerate(zip(axes, lengths, strict=True)))):
        is_last = i == len(axes) - 1
        if length is None and is_last and name.startswith(("irfft", "hfft")):
            length = 2 * (shape[axis] - 1)
        elif length in (None, -1):
            length = x.shape[axis]
        shape[axis] = length // 2 + 1 if is_last and name.startswith(("rfft", "ihfft")) else length
    return spec_like(result, tuple(shape))


def _small(x: Spec) -> Any:
    return np.ones([min(extent, 2) for extent in x.shape], x.dtype)


def _short(length: Any) -> Any:
    return None if length is None else min(length, 2)


def _along_one(host: Any, x: Spec, n: Any = None, axis: Any = -1, norm: Any = None) -> Spec:
    return _transformed(host, x, [n], [axis], host(_small(x), _short(n), axis, norm))


def _along_several(host: Any, x: Spec, s: Any = None, norm: Any = None, **options: Any) -> Spec:
    result = host(_small(x), s and tuple(map(_short, s)), norm=norm, **options)
    axes = options.get("axes", (-2, -1) if host.__name__.endswith("2") else None)
    if axes is None:
        axes = range(-len(x.shape if s is None else s), 0)
    return _transformed(host, x, s or [None] * len(axes), axes, result)


define("fft.fft fft.hfft fft.ifft fft.ihfft fft.irfft fft.rfft", _along_one)
define("fft.fft2 fft.ifft2 fft.irfft2 fft.rfft2", _along_several)
define("fft.fftn fft.ifftn fft.irfftn fft.rfftn", _along_several)
define("fft.fftshift fft.ifftshift", rules.pointwise)


def _frequencies(name: str, n: Any, count: int, d: Any, dtype: Any, device: Any) -> Any:
    session, d = session_for([d], device), literal(d)
    getattr(np.fft, name)(min(n, 1), d)
    spec = spec_of((count,), remote_dtype(dtype))
    return emit(session, spec, f"fft.{name}({n},{spell(d)},dtype={spec.dtype.name})")


@register("fft.fftfreq")
def fftfreq(n: Any, d: Any = 1.0, device: Any = None, *, dtype: Any = None) -> Any:
    return _frequencies("fftfreq", n := operator.index(n), n, d, dtype, device)


@register("fft.rfftfreq")
def rfftfreq(n: Any, d: Any = 1.0, device: Any = None, *, dtype: Any = None) -> Any:
    return _frequencies("rfftfreq", n := operator.index(n), n // 2 + 1, d, dtype, device)
