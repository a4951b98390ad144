"""Random expressions over named arrays, with the values that NumPy gives them.

Only expressions with one right answer are made: no sum that rounds, no cast that overflows, and
nothing that shows the sign of a zero. The results can therefore be compared exactly.
"""

import math
import random
from dataclasses import dataclass

import numpy as np

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = ["float16", "float32", "float64"]
DTYPES = ["bool", *INTEGERS, *FLOATS, "complex64", "complex128", "int64", "float32", "float64"]
MAX_ELEMENTS = 40_000
NUMPY = vars(np).copy()


class Unusable(Exception):
    """NumPy refuses it, or it has several right answers."""


@dataclass
class Term:
    text: str
    value: object
    # The daemon's results are in C order, and NumPy's follow their inputs. Where the two differ, so
    # does whether a reshape is a view.
    same_order: bool = True

    def __str__(self):
        return self.text

    @property
    def array(self):
        return np.asarray(self.value)

    @property
    def shape(self):
        return self.array.shape


def require(condition):
    if not condition:
        raise Unusable


def magnitudes(term):
    """Of whole numbers; NaN and infinity count as 0, since no order of adding changes them."""
    parts = np.nan_to_num(np.array([term.array.real, term.array.imag], float), posinf=0, neginf=0)
    require(np.all(parts == np.floor(parts)))
    return np.abs(parts).sum(0)


def require_exact(bound, dtype):
    """Every whole number up to `bound` has to fit a floating-point dtype."""
    require(bound <= 2.0 ** np.finfo(dtype).nmant)


def require_castable(term, dtype):
    source, dtype = term.array, np.dtype(dtype)
    require(source.dtype.kind != "c" or dtype.kind in "cb")
    if dtype.kind == "c":
        require(np.all(np.abs(source) < 1e30))
    if source.dtype.kind == "f" and dtype.kind in "iu":
        limits, wide = np.iinfo(dtype), source.astype(float)
        require(np.all((wide >= limits.min) & (wide < limits.max)))


def require_one_answer(operator, left, right):
    dtype = np.result_type(left.value, right.value)
    if operator in ("/", "//", "%") and (operator == "/" or dtype.kind in "fc"):
        require(dtype.kind != "c" and np.all(right.array.astype(dtype) != 0))
    if dtype.kind == "c":
        require(np.isfinite(left.array).all() and np.isfinite(right.array).all())
        bound = magnitudes(left).max(initial=1) * magnitudes(right).max(initial=1)
        require_exact(bound, dtype)  # NumPy may fuse a complex product.


