"""This machine, named as the launcher names a remote one."""

import contextlib
import functools
import os
from pathlib import Path

from sweepd.plugin import Machine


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
