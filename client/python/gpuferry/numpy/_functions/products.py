"""Products of vectors, matrices and tensors."""

import math
import string
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from gpuferry.numpy._core import rules
from gpuferry.numpy._core.registry import define, register, store, xp
from gpuferry.numpy._core.specs import Spec, broadcast, spec_like, spec_of
from gpuferry.numpy._core.value import emit, remotes, spell


def _outer(host: Any, a: Spec, b: Any) -> Spec:
    result = rules.call_with(Spec.probe, host, [a, b], {})
    return spec_like(result, (a.size, b.size if isinstance(b, Spec) else 1))


def _flattened(host: Any, a: Spec, b: Any) -> Spec:
    if a.size != (size := b.size if isinstance(b, Spec) else 1):
        raise ValueError(f"vectors have different lengths, {a.size} and {size}")
    return spec_like(rules.call_with(lambda x: np.ones(1, x.dtype), host, [a, b], {}))


def _kronecker(host: Any, a: Spec, b: Any) -> Spec:
    result = rules.call_with(Spec.probe, host, [a, b], {})
    shapes = [((1,) * result.ndim + getattr(x, "shape", ()))[::-1] for x in (a, b)]
    return spec_like(result, tuple(map(math.prod, zip(*shapes, strict=False)))[: result.ndim][::-1])


def _contracted(host: Any, a: Spec, b: Spec, axes: Any = 2) -> Spec:
    if not isinstance(axes, tuple):
        axes = tuple(range(-axes, 0)), tuple(range(axes))
    of_a, of_b = (normalize_axis_tuple(i, len(x.shape)) for i, x in zip(axes, (a, b), strict=True))
    if [a.shape[i] for i in of_a] != [b.shape[i] for i in of_b]:
        raise ValueError(f"shape-mismatch for sum: {a.shape} and {b.shape} along {axes}")
    kept = [n for x, own in ((a, of_a), (b, of_b)) for i, n in enumerate(x.shape) if i not in own]
    return spec_of(tuple(kept), np.result_type(a.dtype, b.dtype))


define(
    "matmul matvec vecdot vecmat",
    rules.miniature,
    parameters="x1 x2 out",
    refused=["axes", "casting", "dtype", "keepdims", "order"],
)
define("dot inner", rules.miniature, parameters="a b out")
define("cross linalg.cross linalg.matmul linalg.trace linalg.vecdot trace", rules.miniature)
define("linalg.outer outer", _outer)
define("vdot", _flattened, parameters="a b")
define("kron", _kronecker)
define("linalg.tensordot tensordot", _contracted)


@register("linalg.multi_dot")
def multi_dot(arrays: Any, *, out: Any = None) -> Any:
    factors = remotes(*arrays)
    spec = rules.miniature(lambda *xs: np.linalg.multi_dot(xs), *(x._spec for x in factors))
    return store(out, emit(factors[0]._session, spec, f"linalg.multi_dot({spell(factors)})"))


def _spelled_out(operands: Any) -> tuple[str, Any]:
    """For einsum's other form, in which each array is followed by a list of numbers."""
    letters = string.ascii_uppercase + string.ascii_lowercase

    def term(labels: Any) -> str:
        return "".join("..." if label is ... else letters[label] for label in labels)

    text = ",".join(map(term, operands[1::2]))
    if len(operands) % 2:
        return f"{text}->{term(operands[-1])}", operands[:-1:2]
    return text, operands[::2]


def _einsum_shape(subscripts: str, shapes: list[tuple[int, ...]]) -> tuple[int, ...]:
    """The subscripts are well formed."""
    inputs, arrow, output = subscripts.replace("...", ".").partition("->")
    extents: dict[str, tuple[int, ...]] = {}
    for term, shape in zip(inputs.split(","), shapes, strict=True):
        own: dict[str, tuple[int, ...]] = {}
        rest = shape
        for label in term:
            count = len(shape) - len(term) + 1 if label == "." else 1
            part, rest = rest[:count], rest[count:]
            if own.setdefault(label, part) != part:
                raise ValueError(f"the axes of {shape} that have the label {label!r} differ")
            try:
                extents[label] = broadcast(extents.get(label, ()), part)
            except ValueError:
                raise ValueError(
                    f"the label {label!r} has the extents {extents[label]} and {part}"
                ) from None
    if not arrow:
        output = "." + "".join(sorted(x for x in extents if x != "." and inputs.count(x) == 1))
    return tuple(extent for label in output for extent in extents.get(label, ()))


@register()
def einsum(*operands: Any, out: Any = None, optimize: Any = False, **options: Any) -> Any:
    subscripts, *arrays = operands
    if not isinstance(subscripts, str):
        subscripts, arrays = _spelled_out(operands)
    subscripts, arrays = subscripts.replace(" ", ""), remotes(*arrays)
    result = np.einsum(subscripts, *(np.ones((1,) * x.ndim, x.dtype) for x in arrays), **options)
    spec = spec_like(result, _einsum_shape(subscripts, [x.shape for x in arrays]))
    if not arrays[0]._spec.writeable:  # The result could be a view of it.
        arrays[0] = arrays[0].copy()
    if options.get("dtype") is not None:
        arrays = [x.astype(spec.dtype, copy=False) for x in arrays]
    return store(out, emit(arrays[0]._session, spec, f"einsum{spell((subscripts, *arrays))}"))


@register()
def convolve(a: Any, v: Any, mode: Any = "full") -> Any:
    signal, taps = sorted(xp.atleast_1d(*remotes(a, v)), key=len, reverse=True)
    dtype = np.convolve(signal._spec.probe(), taps._spec.probe(), mode).dtype
    gap = len(taps) - 1
    margins = {"valid": (0, 0), "same": (gap - gap // 2, gap // 2), "full": (gap, gap)}
    before, after = margins[mode if isinstance(mode, str) else list(margins)[mode]]
    starts = xp.arange(-before, len(signal) + after - gap, device=signal.device)
    places = starts[:, None] + xp.arange(len(taps), device=signal.device)
    terms = xp.take(signal.astype(dtype, copy=False), places, mode="clip") * taps[::-1]
    if before:  # Padding with zeros would not do, since zero times an infinite tap is NaN.
        # Negative places wrap around. With two comparisons, the formula is too large to fuse.
        terms = xp.where(places.astype(np.uint64) < len(signal), terms, False)
    return terms.sum(-1, dtype)


@register()
def correlate(a: Any, v: Any, mode: Any = "valid") -> Any:
    a, v = remotes(a, v)
    if len(a) < len(v):
        return correlate(v, a, mode)[::-1].conj().astype(xp.result_type(a, v), copy=False)
    return convolve(a, v[::-1].conj() if v.dtype.kind == "c" else v[::-1], mode)
