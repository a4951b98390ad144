"""The CLI with a list of daemons, or a name for several. tests/client/routing/ has more."""

import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from harness import BIN, eventually, run
from pki import Authority
from system import output_of

from gpuferry.v1 import gpuferry_pb2 as pb


def jobs(daemon):
    return daemon.stub.GetServerInfo(pb.GetServerInfoRequest()).jobs_started


def test_commands_find_their_buffers(start):
    daemons = [start("--pinned-pool=8MiB") for _ in range(3)]
    everyone = {"GPUFERRY_SERVER": ",".join(daemon.address for daemon in daemons)}

    def cli(*args, **options):
        return run("gpuferry", *args, env=everyone, **options)

    np.save("x.npy", np.arange(3.0))
    together = ["@" + cli("upload", "x.npy").stdout.strip() for _ in range(3)]
    assert cli("fma", *together).stdout == "0, 2, 6\n"
    apart = ["@" + daemon.cli("upload", "x.npy").stdout.strip() for daemon in daemons]
    assert len(json.loads(cli("list", "--json").stdout)["buffers"]) == 6
    assert "must be on one daemon" in cli("fma", *apart, status=1).stderr
    assert len(json.loads(cli("check", "--json", status=1).stdout)["servers"]) == 3

    daemons[0].stop()
    assert "may have been lost" in cli("free", apart[0], status=1).stderr
    assert cli("fma", apart[2], "x.npy", "x.npy").stdout == "0, 2, 6\n"
    states = json.loads(cli("info", "--json").stdout)["daemons"]
    assert not states[0]["up"]
    start(listen=daemons[0].address)
    assert "restarted" in cli("free", apart[0], status=1).stderr


@pytest.mark.parametrize("transport", ["direct", "grpc", "shared"])
def test_a_map_outlives_the_daemon_that_it_started_on(start, transport):
    daemons = [start("--pinned-pool=64KiB") for _ in range(3)]
    Path("in").mkdir()
    x = np.arange(20_000.0)
    for i in range(300):
        np.save(f"in/{i}.npy", x + i)
    slow = " + ".join(["0 * sin(x)"] * 8)
    servers = ",".join(daemon.address for daemon in daemons)
    command = [BIN / "gpuferry", "--server", servers, "--transport", transport, "eval"]
    with subprocess.Popen([*command, f"2 * x + {slow}", "--each", "x", "in", "-o", "out"]) as cli:
        (busy,) = eventually(lambda: [daemon for daemon in daemons if jobs(daemon) > 0])
        busy.process.kill()
        busy.process.wait()
    assert cli.returncode == 0
    assert sum(jobs(daemon) for daemon in daemons if daemon is not busy) > 0
    assert all(np.array_equal(np.load(f"out/{i}.npy"), 2 * (x + i)) for i in range(300))


def test_each_address_of_a_name_is_a_daemon(start):
    Path("hosts").write_text("".join(f"127.0.0.{i} gpus.test\n" for i in [2, 3, 4]))
    in_namespace = ["unshare", "-rm", "sh", "-ec", 'mount --bind hosts /etc/hosts; exec "$@"', "-"]
    if subprocess.run([*in_namespace, "true"], capture_output=True).returncode != 0:
        pytest.skip("needs user namespaces")
    ca = Authority(".", "ca")
    cert, key = ca.issue("daemon", "DNS:gpus.test")
    first = start("--tls-cert", cert, "--tls-key", key, listen="127.0.0.2:0")
    port = first.address.split(":")[1]
    start("--tls-cert", cert, "--tls-key", key, listen=f"127.0.0.3:{port}")

    def cli(*args):
        flags = ["--server", f"gpus.test:{port}", "--tls-ca", ca.cert, "--transport=direct"]
        return output_of(*in_namespace, BIN / "gpuferry", *flags, *args)

    def states():
        daemons = json.loads(cli("info", "--json"))["daemons"]
        return {daemon["address"].split()[-1]: daemon["up"] for daemon in daemons}

    eventually(lambda: states() == {"127.0.0.2": True, "127.0.0.3": True, "127.0.0.4": False})
    x = np.arange(3e6)
    np.save("x.npy", x)
    cli("download", cli("upload", "x.npy").strip(), "-o", "y.npy")  # in stripes
    assert np.array_equal(np.load("y.npy"), x)


@pytest.mark.parametrize("command", ["list", "info"])
def test_a_daemon_that_is_left_out_is_named_with_the_reason(start, command):
    willing, strict = start(), start("--max-buffer-ttl=2h")
    servers = f"--server={willing.address},{strict.address}"
    done = run("gpuferry", servers, "--buffer-ttl=8h", command)
    assert re.search(f"{strict.address}.*over the limit of 2h", done.stdout + done.stderr)
