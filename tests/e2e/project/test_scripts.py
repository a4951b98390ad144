"""The scripts that install the toolchain, run in a copy of their own with a stand-in installer."""

import shutil
import subprocess
from pathlib import Path

import pytest
from harness import ROOT
from system import SYSTEM

# As micromamba does beside a driver older than 580. With --quiet, it fails without a word.
INSTALLER = """#!/bin/bash
[[ " $* " != *" --quiet "* ]] || exec &>/dev/null
mkdir -p "$(sed -E 's/.* --prefix ([^ ]+).*/\\1/' <<<"$*")"
[[ ${CONDA_OVERRIDE_CUDA:-12.4} == 13* ]] || { echo "it requires __cuda >=13" >&2; exit 1; }
[[ ! $FAILURE ]] || { echo "$FAILURE"; exit 1; }
"""
SCRIPTS = sorted(path.name for path in ROOT.glob("scripts/[a-z]*") if not path.suffix)


@pytest.fixture
def shell(tmp_path):
    shutil.copytree(ROOT / "scripts", "scripts")
    shutil.copy(ROOT / "environment.yml", ".")
    Path("bin").mkdir()
    Path("bin/micromamba").write_text(INSTALLER)
    Path("bin/micromamba").chmod(0o755)
    env = {"PATH": f"{tmp_path}/bin:{SYSTEM['PATH']}", "GPUFERRY_CACHE": str(tmp_path / "cache")}

    def run(command, **more):
        return subprocess.run(
            ["bash", "-c", command], env=env | more, capture_output=True, text=True, timeout=60
        )

    return run


def installed():
    return [mark.parent.name.split("-")[0] for mark in Path("cache").glob("*/.complete")]


@pytest.mark.parametrize("variables", [{}, {"CONDA_OVERRIDE_CUDA": "12.2"}], ids=["unset", "set"])
def test_the_toolchain_installs_beside_an_old_driver(shell, variables):
    done = shell("set -eu; source scripts/env.sh", **variables)
    assert (done.returncode, installed()) == (0, ["env"]), done.stderr


@pytest.mark.parametrize("script", SCRIPTS)
def test_a_failed_install_shows_its_reason(shell, script):
    done = shell(f"scripts/{script}", FAILURE="no space left")
    assert (done.returncode, installed()) == (1, [])
    *_, reason, summary = done.stderr.splitlines()
    assert reason == "no space left"
    assert summary.startswith("micromamba could not install")


def test_a_failed_install_leaves_the_users_shell_as_it_was_and_is_tried_again(shell):
    done = shell('source scripts/env.sh; echo "$? ${CXX:-unset}"', FAILURE="no space left")
    assert (done.stdout, installed()) == ("1 unset\n", [])
    assert (shell("source scripts/env.sh").returncode, installed()) == (0, ["env"])


def test_a_failed_install_of_the_deployment_tools_shows_its_reason(shell):
    assert shell("source scripts/env.sh").returncode == 0
    done = shell("scripts/check-deploy", FAILURE="no space left")
    assert (done.returncode, installed()) == (1, ["env"])
    assert "no space left" in done.stderr
