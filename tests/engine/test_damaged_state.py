"""Real processes, with the state folder or the host pulled from under them."""

import os
import shutil
import signal

import pytest

from tests.support.commits import Commits
from tests.support.daemon import is_alive, wait_for
from tests.support.live_folder import paths_in

DEEP = """python3 -c '
import os, sys
os.chdir(os.environ[sys.argv[1]])
for _ in range(3000):
    os.mkdir("d"); os.chdir("d")
'"""


def test_a_very_deep_folder_neither_stalls_a_run_nor_stays(daemon):
    Commits(daemon.folder).add(1)
    sweep = f'''source.git = "repo"\nscript = """{DEEP} $where"""\n'''
    run = daemon.run(sweep + "matrix.where = ['SWEEPD_OUT', 'TMPDIR', 'PWD']")
    assert "[0] invalid: outputs: folders nest" in run["reason"]
    assert run["counts"]["succeeded"] == 2
    work = daemon.state / "work"
    assert [path for path in paths_in(work) if path.parent != work] == []


@pytest.mark.parametrize("folder", ["tmp", "spool", "work"])
def test_a_run_recovers_from_a_removed_folder(daemon, folder):
    Commits(daemon.folder).add(1)
    run = daemon.submit(f"""
        source.git = "repo"
        steps.setup = 'cp cost made'
        script = '''
        touch {daemon.folder}/began
        until [ -e {daemon.folder}/go ]; do sleep .02; done
        cat made; seq 100000
        '''
        steps.teardown = 'seq 100000 > "$SWEEPD_OUT/large"'
    """)
    wait_for((daemon.folder / "began").exists)
    wait_for(lambda: daemon.get(f"/runs/{run}")["counts"]["running"], "the daemon to know of it")
    shutil.rmtree(daemon.state / folder)
    daemon.write("go", "")
    record = daemon.wait(run)
    assert record["phase"] == "succeeded", record["reason"]
    assert daemon.item_log(run).endswith(b"\n100000\n")


@pytest.mark.parametrize(
    ("during", "expected"),
    [
        ("setup", "setup setup item teardown"),
        ("item", "setup item teardown setup item teardown"),
        ("teardown", "setup item teardown teardown"),
    ],
)
def test_a_run_carries_on_after_a_power_cut(daemon, during, expected):
    def script(name, work):
        hold = f"[ {name} != {during} -o -e cut ] || {{ touch held; sleep 99; }}"
        return f"'echo {name} >> trace; echo $PPID $$ >> pids; {hold}; {work}'"

    run = daemon.submit(f"""
        steps.setup = {script("setup", "sleep 999 & echo $! | tee server >> pids")}
        script = {script("item", 'grep -q ") [RS]" /proc/$(cat server)/stat')}
        steps.teardown = {script("teardown", ":")}
    """)
    wait_for((daemon.folder / "held").exists)
    daemon.kill()
    for pid in filter(is_alive, (daemon.folder / "pids").read_text().split()):
        os.kill(int(pid), signal.SIGKILL)
    daemon.write("cut", "")
    record = daemon.start().wait(run)
    assert record["phase"] == "succeeded", record["reason"]
    assert (daemon.folder / "trace").read_text().split() == expected.split()
    assert not is_alive((daemon.folder / "server").read_text())


def test_the_command_abandons_a_run_whose_executor_is_gone(daemon):
    daemon.configure("executors.box.type = 'local'")
    run = daemon.restart().submit("executor = 'box'\nscript = 'echo $$ > pid; sleep 99'")
    pid = wait_for(lambda: (daemon.folder / "pid").exists() and (daemon.folder / "pid").read_text())
    daemon.configure("")
    said = daemon.restart().cli("cancel", run, "--abandon")
    assert "cancelled" in said.stdout and "may be left on the executor box" in said.stderr
    daemon.configure("executors.box.type = 'local'")
    daemon.restart()
    wait_for(lambda: not is_alive(pid), "the abandoned job to be stopped")
