"""Facts about the daemon's host: its cores, its memory, its CPU and its instruction counter."""

import contextlib
import functools
import os
import subprocess
from collections.abc import Collection
from pathlib import Path

from sweepd.plugin import Machine, Refused, Shape, launcher

CPUS = Path("/sys/devices/system/cpu")


def read_setting(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def one_cpu_per_core(cpus: Collection[int], root: Path = CPUS) -> list[int]:
    """Pick one CPU of each core. CPU 0 comes last, because it takes most interrupts."""
    cores: dict[str, int] = {}
    for cpu in sorted(cpus):
        siblings = read_setting(root / f"cpu{cpu}/topology/thread_siblings_list")
        cores.setdefault(siblings or str(cpu), cpu)
    return sorted(cores.values(), reverse=True)


def usable_memory(root: Path = Path("/")) -> int:
    """Return the host's memory, or the lowest limit on the daemon's cgroup and those above it."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for line in read_setting(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers in ("", "memory"):
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            group, mount = Path(path.lstrip("/")), root / "sys/fs/cgroup" / controllers
            texts = (read_setting(mount / each / name) for each in (group, *group.parents))
            limits += [int(text) for text in texts if text.isdigit()]
    return min(limits)


@functools.cache
def this_machine() -> Machine:
    lines = []
    with contextlib.suppress(OSError):
        lines = Path("/proc/cpuinfo").read_text(errors="replace").splitlines()
    facts = [(key.strip(), value) for key, _, value in (line.partition(":") for line in lines)]
    first = dict(reversed(facts))
    # ARM names no model, but numbers its maker and part.
    names = [first.get(key, "") for key in ("model name", "CPU implementer", "CPU part")]
    cores = sum(key == "processor" for key, _ in facts)
    return Machine.named(" ".join(names).replace(",", " "), cores, os.uname().release)


_PROBE_SECONDS = 30
_found: dict[str, str] = {}
"""By PATH. That there is none is not kept, so that installing one needs no restart."""


def instruction_counter(shape: Shape) -> str:
    """Return what counts instructions on this host: `hardware` or `valgrind`."""
    path = shape.host_env.get("PATH", os.defpath)
    if path not in _found:
        argv = launcher.counting_command("any")
        try:
            probe = subprocess.run(
                argv, env={"PATH": path}, capture_output=True, timeout=_PROBE_SECONDS, check=True
            )
        except (OSError, subprocess.SubprocessError):
            raise Refused(
                "instructions: this host has neither valgrind nor hardware counters that `perf` "
                "can read; install valgrind, or judge another metric"
            ) from None
        _found[path] = probe.stdout.decode().strip()
    return _found[path]
