"""Starting and stopping the daemon, and clients that behave badly."""

import signal
import socket
import subprocess
import threading
from pathlib import Path

import grpc
import numpy as np
import pytest
from harness import BIN, MIB, connect, eventually, run
from messages import F32, Code, OpenUpload, create, download, fails, fma

from gpuferry.v1 import gpuferry_pb2 as pb
from gpuferry.v1.gpuferry_pb2_grpc import GpuFerryStub

NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
ONE = {"floats": [1]}


def refused(*flags, status=1, **options):
    return run("gpuferryd", *flags, status=status, **options).stderr


def test_auto_says_why_it_took_the_cpu(start):
    daemon = start(backend="auto", env=NO_GPU)
    assert "computing on the CPU, not a GPU" in daemon.log()
    assert "NVIDIA driver" in daemon.log()
    assert "cpu, because" in daemon.cli("info").stdout


@pytest.mark.parametrize("flags", [["--backend", "cuda"], ["--device", "0"]])
def test_a_required_gpu_does_not_fall_back(flags):
    assert "NVIDIA driver" in refused("--listen", "127.0.0.1:0", *flags, env=NO_GPU)


@pytest.mark.parametrize(
    "flags",
    [
        "--backend tpu",
        "--pinned-pool lots",
        "--buffer-ttl 0s",
        "--listen 7455",
        "--device 1 --backend cpu",
    ],
)
def test_a_bad_flag_is_named(flags):
    assert flags.split()[0] in refused(*flags.split(), status=2)


def test_listening_beyond_loopback_needs_consent():
    assert "--insecure" in refused("--backend", "cpu", "--listen", "0.0.0.0:0")


@pytest.mark.parametrize("listen", ["127.0.0.1:0", "unix:a %41?#.sock"])
def test_a_second_daemon_refuses_the_address(start, listen):
    first = start(listen=listen)
    assert "in use" in refused("--backend", "cpu", "--listen", first.address)
    assert first.cli("fma", 1, 2, 3).stdout == "5\n"


def test_only_a_stale_socket_is_reclaimed(start):
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind("stale.sock")
    assert start(listen="unix:stale.sock").cli("fma", 1, 2, 3).stdout == "5\n"
    Path("precious").write_text("data")
    assert "no socket" in refused("--backend", "cpu", "--listen", "unix:precious")
    assert Path("precious").read_text() == "data"


def test_sigterm_lets_open_calls_finish(start, backend):
    daemon = start(backend=backend)
    call = OpenUpload(daemon.stub)
    eventually(lambda: daemon.usage().streams == 1)
    daemon.process.terminate()
    eventually(lambda: "draining 1 calls" in daemon.log())
    with fails(Code.UNAVAILABLE, "shutting down"):
        daemon.usage()
    assert "shutting down" in daemon.cli("info", status=1).stderr
    not_serving = b"\x08\x02"
    assert daemon.channel.unary_unary("/grpc.health.v1.Health/Check")(b"") == not_serving
    assert call.finish().buffer.size_bytes == 2
    assert daemon.process.wait(20) == 0


@pytest.mark.parametrize(("drain", "signals"), [("100ms", 1), ("1h", 2)])
def test_an_idle_stream_does_not_hang_shutdown(start, drain, signals):
    daemon = start("--drain-timeout", drain)
    call = OpenUpload(daemon.stub)
    eventually(lambda: daemon.usage().streams == 1)
    for _ in range(signals):
        daemon.process.send_signal(signal.SIGINT)
        eventually(lambda: "draining" in daemon.log())
    assert daemon.process.wait(20) == 0
    assert call.future.exception(20).code() in (Code.UNAVAILABLE, Code.CANCELLED)


def test_streams_beyond_the_limit_are_refused(start):
    daemon = start("--max-streams", 100)
    calls = [OpenUpload(daemon.stub) for _ in range(300)]
    eventually(lambda: sum(call.future.done() for call in calls) == 200)
    assert {call.future.code() for call in calls if call.future.done()} == {Code.RESOURCE_EXHAUSTED}
    eventually(lambda: (daemon.usage().streams, daemon.usage().pinned_slots) == (100, 0))
    assert fma(daemon.stub, ONE, ONE, ONE).result.floats == [2]
    for call in calls:
        call.future.cancel()
    daemon.assert_idle()


def test_a_silent_client_is_cut_off(start):
    daemon = start("--stall-timeout", "200ms")
    with fails(Code.DEADLINE_EXCEEDED, "the client sent nothing for 200ms"):
        OpenUpload(daemon.stub).future.result(20)
    daemon.assert_idle()


def unhurried_stub(daemon):
    """A stub whose receive window stays small."""
    return GpuFerryStub(grpc.insecure_channel(daemon.address, [("grpc.http2.bdp_probe", 0)]))


def test_writing_everything_before_reading_ends_in_a_clear_error(start):
    daemon = start("--stall-timeout", "1s")
    written = threading.Event()

    def requests():
        yield pb.StreamFusedMultiplyAddRequest(header={"dtype": F32, "element_count": 16 * MIB})
        for _ in range(64):
            yield pb.StreamFusedMultiplyAddRequest(a=bytes(MIB), b=bytes(MIB), c=bytes(MIB))
        written.set()

    replies = unhurried_stub(daemon).StreamFusedMultiplyAdd(requests())
    assert written.wait(60)
    with fails(Code.DEADLINE_EXCEEDED, "must read results while it sends"):
        list(replies)
    daemon.assert_idle()


