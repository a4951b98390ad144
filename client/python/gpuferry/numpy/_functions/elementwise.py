"""Element-wise functions."""

from typing import Any

import numpy as np

from gpuferry.numpy._core import rules
from gpuferry.numpy._core.elementwise import ufunc
from gpuferry.numpy._core.registry import BY_HOST, add, daemon_function, define, register, store, xp
from gpuferry.numpy._core.specs import NoRemoteForm, spec_of
from gpuferry.numpy._core.value import NUMBERS, emit, remotes

_UFUNCS = """
    abs absolute acos acosh add arccos arccosh arcsin arcsinh arctan arctan2 arctanh asin asinh atan
    atan2 atanh bitwise_and bitwise_count bitwise_invert bitwise_left_shift bitwise_not bitwise_or
    bitwise_right_shift bitwise_xor cbrt ceil conj conjugate copysign cos cosh deg2rad degrees
    divide equal exp exp2 expm1 fabs float_power floor floor_divide fmax fmin fmod greater
    greater_equal
    heaviside hypot invert isfinite isinf isnan left_shift less less_equal log log10 log1p log2
    logaddexp logaddexp2 logical_and logical_not logical_or logical_xor maximum minimum mod multiply
    negative nextafter not_equal positive pow power rad2deg radians reciprocal remainder right_shift
    rint sign signbit sin sinh sqrt square subtract tan tanh true_divide trunc
"""
for _name in _UFUNCS.split():
    add(_name, BY_HOST.get(getattr(np, _name)) or ufunc(getattr(np, _name)))

define("isclose", rules.pointwise, arrays=("b", "rtol", "atol"), any_number=True)
define("angle around iscomplex isreal round sinc", rules.pointwise)
define("isneginf isposinf", rules.pointwise, positional=1)
_clip = daemon_function("clip", rules.pointwise, positional=3, any_number=True)
_nan_to_num = daemon_function("nan_to_num", rules.pointwise, positional=1)
_choose_between = daemon_function(
    "where", rules.pointwise, parameters="c x y", arrays=("x", "y"), positional=3, any_number=True
)


@register()
def where(condition: Any, /, *choices: Any) -> Any:
    return _choose_between(condition, *choices) if choices else xp.nonzero(condition)


@register()
def clip(
    a: Any,
    min: Any = None,
    max: Any = None,
    out: Any = None,
    *,
    a_min: Any = None,
    a_max: Any = None,
) -> Any:
    return _clip(a, a_min if min is None else min, a_max if max is None else max, out=out)


@register()
def fix(x: Any, out: Any = None) -> Any:
    return xp.trunc(x, out=out)


@register()
def nan_to_num(
    x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    fills = {"nan": nan, "posinf": posinf, "neginf": neginf}
    arrays = {name: fills.pop(name) for name in list(fills) if xp.ndim(fills[name])}
    (source,) = remotes(x)
    if arrays and source.dtype.kind == "c":
        raise NoRemoteForm("the daemon's fills complex numbers only from scalars")
    result = _nan_to_num(source, True, **fills)
    if source.dtype.kind == "f":
        for name, fill in arrays.items():
            xp.copyto(result, fill, where=getattr(xp, f"is{name}")(source))
    return result if copy or not getattr(x, "shape", ()) else store(x, result)


def _part(name: str, val: Any) -> Any:
    (z,) = remotes(val)
    if name == "real" and z.dtype.kind != "c":
        return z
    dtype = getattr(z._spec.ghost, name).dtype
    spec = spec_of(z.shape, dtype, z._spec.is_scalar, z._spec.writeable and z.dtype.kind == "c")
    return emit(z._session, spec, f"{name}({z._name})")


@register()
def real(val: Any) -> Any:
    return val.real if type(val) in NUMBERS else _part("real", val)


@register()
def imag(val: Any) -> Any:
    return val.imag if type(val) in NUMBERS else _part("imag", val)


def _refuse_options(*out: Any, **options: Any) -> None:
    if out or options:
        raise NoRemoteForm("the daemon's takes no options")


@register()
def divmod(x1: Any, x2: Any, /, *out: Any, **options: Any) -> Any:
    _refuse_options(*out, **options)
    return xp.floor_divide(x1, x2), xp.remainder(x1, x2)


@register()
def modf(x: Any, /, *out: Any, **options: Any) -> Any:
    _refuse_options(*out, **options)
    (x,) = remotes(x)
    x = x.astype(np.modf(x._spec.probe())[0].dtype, copy=False)
    whole = xp.trunc(x)
    return xp.copysign(xp.where(xp.isinf(x), 0, x - whole), x), whole


@register()
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError("select takes as many choices as conditions, and at least one")
    result = xp.asarray(default, xp.result_type(*choicelist, default), device=_device(condlist))
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        result = xp.where(condition, choice, result)
    return result


def _device(arrays: Any) -> Any:
    return remotes(arrays[0])[0].device


@register()
def choose(a: Any, choices: Any, out: Any = None, mode: str = "raise") -> Any:
    a, *choices = xp.broadcast_arrays(a, *choices)
    if mode == "raise":  # which take would not do for a negative one
        a = xp.where(a < 0, len(choices), a)
    positions = xp.take(xp.arange(len(choices), device=a.device), a, mode=mode)
    return store(out, xp.take_along_axis(xp.stack(choices), positions[None], 0)[0])


@register()
def polyval(p: Any, x: Any) -> Any:
    p, x = remotes(p, x)
    result = xp.zeros_like(x)
    for coefficient in p:
        result = result * x + coefficient
    return result
