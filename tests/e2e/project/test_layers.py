"""The check that includes and imports point one way."""

import subprocess
import sys
from pathlib import Path

import pytest
from harness import ROOT

PACKAGE = "client/python/gpuferry/"


def complaints(files):
    for name, text in {PACKAGE + "__init__.py": "", **files}.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    command = [sys.executable, ROOT / "scripts/layers.py", "."]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == bool(done.stderr)
    return done.stderr


@pytest.mark.parametrize(
    ("user", "used"),
    [
        ("server/engine/a.cc", "server/rpc/call_info.h"),
        ("server/engine/a.cc", "gpuferry/v1/gpuferry.pb.h"),
        ("server/engine/a.cc", "server/device/cuda/context.h"),
        ("server/rpc/handlers/a.cc", "server/rpc/grpc/grpc_stream.h"),
        ("server/rpc/handlers/a.cc", "grpcpp/server_context.h"),
        ("server/device/cpu/a.cc", "cuda_runtime_api.h"),
        ("client/cpp/src/routing/a.cc", "client/cpp/src/ops/work.h"),
        ("client/cpp/src/ops/a.cc", "grpcpp/channel.h"),
        ("client/cli/a.cc", "server/flags.h"),
    ],
)
def test_a_wrong_include_is_named(user, used):
    found = complaints({user: f'#include "{used}"\n'})
    assert found.startswith(f"{user} must not use ")
    assert used in found


def test_a_right_include_passes():
    assert not complaints({"server/rpc/a.cc": '#include "server/engine/engine.h"\n'})


def test_an_import_counts_even_inside_a_function():
    files = {
        PACKAGE + "_ops/work.py": "",
        PACKAGE + "_routing/a.py": "def f():\n    from gpuferry._ops import work\n",
    }
    assert "_routing/a.py must not use" in complaints(files)


def test_a_cycle_within_a_layer_is_named():
    files = {PACKAGE + "a.py": "import gpuferry.b", PACKAGE + "b.py": "from gpuferry.a import x"}
    assert "a cycle" in complaints(files)
