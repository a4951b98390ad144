"""The exchange of docs/shared-memory.md, with nothing but stock stubs and a socket."""

import contextlib
import json
import mmap
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import pytest
from harness import BIN, MIB, eventually, run
from messages import F32, Code, create, download, fails, fma, spec, upload

from gpuferry.v1 import gpuferry_pb2 as pb
from gpuferry.v1 import gpuferry_pb2_grpc


def dial(name):
    link = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    link.connect("\0" + name[1:] if name.startswith("@") else name)
    link.settimeout(20)
    return link


class Session:
    def __init__(self, stub):
        self.stub = stub
        self.offer = stub.OpenLocalSession(pb.OpenLocalSessionRequest())
        self.link = dial(self.offer.sockets[0])
        self.link.send(self.offer.ticket.encode())
        assert self.link.recv(256).decode() == self.offer.proof

    def create(self, size):
        request = pb.CreateBufferRequest(
            spec=spec(size), kind=pb.MEMORY_KIND_SHARED, session_id=self.offer.session_id
        )
        return self.stub.CreateBuffer(request).buffer.id

    def fetch(self, buffer_id):
        self.link.send(buffer_id.encode())
        return socket.recv_fds(self.link, 256, 1)[:2]


@pytest.fixture
def session(daemon):
    opened = Session(daemon.stub)
    yield opened
    opened.link.close()


def view(buffer_id, offset, count):
    return {"buffer_id": buffer_id, "offset_bytes": offset, "spec": spec(count, dtype=F32)}


def test_the_exchange_gives_sealed_memory_that_the_daemon_computes_on(session):
    shared = session.create(48)
    answer, (fd,) = session.fetch(shared)
    assert answer == b"ok"
    for size in (0, 1 << 20):
        with pytest.raises(PermissionError):
            os.ftruncate(fd, size)
    values = np.frombuffer(mmap.mmap(fd, 48), np.float32)
    os.close(fd)
    values[:9] = range(1, 10)
    operands = [{"view": view(shared, 12 * i, 3)} for i in range(3)]
    reply = fma(session.stub, *operands, output_view=view(shared, 36, 3))
    assert list(values[9:]) == [11, 18, 27]
    assert (reply.result.view.offset_bytes, reply.buffer.kind) == (36, pb.MEMORY_KIND_SHARED)


def test_bad_views_and_copies_are_refused(session):
    stub, shared = session.stub, session.create(48)
    good = {"view": view(shared, 0, 3)}
    with fails(Code.INVALID_ARGUMENT, "not a multiple of 4"):
        fma(stub, good, good, {"view": view(shared, 2, 3)})
    with fails(Code.OUT_OF_RANGE, "past the buffer"):
        fma(stub, good, good, {"view": view(shared, 2**64 - 4, 3)})
    with fails(Code.INVALID_ARGUMENT, "overlaps part of a"):
        fma(stub, good, good, good, output_view=view(shared, 4, 3))
    source = {"buffer_id": shared, "size_bytes": 8}
    with fails(Code.INVALID_ARGUMENT, "overlaps part"):
        stub.Copy(pb.CopyRequest(source=source, target={"buffer_id": shared, "offset_bytes": 4}))
    with fails(Code.OUT_OF_RANGE, "target"):
        stub.Copy(pb.CopyRequest(source=source, target={"buffer_id": create(stub, 4)}))
    with fails(Code.INVALID_ARGUMENT, "only CreateBuffer"):
        upload(stub, {"create": spec(0), "kind": pb.MEMORY_KIND_SHARED})
    with fails(Code.INVALID_ARGUMENT, "unknown memory kind 9"):
        stub.CreateBuffer(pb.CreateBufferRequest(spec=spec(1), kind=9))


def test_nothing_is_handed_to_a_stranger(daemon, session):
    shared = session.create(8)
    for ticket in [session.offer.ticket, session.offer.session_id, shared, "x" * 1000]:
        with dial(session.offer.sockets[0]) as link:
            link.send(ticket.encode())
            assert link.recv(256) == b""
    other = Session(daemon.stub)
    with other.link:
        assert other.fetch(shared) == (b"unknown", [])
        with fails(Code.PERMISSION_DENIED, "only the client that made it"):
            daemon.stub.FreeBuffer(
                pb.FreeBufferRequest(buffer_id=shared, session_id=other.offer.session_id)
            )
    with fails(Code.FAILED_PRECONDITION, "open local session"):
        daemon.stub.CreateBuffer(pb.CreateBufferRequest(spec=spec(1), kind=pb.MEMORY_KIND_SHARED))
    assert download(daemon.stub, shared) == bytes(8)


def test_silent_connections_lock_nobody_out(start):
    stub = start().stub
    name = stub.OpenLocalSession(pb.OpenLocalSessionRequest()).sockets[0]
    with contextlib.ExitStack() as stack:
        silent = [stack.enter_context(dial(name)) for _ in range(300)]
        assert silent[0].recv(1) == b""
        Session(stub).link.close()


