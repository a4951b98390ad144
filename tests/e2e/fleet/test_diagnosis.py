"""The GPU's readings in `info` and the metrics, and what `check` concludes from them."""

import json
import re

import pytest
from harness import run
from system import need_programs, output_of

from gpuferry.v1 import gpuferry_pb2 as pb

FAR = {"gpu_numa_node": 1, "pool_numa_node": 0}


def check(server, status):
    [checked] = json.loads(
        run("gpuferry", "check", server.address, "--json", status=status).stdout
    )["servers"]
    return {finding["rule"]: finding for finding in checked["findings"]}


def test_a_daemon_reads_its_gpu_and_claims_nothing_without_one(start, backend):
    daemon = start("--metrics-listen=127.0.0.1:0", "--pinned-pool=1MiB", backend=backend)
    assert not daemon.stub.GetServerInfo(pb.GetServerInfoRequest()).HasField("readings")
    info, metrics = json.loads(daemon.cli("info", "--json").stdout), daemon.metrics()
    readings = info["readings"]
    if backend == "cpu":
        assert readings is None
        assert not [name for name in metrics if re.match("gpuferry_(gpu|nvml|link)", name)]
        return
    need_programs("nvidia-smi")
    query = "--query-gpu=uuid,temperature.gpu,enforced.power.limit"
    flags = ["--format=csv,noheader,nounits", "--id", info["device"]["pci_address"]]
    uuid, celsius, watts = output_of("nvidia-smi", query, *flags).split(", ")
    assert (readings["uuid"], readings["power_limit_watts"]) == (uuid, float(watts))
    assert readings["temperature_celsius"] == pytest.approx(int(celsius), abs=15)
    assert metrics[f'gpuferry_gpu_info{{uuid="{uuid}"}}'] == metrics["gpuferry_nvml_up"] == 1
    assert metrics["gpuferry_gpu_power_limit_watts"] == float(watts)
    assert ("gpuferry_gpu_numa_node" in metrics) == (readings["gpu_numa_node"] is not None)


def test_info_shows_only_what_is_known(replay):
    def info(**changes):
        return run("gpuferry", "--server", replay(**changes).address, "info").stdout

    whole = info(temperature_celsius=40, other_processes=2, other_memory_bytes=1 << 30, **FAR)
    assert re.search(r"state +40 C, \d+ W of 700 W, \d+% busy, not throttled", whole)
    assert "2 other processes on this GPU, with 1 GiB" in whole
    assert "on node 1 and the pinned pool on node 0" in whole
    blind = info(absent=pb.GpuReadings.DESCRIPTOR.fields_by_name)
    assert not re.search(r"^(uuid|state|ecc|replays|neighbours|numa) ", blind, re.M)
    assert "unknown, because NVML is away" in info(nvml_error="NVML is away")


@pytest.mark.parametrize(
    "state",
    [
        {},
        {"throttling": {"power_cap": True}},
        {"pcie_replays": 100_000, "replays": 8},
        {"corrected_ecc_errors": 9, "remapped_rows": {"corrected": 1}},
        {"other_processes": 3},
        FAR,
        {"absent": pb.GpuReadings.DESCRIPTOR.fields_by_name},
    ],
)
def test_a_fast_link_passes_despite(replay, state):
    assert {finding["verdict"] for finding in check(replay(**state), 0).values()} == {"ok"}


@pytest.mark.parametrize(
    ("state", "rule", "remedy"),
    [
        ({"replays": 9}, "replays", "reseat"),
        ({"throttling": {"thermal": True}}, "throttle", "fans"),
        ({"throttling": {"power_brake": True}}, "throttle", "power supply"),
        ({"uncorrected_ecc_errors": 1}, "memory", "reset"),
        ({"remapped_rows": {"pending": True}}, "memory", "reset"),
        ({"remapped_rows": {"failed": True}}, "memory", "failed; replace"),
    ],
)
def test_a_fault_fails_even_a_fast_link(replay, state, rule, remedy):
    findings = check(replay(**state), 1)
    assert [name for name, finding in findings.items() if finding["verdict"] != "ok"] == [rule]
    assert remedy in findings[rule]["message"]


@pytest.mark.parametrize(
    ("state", "cause"),
    [
        (FAR, "pool on node 0; let the daemon use the cores and memory of node 1"),
        ({"replays": 5000, **FAR}, "5000 PCIe packets resent during the test"),
        ({"throttling": {"thermal": True}, "other_processes": 1}, "throttled by heat"),
        ({"other_processes": 1}, "1 other process on this GPU"),
        ({"absent": ["other_processes"], "other_memory_bytes": 1 << 30}, "cannot see hold 1 GiB"),
        ({"link": {"width": 8}, "gbps": 12, "other_processes": 1}, "check the slot"),
        ({"gpu_numa_node": 1, "pool_numa_node": 1}, "no reading explains it"),
    ],
)
def test_a_slow_link_gets_its_likeliest_cause(replay, state, cause):
    assert cause in check(replay(**{"gbps": 20, **state}), 1)["cause"]["message"]
