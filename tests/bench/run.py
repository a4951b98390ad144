"""Measures gpuferry beside its peers and the hardware's limits, on a GPU, and prints tables."""

import argparse
import os
import re
import sys
import time

from diagnostics import diagnostics
from expressions import expressions, streams
from jobs import job_bars, job_targets, jobs
from programs import programs
from report import chart, table
from rig import ROOT, need_openssl, start_daemon
from sharing import sharing
from stress import clients, defaults, growth
from transfers import fma_bars, network, python, same_host, sizes, tls

SECTIONS = {
    section.__name__: section
    for section in [
        jobs,
        job_targets,
        same_host,
        network,
        tls,
        python,
        sizes,
        clients,
        sharing,
        growth,
        defaults,
        expressions,
        programs,
        streams,
        diagnostics,
    ]
}


def write(blocks: dict[str, str]) -> None:
    """Puts each block between its two markers in the page."""
    page = ROOT / "docs/performance.md"
    marked = re.compile(r"(<!-- (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
    text, count = marked.subn(lambda m: f"{m[1]}{blocks[m[2]]}\n{m[3]}", page.read_text())
    if count != len(blocks):
        raise SystemExit(f"{page} needs markers for each of {', '.join(blocks)}")
    page.write_text(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    choice.add_argument("--write", action="store_true", help="update docs/performance.md")
    flags = parser.parse_args()
    if "tls" in flags.only:
        need_openssl()
    with start_daemon() as daemon:
        device = daemon.cli("info")["device"]
        link = "PCIe {max_generation} x{max_width}".format(**device["link"])
        cores = len(os.sched_getaffinity(0))
        blocks = {
            "machine": f"Measured in one run on an {device['name']} ({link}) with {cores} cores."
        }
        print(blocks["machine"])
        for name in flags.only:
            start = time.monotonic()
            blocks[name] = table(SECTIONS[name](daemon))
            print(f"\n{name}: {time.monotonic() - start:.0f} s", file=sys.stderr)
            print(blocks[name], flush=True)
        if flags.write:
            title = "a * b + c on 64 Mi float32, from host memory to host memory"
            (ROOT / "docs/performance.svg").write_text(chart({title: fma_bars(daemon)}))
            (ROOT / "docs/jobs.svg").write_text(chart(job_bars()))
            write(blocks)


if __name__ == "__main__":
    main()
