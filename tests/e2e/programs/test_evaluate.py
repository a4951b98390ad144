"""The whole language through Evaluate, with stock stubs."""

import grpc
import numpy as np
import pytest

from gpuferry.v1 import gpuferry_pb2 as pb

TABLE = pb.Operand(doubles=[1, 2, 3, 4, 5, 6], shape=[2, 3])


def evaluate(daemon, text, arrays=None, **fields):
    expression = pb.Expression(text=text)
    arrays = arrays or {"x": TABLE}
    return daemon.stub.Evaluate(pb.EvaluateRequest(expression=expression, arrays=arrays, **fields))


def refusal(call, *args, **fields):
    with pytest.raises(grpc.RpcError) as error:
        call(*args, **fields)
    assert error.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    return error.value.details(), dict(error.value.trailing_metadata())


def test_operands_broadcast(daemon):
    result = evaluate(daemon, "x * y", {"x": TABLE, "y": pb.Operand(doubles=[1, 0, -1])}).result
    assert (result.doubles, result.shape) == ([1, 0, -3, 4, 0, -6], [2, 3])


def test_a_tuple_gives_several_results(daemon):
    response = evaluate(daemon, "m = mean(x, axis=0); m, (x - m)[:, ::2].T @ x")
    assert response.is_tuple
    assert not response.HasField("result")
    assert [list(r.doubles) for r in response.results] == [[2.5, 3.5, 4.5], [4.5] * 6]


def test_a_result_goes_into_a_buffer_that_it_overlaps(daemon):
    buffer = evaluate(daemon, "arange(6.0)", result_form=pb.RESULT_FORM_NEW_BUFFER).buffer
    x = {"x": pb.Operand(buffer_id=buffer.id)}
    evaluate(daemon, "x[::-1]", x, output_buffer_id=buffer.id)
    spec = pb.ArraySpec(dtype=pb.DTYPE_FLOAT64, shape=[5])
    evaluate(daemon, "x[1:]", x, output_view=pb.BufferView(buffer_id=buffer.id, spec=spec))
    assert evaluate(daemon, "x[0] = 9; x", x).result.doubles == [9, 3, 2, 1, 0, 0]
    assert evaluate(daemon, "x", x).result.doubles == [4, 3, 2, 1, 0, 0]
    assert (
        "but the output is" in refusal(evaluate, daemon, "x[1:]", x, output_buffer_id=buffer.id)[0]
    )


def test_a_result_that_does_not_fit_the_reply_can_become_a_buffer(daemon):
    form = pb.RESULT_FORM_RAW_OR_NEW_BUFFER
    response = evaluate(daemon, "arange(3), ones(2**20)", result_form=form)
    assert np.frombuffer(response.results[0].raw, np.int64).tolist() == [0, 1, 2]
    assert [buffer.id for buffer in response.buffers] == [response.results[1].buffer_id]


def test_an_error_has_its_place_and_kind(daemon):
    message, trailers = refusal(evaluate, daemon, "i = array([7])\ny = x[i]\ny + 1")
    assert message.startswith("line 2, column 6: ")
    assert int(trailers["gpuferry-error-kind"]) == pb.ERROR_KIND_INDEX


def test_a_caller_that_sends_pieces_is_told_that_whole_arrays_are_needed(daemon):
    text = "x - mean(x)"
    check = pb.CheckExpressionRequest(
        expression=pb.Expression(text=text), arrays={"x": pb.DTYPE_FLOAT64}
    )
    assert "gpuferry-whole-arrays" in refusal(daemon.stub.CheckExpression, check)[1]
    assert "gpuferry-whole-arrays" in refusal(evaluate, daemon, text, expected=pb.Expectation())[1]


def test_it_explains_itself(daemon):
    (step,) = evaluate(daemon, "y = x * 2; sum(y + 1)", explain=True).plan
    assert (step.description, step.moved_bytes) == ("loop 6: load, multiply, add, sum", 56)
