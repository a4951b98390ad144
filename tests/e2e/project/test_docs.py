"""Runs the code in the manual. tests/client/docs_test.cc runs the C++."""

import os
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from harness import BIN, ROOT
from system import need_programs, output_of

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *ROOT.glob("client/*/README.md")]
# Left out: blocks that build, install or deploy, which have tests of their own, and those that
# start a server or name one, since a test may talk only to its own.
LEFT_OUT = re.compile(
    r"scripts/|sudo |pip install|go mod |\b(docker|buildah|kubectl|systemctl|curl|ssh)\b"
    r"|gpuferryd +-|--server|GPUFERRY_SERVER=|Client\(\s*[\"']"
)
BASH = ["bash", "-eo", "pipefail", "-c"]


def blocks(*languages):
    return [
        pytest.param(found, id=str(page.relative_to(ROOT)))
        for page in PAGES
        if (
            found := [
                text
                for language, text in re.findall(
                    r"^```(\w+)\n(.*?)^```", page.read_text(), re.M | re.S
                )
                if language in languages and not LEFT_OUT.search(text)
            ]
        )
    ]


@pytest.fixture
def run(start):
    """Runs a script beside the files that the pages name, with a daemon of its own."""
    for folder in ["client", "proto"]:
        Path(folder).symlink_to(ROOT / folder)
    for name in ["a", "b", "c", "frames/1", "new/1", "old/1"]:
        Path(name).parent.mkdir(exist_ok=True)
        np.save(name, np.arange(5.0))
    address = start().address
    env = os.environ | {
        "GPUFERRY_SERVER": address,
        "PATH": f"{BIN}:{os.environ['PATH']}",
        "PYTHONPATH": str(ROOT / "client/python"),
    }

    def run_script(*command, script):
        if "grpcurl" in script:
            need_programs("grpcurl", "jq")
        if "grpc_tools" in script:
            pytest.importorskip("grpc_tools")
        return output_of(*command, script.replace("127.0.0.1:7455", address), env=env)

    return run_script


@pytest.mark.parametrize("page", blocks("python"))
def test_python(run, page):
    assert run(sys.executable, "-c", script="".join(page))


@pytest.mark.parametrize("page", blocks("sh"))
def test_shell(run, page):
    assert run(*BASH, script="".join(page))


# What differs between two machines' reports, and what stands for it.
MEASURED = [
    (r".* at \S+:\d+.*", "DEVICE at ADDRESS"),
    (r" \(CPU backend: no figure describes a GPU\)", ""),
    (r"\b(network|staging|PCIe|CPU copy|call overhead)\b", "STAGE"),
    (r"[\d.]{80}", "TIMELINE"),
    (r"\d+(\.\d+)?( ([KMG]iB|[mu]?s)\b)?", "N"),
    (r"#+>?", ""),
]


def layout(report):
    """The words of each line, without the figures."""
    for pattern, replacement in MEASURED:
        report = re.sub(pattern, replacement, report)
    return [line.split() for line in report.splitlines() if line.strip() not in ("", "...")]


@pytest.mark.parametrize("page", blocks("console"))
def test_transcripts(run, page):
    for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", "".join(page), re.M):
        if command == "gpuferryd &":
            continue
        if command == "gpuferry check":  # The page shows a GPU; a CPU must fail, for that alone.
            printed = run(*BASH, script=command + ' || echo "status $?"')
            assert re.fullmatch(
                r"\S+: fail \(.+\)\n  fail +backend +the daemon computes on the CPU.*\nstatus 1\n",
                printed,
            )
        elif re.match("gpuferry (bench|overlap)", command):
            smaller = re.sub(r" --size \S+", "", command) + " --size 1MiB"
            printed = run(*BASH, script=smaller)
            remaining = iter(layout(printed))
            for line in layout(shown):
                assert line in remaining, printed
        else:
            assert run(*BASH, script=command) == shown


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", t).replace(" ", "-") for t in titles]
