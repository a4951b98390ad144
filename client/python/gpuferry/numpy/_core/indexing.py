"""Reading and writing through an index."""

import operator
from types import EllipsisType, NoneType
from typing import Any

import numpy as np

from gpuferry._memory.arrays import Shape, is_array
from gpuferry.numpy._core.registry import xp
from gpuferry.numpy._core.specs import (
    Spec,
    broadcast,
    check_writeable,
    fits,
    spec_of,
    spec_of_view,
)
from gpuferry.numpy._core.value import (
    NUMBERS,
    Value,
    become,
    emit,
    holds_remote,
    literal,
    remote,
    spell,
)

_BASIC = frozenset({int, slice, NoneType, EllipsisType})
_BOUNDS = frozenset({int, NoneType})
_MAX_VIEWS = 4096
_NO_INDEX = (
    "only integers, slices (`:`), ellipsis (`...`), numpy.newaxis (`None`) and integer or boolean "
    "arrays are valid indices"
)

_views: dict[tuple[Spec, str], tuple[Spec, str]] = {}  # by the source and the index's repr


def _spell_bound(bound: Any) -> str:
    return "" if bound is None else str(operator.index(bound))


def _spell_item(item: Any) -> str:
    if type(item) is slice:
        text = f"{_spell_bound(item.start)}:{_spell_bound(item.stop)}"
        return text if item.step is None else f"{text}:{_spell_bound(item.step)}"
    return "..." if item is ... else spell(item)


def _normalized(item: Any, x: Value) -> Any:
    """A basic item, or an array of integers or bools on either machine."""
    if type(item) in _BASIC:
        return item
    if isinstance(item, np.integer):
        return int(item)
    if isinstance(item, Value) or holds_remote(item):
        array = remote(item, x._session)
    else:
        array = np.asarray(item)
        if array.size == 0 and not is_array(item):
            array = array.astype(np.intp)
        elif array.dtype.kind == "O" and hasattr(item, "__index__"):
            return operator.index(item)
    if array.dtype.kind not in "biu":
        raise IndexError(_NO_INDEX)
    is_number = isinstance(array, np.ndarray) and not array.shape and array.dtype.kind != "b"
    return int(array) if is_number else array


def _axes_taken(item: Any) -> int:
    if type(item) in _BASIC:
        return item is not None and item is not ...
    return int(item.ndim) if item.dtype.kind == "b" else 1


def check_bounds(indices: Any, extent: int, axis: int) -> None:
    """Those on this machine. A bad one that only a kernel finds would poison what it writes."""
    if not isinstance(indices, Value) and np.size(indices):
        for index in (int(np.min(indices)), int(np.max(indices))):
            if not -extent <= index < extent:
                raise IndexError(
                    f"index {index} is out of bounds for axis {axis} with size {extent}"
                )


