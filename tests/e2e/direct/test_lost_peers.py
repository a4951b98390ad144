"""Tiny socket buffers, peers that vanish, SIGPIPE and fork."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from frames import BEAT, Connection, message
from harness import MIB, ROOT, eventually, run
from pki import Authority
from relay import Relay
from system import alone_on_a_network

import gpuferry
import gpuferry.numpy as xp
from gpuferry.v1 import gpuferry_pb2 as pb

ENV = os.environ | {"PYTHONPATH": str(ROOT / "client/python")}


def python(code, *arguments):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.Popen(command, env=ENV, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


@pytest.mark.parametrize("tls", [False, True])
def test_both_ends_write_at_once_through_the_smallest_buffers(tls):
    ca = Authority(".", "ca")
    cert, key = ca.issue("daemon", "IP:127.0.0.1")
    np.save("x.npy", np.arange(300_000.0) % 1000)
    Path("job.py").write_text("""
import gpuferry, gpuferry.numpy as xp, numpy as np
x = np.load("x.npy")
with gpuferry.Client(transport="direct") as client:
    print(np.array_equal(client.fused_multiply_add(x, x, x), x * x + x))
    parts = [xp.asarray(x[:60_000] + i, device=client) for i in range(9)]
    print(all(np.array_equal(part, x[:60_000] + i) for i, part in enumerate(parts)))
print(np.array_equal(np.load("y.npy"), x * x + x))
""")
    recipe = f"""
        ip link set lo mtu 1500
        for way in r w; do echo 4096 4096 4096 >/proc/sys/net/ipv4/tcp_${{way}}mem || exit 0; done
        gpuferryd --backend=cpu {f"--tls-cert={cert} --tls-key={key}" if tls else ""} 2>log &
        {f"export GPUFERRY_CLIENT_TLS_CA={ca.cert}" if tls else ""}
        until gpuferry health &>/dev/null; do sleep 0.1; done
        gpuferry --transport=direct fma x.npy x.npy x.npy -o y.npy >/dev/null
        {sys.executable} job.py"""
    if not (printed := alone_on_a_network(recipe)):
        pytest.skip("needs to set the size of socket buffers")
    assert printed.split() == ["True"] * 3


def test_each_end_notices_in_about_40_seconds_that_the_other_has_vanished(start):
    """The cases run side by side, since each takes that long."""

    def cli_loses_its_daemon():
        with Relay(daemon.address, lambda passed, _: passed > 4 * MIB) as link:
            flags = ["--server", link.address, "--transport=direct", "--retry-time=0"]
            flags.append("--connections=1")
            assert (
                "no answer for 40s" in run("gpuferry", *flags, "upload", "x.npy", status=1).stderr
            )

    def python_loses_its_daemon():
        with (
            Relay(daemon.address, lambda passed, _: passed > 4 * MIB) as link,
            gpuferry.Client(link.address, "direct", connections=1, retry_time=0) as client,
        ):
            with pytest.raises(gpuferry.UnavailableError, match="no answer for 40 s"):
                client.evaluate("x + 1", x=np.zeros(4 * MIB))
            link.drop()

    def daemon_loses_a_session():
        with Connection(daemon.address) as connection:
            connection.send(connection.opening("RunSession"), message(pb.RunSessionRequest()))
            assert connection.read().head
            assert connection.read(beats=True).kind == BEAT
            with pytest.raises(ConnectionError):
                raise ConnectionError if connection.read() is None else AssertionError

    def seconds_of(case):
        began = time.monotonic()
        case()
        return time.monotonic() - began

    daemon, resting = start("--stall-timeout=10m"), start("--log-level=debug")
    np.save("x.npy", np.zeros(4 * MIB))
    with gpuferry.Client(resting.address, "direct") as client, ThreadPoolExecutor() as pool:
        assert float(kept := xp.ones((), device=client) * 3) == 3
        cases = [cli_loses_its_daemon, python_loses_its_daemon, daemon_loses_a_session]
        assert list(pool.map(seconds_of, cases)) == pytest.approx([50] * 3, abs=11)
        time.sleep(3)
        assert float(kept + 1) == 4
        assert 'method="RunSession"' not in resting.log()  # An idle session keeps its stream.


def test_the_daemon_closes_the_connections_of_a_host_that_has_gone():
    """A relay's kernel would answer the daemon's probes, so this takes the network itself down."""
    Path("job.py").write_text("""
