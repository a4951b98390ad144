"""Adds a packaged tree to the Python package's wheel, for scripts/package.

Usage: platform_wheel.py TREE TOOLCHAIN OUTPUT_FOLDER
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TAG = "py3-none-manylinux_2_28_x86_64"
# NVIDIA's wheels, by the toolchain's package whose version each must have.
NVIDIA = {
    "cuda-nvrtc": "nvidia-cuda-nvrtc",
    "libcublas": "nvidia-cublas",
    "libcufft": "nvidia-cufft",
    "libcusolver": "nvidia-cusolver",
    "libcusparse": "nvidia-cusparse",
    "libnvjitlink": "nvidia-nvjitlink",
}
PROGRAMS = "gpuferry_programs"
# A package of its own, since importing gpuferry would slow each command down.
LAUNCHER = '''"""Replaces Python with one of the programs in bin/."""

import os
import sys


def _run(name: str) -> None:
    os.execv(os.path.join(os.path.dirname(__file__), "bin", name), [name, *sys.argv[1:]])


def cli() -> None:
    _run("gpuferry")


def daemon() -> None:
    _run("gpuferryd")
'''
ENTRY_POINTS = f"[console_scripts]\ngpuferry = {PROGRAMS}:cli\ngpuferryd = {PROGRAMS}:daemon\n"


def run_module(*words: str | Path) -> None:
    command = [sys.executable, "-m", *words]
    subprocess.run(command, cwd=ROOT / "client/python", stdout=sys.stderr, check=True)


def cuda_extra(toolchain: Path) -> str:
    lines = ["Provides-Extra: cuda\n"]
    for package, wheel in NVIDIA.items():
        [record] = toolchain.glob(f"conda-meta/{package}-[0-9]*.json")
        version = record.name.split("-")[-2]
        lines.append(f"Requires-Dist: {wheel}=={version}; extra == 'cuda'\n")
    return "".join(lines)


def replace_once(path: Path, old: str, new: str) -> None:
    text = path.read_text()
    if old not in text:
        raise SystemExit(f"{path.name} has no {old!r}")
    path.write_text(text.replace(old, new, 1))


def main(tree: Path, toolchain: Path, output: Path) -> None:
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        run_module("hatchling", "build", "-t", "wheel", "-d", work / "pure")
        run_module("wheel", "unpack", *work.glob("pure/*.whl"), "-d", work / "open")
        [unpacked] = work.glob("open/*")
        [info] = unpacked.glob("*.dist-info")
        shutil.move(tree, unpacked / PROGRAMS)
        (unpacked / PROGRAMS / "__init__.py").write_text(LAUNCHER)
        (info / "entry_points.txt").write_text(ENTRY_POINTS)
        replace_once(info / "WHEEL", "Root-Is-Purelib: true", "Root-Is-Purelib: false")
        replace_once(info / "WHEEL", "py3-none-any", TAG)
        replace_once(
            info / "METADATA", "Provides-Extra:", cuda_extra(toolchain) + "Provides-Extra:"
        )
        (work / "done").mkdir()
        run_module("wheel", "pack", unpacked, "-d", work / "done")
        [wheel] = work.glob("done/*")
        print(shutil.move(wheel, output / wheel.name))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
