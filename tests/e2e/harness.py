"""Runs the real binaries."""

import functools
import os
import re
import signal
import subprocess
import tempfile
import time
import urllib.request
from pathlib import Path

import grpc

from gpuferry.v1 import gpuferry_pb2 as pb
from gpuferry.v1 import gpuferry_pb2_grpc

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("GPUFERRY_BIN", ROOT / "build/bin"))
MIB = 1 << 20


def run(program, *args, status=0, text=True, env=None, **options):
    done = subprocess.run(
        [BIN / program, *map(str, args)],
        capture_output=True,
        text=text,
        timeout=120,
        env={**os.environ, **(env or {})},
        **options,
    )
    assert done.returncode == status, done.stderr
    return done


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return value


def status_of(process, field):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(rf"{field}:\s*(\d+)", status)[1])


def peak_memory(process):
    """Not ru_maxrss, which a child inherits from the far larger pytest."""
    return 1024 * status_of(process, "Vm(?:HWM|RSS)")


class _Bearer(
    grpc.UnaryUnaryClientInterceptor,
    grpc.UnaryStreamClientInterceptor,
    grpc.StreamUnaryClientInterceptor,
    grpc.StreamStreamClientInterceptor,
):
    def __init__(self, token):
        self._header = ("authorization", f"Bearer {token}")

    def _add(self, go_on, details, request):
        return go_on(details._replace(metadata=[*(details.metadata or []), self._header]), request)

    intercept_unary_unary = intercept_unary_stream = _add
    intercept_stream_unary = intercept_stream_stream = _add


def connect(address, credentials=None, token=None):
    """A stock channel with a connection of its own."""
    options = [("grpc.use_local_subchannel_pool", 1)]
    if credentials:
        channel = grpc.secure_channel(address, credentials, options)
    else:
        channel = grpc.insecure_channel(address, options)
    return grpc.intercept_channel(channel, _Bearer(token)) if token else channel


class Daemon:
    """A gpuferryd on a free loopback port, with a stock stub."""

    def __init__(self, *flags, listen="127.0.0.1:0", env=None, credentials=None, token=None):
        self._log = tempfile.NamedTemporaryFile()  # noqa: SIM115 (closed by stop)
        self.process = subprocess.Popen(
            [BIN / "gpuferryd", "--listen", listen, *map(str, flags)],
            stderr=self._log,
            env={**os.environ, **(env or {})},
        )
        self.address = eventually(self._listening, 60)[1]
        self.channel = connect(self.address, credentials, token)
        self.stub = gpuferry_pb2_grpc.GpuFerryStub(self.channel)

    def _listening(self):
        assert self.process.poll() is None, self.log()
        return re.search(r"listening on (.*)\n", self.log())

    def log(self):
        return Path(self._log.name).read_text()

    def health_address(self):
        return re.search(r"serving health on (.*)\n", self.log())[1]

    def metrics_page(self):
        address = re.search(r"serving metrics on (.*)\n", self.log())[1]
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://{address}/metrics", timeout=20) as reply:
            return reply.read().decode()

    def metrics(self):
        """By name and labels, as they are printed. It needs --metrics-listen."""
        lines = [line.rsplit(" ", 1) for line in self.metrics_page().splitlines()]
        return {name: float(value) for name, value in lines if not name.startswith("#")}

    def cli(self, *args, **options):
        return run("gpuferry", "--server", self.address, *args, **options)

    def usage(self):
        return self.stub.GetServerInfo(pb.GetServerInfoRequest(), timeout=20).usage

    def assert_idle(self):
        eventually(lambda: self.usage() == pb.Usage())

    def free_all(self):
        while buffers := self.stub.ListBuffers(pb.ListBuffersRequest()).buffers:
            for buffer in buffers:
                self.stub.FreeBuffer(pb.FreeBufferRequest(buffer_id=buffer.id))

    def freeze(self):
        """Returns once every thread has stopped; until then, a quick call could get through."""
        self.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.process.pid, os.WSTOPPED | os.WNOWAIT)

    def peak_memory(self):
        return peak_memory(self.process)

    def is_sanitized(self):
        """ASan pads allocations and keeps freed ones, so bounds on memory do not hold."""
        return "libasan" in Path(f"/proc/{self.process.pid}/maps").read_text()

    def stop(self):
        self.channel.close()
        if self.process.poll() is None:
            self.process.terminate()
            try:
                assert self.process.wait(30) == 0, self.log()
            finally:
                self.process.kill()
        self._log.close()


@functools.cache
def why_no_gpu():
    daemon = Daemon("--pinned-pool", "64KiB")
    try:
        return daemon.stub.GetServerInfo(pb.GetServerInfoRequest()).fallback_reason
    finally:
        daemon.stop()
