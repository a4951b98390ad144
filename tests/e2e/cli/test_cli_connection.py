"""How the C++ client reaches a daemon, with the gRPC settings of the CLI's process."""

import socket
import subprocess
import threading
import time

import numpy as np
import pytest
from harness import BIN, eventually, run
from relay import Relay

from gpuferry.v1 import gpuferry_pb2 as pb

PROXY_VARIABLES = ["grpc_proxy", "https_proxy", "no_grpc_proxy", "no_proxy", "NO_PROXY"]


def test_a_daemon_that_is_back_at_once_is_reached_at_once(start):
    daemon = start("--pinned-pool=8MiB")
    x = np.arange(1e6)
    np.save("x.npy", x)
    relay = Relay(daemon.address, lambda passed, _: passed > 1e6)
    command = ["--server", relay.address, "--transport=grpc", "fma", *["x.npy"] * 3, "-o", "y.npy"]
    with subprocess.Popen([BIN / "gpuferry", *command]) as cli:
        assert relay.stopped.wait(20)
        relay.close()
        time.sleep(0.1)  # Its first tries are refused.
        daemon = start("--pinned-pool=8MiB", listen=relay.address)
        # gRPC would look again after 5 s.
        eventually(lambda: daemon.stub.GetServerInfo(pb.GetServerInfoRequest()).jobs_started, 2)
    assert cli.returncode == 0
    assert np.array_equal(np.load("y.npy"), x * x + x)


def test_an_address_may_be_spelled_as_other_tools_do(start):
    daemon = start("--pinned-pool=8MiB")
    for text in [" {}\n", "dns:///{}", "grpc://{}/"]:
        run("gpuferry", "info", env={"GPUFERRY_SERVER": text.format(daemon.address)})
    assert (
        "TLS" in run("gpuferry", "--server", f"https://{daemon.address}", "info", status=1).stderr
    )


@pytest.fixture
def refusing_proxy():
    def refuse():
        while True:
            try:
                connection = listener.accept()[0]
            except OSError:
                return
            with connection:
                connection.recv(4096)
                connection.sendall(b"HTTP/1.1 403 Forbidden\r\n\r\n")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=refuse)
        thread.start()
        yield f"127.0.0.1:{listener.getsockname()[1]}"
        listener.shutdown(socket.SHUT_RDWR)
        thread.join()


def test_a_proxy_is_named_or_bypassed(start, refusing_proxy):
    port = start("--pinned-pool=8MiB").address.split(":")[1]
    env = {**dict.fromkeys(PROXY_VARIABLES, ""), "grpc_proxy": f"http://me:secret@{refusing_proxy}"}
    loopback = f"[::ffff:127.0.0.1]:{port}"  # in a form that the client does not take for it

    error = run("gpuferry", "--server", loopback, "info", env=env, status=1).stderr
    assert f"proxy {refusing_proxy}" in error
    assert "403" in error
    assert "secret" not in error
    run("gpuferry", "--server", f"0.0.0.0:{port}", "info", env=env)
    for bypass in [{"no_proxy": "*"}, {"NO_PROXY": "::ffff:127.0.0.1"}]:
        run("gpuferry", "--server", loopback, "info", env={**env, **bypass})
