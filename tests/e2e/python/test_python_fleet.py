"""The Python package with several daemons, and with daemons and connections that fail."""

import collections
import contextlib
import itertools
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from harness import eventually
from messages import create
from numpy.testing import assert_array_equal
from relay import Relay

import gpuferry
from gpuferry.v1 import gpuferry_pb2 as pb

X = np.random.default_rng(1).integers(-2000, 2000, 2_500_000).astype(np.float32)
on_each_path = pytest.mark.parametrize("transport", ["auto", "direct", "grpc"])


@pytest.fixture
def launch(start):
    return lambda listen="127.0.0.1:0", *flags: start(
        "--pinned-pool", "16MiB", *flags, listen=listen
    )


@pytest.fixture
def fleet(launch):
    return {daemon.address: daemon for daemon in (launch() for _ in range(3))}


def kill(daemon):
    daemon.process.kill()
    daemon.process.wait()


def jobs(daemon):
    return daemon.stub.GetServerInfo(pb.GetServerInfoRequest()).jobs_started


def served_by(client, calls=6):
    counts = collections.Counter()
    for _ in range(calls):
        assert client.fused_multiply_add(1, 2, 3) == 5
        counts[client.last_report.address] += 1
    return counts


def connect(addresses, *arguments, **options):
    client = gpuferry.Client(",".join(addresses), *arguments, **options)
    eventually(lambda: served_by(client).keys() == set(addresses))
    return client


def test_stateless_calls_take_turns_and_keep_their_stripes_together(fleet):
    with connect(fleet, "grpc") as client:
        assert served_by(client) == dict.fromkeys(fleet, 2)
        before = {address: jobs(daemon) for address, daemon in fleet.items()}
        assert_array_equal(client.fused_multiply_add(X, X, X), X * X + X)
        report = client.last_report
    new = {address: jobs(daemon) - before[address] for address, daemon in fleet.items()}
    assert new == dict.fromkeys(fleet, 0) | {report.address: 8}


@on_each_path
def test_buffers_and_their_stripes_stay_on_one_daemon(fleet, transport):
    with connect(fleet, transport) as client:
        before = {address: jobs(daemon) for address, daemon in fleet.items()}
        a, b, c = (client.transfer_to_device(X) for _ in range(3))
        out = client.create_optimized_buffer(X.shape)
        for _ in range(3):
            assert_array_equal(client.fused_multiply_add(a, b, X), X * X + X)
            assert_array_equal(client.fused_multiply_add(X, X, c, out), X * X + X)
            if transport == "auto":
                client.evaluate("-x", x=out, out=out)
                assert client.last_report.transport == "shared"
        assert a.id.startswith(client.info().instance_id)
        used = [address for address, daemon in fleet.items() if jobs(daemon) > before[address]]
        assert used == [client.last_report.address]
    for daemon in fleet.values():
        daemon.assert_idle()


@on_each_path
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_losing_one_of_three_under_load_fails_nothing(fleet, transport, how):
    victim, stop, done = next(iter(fleet.values())), threading.Event(), []

    def load(size):
        x = X[:size]
        while not stop.is_set():
            assert_array_equal(client.fused_multiply_add(x, x, x), x * x + x)
            assert client.evaluate("sum(int64(x))", x=x) == x.sum(dtype=np.int64)
            done.append(size)

    def map_load():
        items = ({"x": X[i : i + 50_000]} for i in itertools.count())
        for i, result in enumerate(client.map_arrays("x * 2", items)):
            assert_array_equal(result, X[i : i + 50_000] * 2)
            if stop.is_set():
                break

    with connect(fleet, transport, retry_time=30) as client, ThreadPoolExecutor(4) as pool:
        loads = [pool.submit(map_load), *(pool.submit(load, n) for n in (9, 100_000, len(X)))]
        try:
            eventually(lambda: len(X) in done and jobs(victim) > 20)
            victim.process.send_signal(how)
            victim.process.wait(30)
            done.clear()
            eventually(lambda: done.count(len(X)) > 1 or any(one.done() for one in loads))
        finally:
            stop.set()
        for one in loads:
            one.result()
        assert served_by(client).keys() == fleet.keys() - {victim.address}


def test_a_call_that_outlasts_a_drain_is_unavailable(launch):
    daemon = launch("127.0.0.1:0", "--drain-timeout", "10ms")
    with gpuferry.Client(daemon.address, "grpc", retry_time=0) as client:
        with ThreadPoolExecutor(1) as pool:
            call = pool.submit(client.evaluate, "sum(x)", x=np.broadcast_to(1.0, 1 << 36))
            eventually(lambda: jobs(daemon))
            daemon.stop()
        with pytest.raises(gpuferry.UnavailableError):
            call.result()


