"""A step on resident arrays is one round trip, and leaves nothing behind however it ends."""

import collections
import re
import signal
import threading
import time

import numpy as np
import pytest
from harness import MIB, eventually
from numpy.testing import assert_array_equal
from relay import Relay

import gpuferry
from gpuferry.v1 import gpuferry_pb2 as pb

X = np.arange(6, dtype=np.float32).reshape(2, 3)
STEPS = {
    "Evaluate": lambda y, x: gpuferry.evaluate("y * x + x", y=y, x=x),
    "FusedMultiplyAdd": lambda y, x: gpuferry.fused_multiply_add(y, x, x),
}
each_method = pytest.mark.parametrize("method", STEPS)


def calls(daemon):
    counts = collections.Counter()
    for name, count in daemon.metrics().items():
        if found := re.search(r'calls_total.*method="(\w+)"', name):
            counts[found[1]] += count
    return counts


@each_method
def test_each_step_is_one_round_trip_and_one_call(start, method):
    daemon, round_trip, steps = start("--metrics-listen", "127.0.0.1:0"), 0.4, 5
    with (
        Relay(daemon.address, delay=round_trip / 2) as relay,
        gpuferry.Client(relay.address, connect_timeout=20) as client,
    ):
        x, y, expected = client.transfer_to_device(X), client.transfer_to_device(X), X
        before = calls(daemon)
        for _ in range(steps):
            begin = time.monotonic()
            y = STEPS[method](y, x)
            assert round_trip <= time.monotonic() - begin < 2 * round_trip
            expected = expected * X + X
        assert calls(daemon) - before - collections.Counter(FreeBuffer=1) == {method: steps}
        eventually(lambda: daemon.usage().buffers == 2)
        assert_array_equal(np.asarray(y), expected, strict=True)
        spec = daemon.stub.GetBuffer(pb.GetBufferRequest(buffer_id=y.id)).buffer.spec
        assert tuple(spec.shape) == X.shape


@each_method
def test_a_loop_needs_room_for_only_three_arrays(start, method):
    with gpuferry.Client(start("--memory-limit", "14MiB").address) as client:
        x, y = client.zeros(MIB), client.zeros(MIB)
        for _ in range(20):
            y = STEPS[method](y, x)
        assert client.info().usage.buffers == 2


def test_the_frees_of_a_failed_step_go_back_to_the_queue(start):
    daemon = start()
    with Relay(daemon.address) as relay, gpuferry.Client(relay.address, retry_time=0) as client:
        x, y = client.zeros(3), client.zeros(3)
        relay.refuse = True
        relay.drop()
        del y
        with pytest.raises(gpuferry.UnavailableError):
            client.evaluate("x + 1", x=x)
        relay.refuse = False
        eventually(lambda: daemon.usage().buffers == 1)


@each_method
@pytest.mark.parametrize("end", [KeyboardInterrupt, gpuferry.DeadlineExceededError])
def test_the_result_of_an_abandoned_step_is_freed(start, method, end):
    daemon, holding = start(), threading.Event()

    def holds_a_result(*_):
        return holding.is_set() and daemon.usage().buffers == 2

    timeout = None if end is KeyboardInterrupt else 1
    with (
        Relay(daemon.address, holds_a_result) as relay,
        gpuferry.Client(relay.address, timeout=timeout) as client,
    ):
        x = client.zeros(3)
        holding.set()
        handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            signal.alarm(0 if timeout else 1)
            threading.Timer(1.15, relay.resume).start()  # within the grace
            with pytest.raises(end):
                STEPS[method](x, x)
        finally:
            signal.alarm(0)
            signal.signal(signal.SIGALRM, handler)
        assert relay.stopped.is_set()
        eventually(lambda: daemon.usage().buffers == 1)


@pytest.mark.parametrize("end", [KeyboardInterrupt, gpuferry.DeadlineExceededError])
def test_a_long_step_that_is_abandoned_stops_in_the_daemon(start, end):
    daemon, text = start(), "sin(" * 60 + "x + 1" + ")" * 60
    text = f"x = {text};" * 7 + "x"
    with gpuferry.Client(daemon.address, timeout=None if end is KeyboardInterrupt else 1) as client:
        x = client.zeros(128 * MIB)  # minutes of work
        handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            signal.alarm(1 if end is KeyboardInterrupt else 0)
            with pytest.raises(end):
                client.evaluate(text, x=x)
        finally:
            signal.signal(signal.SIGALRM, handler)
        eventually(lambda: daemon.usage().buffers == 1, 5)


def test_a_0d_device_array_and_a_name_like_a_reduction_cost_no_other_call(start):
    daemon = start("--metrics-listen", "127.0.0.1:0")
    with gpuferry.Client(daemon.address) as client:
        x, mean = client.transfer_to_device(X), client.transfer_to_device(np.float32(2))
        before = calls(daemon)
        y = client.evaluate("x - mean", x=x, mean=mean)
        assert calls(daemon) - before == {"Evaluate": 1}
        assert_array_equal(y, X - 2)


@each_method
def test_a_step_whose_reply_is_lost_is_repeated_and_its_first_result_expires(start, method):
    daemon = start("--buffer-ttl", "2s")
    with Relay(daemon.address) as relay, gpuferry.Client(relay.address) as client:
        x = client.transfer_to_device(X)
        relay.cut = lambda: daemon.usage().buffers == 2
        y = STEPS[method](x, x)
        assert relay.cut is None
        eventually(lambda: daemon.usage().buffers == 2)
        assert_array_equal(y, X * X + X)


def test_a_reduction_of_a_resident_array_needs_no_room(start):
    with gpuferry.Client(start("--memory-limit", "4MiB").address) as client:
        assert client.evaluate("max(x + 2)", x=client.zeros(MIB)) == 2
