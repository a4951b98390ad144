"""Clients and daemons that are killed, frozen or cut off while arrays are moving."""

import contextlib
import itertools
import os
import re
import signal
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from harness import BIN, MIB, eventually
from messages import download, fma
from relay import Relay

from gpuferry.v1 import gpuferry_pb2 as pb

# Large enough for two rounds of the widest ring, and so small in value that x * x + x is exact.
X = np.random.default_rng(1).integers(0, 2000, 8 * MIB, np.int16).astype(np.float32)
ONE = {"floats": [1]}
POOL = ("--pinned-pool", "16MiB")
CASES = list(itertools.product(["upload", "download", "fma"], ["direct", "grpc", "ring"]))
MID_STREAM = {
    # More than flow control lets a stripe send ahead, so the daemon has read some.
    "grpc": lambda passed, _: passed > 12 * MIB,
    # One of two stripes is well past its first piece, which names the buffer.
    "direct": lambda passed, _: passed > 8 * MIB,
    # Only requests pass the relay. Their header gpuferry-part says so once one has succeeded.
    "ring": lambda _, block: b"later" in block,
}
# The daemon runs a whole window ahead of the relay, and must not reach the end of a stripe.
MID_DOWNLOAD = MID_STREAM | dict.fromkeys(["grpc", "direct"], lambda passed, _: passed > 3 * MIB)
GONE = r"127\.0\.0\.1:\d+|shutting down"
each_case = pytest.mark.parametrize(("command", "path"), CASES)


@pytest.fixture(scope="module")
def x_file(tmp_path_factory):
    file = tmp_path_factory.mktemp("faults") / "x.npy"
    np.save(file, X)
    return file


