"""What keeps a stream alive, and what does not."""

import contextlib
import itertools
import time

import grpc
import numpy as np
import pytest
from harness import MIB, connect, eventually, run
from messages import F32, Code, OpenUpload, create, download, fails, spec, stream_fma, upload
from relay import Relay

from gpuferry.v1 import gpuferry_pb2 as pb
from gpuferry.v1.gpuferry_pb2_grpc import GpuFerryStub

X = np.arange(MIB // 2, dtype=np.float32) % 1000
SERVICE = "/gpuferry.v1.GpuFerry/"


@pytest.mark.parametrize("work", ["upload", "download", "fma"])
def test_a_message_may_take_longer_than_the_stall_timeout(start, work):
    daemon = start("--stall-timeout=1500ms")
    with contextlib.closing(Relay(daemon.address, rate=800_000)) as link:
        stub = GpuFerryStub(connect(link.address))
        if work == "upload":
            reply = upload(stub, {"create": spec(X.nbytes), "data": X.tobytes()})
            assert download(daemon.stub, reply.buffer.id) == X.tobytes()
        elif work == "download":
            assert download(stub, create(daemon.stub, 8 * MIB)) == bytes(8 * MIB)
        else:
            x = X[: X.size // 4]
            header = {"dtype": F32, "element_count": x.size}
            result = stream_fma(stub, {"header": header, **dict.fromkeys("abc", x.tobytes())})
            assert result == (x * x + x).tobytes()


@pytest.mark.parametrize("transport", ["direct", "grpc"])
def test_stripes_share_a_slow_link(start, transport):
    daemon = start("--stall-timeout=1500ms")
    x = np.tile(X, 4)
    np.save("x.npy", x)
    with contextlib.closing(Relay(daemon.address, rate=2_000_000)) as link:
        through = ["--transport", transport, "--server", link.address]
        buffer = run("gpuferry", *through, "upload", "x.npy").stdout.strip()
        run("gpuferry", *through, "download", buffer, "-o", "y.npy")
    assert np.array_equal(np.load("y.npy"), x)


ITEMS = {"expression": {"text": "x"}, "streamed": [{"name": "x", "dtype": F32}]}


@pytest.mark.parametrize(
    ("method", "first", "later"),
    [
        ("Upload", {"create": spec(1)}, {}),
        ("StreamFusedMultiplyAdd", {"header": {"dtype": F32, "element_count": 1}}, {}),
        ("StreamEvaluate", {"header": ITEMS}, {}),
        ("StreamEvaluate", {"header": ITEMS}, {"more": True}),
        ("MeasureNetwork", {}, {"reply_bytes": 1}),
    ],
)
@pytest.mark.parametrize("pause", [0, 0.05])
def test_messages_without_payload_are_no_progress(start, method, first, later, pause):
    daemon = start("--stall-timeout=300ms")
    kind = getattr(pb, f"{method}Request")

    def requests():
        for fields in itertools.chain([first], itertools.repeat(later)):
            yield kind(**fields).SerializeToString()
            time.sleep(pause)

    with fails(Code.DEADLINE_EXCEEDED, "sent nothing for 300ms"):
        list(daemon.channel.stream_stream(SERVICE + method)(requests(), timeout=10))
    daemon.assert_idle()


def test_items_of_resident_arrays_are_progress(start):
    daemon = start("--stall-timeout=1s")
    x = {"buffer_id": create(daemon.stub, 1, dtype=F32)}

    def requests():
        yield pb.StreamEvaluateRequest(header={"expression": {"text": "x"}, "resident": {"x": x}})
        for _ in range(15):
            time.sleep(0.1)
            yield pb.StreamEvaluateRequest()

    assert sum(reply.item_done for reply in daemon.stub.StreamEvaluate(requests())) == 16


@pytest.mark.parametrize("size", [1, 4 * MIB])
def test_other_calls_on_its_connection_do_not_keep_a_silent_stream(start, size):
    daemon = start("--stall-timeout=500ms")
    buffer = create(daemon.stub, size)
    silent = OpenUpload(daemon.stub).future
    eventually(lambda: download(daemon.stub, buffer) and silent.done())
    assert silent.code() == Code.DEADLINE_EXCEEDED


@pytest.mark.parametrize("asked", [True, False])
def test_a_heartbeat_comes_only_when_asked_for(start, asked):
    daemon = start("--stall-timeout=2s")

    def requests():
        yield pb.UploadRequest(create=spec(1)).SerializeToString()
        time.sleep(1)
        yield pb.UploadRequest(data=b"x").SerializeToString()

    call = daemon.channel.stream_stream(SERVICE + "Upload")
    *beats, last = call(requests(), metadata=[("gpuferry-heartbeat", "1")] * asked)
    assert set(beats) == ({b""} if asked else set())
    assert pb.UploadResponse.FromString(last).buffer.size_bytes == 1


@pytest.mark.parametrize(
    ("stall", "cancel", "code"), [("200ms", False, "DEADLINE_EXCEEDED"), ("1m", True, "CANCELLED")]
)
def test_a_reply_that_is_never_read_is_counted_as_it_ended(start, stall, cancel, code):
    daemon = start("--stall-timeout", stall, "--metrics-listen=127.0.0.1:0")
    stub = GpuFerryStub(grpc.insecure_channel(daemon.address, [("grpc.http2.bdp_probe", 0)]))
    call = stub.Download(pb.DownloadRequest(range={"buffer_id": create(daemon.stub, 2 * MIB)}))
    if cancel:
        eventually(lambda: daemon.usage().pinned_slots)
        time.sleep(0.1)
        call.cancel()
    eventually(
        lambda: f'gpuferry_calls_total{{code="{code}",method="Download"}}' in daemon.metrics()
    )
    assert daemon.metrics()['gpuferry_calls_total{code="OK",method="Download"}'] == 0
