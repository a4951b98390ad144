"""bench, overlap and check. These test what is reported, never how fast it is."""

import csv
import json
import re
import socket
from pathlib import Path

import pytest
from harness import MIB, eventually, run
from messages import Code, OpenUpload, fails

from gpuferry.v1 import gpuferry_pb2 as pb

QUICK = ["--sweep", "4KiB..1MiB", "--iterations", 3]


def test_one_size_has_every_series_with_100_samples(daemon, backend):
    report = json.loads(daemon.cli("bench", "--size", 5000, "--json").stdout)
    assert report["backend"] == backend
    results = {(result["direction"], result["path"]): result for result in report["results"]}
    for direction in ["to-device", "from-device", "round-trip", "both-ways"]:
        assert results[direction, "pinned"]["verified"]
        assert results[direction, "pageable"]["verified"]
    assert {
        ("device-to-device", "device"),
        ("upload", "grpc-staging"),
        ("download", "grpc-network"),
        ("upload", "shared"),
    } <= set(results)
    for (direction, _), result in results.items():
        assert (result["count"], result["disturbed"]) == (100, False)
        assert 0 < result["min_ms"] <= result["median_ms"] <= result["p99_ms"] <= result["max_ms"]
        moved = 10_000 if direction in ("round-trip", "both-ways") else 5000
        assert result["gbps"] == pytest.approx(moved / result["median_ms"] / 1e6)


def test_the_table_csv_and_page(daemon, backend):
    table = daemon.cli("bench", *QUICK, "--html", "page.html").stdout
    assert re.search(r"1 MiB +to-device +pinned +3 .* #", table)
    assert re.search(
        r"END TO END +NETWORK +STAGING +" + ("PCIe" if backend == "cuda" else "CPU copy"), table
    )
    assert "the bottleneck is the" in table
    assert re.search(r"1 MiB +download +ring", table)
    page = Path("page.html").read_text()
    assert page.count('role="img"') == 4
    assert not re.search(r"<script|<link|src=|href=|\bnan\b|\binf\b", page)
    assert ("no figure describes a GPU" in page) == (backend == "cpu")
    flags = ["--csv", "--daemon-only", "--memory", "pinned", "--direction", "from-device"]
    rows = list(csv.DictReader(daemon.cli("bench", *QUICK, *flags).stdout.splitlines()))
    assert [int(row["size_bytes"]) for row in rows] == [4096 * 4**i for i in range(5)]
    assert {row["backend"] for row in rows} == {backend}


def test_the_page_keeps_text_as_text(start):
    start(listen="unix:<b>.sock").cli(
        "bench", "--size", 1, "--iterations", 1, "--html", "page.html"
    )
    page = Path("page.html").read_text()
    assert ("<b>" in page, "&lt;b&gt;" in page) == (False, True)


def test_other_traffic_is_reported(daemon):
    other = OpenUpload(daemon.stub)
    eventually(lambda: daemon.usage().memory_bytes == 2)
    report = json.loads(daemon.cli("bench", "--size", 1, "--iterations", 1, "--json").stdout)
    other.finish()
    assert all(result["disturbed"] for result in report["results"])
    assert "disturbed" in report["conclusions"][-1]


@pytest.mark.parametrize(
    ("args", "text"),
    [
        ("bench --size 0", "size in bytes is 0"),
        ("bench --size 1TiB", "from 1 to 4294967296"),
        ("bench --iterations 0", "iterations is 0"),
        ("bench --iterations 1000000", "from 1 to 10000"),
        ("bench --size 4GiB --iterations 10000", "would copy"),
        ("bench --size 1GiB", "--memory-limit"),
        ("bench --html no/folder.html", "cannot create"),
        ("overlap --arrays 0", "arrays is 0"),
        ("overlap --depth 17", "depth is 17"),
        ("overlap --kernel 2s", "at most 1s"),
        ("overlap --kernel 1s --arrays 1000", "kernels alone"),
        ("overlap --kernel 1s --arrays 16 --depth 16", "kernels in flight"),
    ],
)
def test_absurd_requests_are_refused(daemon, args, text):
    assert text in daemon.cli(*args.split(), status=1).stderr


def test_absurd_messages_are_refused(start):
    stub = start("--host-memory-limit", "1MiB").stub
    with fails(Code.INVALID_ARGUMENT, "unknown direction 9"):
        list(stub.MeasureTransfers(pb.MeasureTransfersRequest(directions=[9])))
    with fails(Code.RESOURCE_EXHAUSTED, "--host-memory-limit"):
        list(stub.MeasureTransfers(pb.MeasureTransfersRequest(sizes_bytes=[MIB])))
    with fails(Code.INVALID_ARGUMENT, "kernel time"):
        stub.MeasureOverlap(pb.MeasureOverlapRequest(kernel_ms=float("nan")))
    with fails(Code.INVALID_ARGUMENT, "number of bytes"):
        list(stub.MeasureNetwork(iter([pb.MeasureNetworkRequest(reply_bytes=1 << 40)])))


