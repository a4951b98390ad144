"""The Python package under TLS, client certificates, tokens and an identity's limits."""

import os
import shutil
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import pytest
from harness import eventually
from numpy.testing import assert_array_equal
from pki import Authority
from system import need_programs, output_of

import gpuferry

X = np.random.default_rng(1).integers(-2000, 2000, 2_500_000).astype(np.float32)
TOKENS = {"alpha": "a1" * 16, "beta": "b2" * 16}


@pytest.fixture
def ca():
    return Authority(".", "ca")


@pytest.fixture
def tokens():
    Path("tokens").write_text("".join(f"{name} {token}\n" for name, token in TOKENS.items()))
    return ["--token-file", "tokens"]


def tls(ca, *sans):
    cert, key = ca.issue("daemon", *(sans or ["IP:127.0.0.1"]))
    return ["--tls-cert", cert, "--tls-key", key]


def certificate(ca, name):
    return dict(zip(["tls_cert", "tls_key"], ca.issue(name), strict=True))


def who(address, **options):
    with gpuferry.Client(address, "direct", **options) as client:
        client.list_buffers()  # Only greetings always take gRPC.
        return client.info().identity.name


@pytest.mark.parametrize("mode", ["tls", "token", "mutual", "mutual+token"])
def test_every_path_works(start, ca, tokens, mode):
    flags, options, name = [], {}, ""
    if mode != "token":
        flags, options = tls(ca), {"tls_ca": ca.cert}
    if "mutual" in mode:
        flags += ["--tls-client-ca", ca.cert]
        options |= certificate(ca, name := "gamma")
    if "token" in mode:
        flags += tokens
        options["token"] = TOKENS[name := "alpha"]
    address = start(*flags).address
    with gpuferry.Client(address, "grpc", **options) as watcher:
        assert watcher.info().identity.name == name
        for path in ["direct", "grpc", "ring", "shared"]:
            with gpuferry.Client(
                address, "auto" if path in ("ring", "shared") else path, **options
            ) as client:
                x = client.create_optimized_buffer(X.shape) if path == "shared" else X.copy()
                x[:] = X
                client.fused_multiply_add(x, x, x, out=x)
                assert client.last_report.transport == path
                assert_array_equal(client.transfer_to_device(x), X * X + X)
        eventually(lambda: watcher.info().usage.buffers == 0)


def test_a_wrong_or_missing_token_gets_nothing_and_is_never_shown(start, tokens):
    address = start(*tokens).address
    for token in [None, "c3" * 16]:
        with pytest.raises(gpuferry.UnauthenticatedError, match="see token=") as caught:
            gpuferry.Client(address, token=token)
        assert caught.value.code == grpc.StatusCode.UNAUTHENTICATED
        assert "c3c3" not in "".join(traceback.format_exception(caught.value))
    with gpuferry.Client(address, token=TOKENS["alpha"]) as client:
        assert "a1a1a1" not in repr([client, vars(client), client.zeros(1)])


def test_failed_handshakes_name_a_remedy(start, ca):
    plain = start().address
    mutual = start(*tls(ca), "--tls-client-ca", ca.cert).address
    other = Authority(".", "other")
    good = {"tls_ca": ca.cert, **certificate(ca, "gamma")}
    for address, options, words in [
        (mutual, {}, "give tls_ca"),
        (plain, good, "that the daemon uses TLS"),
        (mutual, good | {"tls_ca": other.cert}, r"VERIFY_FAILED: [\w -]+\); check that tls_ca"),
        (mutual, good | {"tls_server_name": "other.test"}, "tls_server_name"),
        (mutual, good | certificate(other, "gamma"), "tls_cert"),
    ]:
        with pytest.raises(gpuferry.UnavailableError, match=words):
            gpuferry.Client(address, **options)
    with pytest.raises(gpuferry.UnauthenticatedError, match="certificate; see tls_cert="):
        gpuferry.Client(mutual, tls_ca=ca.cert)
    assert who(mutual, **good) == "gamma"


@pytest.mark.parametrize("key", ["ed25519", "ec -pkeyopt ec_paramgen_curve:P-521"])
def test_a_key_that_grpcio_cannot_verify_is_named(start, key):
    need_programs("openssl")
    command = f"openssl req -config /dev/null -x509 -nodes -subj /CN=d -newkey {key}"
    output_of(*command.split(), "-out", "d.crt", "-keyout", "d.key")
    address = start("--tls-cert", "d.crt", "--tls-key", "d.key").address
    with pytest.raises(gpuferry.UnavailableError, match=r"Ed25519.*P-521") as caught:
        gpuferry.Client(address, tls_ca="d.crt")
    assert "tls_ca" not in str(caught.value)


def test_the_name_that_is_checked(start, ca, dns):
    named = start(*tls(ca, "DNS:gpus.test")).address
    dns["gpus.test"] = dns["other.test"] = ["127.0.0.1"]
    start(*tls(ca, "DNS:localhost"), "--listen", "unix:socket")
    assert who("unix:socket", tls_ca=ca.cert) == ""
    assert who(named, tls_ca=ca.cert, tls_server_name="gpus.test") == ""
    assert who(named.replace("127.0.0.1", "gpus.test"), tls_ca=ca.cert) == ""
    for address in [named, named.replace("127.0.0.1", "other.test")]:
        with pytest.raises(gpuferry.UnavailableError):
            who(address, tls_ca=ca.cert)


