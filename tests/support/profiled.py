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


FORBIDDING = """
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>
int main(int count, char **words) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_perf_event_open, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EACCES),
    };
    struct sock_fprog filter = {5, rules};
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) || execvp(words[1], words + 1);
}
"""


def forbidding(folder):
    """A program that runs its arguments as on a host that lets no profiler watch them."""
    argv = [need_program("gcc"), "-x", "c", "-o", "forbidding", "-"]
    subprocess.run(argv, cwd=folder, input=FORBIDDING, text=True, check=True)
    return str(folder / "forbidding")


def need_perf():
    probe = [need_program("perf"), "stat", "--event", "cpu-clock", "true"]
    if subprocess.run(probe, capture_output=True).returncode:
        unavailable("this host forbids perf")


def path_with_py_spy():
    return f"{Path(sys.executable).parent}:{os.environ['PATH']}"
