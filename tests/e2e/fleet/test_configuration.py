"""Limits for each identity, --check-config, and open monitoring ports."""

import socket
from pathlib import Path

import pytest
from harness import MIB, eventually, run
from messages import Code, create, download, fails
from tenants import replace, stub_of, usage

GIB = 1 << 30
FILES = ["--token-file=tokens", "--limits-file=limits"]


def check(*flags, **options):
    return run("gpuferryd", "--check-config", *flags, **options)


def test_limits_differ_and_follow_their_file(shared):
    replace("limits", "alice memory-limit=4MiB\n")
    daemon = shared(FILES[1], "--identity-memory-limit=1MiB", "--metrics-listen=127.0.0.1:0")
    alice, bob = stub_of(daemon, "alice"), stub_of(daemon, "bob")
    held = create(alice, 3 * MIB)
    with fails(Code.RESOURCE_EXHAUSTED, "(the daemon's --identity-memory-limit)"):
        create(bob, 3 * MIB)

    replace("limits", "alice memory-limit=2MiB\nbob memory-limit=none max-buffers=1\n")
    eventually(lambda: "loaded limits for identities: 2" in daemon.log())
    assert len(download(alice, held)) == 3 * MIB
    with fails(Code.RESOURCE_EXHAUSTED, "3 MiB of its limit of 2 MiB (the daemon's --limits-file"):
        create(alice, 1)
    create(bob, 9 * MIB)
    with fails(Code.RESOURCE_EXHAUSTED, "limit of 1 buffers"):
        create(bob, 1)

    replace("limits", "alice memory-limit=lots\n")
    eventually(lambda: daemon.metrics()["gpuferry_credentials_stale"] == 1)
    assert usage(daemon)["alice"]["limits"]["memory_bytes"] == 2 * MIB
    replace("limits", "")
    eventually(lambda: usage(daemon)["alice"]["limits"]["memory_bytes"] == MIB)


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbfalice memory-limit=2GiB max-calls=3\r\n",
        b"# limits\r\ralice\tmemory-limit= 2 GiB\xc2\xa0 max-calls=3  # for now",
    ],
)
def test_a_limits_file_as_people_save_it(shared, content):
    Path("limits").write_bytes(content)
    limits = usage(shared(FILES[1]), "alice")["alice"]["limits"]
    assert (limits["memory_bytes"], limits["calls"], limits["buffers"]) == (2 * GIB, 3, None)


@pytest.mark.parametrize(
    ("content", "text"),
    [
        ("\nalice", "line 2: write a name and then its limits"),
        ("memory-limit=1GiB", "write a name"),
        ("alice memory=1GiB", '"memory" is not memory-limit'),
        ("alice memory-limit=", "memory-limit: "),
        ("alice max-calls=0", "from 1 to 65536"),
        ("alice max-calls=1 max-calls=2", "given twice"),
        ("alice max-calls=1\nalice max-buffers=2", "line 2: an earlier line"),
    ],
)
@pytest.mark.usefixtures("shared")
def test_a_wrong_limits_file_is_refused(content, text):
    replace("limits", content)
    assert text in check(*FILES, status=1).stderr


@pytest.mark.usefixtures("shared")
def test_checking_opens_no_port_and_no_gpu_and_warns_of_unknown_names():
    replace("limits", "alise max-calls=1")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        listen = f"--listen=127.0.0.1:{taken.getsockname()[1]}"
        done = check(*FILES, listen, "--admin=rot", "--device=999")
    assert done.stdout == "the configuration is valid\n"
    assert 'names "alise", which has no token' in done.stderr
    assert 'names "rot", which has no token' in done.stderr


@pytest.mark.parametrize(
    ("flags", "status", "text"),
    [
        ("--listen=0.0.0.0:1", 1, "needs encryption"),
        ("--token-file=nothing", 1, "--token-file"),
        ("--tls-cert=tokens --tls-key=tokens", 1, "--tls-cert"),
        ("--listen=127.0.0.1:1 --health-listen=127.0.0.1:1", 1, "given twice"),
        ("--listen=unix:nowhere/socket", 1, "its folder"),
        ("--shared-socket=nowhere/socket", 1, "its folder"),
        ("--pinned-pool=1", 1, "pinned pool"),
        ("--admin=root", 2, "only with --token-file"),
        ("--metrics-identities", 2, "needs --metrics-listen"),
        ("--metrics-listen=0.0.0.0:1 --metrics-identities", 1, "--expose-monitoring"),
    ],
)
@pytest.mark.usefixtures("shared")
def test_checking_finds_what_a_start_would(flags, status, text):
    assert text in check(*flags.split(), status=status).stderr


@pytest.mark.parametrize("port", ["--metrics-listen", "--health-listen"])
def test_an_open_monitoring_port_gets_a_warning(port):
    assert f"WARNING {port} 0.0.0.0:1 can be reached" in check(port, "0.0.0.0:1").stderr
    for flags in ["127.0.0.1:1"], ["0.0.0.0:1", "--insecure"], ["0.0.0.0:1", "--expose-monitoring"]:
        assert check(port, *flags).stderr == ""
