"""Today's clients against the released daemon. scripts/check-old-daemon runs this."""

import json
import os
import subprocess
from pathlib import Path

import harness
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from relay import Relay
from release import source_tree
from released_tests import BIN, RELEASED_DAEMON
from system import output_of

import gpuferry
import gpuferry.numpy as xp

PROGRAM = Path(os.environ["GPUFERRY_OLD_DAEMON"]).resolve()


def start_old(folder, **options):
    (folder / "gpuferryd").symlink_to(PROGRAM)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(harness, "BIN", folder)
        return harness.Daemon("--pinned-pool", "32MiB", **options)


@pytest.fixture(scope="module")
def daemons(tmp_path_factory):
    """Today's, and the released one."""
    today = harness.Daemon("--pinned-pool", "32MiB")
    try:
        old = start_old(tmp_path_factory.mktemp("bin"))
        yield today, old
        old.stop()
    finally:
        today.stop()


@pytest.fixture
def old(daemons):
    yield daemons[1]
    daemons[1].assert_idle()


@pytest.mark.parametrize("file", RELEASED_DAEMON.files)
def test_the_released_tests_pass(tmp_path, file):
    RELEASED_DAEMON.run(file, source_tree(), tmp_path, daemon=PROGRAM)


def test_the_cpp_program_runs(old):
    output_of(BIN / "released_api", old.address)


def test_dropped_arrays_are_freed(old):
    with gpuferry.Client(old.address) as client:
        arrays = [client.zeros(4) for _ in range(100)]
        assert old.usage().buffers == len(arrays)
        del arrays
        old.assert_idle()


def test_numpy_scalars_that_worked_still_do(old):
    x, out = np.float32([1, 2]), np.zeros(2, np.float32)
    with gpuferry.Client(old.address) as client:
        assert_array_equal(client.evaluate("x * k", x=x, k=np.float32(2)), x * 2, strict=True)
        assert_array_equal(client.evaluate("x / k", x=x, k=client.evaluate("max(x)", x=x)), x / 2)
        client.evaluate("x * k", x=x, k=np.float64(3), out=out)
    assert_array_equal(out, x * 3)


def test_a_large_result_can_be_kept(old, tmp_path):
    x, path = np.arange(3_000_000.0), tmp_path / "x.npy"
    for transport in ["--transport=grpc", "--transport=shared"]:
        np.save(path, x)
        kept = old.cli(transport, "fma", path, path, path, "--keep").stdout.strip()
        old.cli("download", kept, "-o", path)
        old.cli("free", kept)
        assert_array_equal(np.load(path), x * x + x)


# An expression, the dtype of x, and other operands. A client may find a way to do one of these on
# the old daemon, but it must never give another value than today's daemon does.
NEWER = [
    *(("x + x", dtype, {}) for dtype in ["int8", "int16", "uint16", "uint32", "uint64"]),
    ("max(x)", "uint64", {}),
    ("int8(x)", "int32", {}),
    ("x + k", "uint8", {"k": np.int64(250)}),
    ("x * k", "float32", {"k": np.float64(0.1)}),
    ("sum(x * k)", "float32", {"k": np.float64(0.1)}),
    ("x - k", "float64", {"k": np.array(2.5)}),
    ("x * k", "float64", {"k": 2**63}),
    ("x * λ", "float64", {"λ": 2}),
    ("x * 10**-5", "float64", {}),
    ("x - mean(x)", "float64", {}),
    ("sort(x)[::-1]", "int32", {}),
    ("x * k", "float64", {"k": np.array([2.0])}),
    *((text, "int32", {}) for text in ["x & 0xFF", "x + 1_000", "x << 2", "round(x)", "pow(x, 2)"]),
]
each_newer_case = pytest.mark.parametrize(("text", "dtype", "others"), NEWER, ids=repr)
each_size = pytest.mark.parametrize("size", [3, 1_000_000])
each_transport = pytest.mark.parametrize("transport", ["grpc", "auto"])


def assert_same_or_too_old(daemons, transport, call):
    today, old = daemons
    with gpuferry.Client(today.address, transport) as client:
        expected = np.asarray(call(client))
    with gpuferry.Client(old.address, transport) as client:
        try:
            assert_array_equal(np.asarray(call(client)), expected, strict=True)
        except gpuferry.Error as error:
            if "too old" not in str(error):
                raise
    old.assert_idle()


@each_newer_case
@each_size
@each_transport
def test_newer_expressions_in_python(daemons, transport, size, text, dtype, others):
    x = (np.arange(size) % 100 + 7).astype(dtype)
    for call in [
        lambda client: client.evaluate(text, x=x, **others),
        lambda client: client.evaluate(text, x=client.transfer_to_device(x), **others),
        lambda client: list(client.map_arrays(text, [{"x": x}], **others)),
    ]:
        assert_same_or_too_old(daemons, transport, call)


@each_size
@each_transport
def test_broadcasts_in_python(daemons, transport, size):
    x, k = np.arange(size, dtype=np.float64), np.array(2.0)
    for call in [
        lambda client: client.fused_multiply_add(x, 2, 1),
        lambda client: client.fused_multiply_add(x, client.transfer_to_device(k), x),
        lambda client: client.evaluate("x - k", x=x, k=client.transfer_to_device(k)),
    ]:
        assert_same_or_too_old(daemons, transport, call)


