"""The forms that a computation's operands and result take in the protocol."""

import numpy as np
import pytest
from messages import (
    F32,
    Code,
    create,
    download,
    dtype_number,
    evaluate,
    expression,
    fails,
    fma,
    inline,
    spec,
    stream_fma,
    upload_floats,
)
from test_expressions import X, floats, stream

from gpuferry.v1 import gpuferry_pb2 as pb


def run(stub, text, scalars=None, output_dtype=None, **fields):
    full = {**expression(text, **scalars or {}), "output_dtype": output_dtype}
    return stub.Evaluate(pb.EvaluateRequest(expression=full, **fields))


def test_typed_scalars_and_0d_arrays_keep_their_dtype(daemon):
    x = np.uint8([200, 1])
    for k in np.int64(100), np.array(100):
        got = evaluate(daemon.stub, "x + λ", x=x, λ=k)
        assert (got.dtype, list(got)) == (np.int64, [300, 101])
    assert list(evaluate(daemon.stub, "x + k", x=x, k=100)) == [44, 101]
    assert evaluate(daemon.stub, "x + k", x=np.array(1), k=np.array(2)).shape == ()
    assert evaluate(daemon.stub, "x * k", x=np.ones(1), k=-(10**50)) == -1e50


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ({"int_value": 300, "dtype": pb.DTYPE_UINT8}, "300 does not fit uint8"),
        ({"float_value": 1.5, "dtype": pb.DTYPE_INT8}, "its value is a float"),
        ({"complex_value": {"imag": 1}, "dtype": F32}, "its value is complex"),
        ({"big_int_value": "1e3"}, '"1e3" is no decimal integer'),
        ({"dtype": F32}, "the scalar has no value"),
    ],
)
def test_a_bad_scalar_is_named(daemon, value, text):
    with fails(Code.INVALID_ARGUMENT, f'"k": {text}'):
        daemon.stub.Evaluate(pb.EvaluateRequest(expression={"text": "k", "scalars": {"k": value}}))


@pytest.mark.parametrize(
    ("text", "x", "k", "want"),
    [
        ("(x + k) // 2", np.uint8([200]), np.int64(100), np.uint8([150])),
        ("x + k - x", np.float32([1]), np.float64(1e-9), np.float32([(1 + 1e-9) - 1])),
        ("x + k", np.uint64([2**63]), np.int64(1), np.uint64([2**63 + 1])),
        ("x & k", np.uint64([7]), np.int64(2), np.uint64([2])),
        ("max(x * k)", np.float32([1, 2]), np.float64(3), np.float32(6)),
    ],
)
def test_the_output_takes_what_typed_scalars_widened(daemon, text, x, k, want):
    fields = {"arrays": {"x": inline(x)}, "output_dtype": dtype_number(x.dtype)}
    result = run(daemon.stub, text, {"k": k}, **fields).result
    assert (result.dtype, result.raw) == (dtype_number(want.dtype), want.tobytes())


def test_the_output_dtype_casts_nothing_else(daemon):
    reply = run(daemon.stub, "x / 2", output_dtype=pb.DTYPE_INT64, arrays={"x": {"ints": [1]}})
    assert reply.result.doubles == [0.5]


def test_a_saved_reduction_is_broadcast(daemon):
    stub = daemon.stub
    x = {"buffer_id": upload_floats(stub, [1, 2, 6])}
    kept = run(stub, "mean(x)", arrays={"x": x}, result_form=pb.RESULT_FORM_NEW_BUFFER)
    m = {"buffer_id": kept.buffer.id}
    assert run(stub, "x - m", arrays={"x": x, "m": m}).result.floats == [-2, -1, 3]
    assert fma(stub, m, x, {"floats": [1], "zero_dim": True}).result.floats == [4, 7, 19]
    with fails(Code.INVALID_ARGUMENT, "dtypes differ"):
        fma(stub, m, x, {"doubles": [1], "zero_dim": True})
    header = {"expression": expression("x - m"), "streamed": X, "resident": {"m": m}}
    assert stream(stub, [], header, {"data": floats(3, 4)}, {"data": floats(9)}) == [[0, 1], [6]]

    header["output"] = {**m, "spec": spec(dtype=F32)}  # Each item reads what the last one wrote.
    stream(stub, [], header, {"data": floats(10)}, {"data": floats(100)})
    assert download(stub, kept.buffer.id) == floats(93)


