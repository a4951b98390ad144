"""The CLI under signals and --timeout."""

import contextlib
import json
import signal
import subprocess
import time

import numpy as np
import pytest
from harness import BIN, MIB, eventually
from relay import Relay

from gpuferry.v1 import gpuferry_pb2 as pb

KEEP = [["fma", "x.npy", "x.npy", "x.npy", "--keep"], ["eval", "x * x + x", "x=x.npy", "--keep"]]
X = np.arange(4.0 * MIB)


def past_a_first_piece(passed, _):
    """One of two stripes has delivered the 2 MiB that name its output, and neither has ended."""
    return passed > 8 * MIB


def through(relay):
    return ["--server", relay.address, "--connections=2"]


@pytest.fixture(autouse=True, params=["direct", "grpc"])
def _each_carrier(request, monkeypatch):
    monkeypatch.setenv("GPUFERRY_CLIENT_TRANSPORT", request.param)


@contextlib.contextmanager
def stuck(daemon, args, prefix=(), stop_at=past_a_first_piece):
    """A command whose connection stands still."""
    np.save("x.npy", X)
    with contextlib.closing(Relay(daemon.address, stop_at)) as relay:
        command = [*prefix, BIN / "gpuferry", *through(relay)]
        with subprocess.Popen(
            [*command, *args], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        ) as cli:
            try:
                assert relay.stopped.wait(20)
                yield cli, relay
            finally:
                cli.kill()


def listed(daemon):
    return list(daemon.stub.ListBuffers(pb.ListBuffersRequest()).buffers)


@pytest.mark.parametrize("args", KEEP, ids=["fma", "eval"])
@pytest.mark.parametrize("signum", [signal.SIGKILL, signal.SIGHUP])
def test_a_kept_result_is_pending_until_it_is_complete(start, args, signum):
    daemon = start()
    with stuck(daemon, args, ["env", "--default-signal=HUP"]) as (cli, relay):
        eventually(lambda: daemon.usage().streams > 0)
        assert listed(daemon) == []
        cli.send_signal(signum)
        time.sleep(0.2)
        relay.resume()
        assert cli.wait(20) == (1 if signum == signal.SIGHUP else -signum)
    daemon.assert_idle()


@pytest.mark.parametrize("args", [KEEP[1], ["upload", "x.npy"]], ids=["eval", "upload"])
def test_a_buffer_that_no_write_reached_expires_with_the_daemons_ttl(start, args):
    daemon = start("--buffer-ttl=4s")
    command = ["--buffer-ttl=1h", *args]
    with stuck(daemon, command, stop_at=lambda passed, _: passed > MIB // 2):
        assert daemon.usage().buffers == 1
    eventually(lambda: daemon.usage().streams == 0)
    assert listed(daemon) == []
    daemon.assert_idle()


def test_nohup_still_protects_a_command(start):
    daemon = start()
    with stuck(daemon, KEEP[0], ["nohup"]) as (cli, relay):
        cli.send_signal(signal.SIGHUP)
        relay.resume()
        buffer = cli.communicate(timeout=60)[0].strip()
    daemon.cli("download", buffer, "-o", "y.npy")
    assert np.array_equal(np.load("y.npy"), X * X + X)


def test_an_empty_result_can_be_kept(daemon):
    kept = json.loads(daemon.cli("fma", "[]", 2, 1, "--keep", "--json").stdout)
    assert ([buffer.id for buffer in listed(daemon)], kept["shape"]) == ([kept["id"]], [0])


@pytest.mark.parametrize(
    "args", [KEEP[0], ["upload", "-", "--dtype", "int8"]], ids=["link", "pipe"]
)
def test_nothing_outlasts_the_timeout(start, args):
    np.save("x.npy", X)
    with contextlib.closing(Relay(start().address, past_a_first_piece)) as relay:
        flags = [*through(relay), "--timeout", "1s"]
        started = time.monotonic()
        with subprocess.Popen(
            [BIN / "gpuferry", *flags, *args], stdin=subprocess.PIPE, stderr=subprocess.PIPE
        ) as cli:
            assert (cli.wait(20), b"deadline" in cli.stderr.read().lower()) == (1, True)
        assert time.monotonic() - started < 3.8
