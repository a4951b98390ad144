"""Random programs give exactly what NumPy gives, fused or not, however they are cut into messages.

GPUFERRY_SEEDS chooses the programs: a count such as 5000, or a range such as 1200:1201.
"""

import os
import random

import numpy as np
import pytest
from random_programs import generate
from session import ArraySession, ProgramError, assert_same


def seeds():
    return range(*map(int, os.environ.get("GPUFERRY_SEEDS", "250").split(":")))


def compare(session, statement, names):
    sound = [name for name in names if name in statement.values]
    if sound:
        results = session.evaluate(", ".join(sound) + ",")
        for name, result in zip(sound, results, strict=True):
            assert_same(result, statement.values[name], context=f"in {name}")
    for name in statement.poisoned.intersection(names):
        try:
            session.evaluate(name)
            kind = None
        except ProgramError as error:
            kind = error.kind
        assert kind == "INDEX", f"{name} depends on a bad index, but its error is {kind}"


def run(stub, program, seed, fuse, log):
    """Whatever it does to a program, it does to a prefix as well."""
    chooser = random.Random(seed)
    cut_chance = chooser.choice([0, 0.1, 0.3, 1])
    with ArraySession(stub, fuse=fuse) as session:
        texts, operands = [], {}
        for statement in program:
            texts.append(statement.text)
            operands |= statement.operands
            log.extend(f"# {name}: {x.dtype} {x.shape}" for name, x in statement.operands.items())
            log.append(statement.text)
            last = statement is program[-1]
            if not last and chooser.random() >= cut_chance:
                continue
            session.send("\n".join(texts), operands)
            texts, operands = [], {}
            share = 1 if last else chooser.choice([0, 0, 0.3])
            live = sorted({*statement.values, *statement.poisoned})
            names = [name for name in live if chooser.random() < share]
            log.append(f"# sent; fetching {names}")
            compare(session, statement, names)


def failure(stub, program, seed, fuse):
    log = []
    try:
        run(stub, program, seed, fuse, log)
    except (AssertionError, ProgramError) as error:
        return "\n".join([f"seed {seed}, {fuse=}:", *log, str(error)])
    return None


@pytest.mark.parametrize("fuse", [True, False], ids=["fused", "unfused"])
def test_random_programs_agree_with_numpy(daemon, fuse):
    for seed in seeds():
        program = generate(seed)
        if whole := failure(daemon.stub, program, seed, fuse):
            prefixes = (program[:length] for length in range(1, len(program)))
            reports = (failure(daemon.stub, prefix, seed, fuse) for prefix in prefixes)
            pytest.fail(next(filter(None, reports), whole), pytrace=False)


def test_the_programs_cover_the_language():
    """Otherwise a guard of the generator could silently rule out a whole kind of statement."""
    statements = [statement for seed in range(150) for statement in generate(seed)]
    text = "\n".join(statement.text for statement in statements)
    for piece in ("] = ", "] += ", " @ ", "del a", "argsort(", "cumsum(", "concat(", "argmin("):
        assert piece in text
    values = [value for statement in statements for value in statement.values.values()]
    assert len({value.dtype for value in values}) == 14
    assert {value.ndim for value in values} >= {0, 1, 2, 3, 4}
    assert any(value.size == 0 for value in values)
    assert np.mean([value.size > 1 for value in values]) > 0.6
    assert any(statement.poisoned for statement in statements)
