"""Crowds of calls and connections, and what the daemon keeps after them."""

import contextlib
import socket
import time
from pathlib import Path

import grpc
import pytest
from harness import MIB, connect, eventually, status_of
from messages import Code, create, fails
from pki import Authority

from gpuferry.v1 import gpuferry_pb2 as pb
from gpuferry.v1.gpuferry_pb2_grpc import GpuFerryStub

ONE = {"floats": [1]}


def test_the_1025th_unary_call_is_told_to_try_again(start):
    daemon = start()
    stubs = [GpuFerryStub(connect(daemon.address)) for _ in range(5)]
    # One runs, and the others wait for it.
    slow = pb.MeasureOverlapRequest(arrays=100, array_bytes=4096, kernel_ms=100)
    calls = [stubs[n % 5].MeasureOverlap.future(slow) for n in range(1100)]
    eventually(lambda: sum(call.done() for call in calls) >= 76)
    refused = [call for call in calls if call.done()]
    assert len(refused) == 76
    for call in refused:
        assert (call.code(), "1024 unary" in call.details()) == (Code.RESOURCE_EXHAUSTED, True)
        assert "gpuferry-busy" in dict(call.trailing_metadata())
    assert daemon.usage().streams == 0  # Asking about the daemon still works.
    for call in calls:
        call.cancel()


def test_calls_beyond_256_on_a_connection_wait(start):
    daemon = start()
    stub = GpuFerryStub(grpc.insecure_channel(daemon.address, [("grpc.enable_retries", 0)]))
    request = pb.FusedMultiplyAddRequest(a=ONE, b=ONE, c=ONE)
    calls = [stub.FusedMultiplyAdd.future(request) for _ in range(2000)]
    assert all(call.result(60).result.floats == [2] for call in calls)
    whole = pb.DownloadRequest(range={"buffer_id": create(daemon.stub, 1)})
    for stream in [stub.Download(whole) for _ in range(1000)]:
        assert b"".join(reply.data for reply in stream) == b"\0"


def test_a_refused_stream_gets_no_thread(start):
    Path("tokens").write_text(f"alice {'a' * 32}\n")
    daemon = start("--token-file=tokens")
    with fails(Code.UNAUTHENTICATED, "token"):
        list(daemon.stub.Download(pb.DownloadRequest()))
    # Thread ids are handed out in order, so the last one counts the threads that were started.
    last_id = Path("/proc/sys/kernel/ns_last_pid")
    if not last_id.exists():
        pytest.skip(f"needs {last_id}")

    def started_during_calls():
        before = int(last_id.read_text())
        for _ in range(100):
            assert daemon.stub.Download(pb.DownloadRequest()).code() == Code.UNAUTHENTICATED
        return int(last_id.read_text()) - before

    assert eventually(lambda: 0 <= started_during_calls() < 50)


def test_connections_beyond_the_limit_are_closed_until_there_is_room(start):
    daemon = start("--max-connections=3")
    host, port = daemon.address.split(":")

    def is_served():
        with connect(daemon.address) as channel, contextlib.suppress(grpc.RpcError):
            return GpuFerryStub(channel).GetServerInfo(pb.GetServerInfoRequest(), timeout=20)

    daemon.usage()
    for _ in range(3):  # Each kind of ending gives the place back.
        with contextlib.ExitStack() as held:
            time.sleep(0.1)
            for _ in range(4):
                held.enter_context(socket.create_connection((host, int(port))))
            eventually(lambda: not is_served())
            assert daemon.usage().streams == 0
        eventually(is_served)


def test_a_connection_that_never_speaks_is_closed_after_20_seconds(start):
    host, port = start().address.split(":")
    began = time.monotonic()
    with socket.create_connection((host, int(port)), timeout=60) as silent:
        silent.makefile("rb").read()
    assert 19 < time.monotonic() - began < 40


def test_the_health_port_takes_256_connections(start):
    daemon = start("--health-listen=127.0.0.1:0")
    host, port = daemon.health_address().split(":")
    with contextlib.ExitStack() as held:

        def is_greeted():
            probe = held.enter_context(socket.create_connection((host, int(port)), timeout=20))
            return bool(probe.recv(1))

        assert all(is_greeted() for _ in range(256))
        assert not is_greeted()
        assert daemon.usage().streams == 0
        held.close()
        eventually(is_greeted)


def test_idle_identities_are_forgotten(start):
    ca = Authority(".", "ca")
    cert, key = ca.issue("daemon", "IP:127.0.0.1")
    tls = ["--tls-cert", cert, "--tls-key", key, "--tls-client-ca", ca.cert]
    daemon = start(*tls, "--metrics-listen=127.0.0.1:0", "--identity-max-buffers=1")

    def stub_of(name):
        pems = [path.read_bytes() for path in [ca.cert, *reversed(ca.issue(name))]]
        return GpuFerryStub(connect(daemon.address, grpc.ssl_channel_credentials(*pems)))

    keeper = stub_of("keeper")
    buffer = create(keeper, 1)
    for number in range(5):
        stub_of(f"job-{number}").OpenLocalSession(pb.OpenLocalSessionRequest())
    eventually(lambda: daemon.metrics()["gpuferry_identities"] == 1)
    with fails(Code.RESOURCE_EXHAUSTED, "--identity-max-buffers"):
        create(keeper, 1)
    keeper.FreeBuffer(pb.FreeBufferRequest(buffer_id=buffer))
    eventually(lambda: daemon.metrics()["gpuferry_identities"] == 0)


def test_memory_is_given_back_after_unread_downloads(start):
    daemon = start()
    if daemon.is_sanitized():
        pytest.skip("the sanitizer keeps freed memory")
    whole = pb.DownloadRequest(range={"buffer_id": create(daemon.stub, 64 * MIB)})
    before = status_of(daemon.process, "VmRSS")
    with grpc.insecure_channel(daemon.address, [("grpc.http2.bdp_probe", 0)]) as channel:
        unread = [GpuFerryStub(channel).Download(whole) for _ in range(150)]
        eventually(lambda: status_of(daemon.process, "VmRSS") > before + 500_000)
        create(daemon.stub, 1)  # Something that lasts lies above the rest in the heap.
        for call in unread:
            call.cancel()
    eventually(lambda: status_of(daemon.process, "VmRSS") < before + 130_000)


def test_a_refusal_advises_what_the_caller_can_do(start):
    alice, bob = "a" * 32, "b" * 32
    Path("tokens").write_text(f"alice {alice}\nbob {bob}\n")
    daemon = start("--token-file=tokens", "--memory-limit=1MiB", token=alice)
    with fails(Code.RESOURCE_EXHAUSTED, "; use smaller arrays"):
        create(daemon.stub, 2 * MIB)
    create(daemon.stub, MIB)
    with fails(Code.RESOURCE_EXHAUSTED, "; free buffers"):
        create(daemon.stub, 1)
    with fails(Code.RESOURCE_EXHAUSTED, "; try again when others have freed"):
        create(GpuFerryStub(connect(daemon.address, token=bob)), 1)
