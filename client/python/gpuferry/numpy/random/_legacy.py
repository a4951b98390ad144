"""The older spelling of random numbers."""

from typing import Any

import numpy as np

from gpuferry.numpy.random._generator import Generator


class RandomState:
    """As numpy.random.RandomState, whose methods are also the module's functions."""

    __module__ = "gpuferry.numpy.random"

    def __init__(self, seed: Any = None) -> None:
        self._generator = Generator(seed)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.random.RandomState, name):
            raise AttributeError(f"a RandomState has no {name}")
        # Looked up at each call, so that an imported function follows `seed`.
        return lambda *args, **kwargs: getattr(self._generator, name)(*args, **kwargs)

    def seed(self, seed: Any = None) -> None:
        self._generator = Generator(seed)

    def get_state(self) -> Any:
        return self._generator.__getstate__()

    def set_state(self, state: Any) -> None:
        self._generator.__setstate__(state)

    def rand(self, *shape: int) -> Any:
        return self._generator.random(shape or None)

    def randn(self, *shape: int) -> Any:
        return self._generator.standard_normal(shape or None)

    def random_sample(self, size: Any = None) -> Any:
        return self._generator.random(size)

    def randint(self, low: Any, high: Any = None, size: Any = None, dtype: Any = int) -> Any:
        drawn = self._generator.integers(low, high, size, dtype)
        return int(drawn) if dtype is int and isinstance(drawn, np.generic) else drawn