class Expressions:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.names = {}  # of terms
        self.operands = {}  # that the present statement brings
        self.operand_count = 0

    def pick(self, *choices):
        return self.random.choice(choices)

    def chance(self, probability):
        return self.random.random() < probability

    def scope(self):
        return {name: term.value for name, term in self.names.items()} | self.operands

    def term(self, text, view_of=None):
        try:
            value = eval(text, NUMPY, self.scope())
        except (ValueError, TypeError, IndexError, OverflowError) as error:
            raise Unusable from error
        array = np.asarray(value)
        require(array.size <= MAX_ELEMENTS and array.ndim <= 6)
        require(array.dtype.kind != "c" or np.isfinite(array).all())
        if view_of is not None:
            return Term(text, value, view_of.same_order)
        return Term(text, value, array.flags.c_contiguous)

    # Leaves.

    def new_shape(self):
        shape = [
            self.pick(1, 2, 3, 3, 4, 4, 5, 6) for _ in range(self.pick(0, 1, 1, 2, 2, 2, 3, 4))
        ]
        if shape and self.chance(0.25):
            shape[self.random.randrange(len(shape))] = self.pick(0, 17, 32, 33, 70, 600, 5000)
        require(math.prod(shape) <= MAX_ELEMENTS)
        return tuple(shape)

    def send(self, array):
        self.operand_count += 1
        name = f"in{self.operand_count}"
        self.operands[name] = np.array(array, order="C")
        return self.term(name)

    def operand(self, shape, dtype=None):
        dtype = np.dtype(dtype or self.pick(*DTYPES))
        least, most = {"b": (0, 1), "u": (0, 5)}.get(dtype.kind, (-4, 5))
        array = np.array(self.numbers.integers(least, most + 1, shape), dtype)
        if dtype.kind == "c":
            array += 1j * self.numbers.integers(least, most + 1, shape)
        if dtype.kind == "f" and self.chance(0.2):
            array[self.numbers.random(shape) < 0.15] = self.pick(np.nan, np.inf, -np.inf, -0.0)
        return self.send(array)

    def created(self, shape):
        dtype = self.pick(*DTYPES)
        return self.term(
            self.pick(
                f"zeros({shape}, dtype={dtype})",
                f"ones({shape}, dtype={dtype})",
                f"full({shape}, 3, dtype={dtype})",
                f"arange({math.prod(shape)}).reshape({shape})",
                f"(arange({math.prod(shape)}) % 5).astype({dtype}).reshape({shape})",
            )
        )

    def name(self):
        require(self.names)
        return self.random.choice(list(self.names.values()))

    def scalar(self):
        return self.term(self.pick("0", "1", "2", "3", "(-1)", "(-2)", "2.0", "0.5", "True"))

    # Expressions.

    def any(self, depth):
        if depth <= 0:
            return self.name() if self.chance(0.7) else self.view(self.name())
        makers = [self.binary] * 6 + [self.view] * 4 + [self.reduction] * 3 + [self.gather] * 2
        makers += [self.unary, self.cast, self.choice, self.scan, self.sorted, self.joined]
        makers += [self.product, self.reshaped, self.rearranged]
        make = self.random.choice(makers)
        for _ in range(3):
            try:
                return make(self.any(depth - self.pick(1, 1, 2)))
            except Unusable:
                continue
        raise Unusable

    def shaped(self, shape, broadcasts=True):
        """Something that has this shape, or may broadcast to it; from a name if one fits."""
        if broadcasts and self.chance(0.3):
            shape = shape[self.random.randint(0, len(shape)) :]
            shape = tuple(1 if self.chance(0.3) else extent for extent in shape)
        for _ in range(4):
            try:
                return self.cut(self.any(self.pick(0, 0, 0, 1)), shape)
            except Unusable:
                continue
        return self.operand(shape) if self.chance(0.7) else self.created(shape)

    def cut(self, x, shape):
        if x.shape == shape and self.chance(0.7):
            return x
        if x.array.ndim > 1 and self.chance(0.3):
            x = self.term(f"{x}.T", x)
        spare = x.array.ndim - len(shape)
        require(spare >= 0 and x.shape)
        parts = [self.position(extent) for extent in x.shape[:spare]]
        for extent, count in zip(x.shape[spare:], shape, strict=True):
            require(count <= extent)
            step = self.pick(1, 2) if 0 < 2 * count - 1 <= extent else 1
            span = max((count - 1) * step + 1, 0)
            start = self.random.randint(0, extent - span)
            if count and self.chance(0.25):
                parts.append(f"{start + span - 1}:{start - 1 if start else ''}:{-step}")
            else:
                parts.append(f"{start}:{start + span}:{step}")
        return self.term(f"{x}[{', '.join(parts)}]", x)

    def axis(self, x):
        require(x.shape)
        return self.random.randrange(-x.array.ndim, x.array.ndim)

    def position(self, extent):
        require(extent)
        return str(self.random.randrange(-extent, extent))

    def slice(self, extent):
        bounds = [self.random.randint(-extent - 1, extent + 1) for _ in range(2)]
        return self.pick(
            *(":", ":", "1:", ":-1", "::-1", "::2", "1::2", "::-2"),
            f"{bounds[0]}:",
            f"{bounds[0]}:{bounds[1]}:{self.pick(1, 1, 3, -1)}",
        )

    def basic_index(self, shape):
        count = self.random.randint(min(1, len(shape)), len(shape))
        from_end = self.chance(0.2) or not shape
        parts = ["..."] if from_end else []
        for extent in shape[len(shape) - count :] if from_end else shape[:count]:
            parts.append(self.position(extent) if self.chance(0.2) else self.slice(extent))
            if self.chance(0.07):
                parts.append("None")
        return ", ".join(parts)

    def positions(self, extent, shape):
        require(extent)
        if self.chance(0.5):
            source = self.shaped(shape)
            require_castable(source, "int64")
            return self.term(f"({source}.astype(int64) % {extent})")
        dtype = self.pick("int64", "int64", "int32", "int16", "uint16", "uint64")
        return self.send(self.numbers.integers(-extent * (dtype[0] == "i"), extent, shape, dtype))

    def mask(self, shape):
        if self.chance(0.3):
            return self.operand(shape, "bool")
        return self.term(f"({self.shaped(shape, False)} {self.pick('>', '!=', '<=')} 1)")

    def advanced_index(self, shape):
        """The text between the brackets, and the arrays in it."""
        require(shape)
        first = self.random.randrange(len(shape)) if self.chance(0.5) else 0
        parts = [self.slice(extent) for extent in shape[:first]]
        if self.chance(0.35):
            mask = self.mask(shape[first : self.random.randint(first + 1, len(shape))])
            return ", ".join([*parts, mask.text]), [mask]
        common = self.pick((1,), (3,), (4,), (7,), (40,), (2, 3), (3, 1), (0,), ())
        arrays = [self.positions(shape[first], common)]
        parts.append(arrays[0].text)
        for extent in shape[first + 1 : self.random.randint(first + 1, len(shape))]:
            if self.chance(0.5):
                arrays.append(self.positions(extent, common[self.pick(0, 0, 1) :]))
                parts.append(arrays[-1].text)
            else:
                parts.append(self.pick(self.slice(extent), self.position(extent), "None, :"))
        return ", ".join(parts), arrays

    def view(self, x):
        if self.chance(0.6):
            return self.term(f"{x}[{self.basic_index(x.shape)}]", x)
        order = tuple(self.random.sample(range(x.array.ndim), x.array.ndim))
        text = self.pick(
            *(f"{x}.T", f"{x}.T", f"permute_dims({x}, {order})"),
            f"swapaxes({x}, {self.axis(x)}, {self.axis(x)})",
            f"flip({x}, axis={self.axis(x)})",
            f"expand_dims({x}, axis={self.axis(x)})",
            f"squeeze({x})",
            f"diagonal({x})",
            f"broadcast_to({x}, {(self.pick(1, 2, 3), *x.shape)})",
        )
        return self.term(text, x)

    def reshaped(self, x):
        shape, rest = [], x.array.size
        for _ in range(self.pick(0, 1, 1, 2)):
            shape.append(self.pick(*(n for n in range(1, 8) if rest % n == 0)))
            rest //= shape[-1]
        shape.insert(self.random.randint(0, len(shape)), self.pick(rest, -1))
        text = self.pick(*[f"{x}.reshape({tuple(shape)})"] * 3, f"{x}.ravel()")
        # A reshaped scalar is an array, but no view of it.
        if x.same_order and isinstance(x.value, np.ndarray):
            return self.term(text, x)
        return self.term(f"{text}.copy()")

    def gather(self, x):
        return self.term(f"{x}[{self.advanced_index(x.shape)[0]}]")

    def unary(self, x):
        form = self.pick("(-{})", "(~{})", "{}.copy()", "conj({})", "square({})", "isnan({})")
        if form == "square({})":
            require_one_answer("*", x, x)
        elif x.array.dtype.kind == "c" and self.chance(0.5):
            form = self.pick("real({}).copy()", "imag({}).copy()")
        elif x.array.dtype.kind != "c" and self.chance(0.4):
            form = self.pick("abs({})", "sign({})", "floor({})", "sqrt({})", "logical_not({})")
        return self.term(form.format(x))

    def cast(self, x):
        dtype = self.pick(*DTYPES)
        require_castable(x, dtype)
        return self.term(f"{x}.astype({dtype})")

    def operator(self, x):
        bitwise = ["&", "|", "^", "<<", ">>"] if x.array.dtype.kind in "biu" else []
        return self.pick(*"++++---***/%", "//", *bitwise)

    def binary(self, x):
        y = self.scalar() if self.chance(0.3) else self.shaped(x.shape)
        if self.chance(0.1):  # Both sides are broadcast.
            x, y = self.term(f"{x}[..., None]", x), self.shaped((self.pick(2, 3, 5),))
        operator = self.pick("<", ">=", "==", "!=") if self.chance(0.1) else self.operator(x)
        if self.chance(0.4):
            x, y = y, x
        require_one_answer(operator, x, y)
        return self.term(f"({x} {operator} {y})")

    def choice(self, x):
        y = self.scalar() if self.chance(0.3) else self.shaped(x.shape)
        if self.chance(0.5):
            require(x.array.dtype.kind != "u" or np.all(y.array.real >= 0))
            return self.term(f"where({self.mask(x.shape)}, {x}, {y})")
        return self.term(f"{self.pick('minimum', 'maximum')}({x}, {y})")

    def require_exact_total(self, x, function, axis):
        dtype = x.array.dtype
        if function == "mean":
            require(dtype.kind != "c")
            dtype = dtype if dtype.kind == "f" else np.dtype(float)
        if dtype.kind not in "fc":
            return
        if function in ("prod", "cumprod"):
            require_exact(np.maximum(magnitudes(x), 1).prod(axis).max(initial=0), dtype)
        elif function in ("sum", "cumsum", "mean"):
            require_exact(magnitudes(x).sum(axis).max(initial=0), dtype)

    def reduction(self, x):
        function = self.pick(
            *("sum", "sum", "sum", "prod", "mean", "min", "max", "argmin", "argmax"),
            *("any", "all", "count_nonzero"),
        )
        axis = self.axis(x) if x.shape and self.chance(0.8) else None
        if not function.startswith("arg") and self.chance(0.25):
            axis = tuple(axis for axis in range(x.array.ndim) if self.chance(0.6))
        self.require_exact_total(x, function, axis)
        return self.term(f"{function}({x}, axis={axis}{self.pick('', '', ', keepdims=True')})")

    def scan(self, x):
        function, axis = self.pick("cumsum", "cumsum", "cumprod"), self.pick(self.axis(x), None)
        self.require_exact_total(x, function, axis)
        return self.term(f"{function}({x}, axis={axis})")

    def sorted(self, x):
        axis = self.axis(x)
        return self.term(
            self.pick(
                *[f"sort({x}, axis={axis})", f"argsort({x}, axis={axis}, stable=True)"] * 2,
                f"unique({x})",
                f"nonzero({x})[{axis}].copy()",
            )
        )

    def joined(self, x):
        axis, stacks, parts = self.axis(x), self.chance(0.3), [x]
        for _ in range(self.pick(1, 1, 2, 4)):
            shape = list(x.shape)
            if not stacks:
                shape[axis] = self.pick(0, 1, 2, shape[axis])
            parts.append(self.shaped(tuple(shape), False))
        self.random.shuffle(parts)
        listed = ", ".join(map(str, parts))
        return self.term(f"{'stack' if stacks else 'concat'}([{listed}], axis={axis})")

    def rearranged(self, x):
        axis = self.axis(x)
        return self.term(
            self.pick(
                *[f"roll({x}, {self.random.randint(-4, 4)}, axis={self.pick(axis, None)})"] * 2,
                f"repeat({x}, 2, axis={axis})",
                f"tile({x}, 2)",
                f"tril({x})",
                f"diff({x}, axis={axis})",
            )
        )

    def product(self, x):
        require(x.shape)
        length, columns = x.shape[-1], self.pick(1, 2, 3, 5, 20)
        shape = self.pick((length,), (length, columns), (*x.shape[:-2], length, columns))
        require(math.prod(shape) <= MAX_ELEMENTS)
        y = (
            self.shaped(shape, False)
            if x.array.ndim != 2 or self.chance(0.7)
            else self.term(f"{x}.T")
        )
        dtype = np.result_type(x.value, y.value)
        if dtype.kind in "fc":
            require(np.isfinite(x.array).all() and np.isfinite(y.array).all())
            require_exact(
                magnitudes(x).sum(-1).max(initial=1) * magnitudes(y).max(initial=1), dtype
            )
        require(x.array.size * y.shape[-1] < 100 * MAX_ELEMENTS)
        return self.term(f"({x} @ {y})")
