"""The protocol through stock stubs with default settings, and through grpcurl."""

import itertools
import json
import subprocess

import numpy as np
import pytest
from harness import MIB, eventually
from messages import (
    F32,
    Code,
    OpenUpload,
    create,
    download,
    fails,
    fma,
    spec,
    stream_fma,
    upload,
    upload_floats,
)

from gpuferry.v1 import gpuferry_pb2 as pb

ONE = {"floats": [1]}
INVALID = Code.INVALID_ARGUMENT


def grpcurl(*args):
    return subprocess.check_output(["grpcurl", "-plaintext", *args], text=True, timeout=60)


def test_grpcurl_needs_nothing_but_reflection(daemon, backend):
    request = '{"a":{"floats":[1,2,3]},"b":{"floats":[4,5,6]},"c":{"floats":[7,8,9]}}'
    reply = json.loads(
        grpcurl("-d", request, daemon.address, "gpuferry.v1.GpuFerry/FusedMultiplyAdd")
    )
    assert reply["result"] == {"floats": [11, 18, 27]}
    assert reply["timing"]["backend"] == backend
    for service in ["", "gpuferry.v1.GpuFerry"]:
        request = json.dumps({"service": service})
        health = grpcurl("-d", request, daemon.address, "grpc.health.v1.Health/Check")
        assert json.loads(health) == {"status": "SERVING"}


def test_transfers_fit_the_default_message_limit(daemon):
    data = np.random.default_rng(1).bytes(9 * MIB + 5)
    cuts = [0, 1, 1, 4 * MIB - 64, 7 * MIB, len(data)]
    chunks = [{"data": data[a:b]} for a, b in itertools.pairwise(cuts)]
    reply = upload(daemon.stub, {"create": spec(len(data))}, *chunks)
    assert reply.timing.copy_in_ms > 0
    assert download(daemon.stub, reply.buffer.id) == data
    assert download(daemon.stub, reply.buffer.id, offset_bytes=9 * MIB) == data[-5:]
    assert download(daemon.stub, reply.buffer.id, offset_bytes=3, size_bytes=0) == b""
    with fails(Code.RESOURCE_EXHAUSTED, "larger than max"):
        fma(daemon.stub, {"raw": bytes(4 * MIB), "dtype": F32}, ONE, ONE)


def test_a_pending_buffer_appears_when_whole(daemon):
    stub = daemon.stub
    buffer = create(stub, 4, pending=True)
    assert upload(
        stub, {"range": {"buffer_id": buffer, "offset_bytes": 2}, "data": b"cd"}
    ).buffer.pending
    with fails(Code.FAILED_PRECONDITION, "2 of 4 bytes"):
        download(stub, buffer)
    upload(stub, {"range": {"buffer_id": buffer, "size_bytes": 2}, "data": b"ab"})
    assert download(stub, buffer) == b"abcd"


def test_a_failed_stripe_discards_a_pending_buffer(daemon):
    buffer = create(daemon.stub, 4, pending=True)
    with fails(INVALID, "after 1 of 4 bytes"):
        upload(daemon.stub, {"range": {"buffer_id": buffer}, "data": b"a"})
    daemon.assert_idle()


def test_a_cancelled_upload_publishes_nothing(daemon):
    call = OpenUpload(daemon.stub)
    eventually(lambda: daemon.usage().memory_bytes == 2)
    assert not daemon.stub.ListBuffers(pb.ListBuffersRequest()).buffers
    call.future.cancel()
    daemon.assert_idle()


