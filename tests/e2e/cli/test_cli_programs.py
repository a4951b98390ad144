"""`eval` on the whole language."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from harness import BIN, MIB
from numpy.testing import assert_array_equal
from relay import Relay

X = np.arange(6.0).reshape(2, 3)
PROGRAM = "# Größe\nm = mean(x, axis=0)\n\n(x - m)[0], sum(m)\n"


@pytest.fixture(autouse=True)
def _table(_work_in_a_fresh_folder):
    np.save("x.npy", X)


def assert_saved(path, want):
    assert_array_equal(np.load(path), want, strict=True)


@pytest.mark.parametrize(
    ("program", "printed"),
    [
        ("x * w", "0, 0, -2\n3, 0, -5\n"),
        ("x @ w", "-2, -2\n"),
        ("min(x), w[::-1], argmax(x)", "0\n-1, 0, 1\n5\n"),
        ("x, sum(x)", "0, 1, 2\n3, 4, 5\n\n15\n"),
        ("w[:0], w", "\n1, 0, -1\n"),
    ],
)
def test_results_are_printed(daemon, program, printed):
    assert daemon.cli("eval", program, "x=x.npy", "w=1,0,-1").stdout == printed


@pytest.mark.parametrize("transport", ["direct", "grpc", "auto", "shared"])
def test_large_arrays_go_whole(daemon, transport):
    x = np.arange(1_200_000, dtype=np.int32).reshape(-1, 3)
    np.save("x.npy", x)
    flags = ["--transport", transport, "-o", "x.npy", "-o", "sum.npy"]
    daemon.cli("eval", "x[::-1].T, sum(x, axis=0)", *flags, "x=x.npy")
    assert_saved("x.npy", x[::-1].T)
    assert_saved("sum.npy", x.sum(axis=0))


def test_what_is_element_wise_may_exceed_the_device(start):
    daemon = start("--memory-limit", "2MiB")
    np.save("x.npy", np.ones(MIB))
    daemon.cli("eval", "x + x", "x=x.npy", "-o", "y.npy")
    total = daemon.cli("eval", "sum(y)", "y=y.npy", "--keep").stdout.strip()
    assert daemon.cli("eval", "t", f"t=@{total}").stdout == f"{2 * MIB}\n"
    assert "limit" in daemon.cli("eval", "x - mean(x)", "x=x.npy", status=1).stderr


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_complex_results(daemon, dtype):
    z = np.array([1 + 2j, 0.1 - 3j, 2j, 0, -1, complex(-0.0, -0.0), complex(np.nan, np.inf)], dtype)
    np.save("z.npy", z)
    assert daemon.cli("eval", "z", "z=z.npy").stdout == ", ".join(map(str, z)) + "\n"
    values = json.loads(daemon.cli("eval", "z[1::5]", "z=z.npy", "--json").stdout)["values"]
    assert values == [[0.1, -3], ["NaN", "Infinity"]]
    daemon.cli("eval", "conj(z)", "z=z.npy", "-o", "out.npy")
    assert np.load("out.npy").tobytes() == z.conj().tobytes()
    assert daemon.cli("eval", "z * 1j", "z=1,2", "--dtype", dtype).stdout == "1j, 2j\n"


def test_several_results_in_json_and_buffers(daemon):
    args = ["eval", "x.T, max(x) > 1", "x=x.npy"]
    assert json.loads(daemon.cli(*args, "--json").stdout)["results"] == [
        {"dtype": "float64", "shape": [3, 2], "values": [0, 3, 1, 4, 2, 5]},
        {"dtype": "bool", "shape": [], "values": [True]},
    ]
    table, flag = daemon.cli(*args, "--keep").stdout.split()
    daemon.cli("eval", "t[::-1], ~f", f"t=@{table}", f"f=@{flag}", "-o", f"@{table}", "-o", "f.npy")
    daemon.cli("download", table, "-o", "t.npy")
    assert_saved("t.npy", X.T[::-1])
    assert_saved("f.npy", np.False_)
    kept = json.loads(daemon.cli(*args, "--keep", "--json").stdout)["results"]
    assert ([buffer["shape"] for buffer in kept], daemon.usage().buffers) == ([[3, 2], []], 4)


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ("x,x -o a.npy", "the program has 2, not 1"),
        ("x -o a.npy -o b.npy", "the program has 1, not 2"),
        ("x,x -o a.npy -o ./a.npy", "two results"),
        ("x,x -o a.npy -o no/b.npy", "no/b.npy"),
        ("x,bfloat16(x) -o a.npy -o b.npy", "bfloat16"),
        ("x,x[array([9])] -o a.npy -o b.npy", "column 4"),
        ("x,zeros(2**24+1,bool)", "too many to print"),
        ("x+ones(2) -o a.npy", "broadcast"),
        ("-f none.py", "none.py"),
    ],
)
def test_a_failure_leaves_nothing(daemon, args, cause):
    Path("a.npy").write_text("old")
    done = daemon.cli("eval", *args.split(), "x=x.npy", status=1)
    assert cause in done.stderr
    assert (done.stdout, sorted(os.listdir())) == ("", ["a.npy", "x.npy"])
    assert Path("a.npy").read_text() == "old"
    daemon.assert_idle()


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ("", "PROGRAM or -f"),
        ("-f p.py x+1", "has no ="),
        ("x --explain --each x x.npy", "excludes"),
    ],
)
def test_wrong_usage(daemon, args, cause):
    assert cause in daemon.cli("eval", *args.split(), status=2).stderr


@pytest.mark.parametrize(
    "text",
    [
        PROGRAM,
        "\ufeff" + PROGRAM,
        PROGRAM.rstrip(),
        *(PROGRAM.replace("\n", end) for end in ["\r\n", "\r"]),
    ],
)
def test_a_program_comes_from_a_file(daemon, text):
    Path("p.py").write_bytes(text.encode())
    want = "-1.5, -1.5, -1.5\n7.5\n"
    assert daemon.cli("eval", "-f", "p.py", "x=x.npy", "unused=1").stdout == want
    assert daemon.cli("eval", "x=x.npy", "-f", "-", input=text).stdout == want


@pytest.mark.parametrize(
    ("encoding", "cause"),
    [("utf-16", "UTF-16"), ("utf-16-be", "UTF-16"), ("latin-1", "line 1 is not UTF-8")],
)
def test_another_encoding_is_named(daemon, encoding, cause):
    Path("p.py").write_text(PROGRAM, encoding)
    assert cause in daemon.cli("eval", "-f", "p.py", "x=x.npy", status=1).stderr


@pytest.mark.parametrize("first", ["λ = x + 1", "λ = x.T"], ids=["streamed", "whole"])
def test_an_error_is_marked_in_its_line(daemon, first):
    Path("p.py").write_bytes(f"\ufeff{first}\r\n\r\ny = λ + z\r\ny\r\n".encode())
    cause, *mark = daemon.cli("eval", "-f", "p.py", "x=x.npy", status=1).stderr.splitlines()
    assert cause.startswith("gpuferry: line 3, column 9: no operand")
    assert mark == ["  y = λ + z", "          ^"]


def test_the_plan_is_explained(daemon):
    args = ["eval", "y = x * 2; sum(y + 1)", "x=x.npy", "--explain"]
    done = daemon.cli(*args)
    header, step = done.stderr.splitlines()
    assert (done.stdout, header.split()) == ("36\n", ["STATEMENT", "MOVES", "TIME", "KERNEL"])
    assert step.split()[:3] == ["2", "56", "B"]
    (found,) = json.loads(daemon.cli(*args, "--json").stdout)["plan"]
    assert (found["statement"], found["moved_bytes"]) == (2, 56)
    assert step.endswith(found["description"])


@pytest.fixture
def items():
    os.mkdir("in")
    arrays = [X[0], X[1], X, X[1] + 1]
    for i, array in enumerate(arrays):
        np.save(f"in/{i}.npy", array)
    return arrays


def test_each_item_gets_a_whole_program(daemon, items):
    daemon.cli("eval", "x - mean(x), cumsum(x)", "--each", "x", "in", "-o", "a", "-o", "b")
    # The first two stream, and the third has to be broadcast.
    daemon.cli("eval", "x * w", "w=1,2,3", "--each", "x", "in", "-o", "c")
    for i, x in enumerate(items):
        assert_saved(f"a/{i}.npy", x - x.mean())
        assert_saved(f"b/{i}.npy", x.cumsum())
        assert_saved(f"c/{i}.npy", x * [1, 2, 3])
    args = ["eval", "argmax(x), min(x)", "--each", "x", "in/1.npy", "in/2.npy"]
    assert daemon.cli(*args).stdout == "2\t3\tin/1.npy\n5\t0\tin/2.npy\n"
    first = json.loads(daemon.cli(*args, "--json").stdout)["results"][0]
    assert first == {"input": "in/1.npy", "values": [2, 3]}


def test_the_item_that_fails_is_named(daemon, items):
    cause, *mark = daemon.cli(
        "eval", "x[2]", "--each", "x", "in", "-o", "a", status=1
    ).stderr.splitlines()
    assert cause.startswith("gpuferry: item 2: column 2: ")
    assert cause.endswith('(at "in/2.npy")')
    assert (mark, sorted(os.listdir("a"))) == (["  x[2]", "   ^"], ["0.npy", "1.npy"])
    assert "name a folder" in daemon.cli("eval", "x.T", "--each", "x", "in", status=1).stderr


@pytest.mark.parametrize(
    "args", ["fma x.npy x.npy x.npy", "eval x*x+x x=x.npy", "eval (x*x+x).T x=x.npy"]
)
def test_keeping_a_result_outlasts_a_restart(start, args):
    x = np.arange(2.0 * MIB)
    np.save("x.npy", x)
    daemon = start()
    with Relay(daemon.address, lambda passed, _: passed > 4 * MIB) as relay:
        flags = ["--server", relay.address, "--transport=direct", "--retry-time=60s"]
        with subprocess.Popen(
            [BIN / "gpuferry", *flags, *args.split(), "--keep"], stdout=subprocess.PIPE, text=True
        ) as cli:
            assert relay.stopped.wait(20)
            daemon.process.kill()
            daemon.process.wait()
            daemon = start(listen=daemon.address)
            relay.drop()
            kept = cli.communicate(timeout=60)[0].strip()
    daemon.cli("download", kept, "-o", "y.npy")
    assert_saved("y.npy", x * x + x)
    assert daemon.usage().buffers == 1