def test_a_token_does_not_leave_the_host_in_the_clear(start, tokens, dns, monkeypatch):
    near = start(*tokens).address
    far, dns["gpus.test"] = near.replace("127.0.0.1", "gpus.test"), ["127.0.0.1"]
    monkeypatch.setenv("GPUFERRY_CLIENT_TOKEN", TOKENS["alpha"])
    with pytest.raises(ValueError, match="unencrypted"):
        who(f"{near},{far}")
    assert who(far, insecure=True) == "alpha"
    monkeypatch.setenv("GPUFERRY_CLIENT_INSECURE", "1")
    assert who(far) == "alpha"
    with pytest.raises(ValueError, match="unencrypted"):
        who(far, insecure=False)


def test_variables_apply_and_arguments_beat_them(start, ca, tokens, monkeypatch):
    address = start(*tls(ca, "DNS:gpus.test"), "--tls-client-ca", ca.cert, *tokens).address
    Path("token").write_text(f"\ufeff\r\n  {TOKENS['alpha']} \r\n\r\n", encoding="utf-8")
    settings = {"tls_ca": ca.cert, "tls_server_name": "gpus.test", "token_file": "token"}
    for name, value in (settings | certificate(ca, "gamma")).items():
        monkeypatch.setenv(f"GPUFERRY_CLIENT_{name.upper()}", str(value))
    monkeypatch.setenv("GPUFERRY_SERVER", address)
    with gpuferry.default_client() as client:
        assert client.info().identity.name == "alpha"
    monkeypatch.setenv("GPUFERRY_CLIENT_TOKEN", TOKENS["alpha"])
    with pytest.raises(ValueError, match="only one of GPUFERRY_CLIENT_TOKEN"):
        who(address)
    assert who(address, token=TOKENS["beta"]) == "beta"


def test_wrong_settings_fail_at_once(start, ca):
    address, pair = start().address, certificate(ca, "gamma")
    Path("empty").touch()
    Path("two").write_text("name secret")
    for error, words, options in [
        (ValueError, "cannot read tls_ca .*missing", {"tls_ca": "missing"}),
        (ValueError, "no PEM certificate", {"tls_ca": "empty"}),
        (ValueError, "no PEM certificate", {"tls_ca": pair["tls_key"]}),
        (ValueError, "not its contents", {"tls_ca": ca.cert.read_text()}),
        (ValueError, "need tls_ca", pair),
        (ValueError, "go together", {"tls_ca": ca.cert, "tls_key": pair["tls_key"]}),
        (ValueError, "unencrypted key", pair | {"tls_ca": ca.cert, "tls_cert": ca.cert}),
        (ValueError, "only one", {"token": "secret", "token_file": "two"}),
        (ValueError, "one word", {"token_file": "two"}),
        (ValueError, "one word", {"token_file": "empty"}),
        (ValueError, "not shown", {"token_file": "secret" * 4}),
        (ValueError, "one word", {"token": "secret\nheader: 1"}),
        (ValueError, "one word", {"token": "secret\u00e9"}),
        (ValueError, "too large", {"token_file": "/dev/zero"}),
        (TypeError, "token must be a str", {"token": b"secret"}),
        (TypeError, "insecure must be a bool", {"insecure": "no"}),
        (ValueError, "retry_time", {"retry_time": -1}),
        (TypeError, "numbers of seconds", {"timeout": "30s"}),
    ]:
        with pytest.raises(error, match=words) as caught:
            gpuferry.Client(address, **options)
        assert "secret" not in str(caught.value)


def test_a_token_from_a_pipe(start, tokens):
    read, write = os.pipe()
    os.write(write, TOKENS["beta"].encode())
    os.close(write)
    assert who(start(*tokens).address, token_file=f"/dev/fd/{read}") == "beta"
    os.close(read)


def test_a_client_follows_its_token_file(start, tokens):
    Path("token").write_text(TOKENS["alpha"])
    with gpuferry.Client(start(*tokens).address, token_file="token") as client:
        alphas = client.transfer_to_device(X[:9])
        Path("token").write_text(TOKENS["beta"])
        eventually(lambda: client.info().identity.name == "beta")
        with pytest.raises(gpuferry.NotFoundError):
            np.asarray(alphas)


@pytest.mark.parametrize("transport", ["direct", "grpc"])
def test_a_client_follows_its_certificate_and_skips_a_half_changed_pair(start, ca, transport):
    address = start(*tls(ca), "--tls-client-ca", ca.cert).address
    old, new = certificate(ca, "old"), certificate(ca, "new")
    with gpuferry.Client(address, transport, tls_ca=ca.cert, retry_time=0, **old) as client:

        def name_after_work():
            assert_array_equal(client.evaluate("-x", x=X), -X)
            made = client.zeros(1)  # which only its owner's calls can see
            return client.info().identity.usage.buffers and made.id and client.info().identity.name

        shutil.copy(new["tls_cert"], old["tls_cert"])
        time.sleep(1.1)  # after which the files are read again
        assert name_after_work() == "old"
        shutil.copy(new["tls_key"], old["tls_key"])
        eventually(lambda: name_after_work() == "new")


@pytest.mark.parametrize("transport", ["auto", "direct", "grpc"])
def test_calls_wait_their_turn_at_the_identitys_limit(start, transport):
    with gpuferry.Client(start("--identity-max-calls", 1).address, transport) as client:

        def work(size):
            x = X[:size]
            assert_array_equal(
                client.fused_multiply_add(x, client.transfer_to_device(x), x), x * x + x
            )

        with ThreadPoolExecutor(6) as pool:
            list(pool.map(work, [9, 1000, 300_000] * 8))
