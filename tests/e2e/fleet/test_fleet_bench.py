"""`bench` on several daemons, and against a baseline."""

import csv
import datetime
import json
import re
import socket
from pathlib import Path

import pytest
from harness import run

QUICK = ["--size", "100001", "--iterations", 3]
PROBES = [
    ("to-device", "kernel"),
    ("from-device", "kernel"),
    ("to-device", "duplex"),
    ("from-device", "duplex"),
    ("host-read", "kernel"),
]


def bench(servers, *flags, **options):
    return run("gpuferry", "bench", *(one.address for one in servers), *flags, **options)


def test_a_record_has_the_probes_and_says_when_and_where(daemon):
    record = json.loads(bench([daemon], *QUICK, "--daemon-only", "--json").stdout)
    assert [(one["direction"], one["path"]) for one in record["probes"]] == PROBES
    assert all(one["verified"] and one["median_ms"] > 0 for one in record["probes"])
    age = datetime.datetime.now(datetime.UTC) - datetime.datetime.fromisoformat(record["time"])
    assert 0 <= age.total_seconds() < 120
    assert record["version"] == run("gpuferry", "--version").stdout.strip()
    [row, *_] = csv.DictReader(
        bench([daemon], *QUICK, "--daemon-only", "--csv").stdout.splitlines()
    )
    assert (row["server"], row["device"]) == (daemon.address, record["device"])


def test_overlaps_ideal_allows_for_a_shared_link(daemon, backend):
    result = json.loads(
        daemon.cli("overlap", "--arrays=4", "--size=8MiB", "--kernel=1us", "--json").stdout
    )
    assert (result["both_ways_ms"] is None) == (backend == "cpu")
    paces = [result[f"{name}_ms"] or 0 for name in ["copy_in", "kernel", "copy_out", "both_ways"]]
    assert result["ideal_ms"] == pytest.approx(4 * max(paces))


def test_real_daemons_alone_and_together(start, backend):
    daemons = [start("--pinned-pool=64KiB", backend=backend) for _ in range(2)]
    servers = json.loads(bench([*daemons, daemons[0]], *QUICK, "--together", "--json").stdout)[
        "servers"
    ]
    assert [len(one["together"]) for one in servers] == [2, 2, 0]
    for one in servers:
        assert len(one["probes"]) == len(PROBES)
        assert all(
            result["verified"] for result in one["results"] + one["probes"] + one["together"]
        )
    assert ("no figure describes a GPU" in bench(daemons, *QUICK).stdout) == (backend == "cpu")
    for daemon in daemons:
        daemon.assert_idle()


def test_outliers_are_marked_among_their_own_model(replay):
    fleet = [replay(50), replay(44), replay(25), replay(51), replay(12, 'T4, "<b>"')]
    table = bench(fleet, "--html", "page.html").stdout
    assert re.findall(r"^(\S+) .*\d\*", table, re.M) == [fleet[2].address]
    assert f"{fleet[2].address} is an outlier: pinned to-device has 50%" in table
    page = Path("page.html").read_text()
    assert (page.count("<td class=outlier>"), "<b>" in page, "&lt;b&gt;" in page) == (
        2,
        False,
        True,
    )
    servers = json.loads(bench(fleet, "--json").stdout)["servers"]
    assert [len(one["outliers"]) for one in servers] == [0, 0, 2, 0, 0]
    rows = list(csv.DictReader(bench(fleet, "--csv").stdout.splitlines()))
    assert (len(rows), rows[-1]["device"]) == (10, fleet[-1].device)


def test_together_shows_who_shares_a_switch(replay):
    switch = set()
    fleet = [replay(switch=switch), replay(), replay(switch=switch)]
    slowed = re.findall(
        r"^(\S+) slows down .* to-device by 50%", bench(fleet, "--together").stdout, re.M
    )
    assert slowed == [fleet[0].address, fleet[2].address]
    assert bench(fleet, "--together", "--csv").stdout.count(",together,") == 6
    assert "no other daemon on its host" in bench(fleet[:1] * 2, "--together").stderr
    assert "needs several" in bench(fleet[:1], "--together", status=1).stderr


def test_a_dead_server_keeps_its_row(replay):
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{dead.getsockname()[1]}"
        done = bench([replay()], address, "--json", status=1)
    assert [bool(one["error"]) for one in json.loads(done.stdout)["servers"]] == [False, True]
    assert f"1 of 2 servers failed; {address}" in done.stderr


def test_a_baseline_shows_changes_and_can_fail_on_them(replay):
    fleet = [replay(50), replay(40)]
    Path("old.json").write_text(bench(fleet, "--json").stdout, "utf-8-sig", newline="\r\n")
    fleet[0].gbps, fleet[1].gbps = 44, 44
    table = bench(fleet[::-1], "--baseline", "old.json").stdout
    assert re.findall(r"to-device +pinned +(\S+) +44.0 +(\S+)", table) == [
        ("40.0", "+10.0%"),
        ("50.0", "-12.0%"),
    ]
    bench(fleet, "--baseline=old.json", "--max-regression=13%")
    done = bench(fleet, "--baseline=old.json", "--max-regression=10", "--json", status=1)
    assert f"a regression at {fleet[0].address}" in done.stderr
    assert json.loads(done.stdout)["servers"][0]["results"][0]["change_percent"] == pytest.approx(
        -12
    )
    for servers, *flags in [([*fleet, replay()],), (fleet, "--size=1")]:
        done = bench(servers, *flags, "--baseline=old.json", "--max-regression=99", status=1)
        assert "the baseline has nothing for" in done.stderr


def test_the_changes_name_a_path_as_the_other_tables_do(start):
    daemon = start("--pinned-pool=64KiB")
    Path("old.json").write_text(bench([daemon], *QUICK, "--json").stdout)
    printed = bench([daemon], *QUICK, "--baseline=old.json").stdout
    assert re.search(r"upload +direct .*%", printed)
    assert "grpc" not in printed


def test_a_latency_alone_is_no_comparison(start):
    daemon = start("--pinned-pool=64KiB")
    Path("old.json").write_text(bench([daemon], *QUICK, "--daemon-only", "--json").stdout)
    flags = ["--size=5", "--daemon-only", "--baseline=old.json", "--max-regression=99"]
    assert "with the same size" in bench([daemon], *flags, status=1).stderr


@pytest.mark.parametrize(
    "text",
    ["", "[]", "{}", '{"servers": [1]}', "[" * 200_000, "size,gbps"],
    ids=lambda text: text[:16],
)
def test_a_wrong_baseline_is_refused_before_any_work(replay, text):
    Path("old.json").write_text(text)
    done = bench([replay()], "--baseline=old.json", status=1)
    assert ("is not the output of" in done.stderr, done.stdout) == (True, "")


def test_the_releases_output_is_a_baseline(start):
    released = Path(__file__).with_name("released_bench.json")
    flags = ["--daemon-only", "--baseline", released, "--json"]
    results = json.loads(bench([start()], *QUICK, *flags).stdout)["results"]
    [compared] = [one for one in results if one["change_percent"] is not None]
    before = json.loads(released.read_text())["results"][0]["gbps"]
    assert compared["change_percent"] == pytest.approx(100 * (compared["gbps"] / before - 1))
