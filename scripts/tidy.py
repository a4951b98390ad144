"""Runs clang-tidy on each C++ file of a finished build, skipping files that have passed before.

A pass is remembered under a hash of the file, every header it includes, its flags and the checks.
"""

import hashlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


@cache
def digest(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).digest()


def fingerprint(build: Path, entry: dict[str, str]) -> str:
    output = os.path.relpath(build / entry["output"], build)
    listing = subprocess.check_output(["ninja", "-C", build, "-t", "deps", output], text=True)
    inputs = [build / line.strip() for line in listing.splitlines() if line.startswith(" ")]
    if not inputs:
        raise SystemExit(f"{entry['file']} has not been built; run scripts/build all")
    configs = [folder / ".clang-tidy" for folder in Path(entry["file"]).parents]
    state = hashlib.sha256(entry["command"].replace(str(ROOT), "").encode())
    for part in sorted(digest(path) for path in inputs + configs if path.exists()):
        state.update(part)
    return state.hexdigest()


def compiler_includes() -> list[str]:
    """Points clang at the build's own standard library instead of the system's."""
    compiler = os.environ["CXX"]
    sysroot = subprocess.check_output([compiler, "-print-sysroot"], text=True).strip()
    libgcc = subprocess.check_output([compiler, "-print-libgcc-file-name"], text=True).strip()
    flags = [f"--sysroot={sysroot}", f"--gcc-install-dir={Path(libgcc).parent}"]
    flags.append(f"-isystem{Path(compiler).parent.parent / 'include'}")
    return [f"--extra-arg={flag}" for flag in flags]


def main() -> int:
    build = Path(sys.argv[1]).resolve()
    passed = Path(os.environ["CCACHE_DIR"]).parent / "tidy"
    passed.mkdir(parents=True, exist_ok=True)
    command = ["clang-tidy", "--quiet", "-p", str(build), *compiler_includes()]

    def check(entry: dict[str, str]) -> bool:
        stamp = passed / fingerprint(build, entry)
        if not stamp.exists():
            run = subprocess.run([*command, entry["file"]], capture_output=True, text=True)
            if run.returncode != 0:
                print(run.stdout or run.stderr, flush=True)
                return False
            stamp.touch()
        return True

    entries = [
        entry
        for entry in json.loads((build / "compile_commands.json").read_text())
        if entry["file"].endswith(".cc") and not Path(entry["file"]).is_relative_to(build)
    ]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(check, entries))
    print(f"clang-tidy: {sum(results)} of {len(results)} files are clean")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
