"""A name in a session, and how Python's objects are spelled in the daemon's language."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar

import numpy as np

from gpuferry._memory.arrays import Array, Dtype, Shape, is_array, view_of
from gpuferry.client import Client
from gpuferry.device_array import DeviceArray
from gpuferry.numpy._core.session import Session
from gpuferry.numpy._core.specs import Spec, remote_dtype, spec_of

NUMBERS = frozenset({bool, int, float, complex})
_LARGE = 1 << 18  # elements
_MAX_NESTING = 64
_MAX_LISTED = 2048  # arrays in one statement


class Value:
    """The state of a gpuferry.numpy.ndarray."""

    __slots__ = ("__weakref__", "_known", "_name", "_on_collect", "_session", "_spec")
    public: ClassVar[Any]  # the subclass that is instantiated

    _name: str
    _spec: Spec
    _session: Session
    _known: Callable[[], Any] | None  # Where it is set, it gives the value, which cannot change.
    _on_collect: Callable[[], object]
    # As in Finalized, it runs no Python.
    __del__ = property(operator.attrgetter("_on_collect"))

    @property
    def shape(self) -> Shape:
        return self._spec.shape

    @property
    def dtype(self) -> Dtype:
        return self._spec.dtype

    @property
    def ndim(self) -> int:
        return len(self._spec.shape)

    @property
    def size(self) -> int:
        return self._spec.size

    @property
    def device(self) -> Client:
        return self._session.client


def declare(session: Session, spec: Spec) -> Any:
    """An array with a new name, which the next statement must bind."""
    value = object.__new__(Value.public)
    value._on_collect = tuple  # in case of Ctrl-C
    value._name = name = f"v{next(session.numbers)}"
    value._spec, value._session = spec, session
    if spec.size >= _LARGE:
        session.has_large_work = True
    value._on_collect = functools.partial(session.append, ("del " + name, 0))
    return value


def emit(session: Session, spec: Spec, expression: str) -> Any:
    """The caller must hold the arrays that the expression names until this returns."""
    value = declare(session, spec)
    if not (spec.shape or spec.is_scalar):
        expression = f"asarray({expression})"
    session.record(f"{value._name}={expression}")
    return value


def become(value: Value, other: Value) -> None:
    """Makes an object stand for the array of `other`, which must not be used again."""
    value._name, value._spec, value._known = other._name, other._spec, None
    value._on_collect, other._on_collect = other._on_collect, value._on_collect


def fetch(value: Value) -> Array:
    """A copy on this machine."""
    if known := getattr(value, "_known", None):
        return np.array(known())
    array = value._session.fetch(value._name)[0]
    if (array.shape, array.dtype) != (value.shape, value.dtype):
        raise RuntimeError(
            f"the daemon made {array.dtype} {array.shape} where NumPy {np.__version__} makes "
            f"{value.dtype} {value.shape}"
        )
    if value._spec.is_scalar:
        value._known = array.copy().copy
    return array


def upload(session: Session, array: Array) -> Any:
    value = declare(session, spec_of(array.shape, remote_dtype(array.dtype)))
    session.upload(value._name, array)
    return value


def _levels(obj: Any) -> Iterable[tuple[list[Any], set[type]]]:
    """The items of nested lists at each depth, with their types. It is quick on long ones."""
    level = list(obj)
    for _ in range(_MAX_NESTING):
        yield level, (types := set(map(type, level)))
        if not any(issubclass(one, list | tuple) for one in types):
            return
        level = list(itertools.chain(*(x for x in level if isinstance(x, list | tuple))))


def holds_remote(obj: Any) -> bool:
    return isinstance(obj, list | tuple) and any(Value.public in t for _, t in _levels(obj))


def session_for(operands: Sequence[Any], device: Any = None) -> Session:
    """That of `device`; or else of the first operand that has one; or else the default."""
    if device is None:
        if operands and isinstance(operands[0], Value):  # the usual case, with no search
            return operands[0]._session
        for level, types in _levels(operands):
            if Value.public in types or DeviceArray in types:
                first = next(x for x in level if isinstance(x, Value | DeviceArray))
                return first._session if isinstance(first, Value) else Session.of(first.client)
    return Session.of(device)


def remote(obj: Any, session: Session, dtype: Dtype | None = None) -> Any:
    """`obj` as an array of the session. `dtype` applies only to what is on this machine."""
    if isinstance(obj, Value):
        if obj._session is not session:
            raise ValueError(
                f"the arrays belong to two clients, {session.client} and {obj.device}; "
                "move one with to_device"
            )
        return obj
    if isinstance(obj, DeviceArray):
        value = declare(session, spec_of(obj.shape, obj.dtype))
        session.share(value._name, obj._live())
        return value
    if holds_remote(obj):
        parts = [remote(item, session, dtype) for item in obj]
        if len({part.shape for part in parts}) > 1:
            raise ValueError("setting an array element with a sequence of an inhomogeneous shape")
        return _stacked(parts, np.result_type(*{x.dtype for x in parts}))
    viewed = is_array(obj) and not isinstance(obj, bytes)
    array = np.asarray(view_of(obj) if viewed else obj, dtype)
    if array.ndim > 0:
        return upload(session, array)
    return emit(session, spec_of((), remote_dtype(array.dtype)), spell(array[()]))


def _stacked(parts: list[Any], dtype: Dtype) -> Any:
    spec, join = spec_of((len(parts), *parts[0].shape), dtype), "stack"
    if len(parts) > _MAX_LISTED:
        starts, join = range(0, len(parts), _MAX_LISTED), "concat"
        parts = [_stacked(parts[at : at + _MAX_LISTED], dtype) for at in starts]
    return emit(parts[0]._session, spec, f"{join}({spell(parts)},dtype={spell(dtype)})")


def remotes(*operands: Any, device: Any = None) -> list[Any]:
    session = session_for(operands, device)
    return [remote(operand, session) for operand in operands]


def _spell_float(number: float) -> str:
    if number == number:
        return repr(number)
    return "-nan" if math.copysign(1, number) < 0 else "nan"


def _spell_word(word: str) -> str:
    if not word.isprintable() or '"' in word or "\\" in word:
        raise ValueError(f"{word!r} is not a valid option")
    return f'"{word}"'


@functools.cache  # NumPy works a name out anew each time.
def _dtype_name(dtype: Dtype) -> str:
    return remote_dtype(dtype).name


SPELLINGS: dict[type, Callable[[Any], str]] = {
    bool: repr,
    int: repr,
    float: _spell_float,
    complex: lambda z: f"complex({_spell_float(z.real)},{_spell_float(z.imag)})",
    type(None): repr,
    str: _spell_word,
    tuple: lambda items: f"({''.join([spell(item) + ',' for item in items])})",
    list: lambda items: f"[{','.join(map(spell, items))}]",
}


def spell(obj: Any) -> str:
    """An array's name, or a literal."""
    if isinstance(obj, Value):
        return obj._name
    if spelling := SPELLINGS.get(type(obj)):
        return spelling(obj)
    if isinstance(obj, np.generic):
        return f"{_dtype_name(obj.dtype)}({spell(obj.item())})"
    if isinstance(obj, np.dtype):
        return _dtype_name(obj)
    raise TypeError(f"an argument cannot be a {type(obj).__name__}")


def literal(obj: Any) -> Any:
    """A parameter such as an axis or a shape, as hashable Python objects. An array is fetched."""
    if type(obj) in NUMBERS or obj is None or isinstance(obj, str | np.dtype):
        return obj
    if isinstance(obj, list | tuple | range):
        return tuple(map(literal, obj))
    if is_array(obj):
        return literal(np.asarray(obj).tolist())
    return operator.index(obj)
