"""Runs programs other than gpuferry's own, and skips a test if the system lacks them."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import BIN, ROOT

# An environment without the toolchain.
SYSTEM = {"PATH": "/usr/bin:/bin", "HOME": str(Path.home())}


def output_of(*command, env=os.environ, **options):
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, timeout=1200, env=env, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def need_programs(*programs):
    if missing := [program for program in programs if not shutil.which(program)]:
        pytest.skip(f"needs {' '.join(missing)}")


def need_debian_packages(packages):
    need_programs("dpkg-query")
    listing = output_of("dpkg-query", "--show", "--showformat=${Package} ${db:Status-Status}\n")
    installed = set(listing.splitlines())
    if missing := [name for name in packages.split() if f"{name} installed" not in installed]:
        pytest.skip(f"needs apt-get install {' '.join(missing)}")


def alone_on_a_network(recipe, seconds=60):
    """Runs a script that starts a daemon, where nobody else can reach it."""
    need_programs("ip", "openssl", "hostname")
    alone = ["unshare", "--map-root-user", "--net"]
    if subprocess.run([*alone, "true"], capture_output=True).returncode != 0:
        pytest.skip("needs user namespaces")
    script = f"ip link set lo up; trap 'kill $!; wait' EXIT\n{recipe}"
    env = os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}"}
    env["PYTHONPATH"] = str(ROOT / "client/python")
    return output_of(*alone, "timeout", seconds, "bash", "-ec", script, env=env)
