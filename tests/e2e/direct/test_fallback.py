"""Which carrier each client takes, and what it says when something is in the way."""

import contextlib
import itertools
import json
import socket
import subprocess
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from frames import PREFACE
from harness import eventually, run
from pki import Authority
from relay import Relay
from system import need_programs

import gpuferry

X = np.arange(3_000_000.0) % 1000


class Switchboard(Relay):
    """Counts direct connections, and sends them to another address or, with none, nowhere."""

    def __init__(self, address, direct_address):
        self.direct_tries, self._direct_address = 0, direct_address
        self._void = socket.create_server(("127.0.0.1", 0))
        super().__init__(address)

    def target_for(self, near):
        if near.recv(1, socket.MSG_PEEK) != PREFACE[:1]:
            return super().target_for(near)
        self.direct_tries += 1
        if not self._direct_address:
            return self._void.getsockname()
        host, port = self._direct_address.split(":")
        return host, int(port)

    def close(self):
        super().close()
        self._void.close()


@contextlib.contextmanager
def nginx(daemon, listen_options="", settings=""):
    """An HTTP/2 proxy. Gives its address."""
    need_programs("nginx")
    here = Path.cwd()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    kinds = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
    Path("nginx.conf").write_text(f"""
        daemon off; master_process off; pid {here}/nginx.pid; events {{}}
        http {{
            access_log off; client_max_body_size 0; {settings}
            {"".join(f"{kind}_temp_path {here}/{kind};" for kind in kinds)}
            server {{
                listen 127.0.0.1:{port} http2 {listen_options};
                location / {{ grpc_pass grpc://{daemon.address}; }}
            }}
        }}""")
    with subprocess.Popen(["nginx", "-e", "nginx.log", "-p", here, "-c", "nginx.conf"]) as proxy:
        try:
            eventually(Path("nginx.pid").exists)
            yield f"127.0.0.1:{port}"
        finally:
            proxy.terminate()


def from_python(address, **options):
    with gpuferry.Client(address, **options) as client:
        for x in [X[:9], X, X[:9]]:
            assert np.array_equal(client.fused_multiply_add(x, x, x), x * x + x)
        return client.last_report.carrier, client.last_report.carrier_reason


def from_the_cli(address, **options):
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    np.save("x.npy", X)
    done = run(
        "gpuferry", "--server", address, *flags, "--json", "fma", *3 * ["x.npy"], "-o", "y.npy"
    )
    assert np.array_equal(np.load("y.npy"), X * X + X)
    report = json.loads(done.stdout)
    return report["carrier"], report["carrier_reason"]


each_client = pytest.mark.parametrize("work", [from_python, from_the_cli])


def assert_falls_back(work, address, words, **options):
    began = time.monotonic()
    carrier, reason = work(address, **options)
    assert (carrier, words in reason) == ("grpc", True), reason
    assert time.monotonic() - began < 15
    with pytest.raises((gpuferry.Error, AssertionError), match=f"no direct connections.*{words}"):
        work(address, transport="direct", **options)


@each_client
@pytest.mark.parametrize("listen", ["127.0.0.1:0", "localhost:0", "unix:socket"])
def test_direct_is_the_default_and_each_can_be_forced(start, work, listen):
    address = start(listen=listen).address
    for transport in ["auto", "shared", "direct"]:
        assert work(address, transport=transport) == ("direct", "")
    assert work(address, transport="grpc") == ("grpc", "")


def test_reports_info_and_bench_name_the_carrier(start):
    daemon = start("--log-level=debug")
    with gpuferry.Client(daemon.address, "direct") as client:
        assert client.evaluate("sum(x)", x=X) == X.sum()
        assert client.last_report.transport == "direct"
    assert 'method="StreamEvaluate" peer="direct:ipv4:127.0.0.1:' in daemon.log()
    for transport, carrier in [("auto", "direct"), ("direct", "direct"), ("grpc", "grpc")]:
        flag, bench = f"--transport={transport}", ["bench", "--size=4KiB", "--iterations=3"]
        assert json.loads(daemon.cli(flag, "info", "--json").stdout)["carrier"] == carrier
        assert json.loads(daemon.cli(flag, *bench, "--json").stdout)["carrier"] == carrier
        assert f"Uploads of 4 KiB over {carrier} " in daemon.cli(flag, *bench).stdout


@each_client
def test_a_daemon_can_turn_them_off(start, work):
    daemon = start("--no-direct")
    with Switchboard(daemon.address, daemon.address) as way:
        assert_falls_back(work, way.address, "--no-direct")
        assert way.direct_tries == 0


@each_client
def test_behind_an_http2_proxy(start, work):
    with nginx(start()) as address, Switchboard(address, address) as way:
        assert work(way.address)[0] == "grpc"
        assert way.direct_tries == 1
        assert_falls_back(work, address, "proxy")


@each_client
def test_behind_a_tls_terminator(start, work):
    ca = Authority(".", "ca")
    cert, key = ca.issue("proxy", "IP:127.0.0.1")
    with nginx(start(), "ssl", f"ssl_certificate {cert}; ssl_certificate_key {key};") as address:
        assert_falls_back(work, address, "proxy", tls_ca=ca.cert)


@each_client
@pytest.mark.parametrize("words", ["balancer", "no answer within 3"])
def test_behind_a_balancer_or_something_silent(start, work, words):
    other = start()
    with Switchboard(start().address, other.address if words == "balancer" else None) as way:
        assert work(way.address)[0] == "grpc"
        assert way.direct_tries == 1
        assert_falls_back(work, way.address, words)
    assert (
        other.stub.GetServerInfo(gpuferry.v1.gpuferry_pb2.GetServerInfoRequest()).jobs_started == 0
    )


def test_a_short_deadline_leaves_time_for_the_fallback(start):
    with Switchboard(start().address, None) as way:
        done = run("gpuferry", "--server", way.address, "--timeout=2500ms", "fma", "2", "3", "1")
        assert (done.stdout, way.direct_tries) == ("7\n", 1)


def test_a_client_follows_its_daemon_through_restarts(start):
    daemon = start()
    with gpuferry.Client(daemon.address, retry_time=30) as client:
        for flags, carrier in [([], "direct"), (["--no-direct"], "grpc"), ([], "direct")]:
            daemon.process.kill()
            daemon.process.wait()
            daemon = start(*flags, listen=daemon.address)
            eventually(lambda: client.info().instance_id)
            assert client.fused_multiply_add(2, 3, 1) == 7
            assert client.last_report.carrier == carrier


def test_threads_each_get_a_connection_and_keep_it(start):
    def work():
        for _ in range(50):
            assert client.fused_multiply_add(2, 3, 1) == 7
            next(done)

    daemon, done = start(), itertools.count()
    with Switchboard(daemon.address, daemon.address) as way, gpuferry.Client(way.address) as client:
        threads = [threading.Thread(target=work) for _ in range(12)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert (next(done), way.direct_tries <= 24) == (600, True)
