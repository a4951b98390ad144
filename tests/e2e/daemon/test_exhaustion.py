"""Running out of streams, of disk space and of GPU memory."""

import asyncio
import os
import subprocess
from pathlib import Path

import grpc
import numpy as np
import pytest
from harness import BIN, MIB, eventually
from messages import F32, Code, create, download, fails, fma, spec, stream_fma, upload_floats

from gpuferry.v1 import gpuferry_pb2 as pb
from gpuferry.v1.gpuferry_pb2_grpc import GpuFerryStub

ONE = {"floats": [1]}
GIB = 1024 * MIB


async def stream_in_halves(stub, number, begin, go_on):
    """An upload or an FMA that waits in the middle. Returns whether its answer is right."""
    x = np.arange(number, number + 2000, dtype=np.float32)
    first, second = (half.tobytes() for half in np.split(x, 2))

    async def requests(kind, opening, closing):
        await begin.wait()  # grpc.aio loses the status of a refused call if it writes to it.
        yield kind(**opening)
        await go_on.wait()
        yield kind(**closing)

    if number % 2:
        opening = {"create": spec(x.size, dtype=F32), "data": first}
        buffer = (await stub.Upload(requests(pb.UploadRequest, opening, {"data": second}))).buffer
        copy = pb.EvaluateRequest(expression={"text": "x"}, arrays={"x": {"buffer_id": buffer.id}})
        copy.result_form = pb.RESULT_FORM_RAW  # Not a download, which would be another stream.
        return (await stub.Evaluate(copy)).result.raw == x.tobytes()
    opening = {"header": {"dtype": F32, "element_count": x.size}, **dict.fromkeys("abc", first)}
    replies = stub.StreamFusedMultiplyAdd(
        requests(pb.StreamFusedMultiplyAddRequest, opening, dict.fromkeys("abc", second))
    )
    return b"".join([reply.data async for reply in replies]) == (x * x + x).tobytes()


@pytest.mark.parametrize(("flags", "admitted"), [([], 512), (["--max-streams", 800], 800)])
def test_800_open_streams(start, backend, flags, admitted):
    daemon = start("--pinned-pool", "1MiB", *flags, backend=backend)

    async def crowd():
        own = [("grpc.use_local_subchannel_pool", 1)]  # One connection carries 256 calls.
        channels = [grpc.aio.insecure_channel(daemon.address, own) for _ in range(4)]
        stubs = [GpuFerryStub(channel) for channel in channels]
        begin, go_on = asyncio.Event(), asyncio.Event()
        streams = [stream_in_halves(stubs[n % 4], n, begin, go_on) for n in range(800)]
        calls = [asyncio.create_task(stream) for stream in streams]

        def until(condition):
            return asyncio.to_thread(eventually, condition, 50)  # The GPU may be shared.

        try:
            await until(lambda: sum(call.done() for call in calls) == 800 - admitted)
            begin.set()
            uploads = sum(not call.done() for call in calls[1::2])
            halfway = pb.Usage(streams=admitted, buffers=uploads, memory_bytes=8000 * uploads)
            await until(lambda: daemon.usage() == halfway)  # with no slot taken
            assert fma(daemon.stub, ONE, ONE, ONE).result.floats == [2]
            go_on.set()
            return await asyncio.wait_for(asyncio.gather(*calls, return_exceptions=True), 60)
        finally:
            await asyncio.gather(*(channel.close() for channel in channels))

    failures = [outcome for outcome in asyncio.run(crowd()) if outcome is not True]
    assert len(failures) == 800 - admitted, failures
    for error in failures:
        assert error.code() == Code.RESOURCE_EXHAUSTED
        assert "--max-streams" in error.details()
    daemon.free_all()
    daemon.assert_idle()


def on_a_small_disk(*command, limit="size=1m"):
    """Runs `command` with the folder `disk` on a tmpfs, and copies what is left to `after`."""
    script = f"""
        mv disk before && mkdir disk after && mount -t tmpfs -o {limit} tmpfs disk || exit 99
        cp -R before/. disk && "$@"
        status=$?
        cp -R disk/. after && exit $status"""
    isolated = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]
    done = subprocess.run([*isolated, *command], capture_output=True, text=True, timeout=60)
    if done.returncode == 99 or done.stderr.startswith("unshare:"):
        pytest.skip(f"this needs a tmpfs in a mount namespace: {done.stderr.strip()}")
    return done


