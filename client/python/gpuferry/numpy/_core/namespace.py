"""Fills a public module from the table of functions."""

import functools
import types
from typing import Any

from gpuferry.numpy._core import fallback
from gpuferry.numpy._core.registry import FUNCTIONS


def members(host: types.ModuleType) -> dict[str, Any]:
    """Ours of those in a module of NumPy's, and the way to the rest."""
    prefix = f"{host.__name__}.".removeprefix("numpy.")
    own = {
        name.removeprefix(prefix): function
        for name, function in FUNCTIONS.items()
        if name.startswith(prefix) and "." not in name.removeprefix(prefix)
    }
    public = sorted(name for name in host.__all__ if not name.startswith("_"))
    missing = functools.cache(functools.partial(fallback.missing, host))
    return own | {"__getattr__": missing, "__all__": public}
