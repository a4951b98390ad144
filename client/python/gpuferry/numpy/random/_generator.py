"""The generator."""

import functools
import itertools
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from gpuferry.numpy._core.fallback import run_locally
from gpuferry.numpy._core.registry import store, xp
from gpuferry.numpy._core.specs import broadcast, fits, remote_dtype, spec_of
from gpuferry.numpy._core.value import NUMBERS, Value, emit, remote, session_for, spell
from gpuferry.numpy._functions.creation import shape_of

_SINGLES = 256  # drawn at once, for those who ask for one number at a time
_CHECKER = np.random.default_rng(0)  # refuses bad parameters as NumPy does


def _stays_local(a: Any) -> bool:
    return not isinstance(a, Value | int) and np.asarray(a).dtype.kind not in "biufc"


class Generator:
    """As numpy.random.Generator. Each call has a stream of its own, so its state is a count."""

    __module__ = "gpuferry.numpy.random"

    def __init__(self, seed: Any = None, *, device: Any = None) -> None:
        if isinstance(seed, np.random.Generator):
            seed = seed.bit_generator
        if isinstance(seed, np.random.BitGenerator):
            seed = seed.random_raw(2).tolist()
        elif isinstance(seed, Value):
            seed = np.asarray(seed).tolist()
        self._seeds = (
            seed if isinstance(seed, np.random.SeedSequence) else np.random.SeedSequence(seed)
        )
        self._key = int(self._seeds.generate_state(1, np.uint64)[0])
        self._device, self._calls = device, itertools.count()
        self._singles: dict[str, list[Any]] = {}

    def __getstate__(self) -> Any:
        calls = next(self._calls)
        self._calls = itertools.count(calls)
        return self._seeds, self._key, calls, {k: v.copy() for k, v in self._singles.items()}

    def __setstate__(self, state: Any) -> None:
        self._seeds, self._key, calls, singles = state
        self._singles = {key: values.copy() for key, values in singles.items()}
        self._device, self._calls = None, itertools.count(calls)

    def __getattr__(self, name: str) -> Any:
        """Other distributions are drawn by NumPy."""
        if name.startswith("_") or not callable(getattr(np.random.Generator, name)):
            raise AttributeError(f"a generator on the GPU has no {name}")
        return lambda *args, **kwargs: run_locally(
            f"random.Generator.{name}", getattr(self._local(), name), args, kwargs
        )

    def _local(self) -> np.random.Generator:
        return np.random.default_rng([self._key, next(self._calls)])

    def _record(self, session: Any, spec: Any, method: str, arguments: str) -> Any:
        stream = f"random.default_rng(({self._key},{next(self._calls)}))"
        return emit(session, spec, f"{stream}.{method}({arguments})")

    def _draw(self, method: str, parameters: tuple[Any, ...], size: Any, **options: Any) -> Any:
        session = session_for(parameters, self._device)
        parameters = tuple(x.item() if isinstance(x, np.generic) else x for x in parameters)
        local = [x for x in parameters if not isinstance(x, Value)]
        if len(local) == len(parameters):
            getattr(_CHECKER, method)(*local, **options)
        held = [x if x is None or type(x) in NUMBERS else remote(x, session) for x in parameters]
        shape = broadcast(*(getattr(x, "shape", ()) for x in held))
        arguments = [*map(spell, held), *(f"{k}={spell(v)}" for k, v in options.items())]
        dtype = options.get("dtype", np.dtype(np.float64))

        def record(shape: tuple[int, ...]) -> Any:
            text = ",".join([*arguments, f"size={shape}"])
            return self._record(session, spec_of(shape, dtype), method, text)

        if size is not None:
            size = shape_of(size)
            if len(shape) > len(size) or not fits(shape, size):
                raise ValueError(
                    f"parameters of shape {shape} cannot be broadcast to the size {size}"
                )
            return record(size)
        if shape:
            return record(shape)
        if any(isinstance(x, Value) for x in held):  # which may change
            return record((1,))[0]
        if len(self._singles) > _SINGLES:
            self._singles.clear()
        singles = self._singles.setdefault(f"{method}{arguments}", [])
        if not singles:
            singles += list(np.asarray(record((_SINGLES,))))
        return singles.pop() if method == "integers" else float(singles.pop())

    def _standard(
        self, method: str, size: Any = None, dtype: Any = np.float64, out: Any = None
    ) -> Any:
        size = size if out is None else out.shape
        return store(out, self._draw(method, (), size, dtype=remote_dtype(dtype)))

    random = functools.partialmethod(_standard, "random")
    standard_normal = functools.partialmethod(_standard, "standard_normal")
    standard_exponential = functools.partialmethod(_standard, "standard_exponential")

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        return self._draw("uniform", (low, high), size)

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return self._draw("normal", (loc, scale), size)

    def exponential(self, scale: Any = 1.0, size: Any = None) -> Any:
        return self._draw("exponential", (scale,), size)

    def lognormal(self, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
        return xp.exp(self.normal(mean, sigma, size))

    def integers(
        self,
        low: Any,
        high: Any = None,
        size: Any = None,
        dtype: Any = np.int64,
        endpoint: bool = False,
    ) -> Any:
        options = {"dtype": remote_dtype(dtype), "endpoint": bool(endpoint)}
        return self._draw("integers", (0, low) if high is None else (low, high), size, **options)

    def multivariate_normal(self, mean: Any, cov: Any, size: Any = None, **options: Any) -> Any:
        session = session_for([mean, cov], self._device)
        mean, cov = (xp.asarray(x, np.float64, device=session.client) for x in (mean, cov))
        if mean.ndim != 1 or cov.shape != mean.shape * 2:
            raise ValueError("mean must be a vector, and cov a square matrix of its length")
        values, vectors = getattr(xp, "linalg.eigh")(cov)
        shape = (*shape_of(() if size is None else size), len(mean))
        normals = self._record(session, spec_of(shape, mean.dtype), "standard_normal", str(shape))
        return mean + normals @ (vectors * xp.sqrt(xp.abs(values))).T

    def _population(self, a: Any, *others: Any) -> Any:
        session = session_for([a, *others], self._device)
        return (
            remote(a, session)
            if xp.ndim(a)
            else xp.arange(operator.index(a), device=session.client)
        )

    def permutation(self, x: Any, axis: int = 0) -> Any:
        if _stays_local(x):
            return self._local().permutation(x, axis)
        x = self._population(x)
        axis = normalize_axis_index(axis, x.ndim)
        return self._record(
            x._session, spec_of(x.shape, x.dtype), "permutation", f"{x._name},{axis}"
        )

    def shuffle(self, x: Any, axis: int = 0) -> None:
        if isinstance(x, Value):
            x[...] = self.permutation(x, axis)  # type: ignore[index]
        else:
            self._local().shuffle(x, axis)

    def choice(
        self,
        a: Any,
        size: Any = None,
        replace: bool = True,
        p: Any = None,
        axis: int = 0,
        shuffle: bool = True,
    ) -> Any:
        if _stays_local(a):
            return np.take(a, np.asarray(self.choice(np.shape(a)[axis], size, replace, p)), axis)
        x = self._population(a, p)
        count, shape = (
            x.shape[normalize_axis_index(axis, x.ndim)],
            shape_of(() if size is None else size),
        )
        spec = spec_of(shape, np.dtype(np.int64))
        if spec.size and (not count or (spec.size > count and not replace)):
            raise ValueError(f"cannot choose {spec.size} from a population of {count}")
        if p is not None:
            if not isinstance(p, Value):
                _CHECKER.choice(count, p=p)
            p = xp.asarray(p, device=x.device)
            if p.shape != (count,):
                raise ValueError("a and p must have same size")
        arguments = spell((count, shape, bool(replace), p))[1:-1]
        return xp.take(x, self._record(x._session, spec, "choice", arguments), axis)

    def spawn(self, n_children: int) -> list["Generator"]:
        return [Generator(seed, device=self._device) for seed in self._seeds.spawn(n_children)]


def default_rng(seed: Any = None, *, device: Any = None) -> Generator:
    """With no seed, the operating system gives one."""
    return seed if isinstance(seed, Generator) else Generator(seed, device=device)
