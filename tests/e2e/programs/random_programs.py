"""Seeded random programs, with what NumPy's names hold after each statement."""

import re
import warnings
from dataclasses import dataclass

import numpy as np
from random_expressions import (
    NUMPY,
    Expressions,
    Term,
    Unusable,
    require,
    require_castable,
    require_one_answer,
)

# Few, so that they are often bound again, and most values die before anything is fetched.
NAMES = "abcdfghk"


@dataclass
class Statement:
    text: str
    operands: dict  # new names, which it is the first to use
    values: dict  # of all names after it
    poisoned: set  # the names that a bad index has spoilt by then


def owner(value):
    return value if getattr(value, "base", None) is None else owner(value.base)


class Statements(Expressions):
    """Each method runs one statement with NumPy and returns its text, or changes nothing."""

    def __init__(self, seed):
        super().__init__(seed)
        self.poisoned = set()

    def next(self):
        makers = [self.compute] * 12 + [self.alias] * 5 + [self.assign] * 6 + [self.augment] * 5
        makers += [self.create, self.create, self.delete, self.delete, self.swap]
        while True:
            make = self.random.choice(makers) if len(self.names) >= 2 else self.create
            if self.chance(0.01):
                make = self.pick(self.read_out_of_range, self.write_out_of_range)
            elif self.poisoned and self.chance(0.05):
                make = self.use_poisoned
            self.operands = {}
            try:
                text = make()
            except Unusable:
                continue
            operands = {name: self.operands[name].copy() for name in re.findall(r"\bin\d+", text)}
            if operands:
                text += f"; del {', '.join(operands)}"
            values = {name: term.array.copy() for name, term in self.names.items()}
            return Statement(text, operands, values, set(self.poisoned))

    def bind(self, term):
        name = self.pick(*NAMES)
        self.names[name] = Term(name, term.value, term.same_order)
        self.poisoned.discard(name)
        return f"{name} = {term}"

    def poison(self, name):
        self.names.pop(name, None)
        self.poisoned.add(name)
        return name

    def execute(self, text, **more):
        scope = self.scope() | more
        try:
            exec(text, NUMPY, scope)
        except (ValueError, TypeError, IndexError, OverflowError) as error:
            raise Unusable from error
        return scope

    def create(self):
        return self.bind(self.pick(self.operand, self.operand, self.created)(self.new_shape()))

    def compute(self):
        term = self.any(self.pick(1, 1, 2, 2, 3, 4))
        require(term.array.size > 1 or self.chance(0.4))  # or soon little else is left
        return self.bind(term)

    def alias(self):
        return self.bind(self.pick(self.view, self.view, self.reshaped, lambda x: x)(self.name()))

    def swap(self):
        x, y = self.random.sample(list(self.names.values()), 2)
        self.names[x.text] = Term(x.text, y.value, y.same_order)
        self.names[y.text] = Term(y.text, x.value, x.same_order)
        return f"{x}, {y} = {y}, {x}"

    def delete(self):
        name = self.pick(*self.names, *sorted(self.poisoned))
        self.names.pop(name, None)
        self.poisoned.discard(name)
        return f"del {name}"

    def place(self):
        """An array, and a subscript of it."""
        x = self.name() if self.chance(0.8) else self.view(self.name())
        require(isinstance(x.value, np.ndarray))
        if self.chance(0.65):
            return x, self.term(f"{x}[{self.basic_index(x.shape)}]")
        index, arrays = self.advanced_index(x.shape)
        require(not any(np.may_share_memory(x.value, array.value) for array in arrays))
        return x, self.term(f"{x}[{index}]")

    def source(self, x, shape):
        """What to write to a part of `x`; often another part of it."""
        if self.chance(0.2):
            return self.scalar()
        source = self.cut(x, shape) if self.chance(0.35) else self.shaped(shape)
        return self.binary(source) if self.chance(0.3) else source

    def write(self, place, operator, source):
        # NumPy misses some overlaps, so its right side is copied first.
        value = source.value.copy() if isinstance(source.value, np.ndarray) else source.value
        scope = self.execute(f"{place} {operator}= source", source=value)
        if place.text in self.names and scope[place.text] is not place.value:  # It was a scalar.
            self.names[place.text] = Term(place.text, scope[place.text], same_order=False)
        return f"{place} {operator}= {source}"

    def assign(self):
        x, place = self.place()
        source = self.source(x, place.shape)
        require_castable(source, x.array.dtype)
        return self.write(place, "", source)

    def augment(self):
        x, place = self.place() if self.chance(0.6) else (self.name(),) * 2
        source, operator = self.source(x, place.shape), self.operator(x)
        require_one_answer(operator, place, source)
        require_castable(self.term(f"{place} {operator} {source}"), x.array.dtype)
        return self.write(place, operator, source)

    def out_of_range(self, x):
        require(x.shape and x.array.size)
        axis = self.random.randrange(x.array.ndim)
        extent = x.shape[axis]
        index = self.numbers.integers(-extent, extent, self.pick(1, 5, 40))
        bad = self.pick(extent, -extent - 1, 2**31, 2**32, 2**61, 2**63 - 1, -(2**63))
        index[self.random.randrange(index.size)] = bad
        return f"{x}[{':, ' * axis}{self.send(index)}]"

    def read_out_of_range(self):
        source = self.out_of_range(self.name())
        return f"{self.poison(self.pick(*NAMES))} = {source}"

    def write_out_of_range(self):
        x = self.name()
        require(isinstance(x.value, np.ndarray) and x.value.flags.writeable)
        place = self.out_of_range(x)
        sharers = [one for one in self.names.values() if owner(one.value) is owner(x.value)]
        require(all(one.array.size for one in sharers))
        for one in sharers:
            self.poison(one.text)
        return f"{place} = 1"

    def use_poisoned(self):
        form = self.pick("{} != 0", "any({})", "{}.T", "sort({} == 1, axis=None)")
        source = form.format(self.pick(*sorted(self.poisoned)))
        return f"{self.poison(self.pick(*NAMES))} = {source}"


def generate(seed):
    statements = Statements(seed)
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return [statements.next() for _ in range(statements.random.randint(10, 40))]