def test_a_killed_client_gives_everything_back(daemon):
    session = Session(daemon.stub)
    session.create(3 * MIB)
    command = [sys.executable, "-c", "import time; time.sleep(60)"]
    with subprocess.Popen(command, pass_fds=[session.link.fileno()]) as holder:
        session.link.close()
        assert daemon.usage().host_memory_bytes == 3 * MIB
        holder.kill()
    daemon.assert_idle()
    assert not [
        fd
        for fd in Path(f"/proc/{daemon.process.pid}/fd").iterdir()
        if "memfd:gpuferry" in str(fd.resolve())
    ]


@pytest.fixture
def array():
    values = np.random.default_rng(1).random(MIB, np.float32)
    np.save("x.npy", values)
    return values


@pytest.mark.parametrize(
    ("flag", "taken"),
    [("auto", "ring"), ("shared", "ring"), ("direct", "direct"), ("grpc", "grpc")],
)
def test_the_cli_reports_its_path(daemon, array, flag, taken):
    up = json.loads(
        daemon.cli("--transport", flag, "upload", "x.npy", "--kind", "host", "--json").stdout
    )
    down = json.loads(
        daemon.cli("--transport", flag, "download", up["id"], "-o", "y.npy", "--json").stdout
    )
    assert (up["kind"], up["transport"], down["transport"]) == ("host", taken, taken)
    assert np.array_equal(np.load("y.npy"), array)


class Impostor(gpuferry_pb2_grpc.GpuFerryServicer):
    """Stands for a daemon elsewhere whose socket has the same name as one on this host."""

    def __init__(self, remote, local):
        self.remote, self.local = remote, local

    def OpenLocalSession(self, request, context):
        offer = self.remote.OpenLocalSession(request)
        here = self.local.OpenLocalSession(request)
        return pb.OpenLocalSessionResponse(
            session_id=offer.session_id, ticket=here.ticket, proof=offer.proof, sockets=here.sockets
        )

    def GetServerInfo(self, request, context):
        return self.remote.GetServerInfo(request)

    def FusedMultiplyAdd(self, request, context):
        return self.remote.FusedMultiplyAdd(request)


@contextlib.contextmanager
def serve(servicer):
    server = grpc.server(ThreadPoolExecutor(2))
    gpuferry_pb2_grpc.add_GpuFerryServicer_to_server(servicer, server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        yield f"127.0.0.1:{port}"
    finally:
        server.stop(0).wait()


def test_a_daemon_that_is_not_the_one_addressed_is_not_used(start):
    np.save("x.npy", np.full(50_000, 2, np.float32))
    with serve(Impostor(start().stub, start().stub)) as address:
        job = ["--server", address, "fma", "x.npy", "x.npy", "x.npy", "-o", "y.npy"]
        assert "used gRPC, not shared memory" in run("gpuferry", *job).stderr
        assert "on another host" in run("gpuferry", "--transport", "shared", *job, status=1).stderr
    assert set(np.load("y.npy")) == {6}


def test_a_client_in_another_network_namespace_finds_the_socket_beside_grpcs(start, array):
    isolate = ["unshare", "--map-root-user", "--net"]
    if subprocess.run([*isolate, "true"], capture_output=True).returncode != 0:
        pytest.skip("this needs network namespaces")
    daemon = start(listen="unix:d.sock")
    command = [*isolate, BIN / "gpuferry", "--server", daemon.address, "upload", "x.npy", "--json"]
    assert json.loads(subprocess.check_output(command))["transport"] == "ring"


def test_socket_files_are_guarded_reclaimed_and_removed(start):
    first = start("--shared-socket", "s")
    offer = first.stub.OpenLocalSession(pb.OpenLocalSessionRequest())
    assert str(Path("s").absolute()) in offer.sockets
    flags = ["--backend", "cpu", "--listen", "127.0.0.1:0", "--shared-socket", "s"]
    assert "in use" in run("gpuferryd", *flags, status=1).stderr
    first.process.kill()
    eventually(lambda: first.process.poll() is not None)
    start("--shared-socket", "s").stop()
    assert not Path("s").exists()


def test_a_pending_buffer_ends_with_its_session_and_a_complete_one_does_not(daemon, session):
    request = pb.CreateBufferRequest(
        spec=spec(2), pending=True, session_id=session.offer.session_id
    )
    half, whole = (daemon.stub.CreateBuffer(request).buffer.id for _ in range(2))
    upload(daemon.stub, {"range": {"buffer_id": half, "size_bytes": 1}, "data": b"a"})
    upload(daemon.stub, {"range": {"buffer_id": whole}, "data": b"ab"})
    daemon.stub.FreeBuffer(pb.FreeBufferRequest(buffer_ids=[session.create(1)]))
    assert daemon.usage().buffers == 3  # Only its session can free a shared buffer.
    session.link.close()
    eventually(lambda: daemon.usage().buffers == 1)
    assert download(daemon.stub, whole) == b"ab"
    with fails(Code.FAILED_PRECONDITION, "no open local session"):
        daemon.stub.CreateBuffer(request)
