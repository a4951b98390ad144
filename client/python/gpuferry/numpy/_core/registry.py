"""The table of functions, and the making of those that the daemon has under NumPy's name."""

import functools
import inspect
import operator
import types
from collections.abc import Callable, Collection
from typing import Any, TypeVar

import numpy as np

from gpuferry.numpy._core.fallback import run_locally
from gpuferry.numpy._core.session import Session
from gpuferry.numpy._core.specs import NoRemoteForm, Spec, remote_dtype, spec_of
from gpuferry.numpy._core.value import (
    NUMBERS,
    Value,
    declare,
    emit,
    literal,
    remote,
    session_for,
    spell,
)

# Is given NumPy's function and the arguments, with a Spec for each array. Returns the result's Spec
# or a tuple of them, or raises what NumPy would.
Rule = Callable[..., Any]
Function = TypeVar("Function", bound=Callable[..., Any])

xp: Any = types.SimpleNamespace()  # the table, for functions that are written in terms of others
FUNCTIONS: dict[str, Any] = vars(xp)  # by a name such as "linalg.norm"
BY_HOST: dict[Any, Any] = {}  # by NumPy's function

# The parameters besides the first that take arrays.
_ARRAYS = frozenset(
    """a_max a_min append b bins fp indices max mean min prepend q sorter test_elements v weights
    where x2 xp y""".split()  # noqa: SIM905
)
_PLAIN = frozenset({bool, int, str, type(None)})
_MAX_REMEMBERED = 512
_TAKES_ANY = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
_WITHOUT_EFFECT = frozenset({"assume_unique", "kind", "overwrite_input", "sorted", "subok"})


def host_of(name: str) -> Any:
    return operator.attrgetter(name)(np)


def add(name: str, function: Any) -> None:
    FUNCTIONS[name] = function
    if callable(host := host_of(name)):
        BY_HOST[host] = function


def register(*names: str) -> Callable[[Function], Function]:
    """Adds a function under NumPy's names. If it raises NoRemoteForm, NumPy's runs instead."""

    def publish(name: str, function: Callable[..., Any]) -> None:
        host = host_of(name)

        @functools.wraps(host, updated=())
        def public(*args: Any, **kwargs: Any) -> Any:
            try:
                return function(*args, **kwargs)
            except NoRemoteForm as error:
                if kwargs.get("device") is not None:
                    raise
                why = str(error)
            return run_locally(name, host, args, kwargs, why)

        public.__module__, _, public.__name__ = f"gpuferry.numpy.{name}".rpartition(".")
        public.__qualname__ = public.__name__
        if inspect.isfunction(function) and not function.__code__.co_flags & _TAKES_ANY:
            public.__wrapped__ = function  # for its signature
        vars(public)["remote"] = function  # which never falls back
        add(name, public)

    def decorate(function: Function) -> Function:
        for name in names or [function.__name__]:
            publish(name, function)
        return function

    return decorate


def store(out: Any, result: Any) -> Any:
    """For the parameter `out`, which may be an array on this machine."""
    if out is None:
        return result
    if not isinstance(out, Value | np.ndarray):
        raise TypeError(f"out must be an array, not {type(out).__name__}")
    if out.shape != result.shape:
        raise ValueError(f"out has the shape {out.shape}, but the result has {result.shape}")
    out[...] = result  # type: ignore[index]
    return out


def typical(number: Any) -> Any:
    """One that NumPy types and refuses as it does `number`, so that few are ever seen."""
    if type(number) is not int:
        return type(number)(1)
    if number > 2:
        return (1 << number.bit_length()) - 1
    return number if number >= -1 else -(1 << (~number).bit_length())


def rebuilt(template: Any, items: Any) -> Any:
    """A list, tuple or named tuple like `template`."""
    return type(template)(*items) if hasattr(template, "_fields") else type(template)(items)


def emit_all(session: Session, specs: Any, expression: str) -> Any:
    if isinstance(specs, Spec):
        return emit(session, specs, expression)
    values = [declare(session, spec) for spec in specs]
    session.record(f"{''.join(value._name + ',' for value in values)}={expression}")
    return rebuilt(specs, values)


