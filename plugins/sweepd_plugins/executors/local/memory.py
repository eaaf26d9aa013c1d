"""The memory that this host has for the daemon and what it starts."""

import os
from pathlib import Path

from sweepd_plugins.executors.local.cores import read_setting


def usable_memory(root: Path = Path("/")) -> int:
    """The host's, or the lowest limit on the daemon's cgroup and those above it."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for line in read_setting(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers in ("", "memory"):
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            group, mount = Path(path.lstrip("/")), root / "sys/fs/cgroup" / controllers
            texts = (read_setting(mount / each / name) for each in (group, *group.parents))
            limits += [int(text) for text in texts if text.isdigit()]
    return min(limits)
