import json
import os
import pty
import signal
import socket
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from harness import BIN, MIB, eventually, run


@pytest.mark.parametrize(
    ("operands", "printed"),
    [
        ("1,2,3 4,5,6 7,8,9", "11, 18, 27\n"),
        ("2.5 4 1", "11\n"),
        (" ".join(",".join([x] * 1000) for x in "123"), ", ".join(["5"] * 1000) + "\n"),
        ("-1,inf,nan -2,1,1 -.5,0,0", "1.5, inf, nan\n"),
        ("0.1 10 -1", "5.551115123125783e-17\n"),  # Rounding twice would give 0.
        ("0.1,1e5 1,1 0,0 --dtype float32", "0.1, 100000\n"),
        ("[] [] []", ""),
        ("-inf 1 1", "-inf\n"),
    ],
    ids=range(8),
)
def test_fma_of_lists(daemon, operands, printed):
    assert daemon.cli("fma", *operands.split()).stdout == printed


def test_json(daemon, backend):
    result = json.loads(daemon.cli("fma", "1,inf", "2,1", "3,1", "--json").stdout)
    assert (result["dtype"], result["shape"], result["values"]) == ("float64", [2], [5, "Infinity"])
    assert result["timing"]["backend"] == backend
    kept = json.loads(daemon.cli("--json", "fma", 1, 2, 3, "--keep").stdout)
    assert [b["id"] for b in json.loads(daemon.cli("list", "--json").stdout)["buffers"]] == [
        kept["id"]
    ]
    info = json.loads(daemon.cli("info", "--json").stdout)
    assert (info["backend"], info["usage"]["memory_bytes"]) == (backend, 8)
    assert info["limits"]["pinned_pool_bytes"] == 32 * MIB


def test_the_life_of_a_buffer(daemon):
    np.save("a.npy", np.float32([[1, 2], [3, 4]]))
    buffer = daemon.cli("upload", "a.npy").stdout.removesuffix("\n")
    assert daemon.cli("list").stdout.splitlines()[1].startswith(f"{buffer}  float32  (2, 2)  16 B")
    daemon.cli("fma", f"@{buffer}", "a.npy", "a.npy", "-o", f"@{buffer}")
    assert daemon.cli("fma", f"@{buffer}", "a.npy", "a.npy").stdout == "3, 14\n39, 84\n"
    assert '"nothing"' in daemon.cli("free", "nothing", buffer, status=1).stderr
    assert daemon.cli("list").stdout == ""


def test_raw_files_and_pipes(daemon):
    data = np.random.default_rng(1).bytes(24)
    buffer = (
        daemon.cli("upload", "-", "--dtype", "bfloat16", "--shape", "3,4", input=data, text=False)
        .stdout.decode()
        .strip()
    )
    assert daemon.cli("download", buffer, "-o", "-", text=False).stdout == data
    daemon.cli("download", buffer, "-o", "raw.bin")
    assert Path("raw.bin").read_bytes() == data
    assert "no bfloat16" in daemon.cli("download", buffer, "-o", "x.npy", status=1).stderr
    assert "needs --dtype" in daemon.cli("upload", "raw.bin", status=1).stderr
    assert (
        "whole number" in daemon.cli("upload", "raw.bin", "--dtype", "complex128", status=1).stderr
    )
    assert os.listdir() == ["raw.bin"]


def test_the_output_may_name_an_input(daemon):
    x = np.arange(3_000_000, dtype=np.float64)
    np.save("x.npy", x)
    os.chmod("x.npy", 0o600)
    os.symlink("x.npy", "link.npy")
    daemon.cli("fma", "x.npy", "x.npy", "x.npy", "-o", "link.npy")
    assert np.array_equal(np.load("x.npy"), x * x + x)
    assert os.stat("x.npy").st_mode & 0o777 == 0o600
    assert sorted(os.listdir()) == ["link.npy", "x.npy"]


@pytest.mark.parametrize(
    ("args", "text"),
    [
        ("fma 1,2 [1] 1 -o old.npy", "a is (2,) but b is (1,)"),
        ("fma 1 1,x 1 -o old.npy", 'operand b: "x" is not a number'),
        ("fma 1 1 1e39 --dtype float32", "too large for float32"),
        ("fma 1 1 missing.npy", '"missing.npy": cannot open it: No such file'),
        ("fma 1 1 1 --dtype int8", "not int8"),
        ("fma 1 1 1 -o no/folder.npy", "cannot create it"),
        ("fma 1 1 1 -o /dev/full", "No space left"),
        ("upload .", "Is a directory"),
        ("download nothing -o old.npy", "no buffer"),
    ],
)
def test_a_failure_names_its_cause_and_changes_no_file(daemon, args, text):
    Path("old.npy").write_text("old")
    done = daemon.cli(*args.split(), status=1)
    assert (done.stdout, text in done.stderr) == ("", True), done.stderr
    assert (os.listdir(), Path("old.npy").read_text()) == (["old.npy"], "old")


