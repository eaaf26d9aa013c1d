"""What counts instructions on this host."""

import os
import subprocess

from sweepd.plugin import Refused, Shape, launcher

_PROBE_SECONDS = 30
_found: dict[str, str] = {}
"""By PATH. That there is none is not kept, so that installing one needs no restart."""


def instruction_counter(shape: Shape) -> str:
    """`hardware` or `valgrind`."""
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