def test_results_stream_and_cancelling_frees_the_turn(daemon):
    call = daemon.stub.MeasureTransfers(
        pb.MeasureTransfersRequest(sizes_bytes=[1] + [64 * MIB] * 9, iterations=300)
    )
    assert next(call).size_bytes == 1
    with fails(Code.DEADLINE_EXCEEDED, ""):
        daemon.stub.MeasureOverlap(pb.MeasureOverlapRequest(array_bytes=1), timeout=0.2)
    call.cancel()
    assert daemon.stub.MeasureOverlap(
        pb.MeasureOverlapRequest(array_bytes=1, arrays=1), timeout=15
    ).verified


def test_overlap_orders_the_stages_and_overlaps_the_arrays(daemon):
    flags = ["--arrays", 8, "--size", "1MiB", "--kernel", "30ms"]
    result = json.loads(daemon.cli("overlap", *flags, "--json", "--trace", "trace.json").stdout)
    assert result["verified"]
    assert result["kernel_ms"] >= 29.9
    serial, pipelined = result["serial"]["arrays"], result["pipelined"]["arrays"]
    rounding = 0.01
    for array in serial + pipelined:
        assert array["copy_in"]["end_ms"] <= array["kernel"]["start_ms"] + rounding
        assert array["kernel"]["end_ms"] <= array["copy_out"]["start_ms"] + rounding
    assert serial[0]["copy_out"]["end_ms"] <= serial[1]["copy_in"]["start_ms"] + rounding
    assert pipelined[0]["copy_out"]["end_ms"] < pipelined[-1]["kernel"]["start_ms"]
    assert pipelined[5]["copy_in"]["end_ms"] < pipelined[4]["kernel"]["end_ms"]
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    assert sum(event["ph"] == "X" for event in events) == 2 * 3 * 8
    assert re.search(
        r"pipelined\n.*\n +kernel +\.*0+\.*1+\.*2+\.*3", daemon.cli("overlap", *flags).stdout
    )


def test_check_goes_on_past_a_dead_server(daemon, backend):
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        servers = [f"127.0.0.1:{dead.getsockname()[1]}", daemon.address]
        done = run("gpuferry", "check", *servers, "--min-gbps", 1e6, "--json", status=1)
    first, second = json.loads(done.stdout)["servers"]
    assert "cannot connect" in first["findings"][0]["message"]
    verdicts = {finding["rule"]: finding["verdict"] for finding in second["findings"]}
    expected = {"data": "ok", "minimum": "fail"} if backend == "cuda" else {"backend": "fail"}
    assert expected.items() <= verdicts.items()
    assert "2 of 2 servers failed" in done.stderr


def test_check_gives_each_server_the_whole_timeout(start):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        servers = [f"127.0.0.1:{silent.getsockname()[1]}", start().address]
        done = run("gpuferry", "check", *servers, "--timeout", "1s", "--json", status=1)
    rules = [server["findings"][0]["rule"] for server in json.loads(done.stdout)["servers"]]
    assert rules == ["daemon", "backend"]


def test_check_refuses_an_empty_name(start):
    assert "it is empty" in start().cli("check", "", status=2).stderr


def test_bench_prints_what_it_measured_before_a_failure(start):
    daemon = start("--host-memory-limit", "1MiB")  # too little for the ring
    flags = ["--transport", "shared", "--size", 1, "--iterations", 1, "--json"]
    done = daemon.cli("bench", *flags, status=1)
    assert "--host-memory-limit" in done.stderr
    assert "pinned" in {result["path"] for result in json.loads(done.stdout)["results"]}


def test_of_several_daemons_the_one_measured_is_named(start):
    daemons = [start("--pinned-pool", "8MiB") for _ in range(2)]
    both = ["--server", ",".join(daemon.address for daemon in daemons)]
    bench = ["bench", "--size", 1, "--iterations", 1]
    overlap = ["overlap", "--arrays", 1, "--size", 1]
    commands = [bench, overlap, ["info"]]
    labels = {json.loads(run("gpuferry", *both, *c, "--json").stdout)["server"] for c in commands}
    request = pb.GetServerInfoRequest()
    idle, busy = sorted(daemons, key=lambda d: d.stub.GetServerInfo(request).jobs_started)
    assert labels == {busy.address}
    for command in (bench, overlap):
        text = run("gpuferry", *both, *command).stdout
        assert (busy.address in text, idle.address in text) == (True, False)
    checked = json.loads(run("gpuferry", *both, "check", "--json", status=1).stdout)["servers"]
    assert [one["server"] for one in checked] == [daemon.address for daemon in daemons]
