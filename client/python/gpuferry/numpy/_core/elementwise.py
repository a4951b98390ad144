"""Operators and ufuncs. A program spends most of its recording time here."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from gpuferry.numpy._core.fallback import run_locally
from gpuferry.numpy._core.indexing import add_at
from gpuferry.numpy._core.registry import store, typical, xp
from gpuferry.numpy._core.session import Session
from gpuferry.numpy._core.specs import (
    NoRemoteForm,
    Spec,
    broadcast,
    check_writeable,
    remote_dtype,
    spec_like,
    spec_of,
)
from gpuferry.numpy._core.value import (
    NUMBERS,
    SPELLINGS,
    Value,
    emit,
    fetch,
    remote,
    remotes,
    session_for,
    spell,
)

_REDUCTIONS = {
    "add": "sum",
    "multiply": "prod",
    "maximum": "max",
    "minimum": "min",
    "logical_and": "all",
    "logical_or": "any",
}
_ACCUMULATIONS = {"add": "cumsum", "multiply": "cumprod"}


@functools.lru_cache(4096, typed=True)
def _result(host: Any, *operands: Any, **options: Any) -> Spec:
    shape = broadcast(*(x.shape for x in operands if isinstance(x, Spec)))
    with np.errstate(all="ignore"):
        probes = [x.probe() if isinstance(x, Spec) else x for x in operands]
        return spec_like(host(*probes, **options), shape)


def _operand(obj: Any, session: Session) -> tuple[str, Any, Any]:
    """Its text, its key for _result, and what must be held until it is recorded."""
    if (kind := type(obj)) in NUMBERS:
        return SPELLINGS[kind](obj), 1.0 if kind is float else typical(obj), obj
    if isinstance(obj, np.generic):
        return spell(obj), spec_of((), obj.dtype, True), obj
    value = remote(obj, session)
    return value._name, value._spec, value


def _exact(obj: Any) -> Any:
    """So that an error shows the user's own number."""
    return obj if type(obj) in NUMBERS else spec_of(obj.shape, obj.dtype)


def _defers(other: Any) -> bool:
    return getattr(other, "__array_ufunc__", True) is None


def _repeats(x: Value, other: Any) -> bool:
    return x._spec.is_scalar and x.dtype.kind in "iu" and isinstance(other, list | tuple)


def operator(symbol: str, host: Any, reflected: bool = False) -> Callable[[Any, Any], Any]:
    def method(self: Value, other: Any) -> Any:
        session = self._session
        if isinstance(other, Value) and other._session is session:
            text, key = other._name, other._spec
        elif type(other) is not float and _defers(other):
            return NotImplemented
        elif symbol == "*" and _repeats(self, other):
            return other * fetch(self).item()
        else:
            try:
                text, key, other = _operand(other, session)
            except NoRemoteForm as error:
                if symbol not in ("==", "!="):  # for which Python would compare the objects
                    return NotImplemented
                return run_locally("equal", host, (self, other), {}, str(error))
        a, b = (key, self._spec) if reflected else (self._spec, key)
        try:
            spec = _result(host, a, b)
        except OverflowError:
            spec = _result(host, *[self._spec, _exact(other)][:: -1 if reflected else 1])
        text = f"({text}){symbol}{self._name}" if reflected else self._name + symbol + text
        return emit(session, spec, text)

    return method


def in_place_operator(symbol: str, host: Any) -> Callable[[Any, Any], Any]:
    def method(self: Value, other: Any) -> Any:
        if self._spec.is_scalar:  # Python then makes a new one, as for NumPy's scalars.
            return NotImplemented
        text, key, other = _operand(other, self._session)
        try:
            shape = _result(host, self._spec, key).shape
        except OverflowError:
            shape = _result(host, self._spec, _exact(other)).shape
        if shape != self._spec.shape:
            raise ValueError(
                f"non-broadcastable output operand with shape {self.shape} doesn't match the "
                f"broadcast shape {shape}"
            )
        check_writeable(self._spec)
        self._session.write(f"{self._name}{symbol}={text}")
        return self

    return method


