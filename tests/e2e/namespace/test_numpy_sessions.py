"""What happens between gpuferry.numpy and its daemon: waits, garbage, threads and failures."""

import concurrent.futures
import gc
import inspect
import io
import os
import pty
import re
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from harness import MIB, ROOT, eventually, peak_memory
from relay import Relay

import gpuferry
import gpuferry.numpy as xp


@pytest.fixture(params=["direct", "grpc"])
def carrier(request):
    return request.param


def script(text, address, **options):
    env = {**os.environ, "GPUFERRY_SERVER": address, "PYTHONPATH": str(ROOT / "client/python")}
    return subprocess.Popen([sys.executable, "-uc", text], env=env, text=True, **options)


def held(daemon):
    return daemon.usage().memory_bytes


def endless():
    """Hours of work, on no memory."""
    return xp.sin(xp.arange(2.0**20)[:, None] * xp.arange(2.0**21)).sum()


def test_importing_connects_to_nothing():
    text = "import gpuferry.numpy as np, threading; np.float32, np.pi\n"
    text += "assert threading.active_count() == 1"
    assert script(text, "unix:nobody-is-here").wait(60) == 0


def test_nothing_waits_until_a_value_is_read(relayed):
    recording = threading.Event()
    link = relayed(stop_at=lambda *_: recording.is_set())
    recording.set()
    x = y = xp.asarray(np.ones((50, 20)))
    for _ in range(300):
        y = xp.tanh(y @ x.T @ x / 1000)[::-1] - y.mean(0)
        y[y < 0] = 0
    assert y.shape == (50, 20)
    link.resume()
    assert np.isfinite(float(y.sum()))


def test_a_job_that_fetches_once_takes_one_round_trip(relayed):
    delay = 0.5
    relayed(delay=delay / 2)
    start = time.monotonic()
    x = y = xp.asarray(np.ones(100))
    for _ in range(500):
        y = y * 0.5 + x
    assert float(y.max()) == 2
    assert delay <= time.monotonic() - start < 2.9 * delay


def test_an_array_keeps_the_values_that_it_was_given(device):
    for size in (10, 4 * MIB):
        source = np.ones(size, np.uint8)
        x = xp.asarray(source)
        source[:] = 2
        assert int(x.sum()) == size
        np.asarray(x)[:] = 3
        np.testing.assert_array_equal(np.asarray(x[::-1]), np.ones(size, np.uint8))


def test_garbage_is_freed_with_no_further_call(daemon, device):
    x = xp.asarray(np.ones(8 * MIB, np.uint8))
    view = x[5:]
    del x
    assert int(view.sum()) == 8 * MIB - 5
    assert held(daemon) >= 8 * MIB
    del view
    eventually(lambda: held(daemon) < MIB)


def test_an_upload_takes_the_place_of_garbage(start, use):
    use(start("--memory-limit", "40MiB").address)
    for i in range(4):
        total = xp.asarray(np.full(30 * MIB, i, np.uint8)).max()
    assert int(total) == 3


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
def test_a_convolution_does_not_store_its_windows(start, use, mode):
    use(start("--memory-limit", "40MiB").address)
    signal, taps = (np.random.default_rng(n).random(n) for n in (20_000, 500))
    result = xp.convolve(signal, taps, mode)
    np.testing.assert_allclose(np.asarray(result), np.convolve(signal, taps, mode))


@pytest.mark.parametrize(
    ("make_bystander", "step_counts"),
    [
        (lambda: None, range(150, 220, 2)),
        (lambda: xp.zeros(10_000_000), range(230, 280, 2)),
        (lambda: xp.asarray(np.ones(400_000)).sum().item(), range(1484, 1508, 2)),
    ],
    ids=["alone", "beside a huge formula", "after an upload"],
)
def test_the_end_of_a_batch_does_not_store_a_huge_temporary(
    start, use, make_bystander, step_counts
):
    use(start("--memory-limit", "40MiB").address)
    signal, _bystander = np.arange(3000.0), make_bystander()
    for earlier_steps in step_counts:  # Some of these end a batch during the convolution.
        x = xp.asarray(signal - earlier_steps)
        for _ in range(earlier_steps):
            x = x + 1
        assert float(xp.convolve(x, x, "same")[0]) == np.convolve(signal, signal, "same")[0]