@pytest.fixture
def cli(daemon):
    """With an older output in `disk`, and inputs of which only the first fits beside it."""
    for folder in ("disk", "in"):
        os.mkdir(folder)
    Path("disk/b.npy").write_bytes(b"old")
    np.save("in/a.npy", np.float32([1, 2, 3]))
    np.save("in/b.npy", np.ones(MIB // 2, np.float32))
    return [BIN / "gpuferry", "--server", daemon.address]


@pytest.mark.parametrize(
    ("args", "limit"),
    [
        ("download ID", "size=1m"),
        ("fma in/b.npy in/b.npy in/b.npy", "size=1m"),
        ("eval x+1 x=in/b.npy", "size=1m"),
        ("fma 1 2 3", "size=4k"),
        ("fma 1 2 3", "nr_inodes=2"),
    ],
)
def test_a_full_disk_keeps_the_old_output(daemon, cli, args, limit):
    args = args.replace("ID", create(daemon.stub, 2 * MIB)).split()
    done = on_a_small_disk(*cli, *args, "-o", "disk/b.npy", limit=limit)
    assert (done.returncode, done.stdout) == (1, "")
    assert "disk/b.npy" in done.stderr
    assert "No space left on device" in done.stderr
    assert (os.listdir("after"), Path("after/b.npy").read_bytes()) == (["b.npy"], b"old")


def test_a_disk_that_fills_keeps_the_earlier_results(cli):
    done = on_a_small_disk(*cli, "eval", "x+1", "--each", "x", "in", "-o", "disk")
    assert (done.returncode, "No space left on device" in done.stderr) == (1, True), done.stderr
    assert sorted(os.listdir("after")) == ["a.npy", "b.npy"]
    assert (list(np.load("after/a.npy")), Path("after/b.npy").read_bytes()) == ([2, 3, 4], b"old")


@pytest.mark.parametrize("args", ["fma 1 2 3", "fma 1 2 3 -o -", "info --json", "upload in/a.npy"])
def test_a_full_disk_under_standard_output_is_a_failure(daemon, cli, args):
    with open("/dev/full", "wb") as full:
        done = subprocess.run(
            [*cli, *args.split()], stdout=full, stderr=subprocess.PIPE, text=True, timeout=60
        )
    assert (done.returncode, "cannot " in done.stderr) == (1, True), done.stderr
    daemon.assert_idle()  # Nobody has learnt the id of the upload.


@pytest.mark.exclusive
def test_the_gpu_running_out_of_memory_is_survived(start, backend):
    if backend != "cuda":
        pytest.skip("only a GPU's own memory can run out harmlessly")
    daemon = start("--memory-limit", 4096 * GIB, "--pinned-pool", "16MiB", backend=backend)
    stub = daemon.stub
    gpu_bytes = stub.GetServerInfo(pb.GetServerInfoRequest()).device.memory_bytes
    x = np.arange(2000, dtype=np.float32)
    resident = {"buffer_id": upload_floats(stub, x)}

    def assert_right():
        want = (x * x + x).tobytes()
        reply = fma(stub, resident, resident, resident, result_form=pb.RESULT_FORM_RAW)
        assert reply.result.raw == want
        header = {"dtype": F32, "element_count": x.size}
        assert stream_fma(stub, {"header": header, **dict.fromkeys("abc", x.tobytes())}) == want

    with fails(Code.RESOURCE_EXHAUSTED, "out of memory"):
        create(stub, gpu_bytes + GIB)
    assert_right()

    filling = []
    for size in (8 * GIB, 256 * MIB):
        with fails(Code.RESOURCE_EXHAUSTED, "out of memory"):
            filling.extend(create(stub, size) for _ in range(gpu_bytes // size + 1))
    assert_right()
    with fails(Code.RESOURCE_EXHAUSTED, "out of memory"):
        stub.Upload(iter([pb.UploadRequest(create=spec(8 * GIB))]))
    assert_right()

    for buffer in filling:
        stub.FreeBuffer(pb.FreeBufferRequest(buffer_id=buffer))
    assert download(stub, create(stub, GIB), offset_bytes=GIB - 8) == bytes(8)
    assert daemon.cli("eval", "sum(x)", f"x=@{resident['buffer_id']}").stdout.startswith("1999000")
    daemon.free_all()
    daemon.assert_idle()
