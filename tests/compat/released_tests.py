"""Runs the release's own end-to-end tests on a mixture of its parts and today's."""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from release import ROOT

HERE = Path(__file__).resolve().parent
BIN = Path(os.environ.get("GPUFERRY_BIN", ROOT / "build/bin")).resolve()

# The files that pin interfaces. Those about load and faults take long, and today's versions run.
PROTOCOL = ["test_protocol.py", "test_operation.py"]
CLI = [
    "test_cli.py",
    "test_npy.py",
    "test_expressions.py",
    "test_benchmarks.py",
    "test_shared_memory.py",
]
PACKAGE = ["test_python_arrays.py", "test_python_memory.py", "test_python_security.py"]


@dataclass(frozen=True)
class Mixture:
    todays_parts: frozenset[str]
    files: list[str]

    def run(
        self,
        file: str,
        release: Path,
        folder: Path,
        daemon: Path = BIN / "gpuferryd",
        exceptions: Path = HERE / "exceptions.txt",
    ) -> None:
        """Lays out `folder` as a built checkout of the release, and runs one file there."""
        shutil.copytree(release / "tests/e2e", folder / "tests/e2e")
        package = (ROOT if "package" in self.todays_parts else release) / "client/python"
        for name, target in {
            "build/bin/gpuferry": BIN / "gpuferry",
            "build/bin/gpuferryd": daemon,
            "build/python": package,
            "client/examples": release / "client/examples",
            "client/python": package,
            "exceptions.txt": exceptions,
            "pyproject.toml": release / "pyproject.toml",
            "tests/e2e/exception_list.py": HERE / "exception_list.py",
        }.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).symlink_to(target)
        env = os.environ | {
            "GPUFERRY_BIN": str(folder / "build/bin"),
            "GPUFERRY_TODAYS_PARTS": " ".join(self.todays_parts),
            "PYTEST_ADDOPTS": "",
        }
        command = [sys.executable, "-m", "pytest", "-p", "tests.e2e.exception_list", "-rfE"]
        done = subprocess.run(
            [*command, f"tests/e2e/{file}"],
            cwd=folder,
            env=env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=900,
        )
        print(done.stdout)
        if done.returncode != 0 or not re.search(r"\d+ passed", done.stdout):
            raise AssertionError(f"the release's {file} did not pass; its output follows")


RELEASED_PACKAGE = Mixture(frozenset({"daemon", "cli"}), PROTOCOL + CLI + PACKAGE)
TODAYS_PACKAGE = Mixture(frozenset({"daemon", "cli", "package"}), PACKAGE)
RELEASED_DAEMON = Mixture(frozenset({"cli", "package"}), CLI + PACKAGE)
