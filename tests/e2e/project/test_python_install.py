"""Installs the Python package into clean environments, with pip's own build isolation."""

import os
import re
import shutil
import sys
import zipfile
from pathlib import Path

import harness
import pytest
from harness import ROOT, run
from system import output_of

pytestmark = pytest.mark.packaging

SCRIPT = """
import importlib.resources, sys
import numpy as np
import gpuferry
import gpuferry.v1.gpuferry_pb2_grpc
from gpuferry.transfer_optimizer import *

assert gpuferry.__file__.startswith(sys.prefix)
assert (importlib.resources.files(gpuferry) / "py.typed").is_file()
for layer in "_ops", "_routing", "_transport", "_memory":
    assert sys.modules[f"gpuferry.{layer}"].__file__.startswith(sys.prefix)
fma = gpuferry.fused_multiply_add
assert fma([1, 2, 3], [4, 5, 6], [7, 8, 9]).tolist() == [11, 18, 27]
assert fma(2.5, 4, 1) == 11
assert fma([1] * 1000, [2] * 1000, [3] * 1000).tolist() == [5] * 1000

host, back = (create_optimized_buffer((1000, 1000), np.float32) for _ in range(2))
host[:] = 7
transfer_from_device(transfer_to_device(host), back)
assert (back == 7).all() and measure_transfer_time(host, 2) > 0
for kind in "device", "host", "shared":
    device = gpuferry.as_device_array(np.zeros_like(host), kind=kind, copy=False)
    assert gpuferry.has_device_memory(device).kind == kind
    host += 1
    gpuferry.copy_from_numpy(device, host)
    gpuferry.copy_to_numpy(device, back)
    assert (back == host).all()
print("done")
"""


def built(target):
    folder = Path("dist").resolve()
    command = [sys.executable, "-m", "hatchling", "build", "-t", target, "-d", folder]
    output_of(*command, cwd=ROOT / "client/python")
    return next(folder.iterdir())


def git_url():
    for name in ["client/python", "proto"]:
        shutil.copytree(ROOT / name, f"clone/{name}")
    shutil.copy(ROOT / "LICENSE", "clone")
    for step in ["init", "add .", "commit -m test"]:
        output_of("git", "-c", "user.name=test", "-c", "user.email=", *step.split(), cwd="clone")
    return f"git+{Path('clone').resolve().as_uri()}#subdirectory=client/python"


def install(*packages):
    output_of(sys.executable, "-m", "venv", "--without-pip", "venv")
    pip = [sys.executable, "-m", "pip", "--python", "venv/bin/python"]
    output_of(*pip, "install", "--no-compile", *packages)


@pytest.mark.parametrize("source", ["wheel", "sdist", "git"])
def test_install(start, source):
    package = git_url() if source == "git" else built(source)
    install(package)
    daemon = start()
    env = {"GPUFERRY_SERVER": daemon.address}
    assert output_of("venv/bin/python", "-Ic", SCRIPT, env=env) == "done\n"
    daemon.assert_idle()


JOB = """
import gpuferry.numpy as np
x = np.arange(40_000.0).reshape(200, 200)
print(float((x @ np.eye(200)).sum()))
"""


def test_the_platform_wheel_needs_no_toolchain(start, monkeypatch):
    wheel = output_of(ROOT / "scripts/package", "--wheel").strip()
    with zipfile.ZipFile(wheel) as archive:
        assert not [name for name in archive.namelist() if re.search("/lib(nv|cu[bfs])", name)]
        [metadata] = [name for name in archive.namelist() if name.endswith("/METADATA")]
        extra = re.findall(
            r"Requires-Dist: (\S+); extra == 'cuda'", archive.read(metadata).decode()
        )
    # The others of the extra are a gigabyte, and go to the same folder.
    [nvrtc] = [requirement for requirement in extra if "nvrtc" in requirement]
    install(wheel, nvrtc)
    [program] = Path("venv").resolve().glob("lib/*/site-packages/gpuferry_programs/bin/gpuferryd")
    rpath = output_of("patchelf", "--print-rpath", program).strip()
    folders = [Path(entry.replace("$ORIGIN", str(program.parent))) for entry in rpath.split(":")]
    assert any((folder / "libnvrtc.so.13").exists() for folder in folders)

    monkeypatch.setattr(harness, "BIN", Path("venv/bin").resolve())
    for name in list(os.environ):
        monkeypatch.delenv(name)
    daemon = start()
    monkeypatch.setenv("GPUFERRY_SERVER", daemon.address)
    assert run("gpuferry", "fma", "1,2,3", "4,5,6", "7,8,9").stdout == "11, 18, 27\n"
    assert float(run("python", "-Ic", JOB).stdout) == sum(range(40_000))
    mapped = re.findall(r" (/\S+\.so\S*)", Path(f"/proc/{daemon.process.pid}/maps").read_text())
    assert any("openblas" in path for path in mapped)
    assert not [path for path in mapped if path.startswith(sys.prefix)]
