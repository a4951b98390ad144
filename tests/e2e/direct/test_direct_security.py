"""Checks that a direct connection makes for itself. The first greeting, over gRPC, makes its own,
so here the two are sent to different places.
"""

import contextlib
import shutil
import socket
import ssl
from pathlib import Path

import numpy as np
import pytest
from frames import GREETING, PREFACE, Connection, frame
from harness import eventually
from messages import Code
from pki import Authority
from test_fallback import Switchboard, assert_falls_back, each_client

import gpuferry
import gpuferry.numpy as xp

TOKENS = {"alpha": "a1" * 16, "beta": "b2" * 16}


@pytest.fixture
def ca():
    return Authority(".", "ca")


def pair(files):
    return ["--tls-cert", files[0], "--tls-key", files[1]]


def context(ca, files=None):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.load_verify_locations(ca.cert)
    if files:
        tls.load_cert_chain(*files)
    return tls


@each_client
@pytest.mark.parametrize(
    ("signer", "names"),
    [
        ("stranger", ["d", "DNS:gpu.example.test"]),
        ("ca", ["d", "DNS:other.example.test"]),
        ("ca", ["d", "DNS:g*.example.test"]),
        ("ca", ["gpu.example.test", "DNS:other.example.test"]),
        ("ca", ["gpu.example.test", "URI:spiffe://team/job"]),
    ],
)
def test_an_impostor_is_refused_and_sees_no_token(start, ca, work, signer, names):
    Path("tokens").write_text(f"alpha {TOKENS['alpha']}\n")
    Path("others").write_text(f"beta {TOKENS['beta']}\n")
    Path("token").write_text(TOKENS["alpha"])
    real = start(*pair(ca.issue("d", "DNS:gpu.example.test")), "--token-file=tokens")
    authority = ca if signer == "ca" else Authority(".", signer)
    impostor = start(*pair(authority.issue(*names)), "--token-file=others")
    options = {"tls_ca": ca.cert, "tls_server_name": "gpu.example.test", "token_file": "token"}
    with Switchboard(real.address, impostor.address) as way:
        assert_falls_back(work, way.address, "certificate", **options)
    assert "UNAUTHENTICATED" not in impostor.log()


@each_client
@pytest.mark.parametrize("names", [["d", "DNS:*.example.test"], ["gpu.example.test"]])
def test_a_wildcard_or_a_lone_common_name_is_accepted(start, ca, work, names):
    address = start(*pair(ca.issue(*names))).address
    assert work(address, tls_ca=ca.cert, tls_server_name="gpu.example.test") == ("direct", "")


def test_a_daemon_with_tls_takes_no_plain_greeting(start, ca):
    daemon = start(*pair(ca.issue("d", "IP:127.0.0.1")))
    with Connection(daemon.address, greet=False) as connection:
        connection.send(frame(GREETING))
        with contextlib.suppress(ConnectionResetError):
            assert connection.socket.recv(1000)[:1] in (b"", b"\x15")  # a TLS alert


def test_a_client_certificate_is_required_verified_and_named(start, ca):
    address = start(*pair(ca.issue("d", "IP:127.0.0.1")), "--tls-client-ca", ca.cert).address
    for names, expected in [
        (["cn", "URI:spiffe://team/job", "DNS:host"], "spiffe://team/job"),
        (["cn", "DNS:host"], "cn"),
        (["", "DNS:host"], "host"),
    ]:
        with Connection(address, tls=context(ca, ca.issue(*names))) as connection:
            assert connection.info().identity.name == expected
    for files, words in [(None, b"needs a client certificate"), (ca.issue(""), b"has no URI")]:
        with Connection(address, tls=context(ca, files)) as connection:
            end = connection.welcome
            assert (end.detail, words in end.bulk) == (Code.UNAUTHENTICATED.value[0], True)
    only_for_servers = ca.issue("cn", options=["-addext", "extendedKeyUsage=serverAuth"])
    for files in [Authority(".", "stranger").issue("cn"), only_for_servers]:
        with pytest.raises(OSError):  # noqa: PT011 (an alert, or a reset)
            Connection(address, tls=context(ca, files))


def test_rotation_applies_to_new_connections(start, ca):
    def connects(authority):
        try:
            with Connection(
                daemon.address, tls=context(authority, authority.issue("alice"))
            ) as new:
                return new.info().identity.name == "alice"
        except OSError:
            return False

    files, successor = ca.issue("d", "IP:127.0.0.1"), Authority(".", "successor")
    shutil.copy(ca.cert, "clients.crt")
    daemon = start(*pair(files), "--tls-client-ca=clients.crt")
    with Connection(daemon.address, tls=context(ca, ca.issue("alice"))) as old:
        for new, file in zip(successor.issue("d", "IP:127.0.0.1"), files, strict=True):
            new.replace(file)
        Path(shutil.copy(successor.cert, "next.crt")).replace("clients.crt")
        eventually(lambda: connects(successor))
        assert not connects(ca)
        assert old.info().identity.name == "alice"


def test_a_revoked_token_fails_the_next_call_on_an_open_connection(start):
    def revoked():
        try:
            return client.fused_multiply_add(2, 3, 1) != 7
        except gpuferry.UnauthenticatedError:
            return True

    Path("tokens").write_text("".join(f"{name} {token}\n" for name, token in TOKENS.items()))
    daemon = start("--token-file=tokens")
    with (
        Connection(daemon.address, TOKENS["alpha"]) as connection,
        gpuferry.Client(daemon.address, "direct", token=TOKENS["alpha"]) as client,
    ):
        assert (connection.info().identity.name, revoked()) == ("alpha", False)
        Path("tokens").write_text(f"beta {TOKENS['beta']}\n")
        eventually(revoked)
        connection.send(connection.opening("GetServerInfo"))
        assert connection.read().detail == Code.UNAUTHENTICATED.value[0]
        assert connection.read() is None
        with pytest.raises(gpuferry.UnauthenticatedError):
            float(xp.ones((), device=client))


def break_a_tls_write(daemon, ca):
    """OpenSSL keeps the failure in a queue of this thread, which Python does not empty."""
    host, port = daemon.address.split(":")
    plain = socket.create_connection((host, int(port)))
    plain.sendall(PREFACE)
    with context(ca).wrap_socket(plain, server_hostname=host) as connection:
        socket.socket.shutdown(connection, socket.SHUT_WR)
        with pytest.raises(OSError):  # noqa: PT011 (its class depends on the version)
            connection.send(b"x")


def test_another_tls_connections_failure_does_not_end_a_call(start, ca):
    daemon = start(*pair(ca.issue("d", "IP:127.0.0.1")))
    with gpuferry.Client(daemon.address, "direct", tls_ca=ca.cert, retry_time=0) as client:
        for _ in range(20):
            break_a_tls_write(daemon, ca)
            assert client.fused_multiply_add(2, 3, 1) == 7


def test_a_session_that_is_cut_off_under_tls_harms_no_later_call(start, ca):
    Path("tokens").write_text(f"alpha {TOKENS['alpha']}\n")
    Path("token").write_text(TOKENS["alpha"])
    daemon = start(*pair(ca.issue("d", "IP:127.0.0.1")), "--token-file=tokens", "--admin=alpha")
    with gpuferry.Client(daemon.address, "direct", tls_ca=ca.cert, token_file="token") as client:
        for _ in range(5):
            assert float(xp.asarray(np.ones(10**6), device=client).sum()) == 10**6
            daemon.cli("--tls-ca", ca.cert, "--token-file=token", "evict", "alpha")