def test_a_daemon_that_is_down_at_first_joins_later(fleet, launch):
    late = next(iter(fleet))
    kill(fleet[late])
    with gpuferry.Client(" , ".join(fleet), retry_time=0) as client:
        assert late not in served_by(client)
        launch(late)
        eventually(lambda: served_by(client).keys() == fleet.keys())


def test_a_frozen_daemon_is_not_waited_for(fleet):
    frozen = next(iter(fleet.values()))
    frozen.freeze()
    try:
        with gpuferry.Client(",".join(fleet), connect_timeout=1e6, timeout=20) as client:
            assert frozen.address not in served_by(client)
    finally:
        frozen.process.send_signal(signal.SIGCONT)


def test_a_daemon_that_freezes_later_is_left_out(launch):
    frozen, other = launch(), launch()

    def only_the_other():
        with contextlib.suppress(gpuferry.DeadlineExceededError):
            return served_by(client).keys() == {other.address}

    with connect([frozen.address, other.address]) as client:
        client._timeout = client._members.connect_timeout = 0.3  # only now, for a slow machine
        frozen.freeze()
        try:
            eventually(only_the_other)
        finally:
            frozen.process.send_signal(signal.SIGCONT)


def test_when_none_answers_each_is_named(fleet):
    for daemon in fleet.values():
        kill(daemon)
    with pytest.raises(gpuferry.UnavailableError, match=".*".join(fleet)):
        gpuferry.Client(",".join(fleet))


@on_each_path
@pytest.mark.parametrize("noticed", [False, True])
def test_a_buffer_lost_to_a_restart_says_so(launch, transport, noticed):
    daemon = launch()
    with gpuferry.Client(daemon.address, transport, retry_time=0.1) as client:
        lost, kept = client.transfer_to_device(X), client.create_optimized_buffer(X.shape)
        kept[:] = X
        kill(daemon)
        if noticed:
            with pytest.raises(gpuferry.UnavailableError, match=daemon.address):
                np.asarray(lost)
        launch(daemon.address)
        with pytest.raises(gpuferry.NotFoundError, match=r"lost when .* restarted"):
            np.asarray(lost)
        assert_array_equal(client.fused_multiply_add(kept, kept, kept, kept), X * X + X)
        new = client.transfer_to_device(X)
        with pytest.raises(gpuferry.NotFoundError, match=r"lost when .* restarted"):
            client.evaluate("x + y", x=new, y=lost)
        assert_array_equal(new, X)


def test_a_call_waits_for_a_restart_but_not_past_its_timeout(launch):
    daemon = launch()
    patient = gpuferry.Client(daemon.address, retry_time=30)
    hurried = gpuferry.Client(daemon.address, retry_time=1e6, timeout=0.2)
    with patient, hurried, ThreadPoolExecutor(1) as pool:
        kill(daemon)
        upload = pool.submit(patient.transfer_to_device, X)
        with pytest.raises((gpuferry.UnavailableError, gpuferry.DeadlineExceededError)):
            hurried.fused_multiply_add(1, 2, 3)
        launch(daemon.address)
        assert_array_equal(upload.result(), X)


def test_a_waiting_call_tries_ten_times_a_second(launch, monkeypatch):
    daemon, pauses, sleep = launch(), [], time.sleep
    with gpuferry.Client(daemon.address, retry_time=1) as client:
        kill(daemon)
        monkeypatch.setattr(time, "sleep", lambda seconds: sleep(pauses.append(seconds) or seconds))
        with pytest.raises(gpuferry.UnavailableError):
            client.fused_multiply_add(1, 2, 3)
    assert 0.04 < max(pauses) <= 0.1


def test_clients_with_one_affinity_have_one_home(fleet):
    def home(affinity, addresses):
        with connect(addresses, affinity=affinity) as client:
            return client.info().instance_id

    for affinity in "abcd":
        assert home(affinity, list(fleet)) == home(affinity, list(fleet)[::-1])


def test_a_name_is_followed_as_its_daemons_change(launch, dns):
    first = launch("127.0.0.2:0")
    port = first.address.rpartition(":")[2]
    daemons = {ip: launch(f"{ip}:{port}") for ip in ["127.0.0.3", "127.0.0.4"]}
    dns["gpus.test"] = ["127.0.0.2"]
    with gpuferry.Client(f"gpus.test:{port}", retry_time=20) as client:
        lost = client.transfer_to_device(X[:9])
        dns["gpus.test"] = list(daemons)
        kill(first)
        eventually(lambda: served_by(client).keys() == {f"{ip}:{port}" for ip in daemons})
        with pytest.raises(gpuferry.NotFoundError, match="lost"):
            np.asarray(lost)
        assert_array_equal(client.transfer_to_device(X), X)


