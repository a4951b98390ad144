"""The Python package under threads, signals, forks and a daemon that stops."""

import os
import signal
import socket
import subprocess
import sys
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from harness import ROOT, eventually
from numpy.testing import assert_array_equal

import gpuferry


def python(daemon, script):
    env = {
        **os.environ,
        "PYTHONPATH": str(ROOT / "client/python"),
        "GPUFERRY_SERVER": daemon.address,
    }
    script = "import os, sys, gpuferry, numpy as np\n" + textwrap.dedent(script)
    pipe = subprocess.PIPE
    command = [sys.executable, "-uc", script]
    return subprocess.Popen(command, env=env, stdin=pipe, stdout=pipe, text=True)


def test_threads_share_a_client(client):
    def work(seed):
        x = np.random.default_rng(seed).integers(1000, size=seed**4).astype(np.float32)
        with client.transfer_to_device(x) as device:
            assert_array_equal(client.fused_multiply_add(x, device, x), x * x + x)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(40)))


@pytest.mark.parametrize("transport", ["auto", "direct", "grpc"])
def test_ctrl_c_cancels_and_the_client_goes_on(daemon, transport):
    script = f"""
        import signal
        signal.alarm(60)
        client = gpuferry.Client(transport="{transport}")
        try:
            client.evaluate("sum(x)", x=np.broadcast_to(1.0, 1 << 42))
        except KeyboardInterrupt:
            print(client.evaluate("sum(x)", x=np.ones(1 << 20)))
    """
    jobs = gpuferry.Client(daemon.address, "grpc")
    before = jobs.info().jobs_started
    with python(daemon, script) as process:
        eventually(lambda: jobs.info().jobs_started > before)
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=20)[0] == "1048576.0\n"


@pytest.mark.parametrize("transport", ["auto", "direct", "grpc"])
def test_ctrl_c_at_any_moment_is_raised_and_leaks_nothing(start, transport):
    script = f"""
        import signal, threading, time
        from pathlib import Path

        def resources():
            maps = Path("/proc/self/maps").read_text().count("memfd:")
            return len(os.listdir("/proc/self/fd")), maps, threading.active_count()

        def settle(condition):
            give_up = time.monotonic() + 20
            while not condition() and time.monotonic() < give_up:
                time.sleep(0.01)

        def interrupt(number, frame):
            global raised
            raised += 1
            raise KeyboardInterrupt

        def work():
            assert np.asarray(client.transfer_to_device(x)).sum() == len(x)
            arrays = [client.zeros(1) for _ in range(5)], client.create_optimized_buffer(9)
            assert list(client.map_arrays("sum(x)", 3 * [dict(x=x[:5])])) == [5, 5, 5]
            gpuferry.Client(transport="{transport}").zeros(1)

        x, raised, caught = np.ones(100_000), 0, 0
        with gpuferry.Client() as client:  # gRPC keeps some descriptors of its own.
            before = resources()
        client = gpuferry.Client(transport="{transport}")
        signal.signal(signal.SIGALRM, interrupt)
        for delay in np.random.default_rng(1).uniform(1e-4, 0.03, 150):
            try:
                signal.setitimer(signal.ITIMER_REAL, delay)
                while raised == caught:
                    work()
                print("swallowed")
            except KeyboardInterrupt:
                pass
            caught = raised
        print(client.evaluate("sum(x)", x=np.ones(1 << 22)))
        client.close()
        settle(lambda: resources()[0] < before[0] and resources()[1:] == (0, 1))
        print(resources()[0] < before[0], *resources()[1:])
        input()
    """
    daemon = start()
    with python(daemon, script) as process:
        try:
            assert process.stdout.readline() == "4194304.0\n"
            assert process.stdout.readline() == "True 0 1\n"
            daemon.assert_idle()
        finally:
            process.kill()


def test_a_first_call_imports_nothing(start):
    """Python swallows a Ctrl-C that comes while it tidies up after an import."""
    script = """
        import sys

        with gpuferry.Client() as client:
            before, x = set(sys.modules), np.ones(100_000)
            np.asarray(client.evaluate("x + y", x=client.transfer_to_device(x), y=memoryview(x)))
            client.fused_multiply_add(x, x, 1, out=client.create_optimized_buffer(len(x), "f8"))
            list(client.map_arrays("sum(x)", [dict(x=x)]))
            print(sorted(set(sys.modules) - before))
    """
    with python(start(), script) as process:
        assert process.stdout.readline() == "[]\n"


def test_ctrl_c_in_a_small_call_is_raised_even_if_the_daemon_is_frozen(start):
    script = """
        x = np.ones(100)
        while True:
            try:
                print(gpuferry.fused_multiply_add(x, x, x)[0], flush=True)
                while True:
                    gpuferry.fused_multiply_add(x, x, x)
            except KeyboardInterrupt:
                print("raised", flush=True)
                input()
    """
    daemon = start()
    with python(daemon, script) as process:
        try:
            for frozen in [False] * 30 + [True, False]:
                assert process.stdout.readline() == "2.0\n"
                if frozen:
                    daemon.freeze()
                time.sleep(0.2 if frozen else 0.003)
                begin = time.monotonic()
                process.send_signal(signal.SIGINT)
                assert process.stdout.readline() == "raised\n"
                assert time.monotonic() - begin < 10
                daemon.process.send_signal(signal.SIGCONT)
                print(file=process.stdin, flush=True)
        finally:
            daemon.process.send_signal(signal.SIGCONT)
            process.kill()


