"""How many cores this process may use."""

import contextlib
import functools
import os
from pathlib import Path, PurePosixPath


@functools.cache
def usable_cpus(root: Path = Path("/")) -> int:
    """By its affinity, and the quotas of its cgroup and of each one above that."""
    count, mount = len(os.sched_getaffinity(0)), root / "sys/fs/cgroup"
    lines = ["0::/", "0:cpu:/"]
    with contextlib.suppress(OSError):
        lines += os.fsdecode((root / "proc/self/cgroup").read_bytes()).splitlines()
    for _, controllers, own in (line.split(":", 2) for line in lines):
        if not controllers:
            top, names = mount, ["cpu.max"]
        elif "cpu" in controllers.split(","):
            top, names = mount / "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        group = PurePosixPath(own.lstrip("/"))
        for folder in (group, *group.parents):
            with contextlib.suppress(OSError, ValueError):
                text = " ".join((top / folder / name).read_text() for name in names)
                quota, period = map(int, text.split())
                count = min(count, quota // period) if quota > 0 else count
    return max(count, 1)