@pytest.fixture
def flaky(launch, monkeypatch, transport):
    """A daemon that stays up, so that a retry would go through, its relay and their client."""
    monkeypatch.setattr(
        "gpuferry._transport.shared_slot_pool.usable_cpus", lambda: 1
    )  # so that X takes several turns
    monkeypatch.setattr(
        "gpuferry._transport.shared_slot_pool.WIDE_SLOT_BYTES", 1 << 60
    )  # no second ring
    daemon = launch()
    with (
        Relay(daemon.address) as relay,
        gpuferry.Client(relay.address, transport, connections=1) as client,
    ):
        yield daemon, relay, client


@on_each_path
def test_safe_work_is_repeated_after_a_cut(flaky):
    daemon, relay, client = flaky
    out = np.zeros_like(X)
    relay.cut = out.any
    assert_array_equal(client.evaluate("x + 1", x=X, out=out), X + 1)
    assert relay.cut is None

    def interrupted(call, *arguments, **operands):
        before = jobs(daemon)
        relay.cut = lambda: jobs(daemon) > before
        result = call(*arguments, **operands)
        assert relay.cut is None
        return result

    buffers = client.info().usage.buffers
    device = interrupted(client.transfer_to_device, X)
    doubled = interrupted(client.evaluate, "x + y", x=device, y=X)
    assert_array_equal(interrupted(np.asarray, doubled), X * 2)
    eventually(lambda: client.info().usage.buffers == buffers + 2)


@on_each_path
@pytest.mark.parametrize("shift", [0, 1])
def test_work_in_place_is_not_repeated(flaky, shift):
    _, relay, client = flaky
    memory = np.zeros(4 * len(X), np.float32)
    relay.cut = memory[:9].any
    with pytest.raises(gpuferry.UnavailableError):
        client.evaluate("x + 1", x=memory[: len(memory) - shift], out=memory[shift:])
    assert memory.max() == 1


@pytest.mark.parametrize("transport", ["auto"])
@pytest.mark.parametrize("target", ["device", "shared", "upload", "benchmark"])
def test_writes_and_benchmarks_are_not_repeated(flaky, target):
    daemon, relay, client = flaky
    x = client.create_optimized_buffer(9) if target == "shared" else client.zeros(9)
    call = {
        "upload": lambda: client.copy_from_numpy(x, np.ones(9, np.float32)),
        "benchmark": lambda: client.measure_overlap(arrays=1, array_bytes=64, kernel_ms=1),
    }.get(target, lambda: client.evaluate("x + 1", x=x, out=x))
    before = jobs(daemon)
    relay.cut = lambda: jobs(daemon) > before
    with pytest.raises(gpuferry.UnavailableError):
        call()
    assert jobs(daemon) == before + 1
    assert np.asarray(x).max() <= 1


def test_buffers_of_two_daemons_do_not_mix(launch):
    daemons = [launch(), launch()]
    with Relay(daemons[0].address) as one, Relay(daemons[1].address) as two:
        relays = {relay.address: relay for relay in (one, two)}
        with connect(relays) as client:
            x = client.transfer_to_device(X[:9])
            home = relays[client.last_report.address]
            home.refuse, home.cut = True, lambda: True
            y = client.transfer_to_device(X[:9])
            home.refuse = False
            with pytest.raises(gpuferry.Error, match="two daemons") as caught:
                client.evaluate("x + y", x=x, y=y)
            assert caught.value.code == grpc.StatusCode.FAILED_PRECONDITION
            assert_array_equal(x, y)
            assert y.id.startswith(client.info().instance_id)


def test_one_broken_connection_does_not_part_a_clients_buffers(launch):
    with contextlib.ExitStack() as stack:
        relays = [stack.enter_context(Relay(launch().address)) for _ in range(2)]
        client = stack.enter_context(connect([relay.address for relay in relays], "grpc"))
        first = client.transfer_to_device(X[:9])
        (home,) = (relay for relay in relays if relay.address == client.last_report.address)
        home.cut = lambda: True
        second = client.transfer_to_device(X[:9])
        assert home.cut is None
        assert_array_equal(np.asarray(client.evaluate("x + y", x=first, y=second)), 2 * X[:9])


def test_a_listing_has_each_daemons_buffers_once(fleet):
    ids = [create(daemon.stub, 1) for daemon in fleet.values()]
    first, *_, last = fleet.values()
    with Relay(first.address) as twin, gpuferry.Client(",".join([*fleet, twin.address])) as client:
        assert sorted(one.id for one in client.list_buffers()) == sorted(ids)
        kill(last)
        assert sorted(one.id for one in client.list_buffers()) == sorted(ids[:-1])
