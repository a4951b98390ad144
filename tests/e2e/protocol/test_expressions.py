"""Evaluate and its streams, through stock stubs and the CLI."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from harness import ROOT
from messages import F32, Code, create, download, evaluate, expression, fails, upload_floats

from gpuferry.v1 import gpuferry_pb2 as pb

X = [{"name": "x", "dtype": F32}]


def floats(*values):
    return np.float32(values).tobytes()


def stream(stub, results, header, *messages):
    """Appends each item's result to `results` as it arrives."""
    messages = [{"header": header, **messages[0]}, *messages[1:]]
    data = b""
    for reply in stub.StreamEvaluate(pb.StreamEvaluateRequest(**one) for one in messages):
        data += reply.data
        if reply.item_done:
            results.append(list(np.frombuffer(data, np.float32)))
            data = b""
    return results


def test_a_new_value_costs_no_compile(daemon):
    def compiled():
        return daemon.stub.GetServerInfo(pb.GetServerInfoRequest()).kernels_compiled

    x = np.float32([1, 2])
    evaluate(daemon.stub, "x * k - x / 8", x=x, k=1.0)
    before = compiled()
    assert list(evaluate(daemon.stub, "y * (k + 1) - y / 2", y=x, k=2)) == [2.5, 5]
    assert compiled() == before


def test_results_go_where_those_of_fma_can(daemon):
    stub = daemon.stub
    x = upload_floats(stub, [1, 2, 3])

    def run(text, **destination):
        arrays = {"x": {"buffer_id": x}, "y": {"floats": [1, 1, 1]}}
        return stub.Evaluate(
            pb.EvaluateRequest(expression={"text": text}, arrays=arrays, **destination)
        )

    assert run("x + y").result.floats == [2, 3, 4]
    assert run("x > y").result.raw == b"\0\1\1"
    assert download(stub, run("sum(x)", result_form=pb.RESULT_FORM_NEW_BUFFER).buffer.id) == floats(
        6
    )
    run("x * x", output_buffer_id=x)
    assert download(stub, x) == floats(1, 4, 9)
    assert run("x > y", result_form=pb.RESULT_FORM_NUMBERS).result.bools == [False, True, True]
    with fails(Code.INVALID_ARGUMENT, "the result is bool (3,) but the output is float32"):
        run("x > y", output_buffer_id=x)
    with fails(Code.INVALID_ARGUMENT, "is no name"):
        evaluate(stub, "1", **{"x; y": 1})
    assert list(evaluate(stub, "abs(x)", x=np.complex64([3 + 4j]))) == [5]


def test_items_may_come_in_pieces(daemon):
    header = {
        "expression": expression("x * k + y", k=10),
        "streamed": [*X, {"name": "y", "dtype": F32}],
    }
    messages = [
        {"data": floats(1, 2, 3, 4), "more": True},
        {"more": True},
        {"data": floats(5, 6)},
        {},
    ]
    assert stream(daemon.stub, [], header, *messages) == [[13, 24, 56], []]
    header["expression"] = expression("sum(x - y)")
    assert stream(daemon.stub, [], header, *messages) == [[-5], [0]]


@pytest.mark.parametrize(
    ("bad", "text"),
    [
        ({"data": floats(1)}, "it has 1 elements, but the buffers have 2"),
        ({"data": floats(1, 2, 3), "more": True}, "it has at least 3 elements"),
        ({"data": b"abc"}, "a message has 3 bytes"),
        ({"data": floats(1), "more": True}, "the stream ended"),
        ({"header": {}}, "only the first message"),
    ],
)
def test_a_bad_item_is_named_after_the_earlier_results(daemon, bad, text):
    resident = {"w": {"buffer_id": upload_floats(daemon.stub, [10, 20])}}
    header = {"expression": expression("x + w"), "streamed": X, "resident": resident}
    results = []
    with fails(Code.INVALID_ARGUMENT, f"item 50: {text}"):
        stream(daemon.stub, results, header, *50 * [{"data": floats(1, 2)}], bad)
    assert results == 50 * [[11, 22]]


def test_bad_headers(daemon):
    output = {"buffer_id": create(daemon.stub, 8), "spec": {"dtype": F32, "shape": [2]}}
    for header, text in [
        ({"streamed": []}, "names no array"),
        ({"streamed": 2 * X}, "given twice"),
        ({"streamed": [{"name": "x", "dtype": pb.DTYPE_COMPLEX64}]}, "x is complex64"),
        ({"streamed": X, "resident": {"w": {"floats": [1]}}}, "must be a buffer"),
        ({"streamed": X, "output": output}, "cannot take the result"),
    ]:
        with fails(Code.INVALID_ARGUMENT, text):
            stream(daemon.stub, [], {"expression": expression("sum(x)"), **header}, {})


