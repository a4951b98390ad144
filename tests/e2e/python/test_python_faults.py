"""The Python package with a daemon that is slow, crowded, full or unable to pin memory."""

import contextlib
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from harness import MIB, eventually
from numpy.testing import assert_array_equal

import gpuferry
from gpuferry._transport import grpc_carrier
from gpuferry.v1 import gpuferry_pb2 as pb

on_each_path = pytest.mark.parametrize("transport", ["auto", "direct", "grpc"])


class GoBetween(grpc.GenericRpcHandler):
    """Passes calls on to a daemon. `hook(method, first request, context)` sees each first."""

    def __init__(self, daemon, hook):
        self._daemon, self._hook = daemon, hook

    def service(self, details):
        def forward(requests, context):
            requests = list(requests)
            self._hook(details.method.rpartition("/")[2], requests[0], context)
            try:
                yield from self._daemon.channel.stream_stream(details.method)(iter(requests))
            except grpc.RpcError as error:
                context.abort(error.code(), error.details())

        return grpc.stream_stream_rpc_method_handler(forward)


@contextlib.contextmanager
def hooked(daemon, hook, *arguments, **options):
    server = grpc.server(ThreadPoolExecutor(16), [GoBetween(daemon, hook)])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        with gpuferry.Client(f"127.0.0.1:{port}", *arguments, **options) as client:
            yield client
    finally:
        server.stop(0)


@contextlib.contextmanager
def frozen(daemon):
    daemon.freeze()
    try:
        yield
    finally:
        daemon.process.send_signal(signal.SIGCONT)


def rough_numbers():
    """Their sum depends on the order of additions."""
    chance = np.random.default_rng(1)
    return chance.normal(size=5_000_000) * 10 ** chance.uniform(0, 9, 5_000_000)


def test_a_sum_is_the_same_when_the_daemon_is_crowded(start):
    def crowded(method, request, context):
        context.set_trailing_metadata([("gpuferry-queue", "3")])

    x, sums, stripes = rough_numbers(), set(), set()
    with hooked(start(), crowded, "grpc") as client:
        for _ in range(2):
            sums.add(client.evaluate("sum(x)", x=x))
            stripes.add(client.last_report.stripes)
        sums.update(client.map_arrays("sum(x)", [{}], x=x))
    assert (len(sums), len(stripes)) == (1, 2)


@pytest.mark.parametrize(("copies", "least", "slot"), [(1, "20MiB", 8), (2, "256MiB", 32)])
def test_a_sum_on_the_ring_is_the_same_with_any_cores_and_room(
    start, monkeypatch, copies, least, slot
):
    x, sums = np.tile(rough_numbers(), copies), set()
    for cores, limit in [(1, "4GiB"), (7, "4GiB"), (1, least)]:
        monkeypatch.setattr(
            "gpuferry._transport.shared_slot_pool.usable_cpus", lambda cores=cores: cores
        )
        with gpuferry.Client(start("--host-memory-limit", limit).address, "shared") as client:
            sums.add(client.evaluate("sum(x)", x=x))
            used = client.info().usage.host_memory_bytes
    assert (len(sums), used) == (1, slot * MIB)


@on_each_path
def test_nothing_is_written_once_a_call_has_raised(start, monkeypatch, transport):
    def slowly(*arguments, **options):
        if arguments[0].base is out.base and not stalled.is_set():
            stalled.set()
            time.sleep(3)  # as a page fault in a mapped file can
            copy(*arguments, **options)
            finished.set()

    monkeypatch.setattr("gpuferry._transport.shared_slot_pool.usable_cpus", lambda: 2)
    x, out, copy = np.ones(1 << 20), np.zeros(2 << 20)[::2], np.copyto
    stalled, finished = threading.Event(), threading.Event()
    with gpuferry.Client(start().address, transport, timeout=1.5) as client:
        monkeypatch.setattr(np, "copyto", slowly)
        with pytest.raises(gpuferry.DeadlineExceededError):
            client.evaluate("x + 1", x=x, out=out)
        assert finished.is_set()


def test_frees_go_in_batches_and_hold_up_no_call(start):
    def hold_frees(method, request, context):
        if method == "FreeBuffer":
            frees.append(request)
            go_on.wait(20)

    daemon, frees, go_on = start(), [], threading.Event()
    with hooked(daemon, hold_frees, timeout=3) as client:
        arrays = [client.zeros(1) for _ in range(200)]
        del arrays
        eventually(lambda: frees)
        assert client.zeros(4).shape == (4,)
        assert client.info().usage.buffers >= 200
        go_on.set()
        daemon.assert_idle()
    assert len(frees) < 5


def test_a_new_buffer_gets_the_room_of_one_just_dropped(start):
    def slow_frees(method, request, context):
        time.sleep(0.1 * (method == "FreeBuffer"))

    with hooked(start("--memory-limit", "64MiB"), slow_frees) as client:
        for _ in range(3):
            assert client.zeros(40 * MIB, np.uint8).nbytes == 40 * MIB