class ufunc:
    """As numpy.ufunc."""

    def __init__(self, host: np.ufunc) -> None:
        self._host = host
        self.__name__, self.__doc__ = host.__name__, host.__doc__
        self.nin, self.nout, self.identity = host.nin, host.nout, host.identity

    def __repr__(self) -> str:
        return f"<gpuferry.numpy.ufunc {self.__name__!r}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return ufunc, (self._host,)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            if kwargs or len(args) != self.nin:
                return self._with_options(args[: self.nin], *args[self.nin :], **kwargs)
            first = args[0]
            if self.nin == 1 and isinstance(first, Value):
                spec = _result(self._host, first._spec)
                return emit(first._session, spec, f"{self.__name__}({first._name})")
            return self._record(args, session_for(args))
        except NoRemoteForm as error:
            why = str(error)
        return run_locally(self.__name__, self._host, args, kwargs, why)

    def _record(self, args: Any, session: Session, **options: Any) -> Any:
        texts, keys, held = zip(*[_operand(x, session) for x in args], strict=True)
        try:
            spec = _result(self._host, *keys, **options)
        except OverflowError:
            spec = _result(self._host, *map(_exact, held), **options)
        texts += tuple(f"{name}={spell(value)}" for name, value in options.items())
        return emit(session, spec, f"{self.__name__}({','.join(texts)})")

    def _with_options(
        self,
        args: Any,
        out: Any = None,
        *,
        where: Any = True,
        dtype: Any = None,
        casting: Any = "same_kind",
        order: Any = "K",
        subok: bool = True,
    ) -> Any:
        if len(args) != self.nin:
            raise TypeError(f"{self.__name__} takes {self.nin} arguments, not {len(args)}")
        (out,) = out if isinstance(out, tuple) else (out,)
        if dtype is not None and casting == "unsafe":
            args = [x.astype(dtype, copy=False) for x in remotes(*args)]
        options = {} if dtype is None else {"dtype": remote_dtype(dtype)}
        result = self._record(args, session_for([*args, out]), **options)
        if out is None or out is ...:
            return result if out is None else xp.asarray(result)
        if not isinstance(out, Value | np.ndarray):
            return store(out, result)
        if not np.can_cast(result.dtype, out.dtype, casting):
            raise TypeError(
                f"cannot cast ufunc {self.__name__!r} output from {result.dtype!r} to "
                f"{out.dtype!r} with casting rule {casting!r}"
            )
        if isinstance(out, np.ndarray):
            np.copyto(out, np.asarray(result), "unsafe", np.asarray(where))
        else:
            xp.copyto(out, result, "unsafe", where)
        return out

    def _locally(self, method: str, *args: Any, **kwargs: Any) -> Any:
        return run_locally(f"{self.__name__}.{method}", getattr(self._host, method), args, kwargs)

    def reduce(self, array: Any, axis: Any = 0, *args: Any, **kwargs: Any) -> Any:
        if args or self.__name__ not in _REDUCTIONS:
            return self._locally("reduce", array, axis, *args, **kwargs)
        if kwargs.get("dtype") is None:
            kwargs.pop("dtype", None)
        return getattr(xp, _REDUCTIONS[self.__name__])(array, axis, **kwargs)

    def accumulate(self, array: Any, axis: int = 0, *args: Any, **kwargs: Any) -> Any:
        if self.__name__ not in _ACCUMULATIONS:
            return self._locally("accumulate", array, axis, *args, **kwargs)
        return getattr(xp, _ACCUMULATIONS[self.__name__])(array, axis, *args, **kwargs)

    def reduceat(self, *args: Any, **kwargs: Any) -> Any:
        return self._locally("reduceat", *args, **kwargs)

    def outer(self, a: Any, b: Any, /, **kwargs: Any) -> Any:
        a, b = remotes(a, b)
        return self(a.reshape(a.shape + (1,) * b.ndim), b, **kwargs)

    def at(self, a: Any, indices: Any, *values: Any) -> None:
        if isinstance(a, Value) and self.__name__ in ("add", "subtract") and len(values) == 1:
            change = remote(values[0], a._session)
            if a.dtype.kind in "fc" or change.dtype.kind not in "fc":
                change = change.astype(a.dtype, copy=False)
                return add_at(a, indices, change if self.__name__ == "add" else -change)
        self._locally("at", a, indices, *values)