import subprocess, time
from frames import Connection
from harness import eventually

def open_at_the_daemon():
    listing = ["ss", "-Htn", "state", "established", "sport = :7455"]
    return len(subprocess.check_output(listing).splitlines())

with Connection("127.0.0.1:7455") as idle, Connection("127.0.0.1:7455") as calling:
    calling.send(calling.opening("Upload"))
    calling.read(beats=True)
    idle.info()
    assert open_at_the_daemon() == 2
    subprocess.check_call(["ip", "link", "set", "lo", "down"])
    began = time.monotonic()
    for left in 1, 0:
        eventually(lambda: open_at_the_daemon() <= left, 60)
        print(time.monotonic() - began)
""")
    recipe = f"""
        gpuferryd --backend=cpu --stall-timeout=10m 2>log &
        until gpuferry health &>/dev/null; do sleep 0.1; done
        PYTHONPATH=$PYTHONPATH:{ROOT}/tests/e2e {sys.executable} job.py"""
    seconds = list(map(float, alone_on_a_network(recipe, seconds=120).split()))
    assert seconds == pytest.approx([45] * 2, abs=10)


@pytest.mark.parametrize("tls", [False, True])
def test_a_closed_connection_raises_no_sigpipe(start, tls):
    ca = Authority(".", "ca")
    cert, key = ca.issue("daemon", "IP:127.0.0.1")
    daemon = start(*(["--tls-cert", cert, "--tls-key", key] if tls else []))
    code = """
import signal, sys, gpuferry, numpy as np
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
client = gpuferry.Client(sys.argv[1], "direct", retry_time=0, tls_ca=sys.argv[2] or None)
try:
    client.evaluate("x + 1", x=np.zeros(1 << 23))
except gpuferry.UnavailableError:
    print("unavailable")
"""
    with (
        Relay(daemon.address, lambda passed, _: passed > MIB) as link,
        python(code, link.address, ca.cert if tls else "") as child,
    ):
        assert link.stopped.wait(30)
        link.drop()
        assert (child.stdout.read(), child.wait()) == (b"unavailable\n", 0)


def test_a_sessions_sender_raises_no_sigpipe(start):
    daemon = start(listen="unix:socket")
    code = """
import os, signal, sys, threading, gpuferry, gpuferry.numpy as xp, numpy as np
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
x = xp.ones(9000, device=gpuferry.Client(sys.argv[1], "direct", retry_time=0))
float(x[0])
os.kill(int(sys.argv[2]), signal.SIGSTOP)
threading.Timer(1, os.kill, [int(sys.argv[2]), signal.SIGKILL]).start()
for i in range(100):
    x = x + np.full(9000, i, np.float32)
try:
    float(x[0])
except gpuferry.UnavailableError:
    print("unavailable")
"""
    with python(code, daemon.address, daemon.process.pid) as child:
        assert (child.stdout.read(), child.wait()) == (b"unavailable\n", 0)


def test_a_forked_child_neither_disturbs_its_parent_nor_keeps_its_session_open(start):
    daemon = start()
    code = """
import os, sys, gpuferry, gpuferry.numpy as xp
x = xp.ones(3, device=gpuferry.Client(sys.argv[1], "direct"))
float(x[0]), x.device.fused_multiply_add(1, 2, 3)
if not os.fork():
    sys.exit()
os.wait()
if not os.fork():
    sys.stdin.read()
    os._exit(0)
print(float(x.sum()), x.device.fused_multiply_add(1, 2, 3), flush=True)
sys.stdin.read()
"""
    with python(code, daemon.address) as parent:
        assert parent.stdout.readline() == b"3.0 5.0\n"
        assert daemon.usage().streams == 1
        parent.send_signal(signal.SIGKILL)
        eventually(lambda: daemon.usage().streams == 0, 5)
