"""Generates the stubs when the package is built. Run it to use the package where it lies."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

HERE = Path(__file__).resolve().parent
# An sdist carries its own copies of what it needs from the top of the repository.
TOP = HERE if (HERE / "proto").is_dir() else HERE.parents[1]
PROTO = "gpuferry/v1/gpuferry.proto"


def generate(folder: Path) -> None:
    outputs = [f"--{kind}_out={folder}" for kind in ("python", "pyi", "grpc_python")]
    command = [sys.executable, "-m", "grpc_tools.protoc", "-I.", *outputs, PROTO]
    subprocess.run(command, cwd=TOP / "proto", check=True)


class Stubs(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self.scratch = tempfile.TemporaryDirectory()
        files = build_data["force_include"]
        if self.target_name == "sdist":
            files.update({str(TOP / name): name for name in (f"proto/{PROTO}", "LICENSE")})
        elif version == "editable":
            generate(HERE)
        else:
            generate(Path(self.scratch.name))
            for stub in Path(self.scratch.name).rglob("*.py*"):
                files[str(stub)] = os.path.relpath(stub, self.scratch.name)
            build_data["extra_metadata"][str(TOP / "LICENSE")] = "LICENSE"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.scratch.cleanup()


if __name__ == "__main__":
    generate(HERE)