class Selection:
    """What an index picks from an array."""

    def __init__(self, x: Value, index: Any) -> None:
        items = index if isinstance(index, tuple) else (index,)
        self._x, self._arrays = x, []
        if not _BASIC.issuperset(map(type, items)):
            items = tuple(_normalized(item, x) for item in items)
            self._arrays = [item for item in items if type(item) not in _BASIC]
        if self._arrays:
            self._place_arrays(items)
            items = tuple(i if type(i) in _BASIC else remote(i, x._session) for i in items)
        else:
            self._rest = spec_of_view(x._spec.ghost[items])
        self.items = items
        self.text = ",".join(map(_spell_item, items)) or "()"

    @property
    def is_view_in_numpy(self) -> bool:
        """Though it has arrays, since they all stand for NumPy's integer scalars."""
        return bool(self._arrays) and all(map(_is_computed_integer, self._arrays))

    def as_tuple(self) -> str:
        """The items as they are spelled outside brackets."""
        return "".join(
            f"slice{literal([i.start, i.stop, i.step])},"
            if type(i) is slice
            else f"{_spell_item(i)},"
            for i in self.items
        )

    def _place_arrays(self, items: tuple[Any, ...]) -> None:
        """Has NumPy index with an empty array whose shape shows where the arrays' axes go."""
        shape = self._x.shape
        spare = len(shape) - sum(map(_axes_taken, items))
        if spare < 0:
            raise IndexError(
                f"too many indices for array: array is {len(shape)}-dimensional, but "
                f"{len(shape) - spare} were indexed"
            )
        marker = np.empty((0, max(shape, default=0) + 2), np.intp)
        axis, extents = 0, list(shape)
        stand_ins: list[Any] = []
        for item in items:
            taken = spare if item is ... else _axes_taken(item)
            covered = shape[axis : axis + taken]
            if type(item) in _BASIC:
                if type(item) is int:
                    check_bounds(item, covered[0], axis)
                stand_ins.append(item)
            elif item.dtype.kind != "b":
                check_bounds(item, covered[0], axis)
                stand_ins.append(marker if item.shape else 0)
            elif item.shape != covered and item.size > 0:
                raise IndexError(
                    f"boolean index of shape {item.shape} did not match the indexed array, which "
                    f"has {covered} from axis {axis}"
                )
            else:
                stand_ins += [marker] * max(taken, 1)
                if not taken:
                    extents.insert(axis + len(extents) - len(shape), 1)
            spare, axis = 0 if item is ... else spare, axis + taken
        picked = spec_of(tuple(extents), self._x.dtype).ghost[tuple(stand_ins)]
        self._rest = spec_of_view(picked)
        self._position = -1
        if marker.shape[1] in picked.shape:
            self._position = picked.shape.index(marker.shape[1]) - 1

    def spec(self, mask_count: int | None = None) -> Spec:
        """It waits for the number of true elements in a mask on the GPU, unless that is given."""
        if not self._arrays:
            return self._rest
        shape = self._rest.shape
        if self._position >= 0:
            shapes = [self._shape_of(array, mask_count) for array in self._arrays]
            try:
                together = broadcast(*shapes)
            except ValueError:
                raise IndexError(
                    "shape mismatch: indexing arrays could not be broadcast together with shapes "
                    + " ".join(map(str, shapes))
                ) from None
            shape = shape[: self._position] + together + shape[self._position + 2 :]
        return spec_of(shape, self._rest.dtype, self._rest.is_scalar)

    @staticmethod
    def _shape_of(array: Any, mask_count: int | None) -> Shape:
        if array.dtype.kind != "b":
            return tuple(array.shape)
        if not isinstance(array, Value):
            return (int(np.count_nonzero(array)),)
        return (int(xp.count_nonzero(array)) if mask_count is None else mask_count,)

    def checked_value(self, value: Any) -> Any:
        """What can be spelled on the right of an assignment to it."""
        x = self._x
        check_writeable(x._spec)
        if type(value) in NUMBERS:
            np.empty((), x.dtype)[()] = value
        else:
            value = remote(value, x._session, None if is_array(value) else x.dtype)
        shape = getattr(value, "shape", ())
        if len(self._arrays) == 1 and self._arrays[0].dtype.kind == "b":
            if self._arrays[0].ndim == x.ndim > 0 and len(self.items) == 1 and len(shape) > 1:
                raise TypeError("assignment through a mask takes a 0-d or 1-d array")
            if fits(shape, self.spec(mask_count=1).shape):  # and so fits any count
                return value
        if not fits(shape, target := self.spec().shape):
            raise ValueError(
                f"could not broadcast input array from shape {shape} into shape {target}"
            )
        return value


def _is_plain(item: Any) -> bool:
    bounds = (item.start, item.stop, item.step) if type(item) is slice else ()
    return _BOUNDS.issuperset(map(type, bounds))


def _is_computed_integer(item: Any) -> bool:
    return isinstance(item, Value) and item._spec.is_scalar and item.dtype.kind in "iu"


def get_item(x: Value, index: Any) -> Any:
    items = index if isinstance(index, tuple) else (index,)
    basic = _BASIC.issuperset(map(type, items))
    if basic and (known := _views.get(key := (x._spec, repr(index)))):
        return emit(x._session, known[0], x._name + known[1])
    selection = Selection(x, items)
    spec, text = selection.spec(), f"[{selection.text}]"
    if basic and all(map(_is_plain, items)):
        if len(_views) >= _MAX_VIEWS:
            _views.clear()
        _views[key] = spec, text
    elif not spec.is_scalar and selection.is_view_in_numpy:  # which needs the integers' values
        return get_item(
            x, tuple(i if type(i) in _BASIC else operator.index(i) for i in selection.items)
        )
    return emit(x._session, spec, x._name + text)


def set_item(x: Value, index: Any, value: Any) -> None:
    if x._spec.is_scalar:  # Code for any array library cannot tell it from a 0-d array.
        become(x, xp.asarray(x))
    selection = Selection(x, index)
    value = selection.checked_value(value)
    x._session.write(f"{x._name}[{selection.text}]={spell(value)}")


def add_at(x: Value, index: Any, values: Any) -> None:
    selection = Selection(x, index)
    values = selection.checked_value(values)
    x._session.write(f"add.at({x._name},({selection.as_tuple()}),{spell(values)})")
