import os
import signal
import socket

import pytest
from harness import Daemon, why_no_gpu

import gpuferry

# A shell starts its background jobs with Ctrl-C ignored, and children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", params=["cpu", "cuda"])
def backend(request):
    if request.param == "cuda" and why_no_gpu():
        (pytest.fail if os.environ.get("GPUFERRY_REQUIRE_GPU") == "1" else pytest.skip)(
            why_no_gpu()
        )
    return request.param


@pytest.fixture(scope="session")
def shared_daemon(backend):
    daemon = Daemon("--backend", backend, "--pinned-pool", "32MiB", "--memory-limit", "512MiB")
    yield daemon
    daemon.stop()


@pytest.fixture
def daemon(shared_daemon):
    """On each backend. After the test, every slot and byte must come back."""
    yield shared_daemon
    shared_daemon.free_all()
    shared_daemon.assert_idle()


@pytest.fixture(params=["auto", "direct", "grpc"])
def client(daemon, request):
    """The Python package's, as on the daemon's host and as on another."""
    with gpuferry.Client(daemon.address, request.param) as client:
        yield client


@pytest.fixture
def start():
    """Starts daemons of the test's own, by default on the CPU."""
    daemons = []

    def start_daemon(*flags, backend="cpu", **options):
        daemons.append(Daemon("--backend", backend, *flags, **options))
        return daemons[-1]

    yield start_daemon
    for daemon in daemons:
        daemon.stop()


@pytest.fixture(autouse=True)
def _work_in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def dns(monkeypatch):
    """The IP addresses of each host name, as the Python package sees them."""
    records = {}

    def getaddrinfo(host, port, **_):
        return [(socket.AF_INET, socket.SOCK_STREAM, 0, "", (ip, port)) for ip in records[host]]

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    for name in ["grpc_proxy", "https_proxy", "http_proxy"]:
        monkeypatch.delenv(name, raising=False)
    return records
