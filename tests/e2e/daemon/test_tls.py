"""Certificates, on the daemon and in the CLI."""

import json
import re
import shutil
import sys
import time
from pathlib import Path

import grpc
import numpy as np
import pytest
from harness import ROOT, connect, eventually, run
from messages import Code, fails
from pki import Authority
from system import alone_on_a_network, need_programs, output_of

from gpuferry.v1 import gpuferry_pb2 as pb
from gpuferry.v1.gpuferry_pb2_grpc import GpuFerryStub

HERE = ["DNS:localhost", "IP:127.0.0.1"]


@pytest.fixture
def ca():
    return Authority(".", "ca")


def pair(files):
    return ["--tls-cert", files[0], "--tls-key", files[1]]


def identity(daemon, *flags):
    return json.loads(daemon.cli("info", "--json", *flags).stdout)["identity"]["name"]


@pytest.mark.parametrize("listen", ["127.0.0.1:0", "unix:tls.sock"])
@pytest.mark.parametrize(
    ("transport", "path"), [("direct", "direct"), ("grpc", "grpc"), ("shared", "ring")]
)
def test_the_main_job_runs_over_mutual_tls(start, backend, ca, listen, transport, path):
    flags = [*pair(ca.issue("daemon", *HERE)), "--tls-client-ca", ca.cert]
    daemon = start(*flags, backend=backend, listen=listen)
    mine = ["--tls-ca", ca.cert, *pair(ca.issue("alice")), "--transport", transport]
    x = np.arange(3e6) % 1000
    np.save("x.npy", x)
    buffer = daemon.cli("upload", "x.npy", *mine).stdout.strip()
    done = daemon.cli("fma", f"@{buffer}", "x.npy", "x.npy", "-o", "y.npy", "--json", *mine)
    assert json.loads(done.stdout)["transport"] == path
    assert np.array_equal(np.load("y.npy"), x * x + x)
    other = ["--tls-ca", ca.cert, *pair(ca.issue("bob"))]
    assert "no buffer" in daemon.cli("download", buffer, "-o", "z", *other, status=1).stderr


def test_a_certificate_names_the_identity(start, ca):
    daemon = start(*pair(ca.issue("daemon", *HERE)), "--tls-client-ca", ca.cert)
    for names, expected in [
        (["cn", "URI:spiffe://team/job", "DNS:host"], "spiffe://team/job"),
        (["cn", "DNS:host"], "cn"),
        (["", "DNS:host"], "host"),
    ]:
        assert identity(daemon, "--tls-ca", ca.cert, *pair(ca.issue(*names))) == expected
    nameless = daemon.cli("info", "--tls-ca", ca.cert, *pair(ca.issue("")), status=1)
    assert "no URI, common name or DNS name" in nameless.stderr


def test_each_mismatch_says_what_to_do_in_one_line(start, ca):
    daemon = start(*pair(ca.issue("daemon", "DNS:gpu")), "--tls-client-ca", ca.cert)
    stranger = Authority(".", "stranger")
    alice = ca.issue("alice")
    named = ["--tls-ca", ca.cert, "--tls-server-name", "gpu"]
    assert identity(daemon, *named, *pair(alice)) == "alice"
    for flags, advice in [
        ([], "give its CA with --tls-ca"),
        (["--tls-ca", stranger.cert, "--tls-server-name", "gpu"], "the CA signed"),
        (["--tls-ca", ca.cert, *pair(alice)], "name (or give another with --tls-server-name)"),
        (named, "needs a client certificate"),
        ([*named, *pair(stranger.issue("alice"))], "client certificate"),
        ([*named, *pair([alice[0], ca.issue("bob")[1]])], "does the key match"),
        (["--tls-ca", alice[1]], "no unencrypted certificate"),
        (["--tls-ca", "absent"], "No such file"),
        (pair(alice), "needs the daemon's CA"),
    ]:
        error = daemon.cli("info", *flags, status=1).stderr
        assert (advice in error, error.count("\n")) == (True, 1), error
    assert "uses TLS" in start().cli("info", "--tls-ca", ca.cert, status=1).stderr