def test_a_loop_that_never_fetches_stays_in_constant_memory(start):
    daemon = start()
    if daemon.is_sanitized():
        pytest.skip("the sanitizer keeps freed memory")
    text = """if True:
        import gpuferry.numpy as np
        x = y = np.ones(10)
        for steps in [20_000, 100_000]:
            for _ in range(steps):
                y = y * 0.5 + x
            print(float(y[0]))
            input()
    """
    peaks = []
    with script(text, daemon.address, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        for _ in range(2):
            assert float(process.stdout.readline()) == 2
            peaks.append((peak_memory(process), daemon.peak_memory()))
            print(file=process.stdin, flush=True)
    assert np.max(np.diff(peaks, axis=0)) < 8 * MIB
    daemon.assert_idle()  # Exiting ends the session.


def test_threads_share_arrays_while_the_collector_runs(device):
    shared = xp.zeros(4, int)

    def work(index):
        own = xp.zeros(())
        for step in range(300):
            cycle = [own * 2]
            cycle.append(cycle)
            own = own * 0 + step
            shared[index] = shared[index] * 3 % 1000 + 1
            if step % 50 == 0:
                assert float(own) == step

    expected = 0
    for _ in range(300):
        expected = expected * 3 % 1000 + 1
    thresholds = gc.get_threshold()
    gc.set_threshold(5)
    try:
        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            list(pool.map(work, range(4)))
    finally:
        gc.set_threshold(*thresholds)
    assert shared.tolist() == [expected] * 4


def interrupted(read, progress=lambda: None):
    """Presses Ctrl-C once `progress` has stood still for a while."""

    def press():
        before = object()
        while before != (before := progress()):
            time.sleep(0.3)
        pressed.append(time.monotonic())
        os.kill(os.getpid(), signal.SIGINT)

    timer, pressed = threading.Thread(target=press), []
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        read()
    timer.join()
    assert time.monotonic() - pressed[0] < 5


def test_ctrl_c_keeps_what_was_complete_and_says_what_was_not(device):
    done, written = xp.arange(5), xp.zeros(5)
    assert int(done.sum()) == 10
    slow = endless()
    for _ in range(1500):  # which the daemon has not read when it is stopped
        late = done + 1
    part = written[1:]
    part += 1
    interrupted(lambda: float(slow))
    assert (done * 2).tolist() == [0, 2, 4, 6, 8]
    for lost in (slow, late, written):
        with pytest.raises(gpuferry.Error, match="its result was lost"):
            np.asarray(lost)


def test_ctrl_c_loses_nothing_that_was_nearly_done(relayed):
    stalled = threading.Event()
    link = relayed(stop_at=lambda *_: stalled.is_set())
    weights = xp.ones(3)
    assert float(weights[0]) == 1
    stalled.set()
    weights *= 2
    interrupted(weights.tolist)
    link.resume()
    assert weights.tolist() == [2, 2, 2]


def test_ctrl_c_ends_a_loop_that_is_held_back(device):
    x = xp.ones(3)
    assert float(x[0]) == 1

    def loop():
        while True:
            kept.append(endless())
            del kept[:-100]
            rounds.append(None)

    kept, rounds = [], []
    interrupted(loop, rounds.__len__)
    assert float(x.sum()) == 3


def test_a_timeout_stops_the_work(daemon, use):
    use(daemon.address, timeout=3)
    with pytest.raises(gpuferry.DeadlineExceededError):
        float(endless())
    assert float(xp.ones(2).sum()) == 2


def test_an_idle_session_outlasts_the_ttl_and_holds_up_no_drain(start, use):
    daemon = start("--buffer-ttl", "1s", "--stall-timeout", "1s")
    use(daemon.address)
    x = xp.asarray(np.ones(3 * MIB, np.uint8))
    assert int(x[0]) == 1
    time.sleep(2.5)
    assert int(x.sum()) == 3 * MIB
    daemon.process.terminate()
    assert daemon.process.wait(10) == 0


def test_no_statement_is_lost_or_repeated_when_connections_drop(relayed):
    link = relayed()
    count = xp.zeros(1, int)
    assert int(count[0]) == 0
    for drop in range(6):
        for step in range(700):
            count += 1
            if step == 100 * drop:
                link.drop()
        link.cut = lambda: True  # the next answer
        assert int(count[0]) == 700 * (drop + 1)
    link.cut = None


def test_after_a_restart_old_arrays_say_so_and_new_ones_work(start, use):
    daemon = start()
    use(daemon.address, retry_time=0.5)
    old, rng = xp.ones(3), xp.random.default_rng(1)
    assert float(old.sum()) == 3
    daemon.stop()
    with pytest.raises(gpuferry.UnavailableError):
        np.asarray(old)
    new = xp.asarray([1, 2])
    start(listen=daemon.address)
    assert int(new.sum()) == 3
    assert len(rng.random(4).tolist()) == 4
    for lost in (old, old + 1):
        with pytest.raises(gpuferry.NotFoundError, match="restarted"):
            np.asarray(lost)


def test_new_arrays_go_to_another_daemon_when_theirs_is_gone(start, use):
    daemons = {one.address: one for one in (start(), start())}
    client = use(",".join(daemons))
    old = xp.asarray(np.ones(MIB))
    assert float(old[0]) == 1
    daemons[client.last_report.address].stop()
    assert float(xp.asarray(np.ones(MIB)).sum()) == MIB
    with pytest.raises(gpuferry.NotFoundError):
        float(old[0])


def test_a_deferred_error_names_the_users_line(device):
    x = xp.arange(5)
    picked, line = x[x + 1], inspect.currentframe().f_lineno
    inverse = xp.linalg.inv(xp.zeros((2, 2)))
    for _ in range(3000):
        picked = picked + 1
    with pytest.raises(IndexError, match=rf"test_numpy_sessions.py\", line {line}\n.*x\[x \+ 1\]"):
        print(picked)
    with pytest.raises(np.linalg.LinAlgError, match=f"line {line + 1}"):
        np.asarray(inverse * 2)
    with pytest.raises(gpuferry.ResourceExhaustedError, match=r"xp\.sort"):
        float(xp.sort(xp.ones(2**33))[0])
    assert int(x.sum()) == 10


def test_too_many_arrays_is_an_error_that_names_the_limit(device):
    x = xp.ones(2)
    views = [x[:] for _ in range(65_536)]
    with pytest.raises(ValueError, match="up to 65536 names"):
        np.asarray(views[-1])
    del views
    assert float(x.sum()) == 2


def test_a_closed_client_says_so(device):
    x = xp.ones(3)
    device.close()
    with pytest.raises(ValueError, match="closed"):
        np.asarray(x + 1)


def test_closing_stops_the_work(daemon, device):
    kept = [endless() for _ in range(200)]
    eventually(lambda: daemon.usage().streams)
    time.sleep(0.5)
    device.close()
    daemon.assert_idle()
    del kept


def test_a_profile_tells_each_lines_cost(device):
    out, line = io.StringIO(), inspect.currentframe().f_lineno
    with xp.profile(file=out) as costs:
        x = xp.asarray(np.ones((100, 100)))
        y = x @ x
        np.asarray(y)
    up, product, down = (costs[__file__, line + i] for i in (2, 3, 4))
    assert (up.bytes_up, down.bytes_down, down.round_trips) == (80_000, 80_000, 1)
    assert (product.kernels, product.round_trips) == (1, 0)
    assert product.kernel_ms > 0
    assert re.search(
        rf"0 +0 +0 +1 +[\d.]+  test_numpy_sessions.py:{line + 3}  y = x @ x", out.getvalue()
    )


def test_iterating_fetches_in_blocks(device):
    with xp.profile(file=io.StringIO()) as costs:
        total = sum(int(item) for item in xp.arange(10_000))
    assert total == 49_995_000
    assert sum(cost.round_trips for cost in costs.values()) == 3


@pytest.mark.parametrize("terminal", [True, False])
def test_a_long_upload_shows_progress_only_on_a_terminal(start, terminal):
    text = """if True:
        import gpuferry, gpuferry.numpy as xp, numpy as np
        xp.asarray(np.ones(24_000_000, "u1"), device=gpuferry.Client(None, "grpc", connections=1))
    """
    reader, writer = pty.openpty() if terminal else os.pipe()
    with Relay(start().address, rate=10e6) as link:
        assert script(text, link.address, stderr=writer).wait(60) == 0
    os.write(writer, b".")
    shown = os.read(reader, 4096).decode()
    os.close(reader)
    os.close(writer)
    assert bool(re.search(r"\ruploading \d+ of 24 MB", shown)) == terminal
