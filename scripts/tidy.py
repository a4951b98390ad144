"""Runs clang-tidy on each C++ file of a finished build, skipping files that have passed before.

A pass is remembered under a hash of the file, every header it includes, its flags and the checks.
"""

import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
Entry = dict[str, str]  # of compile_commands.json


@cache
def digest(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).digest()


def inputs_of(build: Path, entry: Entry) -> list[Path]:
    output = os.path.relpath(build / entry["output"], build)
    listing = subprocess.check_output(["ninja", "-C", build, "-t", "deps", output], text=True)
    inputs = [build / line.strip() for line in listing.splitlines() if line.startswith(" ")]
    if not inputs:
        raise SystemExit(f"{entry['file']} has not been built; run scripts/build all")
    return inputs


def fingerprint(entry: Entry, inputs: list[Path]) -> str:
    configs = [folder / ".clang-tidy" for folder in Path(entry["file"]).parents]
    state = hashlib.sha256(entry["command"].replace(str(ROOT), "").encode())
    sources = {path for path in inputs + configs if path.exists() and path.suffix != ".gch"}
    for part in sorted(map(digest, sources)):
        state.update(part)
    return state.hexdigest()


def flags_of(entry: Entry) -> tuple[list[str], str | None]:
    """A file's compiler flags, apart from the precompiled header that they name."""
    flags = shlex.split(entry["command"])[1:]
    flags = flags[: flags.index("-o")]
    return (flags[:-2], flags[-1]) if flags[-2] == "-include" else (flags, None)


def compiler_includes() -> list[str]:
    """Points clang at the build's own standard library instead of the system's."""
    compiler = os.environ["CXX"]
    sysroot = subprocess.check_output([compiler, "-print-sysroot"], text=True).strip()
    libgcc = subprocess.check_output([compiler, "-print-libgcc-file-name"], text=True).strip()
    flags = [f"--sysroot={sysroot}", f"--gcc-install-dir={Path(libgcc).parent}"]
    flags.append("-Wno-unknown-warning-option")
    flags.append(f"-isystem{Path(compiler).parent.parent / 'include'}")
    return flags


def main() -> int:
    build = Path(sys.argv[1]).resolve()
    passed = Path(os.environ["CCACHE_DIR"]).parent / "tidy"
    passed.mkdir(parents=True, exist_ok=True)
    system = compiler_includes()
    everything: list[Entry] = json.loads((build / "compile_commands.json").read_text())
    headers = {e["file"].removesuffix(".cxx"): e for e in everything if e["file"].endswith(".cxx")}
    for header, entry in headers.items():  # clang cannot read what GCC has precompiled
        flags = [*flags_of(entry)[0], *system, "-fpch-instantiate-templates"]
        flags.append("-Wno-pragma-system-header-outside-header")
        subprocess.run(["clang++-22", *flags, header, "-o", f"{header}.clang"], check=True)

    def check(entry: Entry) -> bool:
        flags, header = flags_of(entry)
        inputs = inputs_of(build, entry)
        if header:
            flags += ["-include-pch", f"{header}.clang"]
            inputs += inputs_of(build, headers[header])
        stamp = passed / fingerprint(entry, inputs)
        if not stamp.exists():
            command = ["clang-tidy", "--quiet", entry["file"], "--", *flags, *system]
            run = subprocess.run(command, capture_output=True, text=True)
            if run.returncode != 0:
                print(run.stdout or run.stderr, flush=True)
                return False
            stamp.touch()
        return True

    entries = [
        entry
        for entry in everything
        if entry["file"].endswith(".cc") and not Path(entry["file"]).is_relative_to(build)
    ]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(check, entries))
    print(f"clang-tidy: {sum(results)} of {len(results)} files are clean")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