@pytest.mark.parametrize(
    ("field", "dtype", "values"),
    [
        ("ints", "int8", [-128, 127]),
        ("ints", "int64", [-(2**63), 5]),
        ("uints", "uint16", [65535, 0]),
        ("uints", "uint64", [2**64 - 1, 1]),
        ("bools", "bool", [True, False]),
        ("floats", "float16", [0.5, -65504]),
    ],
)
def test_numbers_of_every_kind_go_both_ways(daemon, field, dtype, values):
    arrays = {"x": {field: values, "dtype": dtype_number(dtype)}}
    assert run(daemon.stub, "x", arrays=arrays).result.raw == np.array(values, dtype).tobytes()
    back = run(daemon.stub, "x", arrays=arrays, result_form=pb.RESULT_FORM_NUMBERS).result
    assert back == pb.Operand(**arrays["x"])


def test_lists_of_numbers_are_checked(daemon):
    stub, numbers = daemon.stub, {"result_form": pb.RESULT_FORM_NUMBERS}
    reply = run(stub, "sum(x > 0)", arrays={"x": {"floats": [1, -1, 2]}}, **numbers)
    assert (reply.result.ints, reply.result.zero_dim) == ([2], True)
    for operand, text in [
        ({"ints": [128], "dtype": pb.DTYPE_INT8}, "128 does not fit int8"),
        ({"ints": [1], "dtype": pb.DTYPE_UINT8}, "its values are int64 but its dtype is uint8"),
        ({"ints": [1], "bools": [True]}, "only one of"),
    ]:
        with fails(Code.INVALID_ARGUMENT, text):
            run(stub, "x", arrays={"x": operand})
    large = {"buffer_id": create(stub, 1 << 20, dtype=pb.DTYPE_INT8)}
    with fails(Code.OUT_OF_RANGE, "ask for a buffer"):  # Each -1 would take ten bytes.
        run(stub, "x - 1", arrays={"x": large}, **numbers)


def test_a_client_that_would_misread_unsigned_partials_is_refused(daemon):
    arrays = {"x": {"uints": [1, 2**64 - 1]}}
    with fails(Code.INVALID_ARGUMENT, "too old"):
        run(daemon.stub, "max(x)", arrays=arrays, expected={"reduces": True})
    expected = {"reduces": True, "unsigned_partials": True}
    assert (
        run(daemon.stub, "max(x)", arrays=arrays, expected=expected).partial.value.int_value == -1
    )


def test_computations_fill_a_pending_buffer(daemon):
    stub = daemon.stub
    pending = create(stub, 4, dtype=F32, pending=True)

    def view(index):
        return {"buffer_id": pending, "offset_bytes": 4 * index, "spec": spec(1, dtype=F32)}

    two = {"floats": [2]}
    assert fma(stub, two, two, two, output_view=view(0)).buffer.pending
    run(stub, "x", arrays={"x": two}, output_view=view(1))
    header = {"expression": expression("-x"), "streamed": X, "output": view(2)}
    stream(stub, [], header, {"data": floats(2)})
    with fails(Code.FAILED_PRECONDITION, "12 of 16 bytes"):
        download(stub, pending)
    header = {
        "dtype": F32,
        "element_count": 1,
        "output": {"buffer_id": pending, "offset_bytes": 12},
    }
    stream_fma(stub, {"header": header, "a": floats(3), "b": floats(3), "c": floats(0)})
    assert download(stub, pending) == floats(6, 2, -2, 9)


def test_a_failed_computation_discards_a_pending_buffer(daemon):
    pending = create(daemon.stub, 2, dtype=F32, pending=True)
    header = {"dtype": F32, "element_count": 2, "output": {"buffer_id": pending}}
    with fails(Code.INVALID_ARGUMENT, "ended after 1 of 2"):
        stream_fma(daemon.stub, {"header": header, "a": floats(1), "b": floats(1), "c": floats(1)})
    with fails(Code.NOT_FOUND, ""):
        download(daemon.stub, pending)


def test_the_documented_layout_of_a_stream(daemon):
    header = {"expression": expression("x + y"), "streamed": [*X, {"name": "y", "dtype": F32}]}
    rest = [{"data": floats(1, 2, 10, 20), "more": True}, {"data": floats(3, 30)}]
    rest += [{"data": floats(4, 40)}]
    assert stream(daemon.stub, [], header, {"more": True}, *rest) == [[11, 22, 33], [44]]
    assert stream(daemon.stub, [], header, {}, *rest) == [[], [11, 22, 33], [44]]
