"""Seeing who holds what, evicting, and revoking a token."""

import os
import re
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from harness import MIB, eventually, run
from messages import Code, OpenUpload, create, download, fails
from tenants import TOKENS, cli, replace, stub_of, usage, write_tokens

import gpuferry
import gpuferry.numpy as xp
from gpuferry.v1 import gpuferry_pb2 as pb

CARRIERS = pytest.mark.parametrize("carrier", ["direct", "grpc"])
ENDLESS = "x = ones((3000, 3000))\n" + "x = sin(x.T) + x\n" * 20_000 + "sum(x)"
# A GPU ends that in seconds. This term outlasts a test even there, and needs little memory.
LONG_TERM = " + sum(sin(arange(2**21) + linspace(0, 1, 2**21)[:, None]) ** 1.7)"
NEW_TOKEN = "d4" * 16


def client_of(daemon, name, *args, **options):
    return gpuferry.Client(daemon.address, *args, token_file=f"{name}.token", **options)


def test_an_admin_sees_everyone_and_the_others_only_themselves(shared, backend):
    daemon = shared("--identity-max-buffers=9", backend=backend)
    secret = create(stub_of(daemon, "bob"), 3 * MIB)
    with client_of(daemon, "alice") as client:
        x = xp.ones(1 << 22, device=client)
        assert float(xp.sum(xp.sin(x) > 0)) == 1 << 22
        seen = usage(daemon)
    assert set(seen) == {"alice", "bob", "root"}
    assert seen["bob"]["usage"] == {
        "memory_bytes": 3 * MIB,
        "host_memory_bytes": 0,
        "buffers": 1,
        "calls": 0,
    }
    assert (seen["bob"]["calls_started"], seen["bob"]["gpu_ms"], seen["bob"]["admin"]) == (
        1,
        0,
        False,
    )
    assert (seen["alice"]["sessions"], seen["alice"]["gpu_ms"] > 0) == (1, True)
    assert set(usage(daemon, "bob")) == {"bob"}
    table = cli(daemon, "root", "usage").stdout
    assert re.search(r" bob +3 MiB +0 B +1 of 9 +0 +0 +1 ", table)
    assert "root (admin)" in table
    with fails(Code.NOT_FOUND, "does not belong"):
        download(daemon.stub, secret)
    assert cli(daemon, "root", "list", "--json").stdout.count(secret) == 0


def test_without_authentication_there_is_one_identity_and_no_admin(start):
    daemon = start()
    assert "(anonymous)" in daemon.cli("usage").stdout
    assert "--admin" in daemon.cli("evict", "", status=1).stderr


def test_only_an_admin_evicts_and_only_someone_who_is_there(shared):
    daemon = shared()
    kept = create(stub_of(daemon, "alice"), 5)
    assert "may not evict" in cli(daemon, "bob", "evict", "alice", status=1).stderr
    assert 'no identity "Alice"' in cli(daemon, "root", "evict", "Alice", status=1).stderr
    assert "not UTF-8" in cli(daemon, "root", "evict", "\udcff", status=1).stderr
    assert download(stub_of(daemon, "alice"), kept) == bytes(5)
    assert "evict identity" not in daemon.log()


@CARRIERS
def test_evicting_ends_calls_and_sessions_and_frees_buffers(shared, backend, carrier):
    daemon = shared(backend=backend)
    alice, bob = stub_of(daemon, "alice"), stub_of(daemon, "bob")
    hers, his, upload = create(alice, MIB), create(bob, 7), OpenUpload(alice)
    with client_of(daemon, "alice", carrier) as client, ThreadPoolExecutor() as pool:
        x = xp.asarray(np.arange(9.0), device=client) + 1
        assert float(x.sum()) == 45
        busy = pool.submit(client.evaluate, ENDLESS)
        eventually(lambda: usage(daemon)["alice"]["usage"]["memory_bytes"] > 50 * MIB)

        assert re.search(r"Evicted.* alice ", cli(daemon, "root", "evict", "alice").stdout, re.S)
        after = usage(daemon)["alice"]
        assert (set(after["usage"].values()), after["sessions"]) == ({0}, 0)
        with pytest.raises(gpuferry.Error, match='an admin evicted identity "alice"'):
            busy.result()
        with fails(Code.ABORTED, "evicted"):
            upload.future.result()
        with fails(Code.NOT_FOUND, "eviction"):
            download(alice, hers)
        with pytest.raises(gpuferry.NotFoundError, match="lost: an admin evicted"):
            float(x.max())
        assert float(xp.ones(3, device=client).sum()) == 3
    assert download(bob, his) == bytes(7)
    assert re.search(r'WARNING evict identity="alice" admin="root" .* sessions=1', daemon.log())


def test_what_an_identity_makes_during_its_eviction_is_kept(shared):
    daemon = shared()
    alice = stub_of(daemon, "alice")
    upload = OpenUpload(alice)
    eventually(lambda: daemon.usage().streams == 1)
    evicting = daemon.stub.EvictIdentity.future(pb.EvictIdentityRequest(name="alice"))
    eventually(lambda: "evict identity" in daemon.log())
    time.sleep(0.05)
    again, made = OpenUpload(alice), create(alice, 3)
    evicting.result()
    assert upload.future.exception().code() == Code.ABORTED
    assert (download(alice, made), again.finish().buffer.size_bytes) == (bytes(3), 2)


def test_evicting_leaves_a_client_the_bytes_of_its_shared_arrays(shared, backend):
    daemon = shared(backend=backend)
    with client_of(daemon, "alice") as client:
        array = client.create_optimized_buffer(MIB, np.float32)
        array[:] = 3
        cli(daemon, "root", "evict", "alice")
        eventually(lambda: daemon.usage().host_memory_bytes == 0)
        assert (array == 3).all()
        assert (client.fused_multiply_add(array, array, array) == 12).all()


