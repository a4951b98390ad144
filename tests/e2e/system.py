"""Runs programs other than gpuferry's own, and skips a test if the system lacks them."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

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
