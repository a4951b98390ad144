"""Direct connections as the daemon sees them, from clients that behave and that do not."""

import contextlib
import re
import resource
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from frames import BEAT, CALL, END, GREETING, MESSAGE, PREFACE, Connection, frame, header, message
from harness import MIB, ROOT, eventually, status_of
from messages import F32, Code, create, download, spec

import gpuferry
from gpuferry.v1 import gpuferry_pb2 as pb

ONE = {"floats": [1]}
DATA = pb.UploadRequest.DATA_FIELD_NUMBER
BYTES = np.random.default_rng(1).bytes(3 * MIB)


def assert_ends(end, code, words):
    assert (end.kind, end.detail, words in end.bulk.decode()) == (END, code.value[0], True), end


def begin_upload(connection, size):
    connection.send(connection.opening("Upload"), message(pb.UploadRequest(create=spec(size))))


def proc(daemon, name):
    return Path(f"/proc/{daemon.process.pid}/{name}").read_text()


def test_the_manuals_client_works(daemon, capsys):
    page = (ROOT / "docs/protocol.md").read_text().partition("## Direct connections")[2]
    code = re.search("```python\n(.*?)```", page, re.S)[1]
    exec(code.replace("7455", daemon.address.split(":")[1]), {})
    assert capsys.readouterr().out == "[7.0]\n"


@pytest.mark.parametrize("cut", [1, 5000, 64 << 10, 2 * MIB, 2 * MIB + 1])
def test_bulk_of_any_size_arrives(daemon, cut):
    with Connection(daemon.address) as connection:
        assert connection.info().instance_id.encode() in connection.welcome.head
        begin_upload(connection, len(BYTES))
        connection.send(message(pb.UploadRequest(), DATA, BYTES[:cut]))
        connection.send(message(pb.UploadRequest(data=BYTES[cut:])), frame(END))
        (reply,), _ = connection.read_to_end()
        buffer = pb.UploadResponse.FromString(reply.head).buffer.id
        request = pb.DownloadRequest(range={"buffer_id": buffer})
        connection.send(connection.opening("Download"), message(request), frame(END))
        assert b"".join(one.bulk for one in connection.read_to_end()[0]) == BYTES
    assert download(daemon.stub, buffer) == BYTES


@pytest.mark.parametrize("count", [1, 16 << 10, (16 << 10) + 3, 128 << 10, 170 << 10, 300 << 10])
def test_operands_in_one_frame_need_not_be_aligned_or_fit_a_slot(daemon, count):
    a, b, c = operands = np.random.default_rng(count).integers(0, 999, (3, count)).astype("f4")
    request = pb.StreamFusedMultiplyAddRequest(header={"dtype": F32, "element_count": count})
    fields = sum(1 << request.DESCRIPTOR.fields_by_name[name].number for name in "abc")
    with Connection(daemon.address) as connection:
        connection.send(connection.opening("StreamFusedMultiplyAdd"))
        connection.send(frame(MESSAGE, fields, request.SerializeToString(), operands.tobytes()))
        connection.send(frame(END))
        parse = pb.StreamFusedMultiplyAddResponse.FromString
        result = b"".join(one.bulk or parse(one.head).data for one in connection.read_to_end()[0])
    assert result == (a * b + c).tobytes()


def test_a_failed_call_leaves_its_connection_usable(daemon):
    with Connection(daemon.address) as connection:
        connection.send(connection.opening("Nothing"), frame(MESSAGE))
        assert_ends(connection.read(), Code.UNIMPLEMENTED, "Nothing")
        connection.send(connection.opening("GetBuffer"), frame(MESSAGE, 0, b"\xff"))
        assert_ends(connection.read(), Code.INVALID_ARGUMENT, "not a valid")
        begin_upload(connection, 1)
        connection.send(*3 * [message(pb.UploadRequest(), DATA, BYTES)])
        assert_ends(connection.read(), Code.INVALID_ARGUMENT, "too long")
        connection.send(connection.opening("Upload", timeout_ms=50))
        assert_ends(connection.read(), Code.DEADLINE_EXCEEDED, "deadline")
        assert connection.info().accepts_direct