@each_newer_case
@each_size
def test_newer_expressions_in_the_cli(daemons, tmp_path, size, text, dtype, others):
    operands = []
    for name, value in {"x": (np.arange(size) % 100 + 7).astype(dtype), **others}.items():
        if isinstance(value, int):
            operands.append(f"{name}={value}")
        else:
            np.save(tmp_path / f"{name}.npy", value)
            operands.append(f"{name}={tmp_path / name}.npy")
    today, old = daemons
    today.cli("eval", text, *operands, "-o", tmp_path / "today.npy")
    try:
        old.cli("eval", text, *operands, "-o", tmp_path / "old.npy")
    except AssertionError as failure:
        if "too old" not in str(failure):
            raise
    else:
        assert (tmp_path / "old.npy").read_bytes() == (tmp_path / "today.npy").read_bytes()


@pytest.mark.parametrize(
    "command",
    [
        "fma 1,2 2 1",
        "eval x*k x=1,2 k=2**63",
        "eval x+x x=1,2 --dtype int16",
        "eval x*λ x=1,2 λ=3",
    ],
)
def test_newer_command_lines(daemons, command):
    today, old = daemons
    expected = today.cli(*command.split()).stdout
    try:
        got = old.cli(*command.split()).stdout
    except AssertionError as failure:
        if "too old" not in str(failure):
            raise
    else:
        assert got == expected


@pytest.mark.parametrize(
    "args",
    [
        "x*w w=1,2",
        "x*1j",
        "x[::2]",
        "x@x",
        "x.T",
        "x,x",
        "x-mean(x)",
        "sort(x)",
        "sum(x,axis=0)",
        "linalg.norm(x)",
        "x --dtype complex64",
        "x --explain",
    ],
)
def test_programs_in_the_cli_say_too_old(old, args):
    assert "too old" in old.cli("eval", *args.split(), "x=1,2,3", status=1).stderr


def test_the_numpy_namespace_says_too_old(old):
    with gpuferry.Client(old.address) as client, pytest.raises(gpuferry.Error, match="too old"):
        float(xp.ones(3, device=client).sum())


def test_a_reduction_can_be_kept(old):
    kept = old.cli("eval", "sum(x)", "x=1,2", "--keep").stdout.strip()
    assert old.cli("eval", "x", f"x=@{kept}").stdout == "3\n"
    old.cli("free", kept)


def test_the_daemon_really_is_old(old):
    error = old.cli("eval", "x << 2", "x=1,2", "--dtype", "int32", status=1).stderr
    assert "too old" in error


def test_both_clients_take_grpc_and_say_why(old):
    with gpuferry.Client(old.address) as client:
        assert client.fused_multiply_add(2, 3, 1) == 7
        report = client.last_report
    assert (report.carrier, "too old" in report.carrier_reason) == ("grpc", True)
    assert "too old" in old.cli("fma", 2, 3, 1, "--json").stdout
    assert "too old" in old.cli("--transport=direct", "fma", 2, 3, 1, status=1).stderr


def test_identities_and_a_longer_ttl_say_too_old(old):
    for command in ["usage"], ["evict", "alice"], ["list", "--buffer-ttl=1h"]:
        assert "too old" in old.cli(*command, status=1).stderr
    with pytest.raises(gpuferry.Error, match="too old"):
        gpuferry.Client(old.address, buffer_ttl="1h")


def test_a_fleet_may_have_old_daemons(daemons):
    servers = [daemon.address for daemon in daemons]
    done = harness.run("gpuferry", "bench", *servers, "--size=1MiB", "--together", "--json")
    records = json.loads(done.stdout)["servers"]
    assert [(len(one["probes"]), len(one["together"])) for one in records] == [(5, 2), (0, 2)]


@pytest.fixture
def rollback(tmp_path):
    """The address of today's daemon, and a function that puts the released one in its place."""
    daemons = [harness.Daemon("--pinned-pool", "32MiB")]

    def roll_back():
        daemons[0].process.kill()
        daemons[0].process.wait()
        daemons.append(start_old(tmp_path, listen=daemons[0].address))

    yield daemons[0].address, roll_back
    for daemon in daemons:
        daemon.stop()


@pytest.mark.parametrize("transport", ["auto", "grpc"])
def test_a_rollback_between_calls_does_not_drop_the_ttl_in_silence(rollback, transport):
    address, roll_back = rollback
    with gpuferry.Client(address, transport, buffer_ttl="1h") as client:
        client.zeros(4).free()
        roll_back()
        for _ in range(2):
            with pytest.raises(gpuferry.Error, match="too old to be asked for a TTL"):
                client.zeros(4)


def test_a_rollback_during_a_call_does_not_drop_the_ttl_in_silence(rollback, tmp_path):
    address, roll_back = rollback
    np.save(file := tmp_path / "x.npy", np.zeros(4 * harness.MIB))
    with Relay(address, lambda passed, _: passed > harness.MIB) as link:
        flags = ["--server", link.address, "--transport=grpc", "--buffer-ttl=1h", "--retry-time=1m"]
        command = [harness.BIN / "gpuferry", *flags, "eval", "x + 1", f"x={file}", "--keep"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as cli:
            assert link.stopped.wait(20)
            roll_back()
            link.drop()
            assert "too old to be asked for a TTL" in cli.communicate(timeout=60)[1]
