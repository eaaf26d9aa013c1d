"""The cluster's own cgroups, by which its processes are found and ended."""

import contextlib
import os
import secrets
import signal
from pathlib import Path

from tests.support.kube_cluster.commands import Failure


def plan_cgroups():
    """Describe a new child of the caller's cgroup in every mounted hierarchy."""
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    current = dict(line.split(":", 2)[1:] for line in lines)
    if "memory" not in current:
        raise Failure("only cgroup v1 and hybrid hosts are supported")
    name, plan = f"kube-cluster-{secrets.token_hex(6)}", []
    for line in Path("/proc/self/mounts").read_text().splitlines():
        _, mount, kind, options = line.split()[:4]
        for controllers, path in current.items():
            if controllers:
                found = kind == "cgroup" and set(controllers.split(",")) <= set(options.split(","))
            else:
                found = kind == "cgroup2"
            if found:
                plan.append({"mount": mount, "kind": kind, "controllers": controllers,
                             "path": f"{mount}{path.rstrip('/')}/{name}"})  # fmt: skip
    return plan


def enter_cgroups(cgroups):
    for cgroup in cgroups:
        path = Path(cgroup["path"])
        path.mkdir()
        if cgroup["controllers"] == "cpuset":  # a new cpuset is empty and accepts no process
            for name in ("cpuset.cpus", "cpuset.mems"):
                (path / name).write_text((path.parent / name).read_text())
        (path / "cgroup.procs").write_text(str(os.getpid()))


def remove_cgroups(cgroups):
    """Kill what runs in the cluster's own cgroups and remove them; True once all are gone."""
    for cgroup in cgroups:
        for folder, _, files in os.walk(cgroup["path"], topdown=False):
            with contextlib.suppress(OSError):  # still busy: the caller tries again
                if "freezer.state" in files:  # a frozen process cannot die
                    Path(folder, "freezer.state").write_text("THAWED")
                for pid in map(int, Path(folder, "cgroup.procs").read_text().split()):
                    if pid > 0:
                        os.kill(pid, signal.SIGKILL)
                os.rmdir(folder)
    return not any(os.path.exists(cgroup["path"]) for cgroup in cgroups)