@pytest.mark.parametrize("in_call", [False, True])
@pytest.mark.parametrize(
    ("bad", "code", "words"),
    [
        (header(0), Code.INVALID_ARGUMENT, "no kind 0"),
        (b"GET / HTTP/1.1\r\n\r\n", Code.INVALID_ARGUMENT, "no kind"),
        (header(GREETING), Code.INVALID_ARGUMENT, "malformed"),
        (header(MESSAGE, 0, 4 * MIB + 1), Code.RESOURCE_EXHAUSTED, "limit of 4194304"),
        (header(MESSAGE, 2, 2**32 - 1, 2), Code.RESOURCE_EXHAUSTED, "limit of 4194304"),
        (header(CALL, 0, 16385), Code.RESOURCE_EXHAUSTED, "limit of 16384"),
        (header(MESSAGE, 0b110, 0, 3), Code.INVALID_ARGUMENT, "do not divide"),
        (header(MESSAGE, 0, 0, 3), Code.INVALID_ARGUMENT, "do not divide"),
        (header(END, 17), Code.INVALID_ARGUMENT, "no status code"),
        (frame(CALL, 0, b"secret\n"), Code.INVALID_ARGUMENT, "malformed"),
    ],
)
def test_a_malformed_frame_closes_only_its_connection(daemon, in_call, bad, code, words):
    with Connection(daemon.address) as other, Connection(daemon.address) as connection:
        begin_upload(other, 1)
        if in_call:
            begin_upload(connection, 1)
        connection.send(bad, bytes(100_000))
        assert_ends(connection.read(), code, words)
        assert connection.read() is None
        other.send(message(pb.UploadRequest(data=b"x")), frame(END))
        assert other.read_to_end()[1].detail == 0
    assert "secret" not in daemon.log()


def test_only_a_bounded_greeting_is_read_before_authentication(start):
    Path("tokens").write_text(f"alpha {'a1' * 16}\n")
    daemon = start("--token-file=tokens", "--metrics-listen=127.0.0.1:0", token="a1" * 16)
    for first, code, words in [
        (header(MESSAGE, 1 << DATA, 0, MIB), Code.INVALID_ARGUMENT, "must be a greeting"),
        (frame(CALL, 0, b"method:GetServerInfo\n"), Code.INVALID_ARGUMENT, "must be a greeting"),
        (header(GREETING, 0, 16385), Code.RESOURCE_EXHAUSTED, "limit of 16384"),
        (frame(GREETING), Code.UNAUTHENTICATED, "needs a token"),
        (frame(GREETING, 0, b"authorization:Bearer b2\n"), Code.UNAUTHENTICATED, "does not know"),
    ]:
        with Connection(daemon.address, greet=False) as connection:
            connection.send(first)
            assert_ends(connection.read(), code, words)
            assert connection.read() is None
    assert daemon.metrics()['gpuferry_calls_total{code="UNAUTHENTICATED",method="other"}'] == 2