def test_ctrl_c_ends_a_long_unary_call(start):
    script = """
        try:
            gpuferry.default_client().measure_overlap(arrays=99, array_bytes=64, kernel_ms=900)
        except KeyboardInterrupt:
            print(gpuferry.fused_multiply_add(1, 2, 3))
            input()
    """
    daemon = start()
    with python(daemon, script) as process:
        try:
            eventually(lambda: daemon.usage().memory_bytes)
            process.send_signal(signal.SIGINT)
            assert process.stdout.readline() == "5.0\n"
            daemon.assert_idle()
        finally:
            process.kill()


def test_a_process_killed_in_a_ring_upload_leaves_nothing(start):
    script = """
        from gpuferry._ops import work
        work.gather = lambda *_: input("copying\\n")
        gpuferry.transfer_to_device(np.ones(100_000))
    """
    daemon = start()
    with python(daemon, script) as process:
        assert process.stdout.readline() == "copying\n"
        assert daemon.usage().memory_bytes
        process.kill()
    daemon.assert_idle()


def test_a_forked_child_gets_a_clear_error_and_frees_nothing(daemon):
    script = """
        arrays = [gpuferry.as_device_array(np.ones(9), kind) for kind in ("device", "shared")]
        if os.fork() == 0:
            try:
                gpuferry.evaluate("sum(x)", x=arrays[0])
            except gpuferry.Error as error:
                print(error)
            arrays.pop().free()
            arrays[0].client.close()
            sys.exit()
        print(os.wait()[1], *(gpuferry.evaluate("sum(x)", x=x) for x in arrays))
    """
    with python(daemon, script) as process:
        child, parent = process.communicate(timeout=30)[0].splitlines()
    assert ("forked" in child, parent) == (True, "0 9.0 9.0")
    assert daemon.usage().memory_bytes == 0


def test_children_forked_before_connecting_work(daemon):
    script = """
        import multiprocessing
        with multiprocessing.get_context("fork").Pool(2) as pool:
            print(*pool.starmap(gpuferry.fused_multiply_add, [(1, 2, 3), (4, 5, 6)]))
    """
    with python(daemon, script) as process:
        assert process.communicate(timeout=30)[0] == "5.0 26.0\n"


def test_a_killed_process_gives_back_its_shared_memory(daemon):
    with python(daemon, "x = gpuferry.create_optimized_buffer(1 << 20); input()") as process:
        eventually(lambda: daemon.usage().host_memory_bytes)
        process.kill()
    daemon.assert_idle()


def test_cannot_connect_comes_soon_and_names_the_remedy():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(gpuferry.UnavailableError, match=f"gpuferryd --listen {address}"):
            gpuferry.Client(address)


@pytest.mark.parametrize("transport", ["auto", "direct", "grpc"])
def test_the_timeout_holds_against_a_frozen_daemon(start, transport):
    daemon, x = start(), np.ones(1 << 22)
    with gpuferry.Client(daemon.address, transport, timeout=1.5) as client:
        client.fused_multiply_add(x[:99999], x[:99999], x[:99999])
        daemon.freeze()
        try:
            begin = time.monotonic()
            with pytest.raises(gpuferry.DeadlineExceededError):
                client.fused_multiply_add(x, x, x)
            assert time.monotonic() - begin < 10
        finally:
            daemon.process.send_signal(signal.SIGCONT)
        assert client.fused_multiply_add(1, 2, 3) == 5


def test_a_map_in_a_forked_child_or_on_a_closed_client_names_the_item(daemon):
    script = """
        import signal

        def show_error(results):
            try:
                list(results)
            except (gpuferry.Error, ValueError) as error:
                print(error)

        client, items = gpuferry.Client(), 20 * [dict(x=[1])]
        next(begun := client.map_arrays("x", items))
        if os.fork() == 0:
            signal.alarm(20)
            show_error(client.map_arrays("x", items))
            show_error(begun)
            os._exit(0)
        os.wait()
        client.close()
        show_error(client.map_arrays("x", items))
    """
    with python(daemon, script) as process:
        new, begun, closed = process.communicate(timeout=30)[0].splitlines()
    assert new.startswith("item 0: this process was forked")
    assert "this process was forked" in begun
    assert closed == "item 0: the client is closed"


def test_a_failure_leaves_alone_the_exception_being_handled(client):
    def generator():
        try:
            raise KeyError
        except KeyError as error:
            yield error
        yield "resumed"

    def fail_while_handling():
        suspended = generator()
        try:
            raise next(suspended)
        except KeyError:
            with pytest.raises(gpuferry.DtypeError):
                client.evaluate("x + 0.5", x=[1], out=np.zeros(1, int))
        return next(suspended, "closed")

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(fail_while_handling).result() == fail_while_handling() == "resumed"
