"""For tests of counting instructions."""

import subprocess

from tests.support.needs import need_program, unavailable


def software_perf(folder):
    """A PATH whose `perf` is the real one, counting page faults: few VMs have hardware counters."""
    perf = need_program("perf")
    tried = subprocess.run([perf, "stat", "-e", "page-faults:u", "true"], capture_output=True)
    if tried.returncode:
        unavailable("perf is not allowed to count here")
    (folder / "bin").mkdir()
    (folder / "bin/perf").write_text(f'#!/bin/bash\nexec {perf} "${{@/instructions/page-faults}}"')
    (folder / "bin/perf").chmod(0o755)
    return f"{folder}/bin:/usr/bin:/bin"


def without_perf(folder):
    """A PATH on which valgrind counts, whatever the host has."""
    need_program("valgrind")
    (folder / "bin").mkdir()
    (folder / "bin/perf").symlink_to("/bin/false")
    return f"{folder}/bin:/usr/bin:/bin"
