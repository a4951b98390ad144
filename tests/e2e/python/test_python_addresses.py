"""The Python package reads addresses, proxies and cgroups as the C++ client does."""

import json
import os
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import ROOT

import gpuferry
from gpuferry._routing.router import _weight
from gpuferry._transport.address import Address
from gpuferry._transport.cpus import usable_cpus

CASES = json.loads((ROOT / "tests/addresses.json").read_text(encoding="utf-8"))


@pytest.fixture(autouse=True)
def _no_proxy_settings(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.mark.parametrize("case", CASES["good"] + CASES["need_tls"], ids=lambda case: case["text"])
def test_a_good_address(case):
    addresses = Address.parse_list(case["text"])
    assert ",".join(map(str, addresses)) == case["means"]
    assert addresses[0].needs_tls == (case in CASES["need_tls"])


@pytest.mark.parametrize("text", CASES["bad"])
def test_a_bad_address(text):
    with pytest.raises(ValueError, match="bad address"):
        Address.parse_list(text)


@pytest.mark.parametrize("text", CASES["local"] + CASES["not_local"])
def test_what_is_local(text):
    assert Address.parse(text).is_local == (text in CASES["local"])


@pytest.mark.parametrize("case", CASES["proxies"])
def test_the_proxy(case, monkeypatch):
    for name, value in case["env"].items():
        monkeypatch.setenv(name, value)
    assert Address.parse(case["address"]).proxy == case["proxy"]


@pytest.mark.parametrize("case", CASES["homes"])
def test_the_home(case):
    def weight(text):
        dialled, _, ip = text.partition(" at ")
        address = Address.parse(dialled)
        if ip:
            address = Address(ip, address.port, name=address.host)
        return _weight(case["affinity"], address)

    assert max(case["daemons"], key=weight) == case["home"]


def test_spellings_reach_the_daemon_but_https_is_never_plain(start):
    address = start().address
    for text in [f" {address}\n", f"dns:///{address}", f"grpc://{address}"]:
        with gpuferry.Client(text) as client:
            assert client.fused_multiply_add(1, 2, 3) == 5
    with pytest.raises(ValueError, match="TLS"):
        gpuferry.Client(f"https://{address}")


def test_a_proxy_is_bypassed_or_named(start, dns, monkeypatch):
    port, dns["gpu.test"] = start().address.rpartition(":")[2], ["127.0.0.1"]
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:
        proxy = f"127.0.0.1:{listener.getsockname()[1]}"
        monkeypatch.setenv("http_proxy", f"http://me:secret@{proxy}")
        listener.settimeout(20)

        def refuse():
            with listener.accept()[0] as peer:
                peer.recv(4096)
                peer.sendall(b"HTTP/1.1 403 Forbidden\r\n\r\n")

        pool.submit(refuse)
        with pytest.raises(gpuferry.UnavailableError, match=f"proxy {proxy} .*403.*no_proxy") as e:
            gpuferry.Client(f"gpu.test:{port}")
        assert "secret" not in str(e.value)
        gpuferry.Client(f"0.0.0.0:{port}").close()
        monkeypatch.setenv("NO_PROXY", "*")
        gpuferry.Client(f"gpu.test:{port}").close()


@pytest.mark.parametrize(
    ("line", "files"),
    [
        ("0::/a/b", {"a/b/cpu.max": "300 100"}),
        ("0::/a/b", {"a/b/cpu.max": "max 100", "a/cpu.max": "350 100", "cpu.max": "900 100"}),
        ("0::/not/mounted", {"cpu.max": "300 100"}),
        ("4:cpu,cpuacct:/a", {"cpu/a/cpu.cfs_quota_us": "300", "cpu/a/cpu.cfs_period_us": "100"}),
    ],
)
def test_the_quotas_of_its_own_cgroup_and_those_above_count(tmp_path, monkeypatch, line, files):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": line}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert usable_cpus(tmp_path) == 3


@pytest.mark.parametrize("host", ["0.0.0.0", "[::]"])
def test_a_token_does_not_go_to_the_unspecified_address_in_the_clear(start, host):
    port = start().address.rpartition(":")[2]
    with pytest.raises(ValueError, match="unencrypted"):
        gpuferry.Client(f"{host}:{port}", token="a1" * 16)