def test_every_form_of_operand_and_result(daemon):
    stub = daemon.stub
    a = {"buffer_id": upload_floats(stub, [[1, 2], [3, 4]])}
    b = {"floats": [2, 2, 2, 2], "shape": [2, 2]}
    c = {"raw": np.float32([1, 1, 1, 1]).tobytes(), "dtype": F32, "shape": [2, 2]}
    want = np.float32([3, 5, 7, 9])
    assert fma(stub, a, b, c).result == pb.Operand(raw=want.tobytes(), dtype=F32, shape=[2, 2])
    numbers = fma(stub, a, b, c, result_form=pb.RESULT_FORM_NUMBERS).result
    assert numbers == pb.Operand(floats=want, shape=[2, 2])
    new = fma(stub, a, b, c, result_form=pb.RESULT_FORM_NEW_BUFFER)
    assert new.buffer.spec == spec(2, 2, dtype=F32)
    assert download(stub, new.result.buffer_id) == want.tobytes()
    assert fma(stub, a, b, c, output_buffer_id=a["buffer_id"]).result == pb.Operand(**a)
    assert download(stub, a["buffer_id"]) == want.tobytes()
    scalar = {"doubles": [3], "zero_dim": True}
    assert fma(stub, scalar, scalar, scalar).result == pb.Operand(doubles=[12], zero_dim=True)
    assert fma(stub, {}, {"dtype": pb.DTYPE_FLOAT64}, {}).result == pb.Operand(
        dtype=pb.DTYPE_FLOAT64
    )


def test_a_streamed_fma_takes_chunks_of_any_length(daemon):
    x = np.arange(1000, dtype=np.float32)
    header = {
        "dtype": F32,
        "element_count": 990,
        "b": {"buffer_id": upload_floats(daemon.stub, x), "offset_bytes": 40},
    }
    chunks = [{"a": part.tobytes(), "c": part.tobytes()} for part in np.split(x[:990], [1, 1, 500])]
    assert (
        stream_fma(daemon.stub, {"header": header}, *chunks)
        == (x[:990] * x[10:] + x[:990]).tobytes()
    )


def test_listing_is_paged(daemon):
    ids = [create(daemon.stub, 1) for _ in range(5)]
    first = daemon.stub.ListBuffers(pb.ListBuffersRequest(page_size=3))
    last = daemon.stub.ListBuffers(pb.ListBuffersRequest(page_token=first.next_page_token))
    assert [buffer.id for buffer in [*first.buffers, *last.buffers]] == ids
    assert (len(first.buffers), last.next_page_token) == (3, "")
    renewed = daemon.stub.RenewBuffers(pb.RenewBuffersRequest(buffer_ids=[ids[0], "gone"]))
    assert renewed.missing_buffer_ids == ["gone"]


def header(count, **more):
    return {"header": {"dtype": F32, "element_count": count, **more}}


def chunk(size):
    return {"a": bytes(size), "b": bytes(size), "c": bytes(size)}


def at(buffer, offset=0):
    return {"buffer_id": buffer, "offset_bytes": offset}