def test_frees_stay_queued_while_the_daemon_pauses(start, monkeypatch):
    monkeypatch.setattr("gpuferry._routing.lease_keeper.PATIENCE", 0.1)
    daemon = start()
    with gpuferry.Client(daemon.address) as client:
        arrays = [client.create_optimized_buffer(9) for _ in range(5)]
        with frozen(daemon):
            while arrays:
                arrays.pop()
                time.sleep(0.1)
        daemon.assert_idle()


@pytest.mark.parametrize("kind", ["device", "shared"])
def test_a_buffer_that_comes_after_the_timeout_is_freed(start, kind):
    daemon = start()
    with gpuferry.Client(daemon.address, timeout=1) as client:
        client.zeros(1, kind=kind).free()
        with frozen(daemon), pytest.raises(gpuferry.DeadlineExceededError):
            client.zeros(1, kind=kind)
        time.sleep(0.2)  # for the daemon to make it
        daemon.assert_idle()


def test_a_frozen_daemon_ends_a_call_that_has_no_timeout(start, monkeypatch):
    half = grpc_carrier.SILENCE_MS // 2
    shorter = {name: 250 if ms == half else ms for name, ms in grpc_carrier._OPTIONS.items()}
    monkeypatch.setattr(grpc_carrier, "_OPTIONS", shorter)
    daemon = start()
    with gpuferry.Client(daemon.address, "grpc", retry_time=0) as client, frozen(daemon):
        begin = time.monotonic()
        with pytest.raises(gpuferry.UnavailableError):
            client.fused_multiply_add(1, 2, 3)
        assert time.monotonic() - begin < 20


def test_a_result_is_not_listed_until_it_is_complete(start):
    def look(method, request, context):
        if method == "Evaluate":
            listed.extend(
                one.id for one in daemon.stub.ListBuffers(pb.ListBuffersRequest()).buffers
            )

    daemon, listed = start(), []
    with hooked(daemon, look) as client:
        x = client.zeros(3)
        assert_array_equal(client.evaluate("x + 1", x=x), [1, 1, 1])
    assert listed == [x.id]


def test_an_upload_asks_for_the_heartbeat_that_a_slow_link_needs(start):
    def note(method, request, context):
        headers[method] = dict(context.invocation_metadata())

    headers = {}
    with hooked(start(), note, "grpc") as client:
        client.transfer_to_device(np.ones(9))
    assert headers["Upload"]["gpuferry-heartbeat"] == "1"


@pytest.mark.parametrize("kind", ["shared", "host"])
def test_an_idle_ring_gives_way_to_a_buffer(start, monkeypatch, kind):
    monkeypatch.setattr("gpuferry._transport.shared_slot_pool.usable_cpus", lambda: 4)
    daemon, x = start("--host-memory-limit", "64MiB"), np.ones(4 << 20)
    with gpuferry.Client(daemon.address) as client:
        eventually(lambda: client.evaluate("sum(x)", x=x) and daemon.usage().buffers > 1)
        buffer = client.zeros(50 * MIB, np.uint8, kind)
        assert client.evaluate("sum(x)", x=x) == len(x)
        assert (client.last_report.transport, buffer.kind) == ("ring", kind)


def test_auto_falls_back_and_says_why_if_the_daemon_cannot_pin(start):
    def refuse(method, request, context):
        parse = pb.CreateBufferRequest.FromString
        if method == "CreateBuffer" and parse(request).kind == pb.MEMORY_KIND_SHARED:
            context.abort(grpc.StatusCode.FAILED_PRECONDITION, "cannot pin")

    daemon, x = start(), np.ones(100_000)
    with hooked(daemon, refuse) as client:
        assert gpuferry.has_device_memory(client.create_optimized_buffer(9)) is None
        assert client.last_report.fallback_reason == "cannot pin"
        assert client.as_device_array(x).kind == "host"
        assert_array_equal(client.evaluate("-x", x=x), -x)
        report = client.last_report
        assert (report.transport, report.fallback_reason) == ("grpc", "cannot pin")
    with hooked(daemon, refuse, "shared") as client, pytest.raises(gpuferry.Error, match="pin"):
        client.create_optimized_buffer(9)


def test_the_ring_keeps_its_slots_during_a_call_and_for_device_memory(start, monkeypatch):
    def hold_the_first(*arguments, **options):
        if first.acquire(blocking=False):
            go_on.wait(20)
        copy(*arguments, **options)

    monkeypatch.setattr("gpuferry._transport.shared_slot_pool.usable_cpus", lambda: 2)
    daemon = start("--host-memory-limit", "64MiB", "--memory-limit", "64MiB")
    x, copy, first, go_on = np.ones(1 << 19), np.copyto, threading.Lock(), threading.Event()
    with gpuferry.Client(daemon.address) as client, ThreadPoolExecutor(1) as pool:
        monkeypatch.setattr(np, "copyto", hold_the_first)
        call = pool.submit(client.evaluate, "sum(x)", x=x)
        eventually(lambda: client.info().jobs_ended)
        time.sleep(0.2)  # for the other thread to put its slot back
        with pytest.raises(gpuferry.ResourceExhaustedError):
            client.zeros(50 * MIB, np.uint8, "host")
        go_on.set()
        assert call.result() == len(x)
        with pytest.raises(gpuferry.ResourceExhaustedError):
            client.zeros(65 * MIB, np.uint8)
        assert client.info().usage.buffers == 2
