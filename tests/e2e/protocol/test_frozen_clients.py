"""gRPC clients that stop in mid-transfer, while their host's kernel goes on answering."""

import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from harness import BIN, MIB, eventually
from messages import create
from relay import Relay


def seconds_until_freed(daemon):
    eventually(lambda: daemon.usage().streams)
    began = time.monotonic()
    eventually(lambda: (daemon.usage().streams, daemon.usage().pinned_slots) == (0, 0), 70)
    return time.monotonic() - began


def hold_up(daemon, *command):
    """The relay takes little ahead, so a download leaves the daemon inside a socket write."""
    with Relay(daemon.address, lambda passed, _: passed > 3 * MIB, rate=1e9) as link:
        flags = ["--server", link.address, "--transport=grpc", "--connections=1"]
        with subprocess.Popen([BIN / "gpuferry", *flags, *command]) as cli:
            try:
                assert link.stopped.wait(20)
                cli.send_signal(signal.SIGSTOP)
                return seconds_until_freed(daemon)
            finally:
                cli.kill()


def test_their_streams_end_in_about_40_seconds(start):
    """The cases run side by side, since each takes that long."""
    np.save("x.npy", np.zeros(4 * MIB))
    sending, receiving = (start("--stall-timeout=10m", "--pinned-pool=16MiB") for _ in range(2))
    buffer = create(sending.stub, 16 * MIB)
    with ThreadPoolExecutor() as pool:
        cases = [
            pool.submit(hold_up, sending, "download", buffer, "-o", "/dev/null"),
            pool.submit(hold_up, receiving, "upload", "x.npy"),
        ]
        assert [case.result() for case in cases] == pytest.approx([45] * 2, abs=11)