def learn_shapes(result: Any) -> Any:
    """Waits for those that depend on data."""
    values = [result] if isinstance(result, Value) else result
    shapes = values[0]._session.fetch("".join(f"array({x._name}.shape,int64)," for x in values))
    for value, shape in zip(values, shapes, strict=True):
        value._spec = spec_of(tuple(shape.tolist()), value.dtype, value._spec.is_scalar)
    return result


def daemon_function(
    name: str,
    rule: Rule,
    *,
    parameters: str = "",
    arrays: Collection[str] = _ARRAYS,
    refused: Collection[str] = (),
    positional: int = 2,
    any_number: bool = False,
) -> Callable[..., Any]:
    """Records a call of the daemon's function. `rule` runs once for each kind of call.

    `parameters` are those that can be positional, where NumPy does not tell. The first `positional`
    stay so. With `any_number`, the rule is not given the very numbers that stand for arrays.
    """
    host = host_of(name)
    names = parameters.split() or [
        one.name
        for one in inspect.signature(host).parameters.values()
        if one.kind <= one.POSITIONAL_OR_KEYWORD
    ]

    def infer(*args: Any, **kwargs: Any) -> Any:
        with np.errstate(all="ignore"):
            return rule(host, *args, **kwargs)

    cached = functools.lru_cache(512, typed=True)(infer)
    plain_calls: dict[Any, tuple[Any, str]] = {}

    def prepared(parameter: str, obj: Any, session: Session) -> Any:
        if parameter in arrays:
            return obj if obj is None or type(obj) in NUMBERS else remote(obj, session)
        return remote_dtype(obj) if parameter == "dtype" and obj is not None else literal(obj)

    def key(parameter: str, obj: Any) -> Any:
        if isinstance(obj, Value):
            return obj._spec
        return typical(obj) if any_number and type(obj) in NUMBERS and parameter in arrays else obj

    def function(*args: Any, **kwargs: Any) -> Any:
        """Remembers the commonest kind of call: on one array, with options such as an axis."""
        first, options = args[0] if args else None, args[1:]
        kinds = (*map(type, options), *map(type, kwargs.values()))
        if not (isinstance(first, Value) and _PLAIN.issuperset(kinds)) or "out" in kwargs:
            session, specs, text, out, _held = prepare(args, kwargs)
            result = emit_all(session, specs, text)
            return result if out is None else store(out, result)
        if not (known := plain_calls.get(call := (first._spec, options, kinds, *kwargs.items()))):
            specs, text = prepare(args, kwargs)[1:3]
            if len(plain_calls) >= _MAX_REMEMBERED:
                plain_calls.clear()
            known = plain_calls[call] = specs, text.removeprefix(f"{name}({first._name}")
        return emit_all(first._session, known[0], f"{name}({first._name}{known[1]}")

    def prepare(args: Any, kwargs: Any) -> tuple[Session, Any, str, Any, list[Any]]:
        """The session, the results' Specs, the text, `out`, and what must be held meanwhile."""
        if len(args) > positional:
            if len(args) > len(names):
                raise TypeError(f"{name} takes at most {len(names)} positional arguments")
            kwargs = dict(zip(names[positional:], args[positional:], strict=False), **kwargs)
            args = args[:positional]
        elif not args:
            if names[0] not in kwargs:
                raise TypeError(f"{name} is missing the argument {names[0]!r}")
            args = (kwargs.pop(names[0]),)
        if isinstance(first := args[0], Value):
            session = first._session
        else:
            first = remote(first, session := session_for([*args, *kwargs.values()]))
        held, keys, texts, keywords, out = [first], [first._spec], [first._name], {}, None
        for parameter, obj in zip(names[1:], args[1:], strict=False):
            held.append(obj := prepared(parameter, obj, session))
            keys.append(key(parameter, obj))
            texts.append(spell(obj))
        for parameter, obj in kwargs.items():
            if parameter == "out":
                out = obj
            elif parameter in refused:
                if obj is not None:
                    raise NoRemoteForm(f"the daemon's takes no {parameter}")
            elif parameter not in _WITHOUT_EFFECT:
                held.append(obj := prepared(parameter, obj, session))
                keywords[parameter] = key(parameter, obj)
                texts.append(f"{parameter}={spell(obj)}")
        return session, cached(*keys, **keywords), f"{name}({','.join(texts)})", out, held

    return function


def define(names: str, rule: Rule, **options: Any) -> None:
    for name in names.split():
        register(name)(daemon_function(name, rule, **options))
