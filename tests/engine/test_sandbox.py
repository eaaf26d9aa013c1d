"""Real bubblewrap, around steps and items that look for what they must not find."""

import os
import socket

import pytest

from tests.support.commits import Commits
from tests.support.daemon import Daemon
from tests.support.needs import need_program

CONFIG = """
[executors.local]
secrets.db = {{ file = "{folder}/db" }}
[executors.box]
type = "local"
sandbox = true
[executors.open]
type = "local"
sandbox = true
secrets.db = {{ file = "{folder}/db" }}
grant = {{ network = true, read = ["{folder}"] }}
"""
SOURCE = '\n[source]\ngit = "repo"\nbranch = "main"\n'


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    need_program("bwrap")
    folder = tmp_path_factory.mktemp("sandbox")
    (folder / "db").write_text("hunter2")
    (folder / "notes").write_text("private notes\n")
    Commits(folder).add(1)
    with Daemon(folder, CONFIG.format(folder=folder)) as daemon:
        yield daemon.start() or daemon


@pytest.fixture
def search(daemon):
    """A script that prints a word for each thing that it reaches."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield f"""
        ! grep -qs executors {daemon.config} || echo config
        ! test -e {daemon.state}/sweepd.db || echo database
        ! test -e {daemon.state}/sweepd.sock || echo socket
        ! grep -qs hunter2 {daemon.folder}/db || echo secret-file
        ! test -e {daemon.folder}/notes || echo notes
        ! test -e /proc/{daemon.process.pid}/cmdline || echo processes
        ! test -e {daemon.env["HOME"]} || echo home
        test -z "${{DB-}}" || echo secret
        ! (: </dev/tcp/127.0.0.1/{server.getsockname()[1]}) 2>/dev/null || echo network
        """


def log_of(daemon, run):
    return daemon.item_log(run).decode()


EVERYTHING = "config database socket secret-file notes processes home secret network"


@pytest.mark.parametrize(
    ("executor", "found"), [("local", EVERYTHING), ("box", ""), ("open", "notes secret network")]
)
def test_steps_and_items_reach_only_what_is_granted(daemon, search, executor, found):
    kinds = ("build", "setup", "teardown")
    steps = "".join(f"{kind} = '''{search}'''\n" for kind in kinds)
    text = f"script = '''{search}'''\nsecrets.DB = 'db'{SOURCE}[steps]\n{steps}"
    run = daemon.run(text, executor, executor=executor)
    assert run["phase"] == "succeeded", run
    logs = [daemon.cli("logs", str(run["id"]), "--step", kind).stdout for kind in kinds]
    for log in [log_of(daemon, run["id"]), *logs]:
        assert [word for word in log.split() if word in EVERYTHING.split()] == found.split()


def test_a_build_works_inside_and_is_kept_apart(daemon):
    text = f"""script = 'f=$(cat where); cat $f; git log --format=%s; ! touch $f || echo open'
    {SOURCE}[steps]
    build = 'echo "made in $SWEEPD_RUN" > made; realpath made > where'
    """
    first, second, trusted = (
        daemon.run(text, "kept", executor=e)["id"] for e in ("box", "box", "local")
    )
    assert log_of(daemon, second).startswith(f"made in {first}\nCost 1\n")
    assert "Read-only file system" in log_of(daemon, second)
    assert log_of(daemon, trusted) == f"made in {trusted}\nCost 1\nopen\n"
    assert "would run its code outside" in daemon.cli("shell", str(first), "0", status=2).stderr


def test_cpu_time_is_the_commands_and_servers_outlive_their_step(daemon):
    run = daemon.run(
        f"""script = '''echo ask > asked; cat answered
        until [ "$(cut -d" " -f14 /proc/$$/stat)" -ge 20 ]; do : {{1..9999}}; done'''
        timeout = 60
        {SOURCE}[steps]
        setup = 'mkfifo asked answered; (cat asked; echo alive > answered) >/dev/null &'
        """,
        executor="box",
    )
    assert log_of(daemon, run["id"]) == "alive\n"
    metrics = {each["name"]: each["value"] for each in daemon.items(run["id"])[0]["metrics"]}
    assert metrics["cpu_time"] >= 0.2


def test_the_sweeps_environment_does_not_reach_bubblewrap(daemon):
    run = daemon.run('command = ["true"]\nenv.LD_DEBUG = "libs"', executor="box")
    log = log_of(daemon, run["id"])
    assert "initialize program: true" in log and "bwrap" not in log


@pytest.mark.parametrize("axis", ['lines = "out/notes"', 'glob = "out/*"'])
def test_an_axis_does_not_follow_a_link_out(daemon, axis):
    text = f"""command = ["true"]{SOURCE}[steps]
    setup = 'ln -s {daemon.folder} out'
    [matrix]
    x = {{ {axis}, after = "setup" }}
    """
    assert daemon.run(text)["phase"] == "succeeded"
    run = daemon.run(text, executor="box")
    assert run["phase"] == "failed" and "the sandbox" in run["reason"]


def test_sandboxed_results_are_not_the_next_runs_previous(daemon):
    text = """script = 'cat "$SWEEPD_PREVIOUS"'\nprevious = true"""
    daemon.run(text, "previous", executor="box")
    assert log_of(daemon, daemon.run(text, "previous")["id"]) == "{}"


def test_sandboxed_items_cannot_write_a_watched_sweep(tmp_path):
    need_program("bwrap")
    config = 'sweeps_dir = "watched"\nexecutors.box = { type = "local", sandbox = true }'
    with Daemon(tmp_path, config) as daemon:
        daemon.write("watched/old.toml", "script = 'touch new.toml'\nexecutor = 'box'")
        daemon.start()
        assert "writing to sweeps_dir" in daemon.cli("run", "old", status=1).stderr
        assert not (tmp_path / "watched/new.toml").exists()
        assert daemon.run("script = 'true'", "own/sweep", executor="box")["phase"] == "succeeded"


def test_without_a_sandbox_nothing_runs(tmp_path):
    need_program("bwrap")
    box = '[executors.box]\ntype = "local"\n'
    with Daemon(tmp_path, f"{box}sandbox = true") as daemon:
        daemon.start()
        text = f"script = 'touch {tmp_path}/ran; false'"
        run = daemon.run(text, executor="box")["id"]
        (tmp_path / "ran").unlink()

        daemon.configure(f'{box}sandbox = true\ngrant.read = ["{tmp_path}/absent"]')
        daemon.restart()
        refusal = daemon.cli("run", "--executor=box", str(tmp_path / "sweep.toml"), status=2)
        assert "executors.box.sandbox: it cannot start (bwrap:" in refusal.stderr

        daemon.configure(box)
        daemon.restart()
        retry = daemon.wait(daemon.post(f"/runs/{run}/retry")["id"])
        assert "needs a sandbox" in daemon.items(retry["id"])[0]["reason"]
        assert not (tmp_path / "ran").exists()


def test_a_sandbox_sees_only_the_commits_that_it_was_given(daemon, tmp_path):
    commits = Commits(tmp_path)
    commits.add(1)
    commits.git("tag", "-a", "-m", "first", "v1")
    commits.add(2)
    (commits.path / ".env").write_text("KEY=dummy-untracked\n")
    source = f'\n[source]\ngit = "{commits.path}"\nbranch = "main"\n'
    assert daemon.run(f"command = ['true']{source}", build="WORKTREE")["phase"] == "succeeded"
    script = f"""git describe; git fsck --no-progress; git cat-file --batch-all-objects --batch
    ls {daemon.state}/sources 2>/dev/null || echo no mirror"""
    run = daemon.run(f"script = '''{script}'''{source}[steps]\nbuild = 'true'", executor="box")
    log = daemon.item_log(run["id"])
    assert run["phase"] == "succeeded" and log.startswith(b"v1-1-g") and b"Cost 1" in log
    assert b"dummy-untracked" not in log and log.endswith(b"no mirror\n")


def test_making_the_sandbox_is_not_measured(tmp_path):
    slow = tmp_path / "bin/bwrap"
    slow.parent.mkdir()
    # Only a task's own sandbox, which takes its arguments from a file, is slow.
    slow.write_text(f'#!/bin/sh\n[ "$1" != --args ] || sleep 3\nexec {need_program("bwrap")} "$@"')
    slow.chmod(0o755)
    config = 'executors.box = { type = "local", sandbox = true }'
    with Daemon(tmp_path, config, {"PATH": f"{slow.parent}:{os.environ['PATH']}"}) as daemon:
        daemon.start()
        run = daemon.run("script = 'echo ran; test ! -e /dev/fd/9'", executor="box")
        metrics = {each["name"]: each["value"] for each in daemon.items(run["id"])[0]["metrics"]}
        assert log_of(daemon, run["id"]) == "ran\n" and 0 < metrics["wall_time"] < 3
