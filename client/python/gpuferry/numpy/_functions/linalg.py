"""Factorisations, solvers and norms."""

from typing import Any

import numpy as np

from gpuferry._memory.arrays import Array, Dtype, Shape
from gpuferry.numpy._core import rules
from gpuferry.numpy._core.registry import daemon_function, define, learn_shapes, register
from gpuferry.numpy._core.specs import NoRemoteForm, Spec, spec_of


def _identities(shape: Shape, dtype: Dtype) -> Array:
    """They are neither singular nor indefinite."""
    if len(shape) < 2:
        return np.ones(shape, dtype)
    return np.broadcast_to(np.eye(*shape[-2:], dtype=dtype), shape)


_factorised = rules.in_miniature(_identities)


def _eigenpairs(host: Any, x: Spec) -> Any:
    """They are complex whatever their values, as in the array API standard."""

    def as_complex(spec: Spec) -> Spec:
        return spec_of(spec.shape, np.result_type(spec.dtype, np.complex64))

    specs = _factorised(host, x)
    return as_complex(specs) if isinstance(specs, Spec) else type(specs)(*map(as_complex, specs))


def _qr(host: Any, x: Spec, mode: str = "reduced") -> Any:
    if mode == "raw":
        raise NoRemoteForm("the daemon's has no raw mode")
    return _factorised(host, x, mode)


def _named(names: str) -> str:
    return " ".join("linalg." + name for name in names.split())


define(
    _named("cholesky cond det eigh eigvalsh inv matrix_power slogdet solve svd svdvals"),
    _factorised,
)
define(_named("matrix_rank pinv"), _factorised, arrays=("rcond", "rtol", "tol"))
define(_named("matrix_norm norm vector_norm"), rules.miniature)
define(_named("eig eigvals"), _eigenpairs)
define("linalg.qr", _qr)
_lstsq = daemon_function("linalg.lstsq", _factorised)


@register("linalg.lstsq")
def lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    return learn_shapes(_lstsq(a, b, rcond))