# The code, part of the message, and a call that is given a stub and a buffer of four float32.
BAD_CALLS = [
    (INVALID, "a is (1,) but b is (2,)", lambda s, _: fma(s, ONE, {"floats": [1, 2]}, ONE)),
    (INVALID, "a is float32 but c is float64", lambda s, _: fma(s, ONE, ONE, {"doubles": [1]})),
    (INVALID, "but the output is (4,)", lambda s, x: fma(s, ONE, ONE, ONE, output_buffer_id=x)),
    (INVALID, "operand b: it is missing", lambda s, _: fma(s, ONE, None, ONE)),
    (INVALID, "only one of", lambda s, x: fma(s, {**ONE, "buffer_id": x}, ONE, ONE)),
    (INVALID, "no dtype", lambda s, _: fma(s, {"raw": b"1234"}, ONE, ONE)),
    (INVALID, "3 bytes are not", lambda s, _: fma(s, {"raw": b"123", "dtype": F32}, ONE, ONE)),
    (INVALID, "needs 6 values, not 1", lambda s, _: fma(s, {**ONE, "shape": [2, 3]}, ONE, ONE)),
    (INVALID, "not int8", lambda s, _: fma(s, *[{"raw": b"1", "dtype": pb.DTYPE_INT8}] * 3)),
    (INVALID, "unknown result form 9", lambda s, _: fma(s, ONE, ONE, ONE, result_form=9)),
    (INVALID, "unknown dtype number 99", lambda s, _: create(s, 1, dtype=99)),
    (INVALID, "65 dimensions", lambda s, _: create(s, *[1] * 65)),
    (INVALID, "page token", lambda s, _: s.ListBuffers(pb.ListBuffersRequest(page_token="x"))),
    (INVALID, "before its first message", lambda s, _: upload(s)),
    (INVALID, "must set `create` or `range`", lambda s, _: upload(s, {"data": b"x"})),
    (INVALID, "only the first message", lambda s, _: upload(s, *[{"create": spec(1)}] * 2)),
    (INVALID, "after 2 of 3 bytes", lambda s, _: upload(s, {"create": spec(3), "data": b"ab"})),
    (
        INVALID,
        "upload is too long",
        lambda s, _: upload(s, {"create": spec(1), "data": b"a"}, {"data": b"b"}),
    ),
    (INVALID, "must set `header`", lambda s, _: stream_fma(s, chunk(4))),
    (INVALID, "may set `header`", lambda s, _: stream_fma(s, header(1), header(1))),
    (INVALID, "after 1 of 2 elements", lambda s, _: stream_fma(s, header(2), chunk(4))),
    (INVALID, "stream is too long", lambda s, _: stream_fma(s, header(1), chunk(8))),
    (
        INVALID,
        "4, 8 and 4 bytes",
        lambda s, _: stream_fma(s, header(2), {**chunk(4), "b": bytes(8)}),
    ),
    (INVALID, "6, 6 and 6 bytes", lambda s, _: stream_fma(s, header(2), chunk(6))),
    (INVALID, "was also sent", lambda s, x: stream_fma(s, header(1, a=at(x)), chunk(4))),
    (INVALID, "not a multiple of 4", lambda s, x: stream_fma(s, header(1, a=at(x, 2)))),
    (
        INVALID,
        "overlaps part of a",
        lambda s, x: stream_fma(s, header(2, a=at(x), output=at(x, 4))),
    ),
    (
        Code.NOT_FOUND,
        'operand c: no buffer "x\\n"',
        lambda s, _: fma(s, ONE, ONE, {"buffer_id": "x\n"}),
    ),
    (Code.NOT_FOUND, "restarted", lambda s, _: download(s, "x" * 40)),
    (
        Code.NOT_FOUND,
        "freed",
        lambda s, x: [s.FreeBuffer(pb.FreeBufferRequest(buffer_id=x)) for _ in "ab"],
    ),
    (Code.OUT_OF_RANGE, "overflows", lambda s, _: create(s, 1 << 40, 1 << 40)),
    (Code.OUT_OF_RANGE, "overflows", lambda s, _: stream_fma(s, header(1 << 62))),
    (Code.OUT_OF_RANGE, "at offset 17", lambda s, x: download(s, x, offset_bytes=17)),
    (
        Code.OUT_OF_RANGE,
        "end past",
        lambda s, x: download(s, x, offset_bytes=2**64 - 1, size_bytes=2),
    ),
    (
        Code.OUT_OF_RANGE,
        "17 bytes at",
        lambda s, x: upload(s, {"range": {"buffer_id": x, "size_bytes": 17}}),
    ),
    (
        Code.OUT_OF_RANGE,
        "c: 16 bytes at offset 4",
        lambda s, x: stream_fma(s, header(4, c=at(x, 4))),
    ),
    (
        Code.OUT_OF_RANGE,
        "ask for a buffer",
        lambda s, _: fma(s, *[{"buffer_id": create(s, MIB, dtype=F32)}] * 3),
    ),
    (Code.RESOURCE_EXHAUSTED, "--memory-limit", lambda s, _: create(s, 512 * MIB)),
    (Code.RESOURCE_EXHAUSTED, "allocate 1 TiB", lambda s, _: upload(s, {"create": spec(1 << 40)})),
]


@pytest.mark.parametrize(("code", "text", "call"), BAD_CALLS, ids=[case[1] for case in BAD_CALLS])
def test_bad_input_is_refused_and_the_next_call_works(daemon, code, text, call):
    buffer = upload_floats(daemon.stub, [1, 2, 3, 4])
    with fails(code, text):
        call(daemon.stub, buffer)
    assert fma(daemon.stub, ONE, ONE, ONE).result.floats == [2]


def test_garbage_and_unknown_methods_are_refused(daemon):
    with fails(INVALID, "not a valid gpuferry.v1.UploadRequest"):
        daemon.channel.stream_unary("/gpuferry.v1.GpuFerry/Upload")(iter([b"\x1a\xff"]))
    with fails(Code.UNIMPLEMENTED, "no method"):
        daemon.channel.unary_unary("/gpuferry.v1.GpuFerry/Nothing")(b"")
