"""Metrics, logs, health probes and configuration through the environment."""

import json
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from harness import MIB, eventually, run
from messages import Code, OpenUpload, create, download, fails
from system import need_programs

METRICS = "--metrics-listen=127.0.0.1:0"
LINE = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z (DEBUG|INFO|WARNING|ERROR) [ -~]+"


@pytest.mark.parametrize("carrier", ["direct", "grpc"])
def test_metrics_follow_the_work(start, backend, carrier):
    daemon = start(METRICS, "--memory-limit=64MiB", backend=backend)
    np.save("x.npy", np.zeros(8 * MIB, np.uint8))
    buffer = daemon.cli("upload", "x.npy", f"--transport={carrier}").stdout.strip()
    daemon.cli("download", buffer, "-o", "y.npy", "--transport=shared")
    with fails(Code.NOT_FOUND, ""):
        download(daemon.stub, "nothing")
    seen = daemon.metrics()
    moved = {
        (path, way): seen[f'gpuferry_transfer_bytes_total{{path="{path}",direction="{way}"}}']
        for path in ["grpc", "shared"]
        for way in ["in", "out"]
    }
    assert [round(size / MIB) for size in moved.values()] == [8, 0, 0, 8]
    assert seen['gpuferry_calls_total{code="NOT_FOUND",method="Download"}'] == 1
    assert seen['gpuferry_calls_total{code="OK",method="GetBuffer"}'] == 1
    assert seen['gpuferry_call_duration_seconds_count{method="Upload"}'] >= 1
    assert seen['gpuferry_memory_bytes{kind="device"}'] == 8 * MIB
    assert seen['gpuferry_memory_limit_bytes{kind="device"}'] == 64 * MIB
    assert (seen["gpuferry_serving"], seen["gpuferry_pool_slots"]) == (1, 128)

    link = 'gpuferry_link_bytes_per_second{direction="to_device"}'
    assert link not in seen
    flags = ["--size=16MiB", "--memory=pinned", "--direction=to-device", "--iterations=3"]
    daemon.cli("bench", *flags, "--daemon-only")
    assert (daemon.metrics().get(link, 0) > 1e8) == (backend == "cuda")


def test_waits_for_the_pool_are_counted(start):
    daemon = start(METRICS, "--pinned-pool=64KiB")
    buffer = create(daemon.stub, 4 * MIB)
    assert daemon.metrics()["gpuferry_pool_waits_total"] == 0

    def crowd():
        with ThreadPoolExecutor(16) as pool:
            list(pool.map(lambda _: download(daemon.stub, buffer), range(16)))
        return daemon.metrics()["gpuferry_pool_waits_total"] > 0

    eventually(crowd)
    assert daemon.metrics()["gpuferry_pool_wait_seconds_total"] > 0


def test_promtool_accepts_the_metrics(start):
    need_programs("promtool")
    daemon = start(METRICS)
    daemon.cli("fma", 1, 2, 3)
    subprocess.run(
        ["promtool", "check", "metrics"], input=daemon.metrics_page(), text=True, check=True
    )


def test_a_clients_text_stays_out_of_labels_and_on_one_line(start):
    daemon = start(METRICS, "--log-level=debug")
    with fails(Code.NOT_FOUND, ""):
        download(daemon.stub, "x\n2030-01-01T00:00:00.000Z ERROR forged")
    with pytest.raises(grpc.RpcError):
        daemon.channel.unary_unary('/a/forged"}')(b"")
    assert all(re.fullmatch(LINE, line) for line in daemon.log().splitlines())
    assert re.search('DEBUG call method="Download" .* code=NOT_FOUND .*forged', daemon.log())
    assert "forged" not in daemon.metrics_page()
    assert daemon.metrics()['gpuferry_calls_total{code="UNIMPLEMENTED",method="other"}'] == 1


def test_the_log_level_hides_what_is_below_it(start):
    daemon = start()
    daemon.cli("fma", 1, 2, 3)
    assert "DEBUG" not in daemon.log()
    flags = ["--pinned-pool=64KiB", "--listen", daemon.address]
    for level, shown in [("warning", ["WARNING", "ERROR"]), ("error", ["ERROR"])]:
        env = {"CUDA_VISIBLE_DEVICES": "", "GPUFERRY_LOG_LEVEL": level}
        assert re.findall(LINE, run("gpuferryd", *flags, env=env, status=1).stderr) == shown


def test_the_health_port_serves_only_health_and_follows_a_drain(start):
    daemon = start(METRICS, "--health-listen=127.0.0.1:0")
    probe = ["--server", daemon.health_address()]
    assert json.loads(run("gpuferry", *probe, "health", "--json").stdout) == {"serving": True}
    assert "not gpuferry" in run("gpuferry", *probe, "list", status=1).stderr
    call = OpenUpload(daemon.stub)
    eventually(lambda: daemon.metrics()["gpuferry_open_streams"] == 1)
    daemon.process.terminate()
    eventually(lambda: "draining" in daemon.log())
    assert "not serving" in run("gpuferry", *probe, "health", status=1).stderr
    assert daemon.metrics()["gpuferry_serving"] == 0
    call.finish()
    assert daemon.process.wait(20) == 0
    assert "cannot connect" in run("gpuferry", *probe, "health", status=1).stderr


@pytest.mark.parametrize("flag", ["--metrics-listen", "--health-listen"])
def test_a_side_port_that_is_taken_stops_the_start(start, flag):
    flags = ["--backend=cpu", "--listen=127.0.0.1:0", flag, start().address]
    assert re.search(f"{flag}.* in use", run("gpuferryd", *flags, status=1).stderr)


def test_variables_stand_in_for_flags(start):
    env = {"GPUFERRY_MEMORY_LIMIT": "3MiB", "GPUFERRY_MAX_STREAMS": "7", "GPUFERRY_BUFFER_TTL": ""}
    daemon = start("--max-streams=9", env=env | {"GPUFERRY_SHARED_SOCKET": "one,two"})
    limits = json.loads(daemon.cli("info", "--json").stdout)["limits"]
    assert (int(limits["memory_bytes"]), limits["streams"]) == (3 * MIB, 9)
    env = {"GPUFERRY_LISTEN": "127.0.0.1:0,0.0.0.0:0", "GPUFERRY_INSECURE": "false"}
    assert "0.0.0.0:0 can be reached" in run("gpuferryd", env=env, status=1).stderr
    assert "in use" in run("gpuferryd", "--listen=unix:two", status=1).stderr
    assert "it is empty" in run("gpuferryd", env={"GPUFERRY_TOKEN_FILE": ""}, status=2).stderr
    env = {"GPUFERRY_CLIENT_TIMEOUT": "soon"}
    assert "GPUFERRY_CLIENT_TIMEOUT" in daemon.cli("info", env=env, status=2).stderr


def test_no_flag_ignores_a_bad_variable():
    flags = set(re.findall(r"^ +--([a-z-]+)", run("gpuferryd", "--help").stdout, re.M))
    assert len(flags) > 20
    for flag in flags - {"version"}:
        name = "GPUFERRY_" + flag.upper().replace("-", "_")
        env = {"GPUFERRY_LISTEN": "127.0.0.1:0", "GPUFERRY_PINNED_POOL": "64KiB", name: "no/such"}
        status = 1 if flag in ["token-file", "shared-socket"] else 2
        error = run("gpuferryd", env=env, status=status).stderr
        assert name in error or "no/such" in error or flag in error