def test_a_client_that_stops_in_a_frame_keeps_at_most_half_the_pool_for_a_while(start, backend):
    daemon = start("--pinned-pool=16MiB", "--stall-timeout=3s", backend=backend)
    with contextlib.ExitStack() as stack:
        stuck = [stack.enter_context(Connection(daemon.address)) for _ in range(12)]
        for connection in stuck:
            begin_upload(connection, MIB)
            connection.send(header(MESSAGE, 1 << DATA, 0, MIB), bytes(MIB // 2))
        eventually(lambda: (daemon.usage().streams, daemon.usage().pinned_slots) == (12, 4))
        x = np.arange(4e6) % 1000
        with gpuferry.Client(daemon.address, "direct") as client:
            assert np.array_equal(client.fused_multiply_add(x, x, x), x * x + x)
        for connection in stuck:
            assert_ends(connection.read(), Code.DEADLINE_EXCEEDED, "sent nothing for 3s")
        for connection in stuck:
            assert_ends(connection.read(), Code.DEADLINE_EXCEEDED, "left unfinished for 3s")
        daemon.assert_idle()


def test_messages_without_payload_and_beats_are_no_progress(start):
    daemon = start("--stall-timeout=300ms")
    for filler in [frame(MESSAGE), frame(BEAT)]:
        with Connection(daemon.address) as connection, ThreadPoolExecutor(1) as pool:
            begin_upload(connection, 1)
            end = pool.submit(connection.read)
            eventually(lambda: connection.send(filler) or end.done(), 5)  # noqa: B023
            assert_ends(end.result(), Code.DEADLINE_EXCEEDED, "sent nothing for 300ms")


def test_a_client_that_never_reads_is_cut_off(start):
    daemon = start("--stall-timeout=500ms", "--metrics-listen=127.0.0.1:0")
    request = pb.DownloadRequest(range={"buffer_id": create(daemon.stub, 64 * MIB)})
    with Connection(daemon.address) as connection:
        connection.send(connection.opening("Download"), message(request))
        series = 'gpuferry_calls_total{code="DEADLINE_EXCEEDED",method="Download"}'
        eventually(lambda: series in daemon.metrics())
        daemon.free_all()
        daemon.assert_idle()


def test_direct_connections_beyond_the_limit_leave_grpc_working(start):
    daemon = start("--max-connections=3")
    with contextlib.ExitStack() as stack:
        for _ in range(3):
            stack.enter_context(Connection(daemon.address))
        with pytest.raises(ConnectionError), Connection(daemon.address) as extra:
            raise ConnectionError if extra.welcome is None else AssertionError
        assert daemon.cli("--transport=grpc", "fma", "1", "1", "1").stdout == "2\n"
    eventually(lambda: daemon.cli("info", "--transport=direct").stdout)


def test_strangers_that_stop_in_their_greeting_keep_no_threads(start):
    daemon = start()
    host, port = daemon.address.split(":")
    threads = status_of(daemon.process, "Threads")
    with contextlib.ExitStack() as stack:
        crowd = [stack.enter_context(socket.create_connection((host, port))) for _ in range(200)]
        opening = PREFACE + frame(GREETING)
        for part in [opening[:1], opening[1:30]]:
            for stranger in crowd:
                stranger.sendall(part)
            with Connection(daemon.address) as behind_them:
                assert behind_them.info().version
            eventually(lambda: status_of(daemon.process, "Threads") <= threads + 4, 5)
        crowd[0].sendall(opening[30:])
        assert b"gpuferry-instance" in crowd[0].recv(100)


def test_a_thousand_idle_connections_take_no_cpu_no_threads_and_little_memory(start):
    def ticks():
        return sum(map(int, proc(daemon, "stat").rpartition(")")[2].split()[11:13]))

    resource.setrlimit(resource.RLIMIT_NOFILE, 2 * resource.getrlimit(resource.RLIMIT_NOFILE)[1:])
    daemon = start()
    daemon.usage()
    threads, kib = status_of(daemon.process, "Threads"), status_of(daemon.process, "VmRSS")
    with contextlib.ExitStack() as stack:
        crowd = [stack.enter_context(Connection(daemon.address)) for _ in range(1000)]
        assert all(connection.info().version for connection in crowd)
        eventually(lambda: status_of(daemon.process, "Threads") <= threads + 4)
        eventually(
            lambda: daemon.is_sanitized() or status_of(daemon.process, "VmRSS") - kib < 16 << 10
        )
        before = ticks()
        time.sleep(2)
        assert ticks() - before <= 4  # of 200; the daemon's own timers take some
        assert all(connection.info().version for connection in crowd[::100])


def test_a_slow_handshake_blocks_nobody_and_ends_after_20_seconds(start):
    daemon, began = start(), time.monotonic()
    host, port = daemon.address.split(":")
    with (
        socket.create_connection((host, int(port)), timeout=60) as in_preface,
        Connection(daemon.address, greet=False) as in_greeting,
    ):
        in_preface.sendall(b"\x89gpu")
        in_greeting.send(header(GREETING, 0, 9), b"half")
        with Connection(daemon.address) as connection:
            assert connection.info().version
            assert time.monotonic() - began < 10
            assert (in_preface.recv(1), in_greeting.read()) == (b"", None)
            assert 19 < time.monotonic() - began < 40
            assert connection.info().version  # One that has greeted may rest.