class Transfer:
    """One run of the CLI, in a folder that holds an older output."""

    def __init__(self, address, command, path, source, retry_time="10ms", stripes=2):
        self.command = command
        self.folder = Path(tempfile.mkdtemp(dir="."))
        self.output = self.folder / "out"
        self.output.write_bytes(b"old")
        arguments = {
            "upload": [source],
            "download": [source, "-o", "out"],
            "fma": [source, source, source, "-o", "out"],
        }[command]
        options = ["--server", address, "--connections", str(stripes)]
        options += ["--transport", "shared" if path == "ring" else path]
        self.process = subprocess.Popen(
            [BIN / "gpuferry", *options, command, *arguments],
            cwd=self.folder,
            env={**os.environ, "GPUFERRY_CLIENT_RETRY_TIME": retry_time},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def end(self, daemon, error):
        """Returns the exit status. The answer is right, or else `error` and the old output are."""
        out, err = self.process.communicate(timeout=60)
        status = self.process.returncode
        assert os.listdir(self.folder) == ["out"]
        if status != 0:
            assert (out, self.output.read_bytes()) == ("", b"old")
            assert status == -signal.SIGKILL or (status == 1 and re.search(error, err)), err
        elif self.command == "upload":
            assert np.array_equal(np.frombuffer(download(daemon.stub, out.strip()), X.dtype), X)
            daemon.stub.FreeBuffer(pb.FreeBufferRequest(buffer_id=out.strip()))
        else:
            want = X if self.command == "download" else X * X + X
            assert np.array_equal(np.fromfile(self.output, X.dtype), want)
        self.output.unlink()
        return status


@pytest.fixture
def source_for(x_file):
    def source(daemon, command):
        return daemon.cli("upload", x_file).stdout.strip() if command == "download" else x_file

    return source


@pytest.fixture
def stop_midway():
    """Starts a transfer through a relay, and returns both once the relay has stopped it."""
    with contextlib.ExitStack() as cleanup:

        def begin(daemon, command, path, source, **options):
            stops = MID_DOWNLOAD if command == "download" else MID_STREAM
            # gRPC's window holds its sender back. Stuck in a write, it would take 40 s to give up.
            relay = Relay(daemon.address, stops[path], bottomless=path == "grpc")
            cleanup.callback(relay.close)
            transfer = Transfer(relay.address, command, path, source, **options)
            cleanup.enter_context(transfer.process)
            cleanup.callback(transfer.process.kill)
            eventually(lambda: relay.stopped.is_set() or transfer.process.poll() is not None)
            assert relay.stopped.is_set(), transfer.process.communicate()
            eventually(lambda: daemon.usage().streams or daemon.usage().host_memory_bytes)
            return transfer, relay

        yield begin


def assert_recovered(daemon, command, source):
    if command == "download":
        daemon.stub.FreeBuffer(pb.FreeBufferRequest(buffer_id=source))
    daemon.assert_idle()
    assert fma(daemon.stub, ONE, ONE, ONE).result.floats == [2]


@each_case
def test_a_client_killed_mid_stream(start, backend, source_for, stop_midway, command, path):
    daemon = start(*POOL, backend=backend)
    source = source_for(daemon, command)
    transfer, relay = stop_midway(daemon, command, path, source)
    transfer.process.kill()
    assert transfer.end(daemon, error="") == -signal.SIGKILL
    relay.resume()
    assert_recovered(daemon, command, source)


@each_case
def test_a_client_cut_off_mid_stream(start, backend, source_for, stop_midway, command, path):
    daemon = start(*POOL, backend=backend)
    source = source_for(daemon, command)
    transfer, relay = stop_midway(daemon, command, path, source)
    relay.close()
    assert transfer.end(daemon, error=relay.address) == 1
    assert_recovered(daemon, command, source)


@each_case
def test_a_dropped_connection_is_mended(start, backend, source_for, stop_midway, command, path):
    daemon = start(*POOL, backend=backend)
    source = source_for(daemon, command)
    transfer, relay = stop_midway(daemon, command, path, source, retry_time="20s")
    relay.drop()
    assert transfer.end(daemon, error="") == 0
    assert_recovered(daemon, command, source)


@each_case
def test_a_client_stalled_mid_stream(start, backend, source_for, stop_midway, command, path):
    daemon = start(*POOL, "--stall-timeout", "1s", backend=backend)
    source = source_for(daemon, command)
    transfer, relay = stop_midway(daemon, command, path, source)
    transfer.process.send_signal(signal.SIGSTOP)
    relay.resume()
    assert fma(daemon.stub, ONE, ONE, ONE).result.floats == [2]
    eventually(lambda: (daemon.usage().streams, daemon.usage().pinned_slots) == (0, 0))
    transfer.process.send_signal(signal.SIGCONT)
    status = transfer.end(daemon, error="stall")
    assert status == 0 or path != "ring"  # A ring holds nothing that others wait for, and may rest.
    assert_recovered(daemon, command, source)


@contextlib.contextmanager
def under_load(daemon, x_file, buffer):
    """Clients repeat their work until it fails, which it may only for a daemon that went."""
    rounds = []

    def repeat(command, path):
        source = buffer if command == "download" else x_file
        while Transfer(daemon.address, command, path, source).end(daemon, error=GONE) == 0:
            rounds.append(command)

    with ThreadPoolExecutor(len(CASES)) as pool:
        clients = [pool.submit(repeat, *case) for case in CASES if case[0] != "upload"]
        try:
            eventually(lambda: len(rounds) >= 2 or any(client.done() for client in clients))
            assert not any(client.done() for client in clients)
            yield
        finally:
            daemon.process.kill()
            for client in clients:
                client.result()


def test_sigterm_under_load(start, backend, x_file, source_for, stop_midway):
    daemon = start(*POOL, "--drain-timeout", "1m", backend=backend)
    buffer = source_for(daemon, "download")
    held = [  # A second stripe might not have begun, and would be refused.
        stop_midway(daemon, command, path, source, stripes=1)
        for command, source in [("download", buffer), ("fma", x_file)]
        for path in ["direct", "grpc"]
    ]
    with under_load(daemon, x_file, buffer):
        daemon.process.terminate()
        eventually(lambda: "draining" in daemon.log())
        for transfer, relay in held:
            relay.resume()
            assert transfer.end(daemon, error=GONE) == 0
        assert daemon.process.wait(30) == 0
    assert "cancelling" not in daemon.log()


def test_sigkill_under_load(start, backend, x_file, source_for, stop_midway):
    daemon = start(*POOL, backend=backend)
    buffer = source_for(daemon, "download")
    held = [
        stop_midway(daemon, command, path, buffer if command == "download" else x_file)
        for command, path in CASES
    ]
    with under_load(daemon, x_file, buffer):
        daemon.process.kill()
        daemon.process.wait()
        for transfer, relay in held:
            relay.resume()
            assert transfer.end(daemon, error=GONE) == 1

    successor = start(*POOL, backend=backend, listen=daemon.address)
    assert Transfer(daemon.address, "download", "grpc", buffer).end(successor, "restarted") == 1
    assert Transfer(daemon.address, "fma", "ring", x_file).end(successor, GONE) == 0
    successor.assert_idle()