@pytest.mark.parametrize(
    ("args", "printed"),
    [
        (["where(x > 1, x * k, 0)", "x=1,2,3", "k=2.5"], "0, 5, 7.5"),
        (["d = x - m; sum(d * d)", "x=1,2,3", "m=2"], "2"),
        (["x // 2", "x=-3,7", "--dtype", "int32"], "-2, 3"),
        (["x > k", "x=[2]", "k=-inf"], "True"),
        (["2 ** 10 + 0.5"], "1024.5"),
        (["--", "-inflow", "inflow=1,2"], "-1, -2"),
    ],
)
def test_eval_prints(daemon, args, printed):
    assert daemon.cli("eval", *args).stdout == printed + "\n"


def test_eval_on_files_and_buffers(daemon):
    x = np.arange(600_000, dtype=np.int32).reshape(3, -1)
    np.save("x.npy", x)
    kept = daemon.cli("eval", "x % 7", "x=x.npy", "--keep").stdout.strip()
    daemon.cli("eval", "x / (y + 1)", "x=x.npy", f"y=@{kept}", "-o", "out.npy")
    assert np.array_equal(np.load("out.npy"), x / (x % 7 + 1))
    total = json.loads(daemon.cli("eval", "sum(x)", "x=x.npy", "--json").stdout)
    assert (total["dtype"], total["shape"], total["values"]) == ("int64", [], [x.sum()])


def test_eval_marks_the_column(daemon):
    lines = daemon.cli("eval", "x + sqr(x)", "x=1,2", status=1).stderr.splitlines()
    assert lines == ['gpuferry: column 5: unknown function "sqr"', "  x + sqr(x)", "      ^"]
    assert "has no =" in daemon.cli("eval", "x", "x.npy", status=2).stderr
    assert "is no uint8" in daemon.cli("eval", "x", "x=1,256", "--dtype", "uint8", status=1).stderr


@pytest.fixture
def frames():
    os.mkdir("in")
    arrays = [np.arange(i * 37 % 500 + 1, dtype=np.float32) + i for i in range(200)]
    for i, array in enumerate(arrays):
        np.save(f"in/{i:03}.npy", array)
    return arrays


def test_each_file_gets_a_result(daemon, frames):
    daemon.cli("eval", "x * k + y", "k=2", "--each", "x", "in", "--each", "y", "in", "-o", "out")
    assert all(np.array_equal(np.load(f"out/{i:03}.npy"), 3 * x) for i, x in enumerate(frames))
    done = daemon.cli("eval", "max(x * w)", "w=in/001.npy", "--each", "x", "in/001.npy")
    assert done.stdout == "1444\tin/001.npy\n"


def test_a_bad_file_is_named_and_earlier_results_stand(daemon, frames):
    Path("in/120.npy").write_bytes(Path("in/120.npy").read_bytes()[:-1])
    error = daemon.cli("eval", "x + 1", "--each", "x", "in", "-o", "out", status=1).stderr
    assert ("item 120" in error, "in/120.npy" in error) == (True, True)
    assert sorted(os.listdir("out")) == [f"{i:03}.npy" for i in range(120)]


@pytest.mark.parametrize(
    ("args", "text"),
    [
        ("x --each x in", "name a folder"),
        ("x --each x", "then files or folders"),
        ("x --each x in in/000.npy -o out", "two results"),
        ("x+y --each x in --each y in/000.npy -o out", '"y" has 1'),
        (
            "x+y --each x in/000.npy in/001.npy --each y in/001.npy in/000.npy -o in",
            "would replace",
        ),
        ("x*w w=in/001.npy --each x in/001.npy -o in", "would replace"),
        ("x*k --each x in k=2 -o out", "before --each"),
        ("z --each x in -o out", "column 1"),
    ],
)
def test_each_refuses_before_it_writes(daemon, frames, args, text):
    assert text in daemon.cli("eval", *args.split(), status=1).stderr
    assert not Path("out").exists()


def test_two_folders_pair_by_name(daemon):
    for path in map(Path, ["a/p.npy", "a/q.npy", "b/q.npy", "b/r.npy"]):
        path.parent.mkdir(exist_ok=True)
        np.save(path, [1.0])
    done = daemon.cli("eval", "sum(x - y)", "--each", "x", "a", "--each", "y", "b", status=1)
    assert "would be paired" in done.stderr


def test_a_long_expression_stops_at_its_deadline(start):
    daemon = start()
    arrays = {"x": {"buffer_id": create(daemon.stub, 64 << 20, dtype=F32)}}
    text = "y = cos(x);" + 250 * "y = tan(y + x);" + "sum(y)"
    with fails(Code.DEADLINE_EXCEEDED, ""):
        daemon.stub.Evaluate(
            pb.EvaluateRequest(expression={"text": text}, arrays=arrays), timeout=0.3
        )
    daemon.free_all()
    daemon.assert_idle()  # Left to run, it would take minutes.


def test_the_pricing_example_agrees_with_numpy(daemon):
    command = [
        sys.executable,
        ROOT / "client/examples/black_scholes.py",
        "--server",
        daemon.address,
    ]
    flags = ["--options", "300000", "--scenarios", "3"]
    env = {**os.environ, "PYTHONPATH": str(ROOT / "build/python")}
    assert "totals agree" in subprocess.check_output([*command, *flags], env=env, text=True)
