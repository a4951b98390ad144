"""What a client does with the Python package. Each job returns the bytes that it has verified."""

import contextlib
import itertools
import random
from collections.abc import Generator
from typing import Any, cast

import numpy as np

import gpuferry
from soak.data import MIB, Array, draw_bytes, draw_count, draw_integers, exact_fma, verify


def place(client: gpuferry.Client, rng: random.Random, array: Array, shared: bool) -> Any:
    """A copy in a shared buffer; or else the array itself, or now and then a copy in the daemon."""
    if shared:
        buffer = client.create_optimized_buffer(array.shape, array.dtype)
        buffer[:] = array
        return buffer
    if rng.random() < 0.25:
        return client.as_device_array(array, rng.choice(["device", "host"]))
    return array


def transfer(client: gpuferry.Client, rng: random.Random, shared: bool) -> int:
    data = draw_bytes(rng, draw_count(rng, np.uint8))
    back = client.create_optimized_buffer(data.size, np.uint8) if shared else np.zeros_like(data)
    with client.transfer_to_device(place(client, rng, data, shared)) as on_gpu:
        client.transfer_from_device(on_gpu, back)
    return verify(back, data)


def zeros(client: gpuferry.Client, rng: random.Random, shared: bool) -> int:
    """New memory must not show what another client left in it."""
    size = draw_count(rng, np.uint8)
    with client.zeros(
        size, np.uint8, "shared" if shared else rng.choice(["device", "host"])
    ) as new:
        return verify(new, np.zeros(size, np.uint8))


def fma(client: gpuferry.Client, rng: random.Random, shared: bool) -> int:
    dtype = rng.choice(["float32", "float64"])
    count = draw_count(rng, dtype)
    values = [draw_integers(rng, count, dtype) for _ in "abc"]
    want = exact_fma(*values)
    a, b, c = (place(client, rng, one, shared) for one in values)
    return verify(client.fused_multiply_add(a, b, c, out=rng.choice([None, a, c])), want)


def expression(client: gpuferry.Client, rng: random.Random, shared: bool) -> int:
    count, k = draw_count(rng, np.int32) or 1, rng.randint(-100, 100)
    x, y = (draw_integers(rng, count, np.int32) for _ in "xy")
    answers = {
        "x * k + y": x * k + y,
        "where(x > y, x - y, k)": np.where(x > y, x - y, np.int32(k)),
        "sum(x)": x.sum(dtype=np.int64),
        "max(x - y)": (x - y).max(),
    }
    text = rng.choice(list(answers))
    operands = {"x": place(client, rng, x, shared), "y": place(client, rng, y, shared), "k": k}
    return verify(client.evaluate(text, operands), answers[text])


def map_(client: gpuferry.Client, rng: random.Random, shared: bool) -> int:
    k = rng.randint(-100, 100)
    counts = [draw_count(rng, np.int32, 2 * MIB) for _ in range(rng.randint(1, 12))]
    arrays = [draw_integers(rng, count, np.int32) for count in counts]
    results = client.map_arrays(
        "x * k", ({"x": place(client, rng, x, shared)} for x in arrays), k=k
    )
    wanted = len(arrays) if rng.random() < 0.8 else rng.randint(1, len(arrays))  # The rest is left.
    with contextlib.closing(cast(Generator[Any, None, None], results)):
        pairs = zip(itertools.islice(results, wanted), arrays[:wanted], strict=True)
        return sum(verify(result, x * k) for result, x in pairs)


JOBS = {"transfer": transfer, "zeros": zeros, "fma": fma, "expression": expression, "map": map_}
