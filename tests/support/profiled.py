"""Programs to profile, and the tools for it."""

import os
import subprocess
import sys
from pathlib import Path

from tests.support.needs import need_program, unavailable

C_PROGRAM = """
#include <stdlib.h>
#include <unistd.h>
#include <sys/wait.h>
volatile long sum;
__attribute__((noipa)) void inner(long n) { while (n--) sum += n; }
__attribute__((noipa)) void steady(long n) { while (n--) sum ^= n; }
__attribute__((noipa)) void outer(long n) { inner(n); sum++; }
int main(int count, char **words) {
    outer(atol(words[1]));
    if (count > 2) steady(atol(words[2]));
    if (count > 3 && fork()) wait(0);
    return 0;
}
"""


def compiled(folder, *flags):
    """`program INNER [STEADY [fork]]` takes that many turns in each function."""
    (folder / "program.c").write_text(C_PROGRAM)
    argv = [need_program("gcc"), "-O2", *flags, "-o", "program", "program.c"]
    subprocess.run(argv, cwd=folder, check=True)
    return str(folder / "program")


def need_perf():
    probe = [need_program("perf"), "stat", "--event", "cpu-clock", "true"]
    if subprocess.run(probe, capture_output=True).returncode:
        unavailable("this host forbids perf")


def path_with_py_spy():
    return f"{Path(sys.executable).parent}:{os.environ['PATH']}"
