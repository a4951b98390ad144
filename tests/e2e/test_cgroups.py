"""The daemon's defaults follow its cgroup, here a made-up one in a mount namespace."""

import re
import subprocess
from pathlib import Path

import pytest
from harness import BIN

V1 = "5:cpu,cpuacct:/other\n4:memory:/slurm/job/step\n0::/"
V2 = "0::/slurm/job/step"
# The daemon has the shell's process id, and so sees the made-up /proc/self/cgroup.
SCRIPT = """
    mount --bind tree /sys/fs/cgroup && mount --bind membership /proc/$$/cgroup || exit 99
    exec "$@"
"""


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
    Path("membership").write_text(membership + "\n")
    for name, value in limits.items():
        Path("tree", name).parent.mkdir(parents=True, exist_ok=True)
        Path("tree", name).write_text(f"{value}\n")
    daemon = [BIN / "gpuferryd", "--backend=cpu", "--listen=127.0.0.1:0", "--pinned-pool=1000GiB"]
    isolated = ["unshare", "--map-root-user", "--mount", "sh", "-c", SCRIPT, "sh"]
    done = subprocess.run([*isolated, *daemon], capture_output=True, text=True, timeout=60)
    if done.returncode == 99 or done.stderr.startswith("unshare:"):
        pytest.skip(f"this needs a mount namespace: {done.stderr.strip()}")
    assert re.search("half of the RAM, which is (.*)", done.stderr)[1] == "128 MiB"
