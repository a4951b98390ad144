"""Defaults follow the process's cgroup, here a made-up one in a mount namespace."""

import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from harness import BIN, MIB

V1 = "5:cpu,cpuacct:/other\n4:memory:/slurm/job/step\n0::/"
V2 = "0::/slurm/job/step"
# The program has the shell's process id, and so sees the made-up /proc/self/cgroup.
SCRIPT = """
    mount --bind tree /sys/fs/cgroup && mount --bind membership /proc/$$/cgroup || exit 99
    exec "$@"
"""


def run_in_cgroup(membership, limits, program, *flags):
    Path("membership").write_text(membership + "\n")
    for name, value in limits.items():
        Path("tree", name).parent.mkdir(parents=True, exist_ok=True)
        Path("tree", name).write_text(f"{value}\n")
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", SCRIPT, "sh", BIN / program]
    done = subprocess.run([*command, *flags], capture_output=True, text=True, timeout=60)
    if done.returncode == 99 or done.stderr.startswith("unshare:"):
        pytest.skip(f"this needs a mount namespace: {done.stderr.strip()}")
    return done


@pytest.mark.parametrize(
    ("membership", "limits"),
    [
        (V2, {"slurm/job/step/memory.max": 1 << 28}),
        (V2, {"slurm/job/step/memory.max": "max", "slurm/memory.max": 1 << 28}),
        (V2, {"slurm/job/step/memory.max": 1 << 30, "slurm/job/memory.high": 1 << 28}),
        (V2, {"memory.max": 1 << 28, "other/memory.max": 1 << 20}),
        (V1, {"memory/slurm/job/memory.limit_in_bytes": 1 << 28}),
        (V1, {"memory/memory.limit_in_bytes": 1 << 28, "memory/other/memory.limit_in_bytes": 1}),
    ],
)
def test_the_lowest_limit_of_the_cgroup_and_its_parents_is_the_ram(membership, limits):
    flags = ["--backend=cpu", "--listen=127.0.0.1:0", "--pinned-pool=1000GiB"]
    error = run_in_cgroup(membership, limits, "gpuferryd", *flags).stderr
    assert re.search("half of the RAM, which is (.*)", error)[1] == "128 MiB"


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
@pytest.mark.parametrize(
    ("membership", "limits", "cores"),
    [
        (V2, {"slurm/cpu.max": "100 100", "slurm/job/cpu.max": "max 100"}, 1),
        (V2, {"slurm/job/step/cpu.max": "200 100"}, 2),
        (V1, {"cpu/other/cpu.cfs_quota_us": 100, "cpu/other/cpu.cfs_period_us": 100}, 1),
    ],
)
def test_a_cpu_quota_bounds_the_threads_of_a_ring(start, membership, limits, cores):
    np.save("x.npy", np.ones(4 * MIB, np.float32))
    flags = ["--server", start().address, "--transport=shared", "fma", *3 * ["x.npy"]]
    done = run_in_cgroup(membership, limits, "gpuferry", *flags, "-o", "y.npy", "--json")
    assert json.loads(done.stdout)["stripes"] == cores
