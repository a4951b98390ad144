"""The programs that a session and CuPy both run, from the same text."""

from dataclasses import dataclass

N = 1 << 26  # elements of `x`
BYTES = 4 * N

# Scattered values in [0, 1) that come out the same everywhere. Assigning to them has them stored.
SETUP = f"""
x = (arange({N}) * 2654435761 % 16777213 / 16777216).astype(float32)
w = (arange({N}) * 40503 % 65521 / 65536).astype(float32)
x[0] = 0; w[0] = 0
n3 = x[: {N // 3 * 3}].reshape(-1, 3)
n64 = x.reshape(-1, 64)
square = x.reshape(8192, 8192)
wide = x.reshape(64, -1)
points = x[: {N // 2}].reshape(-1, 32)
centres = w[:2048].reshape(64, 32)
logits = x.reshape(-1, 1024)
"""
CHECKSUM = "sum(abs(y).astype(float64))"


@dataclass(frozen=True)
class Case:
    title: str
    text: str  # assigns `y`
    moved: int = 0  # the fewest bytes; without them, it is compared with CuPy's time
    target: float | None = None


def elementwise(title: str, expression: str, passes: float = 2) -> Case:
    return Case(title, f"y = {expression}", int(passes * BYTES), 0.85)


def reduction(function: str, title: str, array: str, axis: int | None, results: int) -> Case:
    moved = BYTES + results * (8 if function == "argmin" else 4)
    title += "" if axis is None else f", axis {axis}"
    return Case(f"`{function}`, {title}", f"y = {function}({array}, axis={axis})", moved, 0.7)


SHAPES = [
    ("N x 3", "n3", N // 3, 3),
    ("N x 64", "n64", N // 64, 64),
    ("square", "square", 8192, 8192),
    ("64 x N", "wide", 64, N // 64),
]
STENCIL = (
    "(square[1:-1, 1:-1] + square[2:, 1:-1] + square[:-2, 1:-1]"
    " + square[1:-1, 2:] + square[1:-1, :-2]) * 0.2"
)
SOFTMAX = "e = exp(logits - max(logits, axis=1, keepdims=True))\n"
SOFTMAX += "y = e / sum(e, axis=1, keepdims=True)\ndel e"

CASES = [
    elementwise("`exp(x * 2) + w`", "exp(x * 2) + w", 3),
    elementwise("Square less a row", "square - w[:8192]"),
    elementwise("Square times a column", "square * w[:8192, None]"),
    elementwise("N x 3 less a row", "n3 - w[:3]"),
    elementwise("N x 3 times a column", f"n3 * w[: {N // 3}, None]", 2 + 1 / 3),
    elementwise("`x[1:] - x[:-1]`", "x[1:] - x[:-1]"),
    elementwise("5-point stencil", STENCIL),
]
for name in ["sum", "max", "argmin"]:
    CASES.append(reduction(name, "whole", "x", None, 1))
    for shape, operand, rows, columns in SHAPES:
        CASES.append(reduction(name, shape, operand, 0, columns))
        CASES.append(reduction(name, shape, operand, 1, rows))
CASES += [
    Case("`@`, 8192 x 8192", "y = square @ w.reshape(8192, 8192)", target=0.95),
    Case("`fft.rfft`, rows of 8192", "y = fft.rfft(square)", target=0.95),
    Case("`sort`", "y = sort(x)", target=0.95),
    Case("`sort`, rows of 1024", "y = sort(logits)"),
    Case("`argsort`, rows of 8192", "y = argsort(square)"),
    Case("`cumsum`", "y = cumsum(x)"),
    Case("Distances, 1 Mi x 64 x 32", "y = sum((points[:, None] - centres[None]) ** 2, axis=2)"),
    Case("Softmax, 64 Ki x 1024", SOFTMAX),
]
