import os
import pty
import select
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.daemon import wait_for

RANKED = """
    script = 'echo "size=$((10 * c + ${#w})) KiB"; echo "$c" > "$SWEEPD_OUT/c.txt"'
    outputs = ["c.txt"]
    repetitions = 2
    matrix.w = ["=a", "bbb"]
    candidates.c = [2, 1]
    metrics.size = { regex = 'size=(.*)', unit = "bytes", better = "lower" }
"""


def test_a_first_session(daemon):
    path = daemon.write("s.toml", RANKED)
    assert daemon.cli("check", path).stdout.endswith("s.toml: ok\n")
    assert "8 items: 0 cached, 8 to run" in daemon.cli("plan", path).stdout
    assert "Best for w=bbb: c=1" in daemon.cli("run", path).stdout
    (run,) = daemon.json("list")
    assert run == daemon.json("show", "last") == daemon.json("wait", run["id"])
    assert run["counts"] == {
        "total": 8,
        "queued": 0,
        "running": 0,
        "succeeded": 8,
        "failed": 0,
        "cancelled": 0,
        "cached": 0,
    }
    phases = [event["phase"] for event in daemon.json("events", 1)]
    assert phases == ["queued", "initializing", "running", "succeeded"]
    workload = daemon.json("results", 1)["workloads"][0]
    assert (workload["best"], workload["candidates"][1]["median"]) == ({"c": 1}, 12 * 1024)
    assert "'=a" in daemon.cli("results", 1, "--format", "csv").stdout
    assert daemon.cli("logs", 1, 2).stdout == "size=12 KiB\n"
    daemon.cli("outputs", 1, "out")
    assert (daemon.folder / "out/2/c.txt").read_text() == "1\n"
    for command in ("list", "show 1", "items 1", "events 1"):
        assert "succeeded" in daemon.cli(*command.split()).stdout
    assert daemon.cli("list", "--phase", "failed").stderr == "no run matches\n"


def test_set_only_and_limit(daemon):
    path = daemon.write("s.toml", "script = 'echo $v$n'\nvars.v = 'a'\nmatrix.n = [1, 2, 3, 4]")
    daemon.cli(
        "run",
        path,
        *["--set", "v=x=", "--only", "n=2", "--only", "n=3", "--only", "n=4", "--limit", "2"],
    )
    assert daemon.cli("logs", "last").stdout == "x=2\nx=3\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run missing.toml", "missing.toml: cannot read it"),
        ("run s.toml --set w=1", "--set w: [vars] has no such name"),
        ("run s.toml --set v", "write --set name=value"),
        ("run s.toml --only n=9", "has no such value"),
        ("run s.toml --executor far", "no executor 'far'"),
        ("show 99", "there is no run 99"),
        ("rnu", "did you mean 'run'"),
    ],
)
def test_bad_usage_is_status_2(daemon, arguments, message):
    daemon.write("s.toml", "command = ['true']\nvars.v = 1\nmatrix.n = [1]")
    failed = daemon.cli(*arguments.split(), status=2)
    assert message in failed.stderr and not failed.stdout


def test_a_failure_shows_the_log_tail_without_its_escapes(daemon):
    path = daemon.write("s.toml", r"""script = 'seq 100; printf "\033[2Jboom\n"; exit 3'""")
    shown = daemon.cli("run", path, status=1).stderr
    assert "| 100\n" in shown and "boom" in shown and "\x1b" not in shown and "| 5\n" not in shown


def test_measuring_nothing_is_never_a_pass(daemon):
    path = daemon.write("s.toml", "command = ['false']\nmin_successes = 0\ncandidates.c = [1, 2]")
    daemon.cli("run", path, status=1)


def test_ctrl_c_cancels_run_but_not_wait(daemon):
    path = daemon.write("s.toml", "script = 'echo one; sleep 99'\nsteps.setup = 'sleep 1'")
    for arguments, phase in ((["run", path], "cancelled"), (["wait", 2], "running")):
        if phase == "running":
            assert daemon.cli("run", path, "--detach").stdout == "2\n"
        process = daemon.spawn(*arguments, stderr=subprocess.PIPE)
        process.stderr.readline()
        wait_for(lambda: daemon.get("/runs/last")["counts"]["running"])
        process.send_signal(signal.SIGINT)
        process.communicate()
        assert (process.returncode, daemon.get("/runs/last")["phase"]) == (130, phase)


def test_logs_follow_past_an_item_that_has_no_row(daemon):
    run = daemon.run("script = 'echo $n'\nmatrix.n = [1, 2, 3]")["id"]
    daemon.query("DELETE FROM items WHERE run = ? AND idx = 1", run)  # as in a large, cancelled run
    assert daemon.cli("logs", run, "--follow").stdout == "1\n3\n"


def test_logs_follow_a_running_item(daemon):
    run = daemon.submit("script = 'echo one; until [ -e go ]; do sleep .02; done; echo two'")
    with daemon.spawn("logs", run, 0, "--follow", stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"one\n"
        daemon.write("go", "")
        assert (process.stdout.read(), process.wait()) == (b"two\n", 0)


def test_a_terminal_gets_a_bar_with_an_eta(daemon):
    sweep = "script = 'until [ -e go$n ]; do sleep .02; done'\nmatrix.n = [1, 2]"
    path = daemon.write("s.toml", sweep)
    screen, terminal = pty.openpty()
    env, shown = daemon.env | {"TERM": "xterm", "COLUMNS": "100"}, bytearray()

    def read_until(words):
        def has_shown():
            while select.select([screen], [], [], 0)[0]:
                shown.extend(os.read(screen, 4096))
            return words.encode() in shown

        wait_for(has_shown, words)

    # The command knows the pace only if it sees one item end while another is left.
    with daemon.spawn("run", path, stderr=terminal, stdout=subprocess.DEVNULL, env=env):
        try:
            read_until("2 running")
            daemon.write("go1", "")
            read_until("ETA 0:00:")
        finally:
            daemon.write("go1", "")
            daemon.write("go2", "")
        read_until("run 1 succeeded")
    os.close(screen)
    os.close(terminal)
    assert "━".encode() in shown


def test_help_imports_nothing_heavy():
    argv = [sys.executable, "-X", "importtime", "-m", "sweepd", "--help"]
    done = subprocess.run(argv, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip().split(".")[0] for line in done.stderr.splitlines()}
    heavy = {
        "boto3",
        "botocore",
        "kubernetes",
        "numpy",
        "scipy",
        "uvicorn",
        "starlette",
        "pydantic",
    }
    assert "click" in imported and not heavy & imported


def test_completion_completes_commands_in_bash():
    script = 'eval "$(sweepd completion bash)"; COMP_WORDS=(sweepd resu); COMP_CWORD=1; '
    script += '_sweepd_completion sweepd; echo "${COMPREPLY[@]}"'
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    assert subprocess.check_output(["bash", "-c", script], env=env, text=True) == "results\n"