def test_stalled_readers_do_not_starve_others(start, backend):
    daemon = start("--pinned-pool", "1MiB", backend=backend)
    buffer = create(daemon.stub, 64 * MIB)
    stub = unhurried_stub(daemon)
    stalled = [stub.Download(pb.DownloadRequest(range={"buffer_id": buffer})) for _ in range(12)]
    eventually(lambda: (daemon.usage().streams, daemon.usage().pinned_slots) == (12, 2))
    assert download(daemon.stub, buffer, size_bytes=8 * MIB) == bytes(8 * MIB)
    daemon.free_all()
    assert (
        sum(len(reply.data) for reply in stalled.pop()) == 64 * MIB
    )  # Its buffer outlives the free.
    for call in stalled:
        call.cancel()
    daemon.assert_idle()


def test_an_fma_ten_times_the_memory_limit_streams_in_flat_memory(start, backend):
    limit = (128 if backend == "cuda" else 32) * MIB
    daemon = start("--memory-limit", limit, "--pinned-pool", "16MiB", backend=backend)
    peaks = []
    for size in [2 * limit, 10 * limit]:
        x = np.random.default_rng(1).integers(0, 2000, size // 4, dtype=np.int16).astype(np.float32)
        np.save("x.npy", x)
        daemon.cli("--transport", "grpc", "--connections", 2, "fma", *3 * ["x.npy"], "-o", "x.npy")
        assert np.array_equal(np.load("x.npy", mmap_mode="r"), x * x + x)
        peaks.append(daemon.peak_memory())
    Path("x.npy").unlink()
    # Against 24 times the limit in extra input. Each of malloc's arenas takes a while to fill.
    assert peaks[1] - peaks[0] < 2 * limit
    daemon.assert_idle()


def test_a_frozen_client_does_not_hang_shutdown(start):
    daemon = start("--drain-timeout", "100ms", "--pinned-pool", "1MiB", listen="unix:d.sock")
    command = ["--server", daemon.address, "--transport", "grpc"]
    command += ["download", create(daemon.stub, 2048 * MIB), "-o", "/dev/null"]
    with subprocess.Popen([BIN / "gpuferry", *command]) as client:
        try:
            eventually(lambda: daemon.usage().pinned_slots > 0)
            client.send_signal(signal.SIGSTOP)
            daemon.process.terminate()
            assert daemon.process.wait(15) == 0
        finally:
            client.kill()


def test_stripes_wait_for_room_instead_of_leaving_half_a_result(start):
    daemon = start("--max-streams", 16)
    calls = [OpenUpload(daemon.stub) for _ in range(14)]
    eventually(lambda: daemon.usage().streams == 14)
    np.save("one.npy", np.ones(8 * MIB, np.float32))
    buffer = daemon.cli("upload", "one.npy").stdout.strip()
    daemon.cli("--transport", "grpc", "fma", "one.npy", "one.npy", f"@{buffer}", "-o", f"@{buffer}")
    assert download(daemon.stub, buffer) == np.full(8 * MIB, 2, np.float32).tobytes()
    for call in calls:
        call.finish()


def test_sighup_rereads_the_credentials_and_stops_nothing(start):
    Path("tokens").write_text(f"alice {'a' * 32}\n")
    daemon = start("--token-file=tokens", "--drain-timeout=1m", token="a" * 32)
    buffer = create(daemon.stub, 1)
    call = OpenUpload(daemon.stub)
    eventually(lambda: daemon.usage().streams == 1)
    Path("tokens").write_text(f"alice {'a' * 32}\nalice {'b' * 32}\n")
    daemon.process.send_signal(signal.SIGHUP)
    eventually(lambda: "SIGHUP" in daemon.log())
    assert download(GpuFerryStub(connect(daemon.address, token="b" * 32)), buffer) == b"\0"
    daemon.process.terminate()
    eventually(lambda: "draining" in daemon.log())
    daemon.process.send_signal(signal.SIGHUP)  # It is no second stop signal.
    eventually(lambda: daemon.log().count("SIGHUP") == 2)
    assert call.finish().buffer.size_bytes == 2
    assert daemon.process.wait(20) == 0


def test_a_wait_beyond_the_device_timeout_loses_the_device(start, backend):
    daemon = start("--device-timeout=300ms", backend=backend)
    assert fma(daemon.stub, ONE, ONE, ONE).result.floats == [2]
    slow = pb.MeasureOverlapRequest(arrays=1, array_bytes=4096, kernel_ms=1000)
    call = daemon.stub.MeasureOverlap.future(slow)
    assert daemon.process.wait(30) == 1
    assert "a wait for it took over 300ms" in daemon.log()
    call.cancel()


def test_many_buffers_are_freed_in_one_call(daemon):
    assert daemon.stub.GetServerInfo(pb.GetServerInfoRequest()).revision >= 1
    first, *others = [create(daemon.stub, 1) for _ in range(4)]
    daemon.stub.FreeBuffer(pb.FreeBufferRequest(buffer_ids=["gone", first, first]))
    assert daemon.usage().buffers == 3
    with fails(Code.NOT_FOUND, "no buffer"):
        daemon.stub.FreeBuffer(pb.FreeBufferRequest(buffer_id=first, buffer_ids=others))
    daemon.assert_idle()
