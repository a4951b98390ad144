"""Keeps the soak working. Its real runs take minutes; see tests/soak/run.py."""

import re
import sys

from harness import ROOT
from system import output_of


def test_a_short_soak_passes(backend):
    options = ["--minutes", 0.05, "--clients", 8, "--backend", backend]
    summary = output_of(sys.executable, ROOT / "tests/soak/run.py", *options)
    assert re.search(r"^all +[1-9]\d* .* 0$", summary, re.MULTILINE), summary
    assert summary.endswith("passed\n")
