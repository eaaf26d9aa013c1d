import subprocess

import pytest

from sweepd.plugin import Refused, launcher
from sweepd.testing.executor_driver import log_of
from tests.support.counting import software_perf, without_perf
from tests.support.needs import need_program

PROGRAM = r"""
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
static void work(void) { for (volatile long i = 0; i < 3000000; i++); }
int main(int count, char **words) {
    work();
    if (!strcmp(words[1], "fork")) { if (fork()) wait(0); else work(); }
    if (!strcmp(words[1], "exec")) execl(words[0], words[0], "once", NULL);
    if (!strcmp(words[1], "system")) return system("./work once");
}
"""


def test_valgrind_counts_each_instruction_of_a_process_tree_once(tmp_path):
    subprocess.run(
        [need_program("cc"), "-xc", "-o", tmp_path / "work", "-"],
        input=PROGRAM.encode(),
        check=True,
    )
    need_program("valgrind")

    def count(how):
        folder = tmp_path / f"100% {how}"
        argv = [*launcher.counting_command("valgrind"), folder, "./work", how]
        subprocess.run(argv, cwd=tmp_path, check=True)
        return int((folder / "total").read_text().split()[1])

    once = count("once")
    assert [count(how) / once for how in ("fork", "exec", "system")] == pytest.approx([2] * 3, 0.03)


@pytest.mark.parametrize(
    ("counter", "make_path"), [("valgrind", without_perf), ("hardware", software_perf)]
)
def test_the_timed_execution_is_not_the_counted_one(local, counter, make_path):
    fields = {"measures": ["instructions"], "host_env": {"PATH": make_path(local.folder)}}
    argv = ["sh", "-c", 'echo "seed ${PYTHONHASHSEED-}"; echo x >>"$SWEEPD_OUT/runs"']
    (result,) = local.run([{"argv": argv}], **fields)
    assert list(result.measures) == [f"instructions.{counter}"]
    assert (log_of(result), result.measured) == (b"seed 0\nseed \n", (7, 13))
    assert (result.outputs / "runs").read_text() == "x\n"
    assert local.executor.check(local.shape(**fields)).fingerprint == counter
    (failed,) = local.run([{"argv": ["false"]}], **fields)
    assert (failed.outcome, failed.reason) == ("failed", "counting: exit code 1")


@pytest.mark.parametrize(("script", "status"), [("kill -KILL $$", 137), ("exit 3", 3)])
def test_perf_gives_no_count_for_a_command_that_failed(tmp_path, script, status):
    argv = [*launcher.counting_command("hardware"), tmp_path / "counts", "sh", "-c", script]
    assert subprocess.run(argv, env={"PATH": software_perf(tmp_path)}).returncode == status
    assert not (tmp_path / "counts/total").exists()


def test_a_host_that_cannot_count_refuses(local):
    with pytest.raises(Refused, match="install valgrind"):
        local.prepare([{}], measures=["instructions"], host_env={"PATH": str(local.folder)})