def test_both_commands_visit_every_daemon_of_a_list(shared):
    daemons = [shared() for _ in range(3)]
    for daemon in daemons[1:]:
        create(stub_of(daemon, "alice"), 1)
    root = ["--server", ",".join(daemon.address for daemon in daemons), "--token-file=root.token"]
    assert run("gpuferry", *root, "usage").stdout.count(" alice ") == 2
    assert run("gpuferry", *root, "evict", "alice").stdout.count(" alice ") == 2
    assert [daemon.usage().buffers for daemon in daemons] == [0, 0, 0]
    daemons[0].stop()
    assert run("gpuferry", *root, "usage", status=1).stdout.count(" alice ") == 2


def test_a_revoked_token_ends_its_streams_and_no_others(shared):
    daemon = shared()
    hers, his = (OpenUpload(stub_of(daemon, name)) for name in ["alice", "bob"])
    eventually(lambda: daemon.usage().streams == 2)
    write_tokens({**TOKENS, "alice": NEW_TOKEN}.items())
    with fails(Code.UNAUTHENTICATED, "revoked"):
        hers.future.result(5)
    assert his.finish().buffer.size_bytes == 2


def test_an_identity_that_loses_its_last_token_stops_computing(shared):
    daemon = shared()
    statements, fetch = ENDLESS.rsplit("\n", 1)
    request = pb.RunSessionRequest(statements=statements, fetch=fetch)
    call = stub_of(daemon, "alice").RunSession(iter([request]), timeout=60)
    eventually(lambda: daemon.usage().memory_bytes > 0)
    write_tokens([("root", TOKENS["root"])])
    with fails(Code.UNAUTHENTICATED, "revoked"):
        list(call)


def test_a_token_file_that_is_empty_for_a_moment_ends_no_stream(shared):
    daemon = shared()
    upload = OpenUpload(stub_of(daemon, "alice"))
    eventually(lambda: daemon.usage().streams == 1)
    write_tokens([])
    eventually(lambda: "loaded tokens: 0" in daemon.log())
    write_tokens(TOKENS.items())
    time.sleep(3)
    assert upload.finish().buffer.size_bytes == 2


@CARRIERS
def test_a_session_goes_on_under_the_identitys_other_token(shared, carrier):
    daemon = shared()
    write_tokens([*TOKENS.items(), ("alice", NEW_TOKEN)])
    eventually(lambda: "loaded tokens: 4" in daemon.log())
    with client_of(daemon, "alice", carrier) as client:
        x = xp.arange(10.0, device=client)
        assert float(x.sum()) == 45
        write_tokens({**TOKENS, "alice": NEW_TOKEN}.items())
        eventually(lambda: daemon.usage().streams == 0)
        with pytest.raises(gpuferry.UnauthenticatedError):
            float(x.max())
        replace("alice.token", NEW_TOKEN)
        time.sleep(1)  # for the client to reread it
        assert float((x + 1).sum()) == 55


def test_metrics_name_identities_only_on_request(shared):
    for flags in [], ["--metrics-identities"]:
        daemon = shared("--metrics-listen=127.0.0.1:0", *flags)
        create(stub_of(daemon, "alice"), 5)
        seen = daemon.metrics()
        assert ("alice" in daemon.metrics_page()) == bool(flags)
    assert seen['gpuferry_identity_memory_bytes{identity="alice",kind="device"}'] == 5
    assert seen['gpuferry_identity_calls_total{identity="alice"}'] == 1


def test_a_name_stays_text(shared):
    name = 'a"}\\<b>\u202e'
    daemon = shared("--metrics-listen=127.0.0.1:0", "--metrics-identities")
    write_tokens([(name, TOKENS["alice"]), ("root", TOKENS["root"])])
    eventually(lambda: "loaded tokens: 2" in daemon.log())
    create(stub_of(daemon, "alice"), 5)
    assert name in usage(daemon)
    assert 'identity="a\\"}\\\\<b>' in daemon.metrics_page()
    assert "\u202e" not in cli(daemon, "root", "evict", name).stdout + daemon.log()


def test_a_busy_identity_leaves_another_its_share(shared, backend):
    """By the daemon's own count. The benchmark compares the work that each gets done."""
    daemon = shared(backend=backend)
    program = ENDLESS.replace("3000", "1000" if backend == "cpu" else "4000") + LONG_TERM
    request = pb.EvaluateRequest(expression={"text": program})
    cores = len(os.sched_getaffinity(0)) if backend == "cpu" else 1
    counts = {"alice": 4 * cores + 4, "bob": cores}
    calls = [
        stub_of(daemon, name).Evaluate.future(request)
        for name in counts
        for _ in range(counts[name])
    ]

    def times():
        return np.array([usage(daemon).get(name, {"gpu_ms": 0})["gpu_ms"] for name in counts])

    eventually(lambda: times().min() > 200, 60)
    before = times()
    eventually(lambda: (times() - before).sum() > 2000, 60)
    spent = times() - before
    for call in calls:
        assert call.cancel()
    assert spent.min() > 0.35 * spent.sum()
    daemon.assert_idle()


@CARRIERS
def test_sessions_leave_room_for_their_uploads(shared, carrier):
    daemon = shared("--identity-max-calls=1")
    with gpuferry.Client(daemon.address, carrier, token=TOKENS["alice"], timeout=5) as client:
        held = xp.ones(3, device=client)
        assert float(held.sum()) == 3
        assert float(xp.asarray(np.ones(10**6), device=client).sum()) == 10**6
        with fails(Code.RESOURCE_EXHAUSTED, "limit of 1 open sessions"):
            list(stub_of(daemon, "alice").RunSession(iter([pb.RunSessionRequest()])))