def test_bad_files_stop_the_start(ca):
    cert, key = ca.issue("daemon", *HERE)
    Path("cut.crt").write_text(cert.read_text() + ca.cert.read_text()[:200])
    output_of("openssl", "pkey", "-in", key, "-aes128", "-passout", "pass:x", "-out", "locked.key")
    for flags, status, cause in [
        (["--tls-cert", cert], 2, "go together"),
        (["--tls-client-ca", ca.cert], 2, "needs --tls-cert"),
        (["--token-file", ""], 2, "it is empty"),
        (pair([key, key]), 1, "holds no certificate"),
        (pair(["cut.crt", key]), 1, "cut short"),
        (pair([cert, ca.issue("other")[1]]), 1, "is not the key of"),
        (pair([cert, "locked.key"]), 1, "passphrase"),
        (pair([cert, "."]), 1, "regular file"),
        ([*pair([cert, key]), "--tls-client-ca", key], 1, "--tls-client-ca"),
        ([*pair([cert, key]), "--listen", "0.0.0.0:0"], 1, "needs authentication"),
        (["--token-file", "x", "--listen", "0.0.0.0:0"], 1, "needs encryption"),
    ]:
        flags = ["--backend=cpu", "--pinned-pool=64KiB", "--listen=127.0.0.1:0", *flags]
        assert cause in run("gpuferryd", *flags, status=status).stderr


def test_rotation_needs_no_restart_and_a_half_done_one_breaks_nothing(start, ca):
    def trusting(authority):
        cert, key = (path.read_bytes() for path in authority.issue("alice"))
        return grpc.ssl_channel_credentials(authority.cert.read_bytes(), key, cert)

    def call(credentials):
        with connect(daemon.address, credentials) as channel:
            return GpuFerryStub(channel).GetServerInfo(pb.GetServerInfoRequest()).identity.name

    cert, key = ca.issue("daemon", *HERE)
    shutil.copy(ca.cert, "clients.crt")
    old = trusting(ca)
    flags = [*pair([cert, key]), "--tls-client-ca=clients.crt", "--metrics-listen=127.0.0.1:0"]
    daemon = start(*flags, credentials=old)
    daemon.assert_idle()
    expiry = daemon.metrics()["gpuferry_certificate_expiry_timestamp_seconds"]
    assert 86400 < expiry - time.time() <= 2 * 86400

    successor = Authority(".", "successor")
    new_cert, new_key = successor.issue("daemon", *HERE)
    new_cert.replace(cert)
    eventually(lambda: "keeping the old credentials" in daemon.log())
    assert (call(old), daemon.metrics()["gpuferry_credentials_stale"]) == ("alice", 1)

    Path(shutil.copy(successor.cert, "next.crt")).replace("clients.crt")
    new_key.replace(key)
    eventually(lambda: daemon.metrics()["gpuferry_credentials_stale"] == 0)
    assert call(trusting(successor)) == "alice"
    with fails(Code.UNAVAILABLE, ""):
        call(old)
    daemon.assert_idle()  # over the connection from before


def test_the_manuals_first_set_up_serves_beyond_loopback():
    recipe = re.search("```bash\n(.*?)```", (ROOT / "docs/security.md").read_text(), re.S)[1]
    assert alone_on_a_network(recipe) == "11, 18, 27\n"


def test_the_manual_leads_from_a_laptop_to_k_means():
    page = (ROOT / "docs/numpy.md").read_text()
    box, laptop, kmeans = re.findall("```(?:bash|python)\n(.*?)```", page, re.S)[:3]
    Path("kmeans.py").write_text(kmeans)
    wait = "until gpuferry --server gpubox --tls-ca tls.crt health &>/dev/null; do sleep 1; done\n"
    laptop = re.sub("pip install.*", "", laptop).replace("python3", sys.executable)
    recipe = (box + wait + laptop).replace("gpubox", "localhost")
    assert alone_on_a_network(recipe) == "[ 0 10 20 30]\n"


@pytest.mark.parametrize(
    ("key", "warning"),
    [
        ("ed25519", "Ed25519"),
        ("ec -pkeyopt ec_paramgen_curve:P-521", "P-521"),
        ("ec -pkeyopt ec_paramgen_curve:P-384", None),
        ("ec -pkeyopt ec_paramgen_curve:P-256", None),
        ("rsa:2048", None),
    ],
)
def test_a_key_that_grpcio_cannot_verify_draws_a_warning(start, key, warning):
    need_programs("openssl")
    command = f"openssl req -config /dev/null -x509 -nodes -subj /CN=d -newkey {key}"
    output_of(
        *command.split(), "-addext", "subjectAltName=IP:127.0.0.1", "-out", "c", "-keyout", "k"
    )
    daemon = start(*pair("ck"), credentials=grpc.ssl_channel_credentials(Path("c").read_bytes()))
    assert re.findall(r"WARNING the TLS key is (\S+),", daemon.log()) == [warning] * bool(warning)
    assert daemon.cli("health", "--tls-ca=c").stdout == "serving\n"
    if not warning:
        assert daemon.usage().streams == 0