def test_no_room_for_the_output(daemon):
    # Through a shell, because preexec_fn would run gRPC's fork handlers in the child.
    command = [
        "sh",
        "-c",
        'ulimit -f 0 && exec "$@"',
        "sh",
        BIN / "gpuferry",
        "--server",
        daemon.address,
    ]
    done = subprocess.run(
        [*command, "fma", "1", "2", "3", "-o", "x.npy"], capture_output=True, text=True, timeout=60
    )
    assert done.returncode == 1
    assert "cannot reserve" in done.stderr
    assert os.listdir() == []


@pytest.mark.parametrize(
    "args", ["", "nothing", "fma 1 2", "download id", "upload f --dtype x", "--server x:y info"]
)
def test_usage_errors(args):
    done = run("gpuferry", *args.split(), status=2)
    assert (done.stdout, "--help" in done.stderr) == ("", True)


@pytest.mark.parametrize(
    "command", ["info", "fma", "upload", "download", "list", "free", "bench", "overlap", "check"]
)
def test_help_has_examples(command):
    assert f"gpuferry {command}" in run("gpuferry", command, "--help").stdout.split("Examples:")[1]


@pytest.mark.parametrize("listening", [False, True], ids=["refused", "silent"])
def test_cannot_connect(listening):
    with socket.socket() as mock:
        mock.bind(("127.0.0.1", 0))
        if listening:
            mock.listen()
        address = f"127.0.0.1:{mock.getsockname()[1]}"
        started = time.monotonic()
        error = run("gpuferry", "info", status=1, env={"GPUFERRY_SERVER": address}).stderr
    assert time.monotonic() - started < 10
    assert f"cannot connect to {address}" in error
    assert f"gpuferryd --listen {address}" in error


def test_local_calls_bypass_a_proxy(daemon):
    with socket.socket() as dead_proxy:
        dead_proxy.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{dead_proxy.getsockname()[1]}"
        env = {"http_proxy": url, "grpc_proxy": url, "no_proxy": "", "no_grpc_proxy": ""}
        assert daemon.cli("fma", 1, 2, 3, env=env).stdout == "5\n"


def start_slow_upload(start, transport, **options):
    daemon = start("--pinned-pool", "64KiB")
    with open("big.bin", "wb") as file:
        file.truncate(2048 * MIB)
    command = [BIN / "gpuferry", "--server", daemon.address, "upload", "big.bin", "--dtype", "int8"]
    return daemon, subprocess.Popen([*command, "--transport", transport], **options)


@pytest.mark.parametrize("transport", ["direct", "grpc", "shared"])
def test_ctrl_c_under_the_progress_bar_leaves_nothing(start, transport):
    terminal, stderr = pty.openpty()
    daemon, upload = start_slow_upload(start, transport, stderr=stderr)
    os.close(stderr)
    assert b"% of 2 GiB" in os.read(terminal, 1000)
    upload.send_signal(signal.SIGINT)
    assert upload.wait(20) == 1
    os.close(terminal)
    daemon.assert_idle()


def test_a_killed_client_leaves_nothing(start):
    daemon, upload = start_slow_upload(start, "grpc")
    eventually(lambda: daemon.usage().pinned_slots > 0)
    upload.kill()
    upload.wait()
    daemon.assert_idle()


def test_dev_stdout_appends_to_a_redirected_file(daemon):
    Path("log").write_bytes(b"old")
    command = [
        BIN / "gpuferry",
        "--server",
        daemon.address,
        "fma",
        "1",
        "2",
        "3",
        "-o",
        "/dev/stdout",
    ]
    with open("log", "ab") as log:
        subprocess.run(command, stdout=log, check=True, timeout=60)
    assert Path("log").read_bytes() == b"old" + np.float64(5).tobytes()


def test_the_timeout_holds_against_a_frozen_daemon(start):
    daemon = start("--pinned-pool", "64KiB", listen="unix:d.sock")
    with open("big.bin", "wb") as file:
        file.truncate(2048 * MIB)
    command = ["--server", daemon.address, "--transport", "grpc", "--timeout", "1s"]
    command += ["upload", "big.bin", "--dtype", "int8"]
    with subprocess.Popen([BIN / "gpuferry", *command], stderr=subprocess.PIPE) as upload:
        eventually(lambda: daemon.usage().streams > 0)
        daemon.freeze()
        try:
            assert b"deadline" in upload.communicate(timeout=15)[1].lower()
        finally:
            daemon.process.send_signal(signal.SIGCONT)
