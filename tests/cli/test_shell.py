"""`sweepd shell`, with real git and real processes."""

import subprocess

import pytest

from tests.support.commits import Commits
from tests.support.daemon import Daemon, is_alive, wait_for
from tests.support.servers import free_port
from tests.support.swarming.server import Swarming

AWKWARD = 'it\'s $(touch oops)\n"two"'
SWEEP = r"""
script = '''
echo "$(cat made loaded "$SWEEPD_BUILT/opt" "$TMPDIR/before") $word"; kill -0 "$(cat server)"
'''
source.git = "repo"
matrix.word = ["plain", "it's $(touch oops)\n\"two\""]
matrix.opt = ["O2"]
[steps]
build = 'echo build >> $SWEEPD_SWEEP_DIR/did; cp cost made; printf $opt > "$SWEEPD_BUILT/opt"'
build_for = ["opt"]
setup = '''
printf " data " > loaded
sleep 600 >/dev/null 2>&1 & echo $! | tee server > $SWEEPD_SWEEP_DIR/server
'''
before = 'printf " ready" > "$TMPDIR/before"'
teardown = 'test -s "$SWEEPD_RESULTS"; echo teardown >> $SWEEPD_SWEEP_DIR/did'
"""
PRINTED = f"10 data O2 ready {AWKWARD}\n"


@pytest.fixture
def ran(daemon):
    commits = Commits(daemon.folder)
    text = SWEEP.replace("$SWEEPD_SWEEP_DIR", str(daemon.folder))  # so `did` is no source
    assert daemon.run(text, build=commits.add(10, 20)[0])["phase"] == "succeeded"
    (daemon.folder / "did").write_text("")
    return daemon


def did(daemon):
    return (daemon.folder / "did").read_text().split()


def is_cleaned_up(daemon):
    has_server = is_alive((daemon.folder / "server").read_text())
    return not has_server and not any((daemon.state / "work/.runs").iterdir())


def test_it_works_in_a_copy_that_is_cleaned_up(ran):
    spoil = 'echo 99 > made; rm "$SWEEPD_BUILT/opt"; exit 7'
    ran.cli("shell", "last", 1, "--", "sh", "-c", spoil, status=7)
    assert ran.cli("shell", "last", 1, "--", "sweepd-item").stdout == PRINTED
    assert did(ran) == ["teardown", "teardown"]
    assert is_cleaned_up(ran)
    assert "was a shell" in ran.cli("retry", 2, status=2).stderr
    assert "shell for item 1 of run 1" in ran.get("http://localhost/runs/2").decode()


def test_it_outlasts_the_daemon_but_not_its_client(ran):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with ran.spawn("shell", 1, 0, env=ran.env | {"SHELL": "sh"}, **pipes) as client:
        print("echo $word", file=client.stdin)
        assert client.stdout.readline() == "plain\n"
        ran.restart()
        assert ran.run("script = 'true'", "other")["phase"] == "succeeded"
        print("sweepd-item", file=client.stdin)
        assert client.stdout.readline() == "10 data O2 ready plain\n"
        client.kill()
        assert ran.wait(2)["phase"] == "succeeded"
    assert is_cleaned_up(ran)


def test_a_build_that_is_gone_is_made_again_and_its_failure_is_shown(ran):
    [made] = (ran.state / "builds").glob("*/src/made")
    made.unlink()
    assert ran.cli("shell", 1, 1, "--", "sweepd-item").stdout == PRINTED
    assert did(ran) == ["build", "teardown"]
    wait_for(lambda: not made.parent.exists())
    next((ran.state / "builds").glob("*/src/made")).unlink()
    (ran.folder / "did").unlink()
    (ran.folder / "did").mkdir()
    assert "Is a directory" in ran.cli("shell", 1, 1, "--", "true", status=1).stderr


def test_with_rebuild_baked_paths_lead_to_the_shells_own_folder(daemon):
    Commits(daemon.folder).add(10)
    text = "source.git = 'repo'\nsteps.build = 'ln -s $PWD/cost baked'\nscript = 'cat baked'"
    daemon.run(text)
    kept, edit = list((daemon.state / "builds").iterdir()), "printf 99 > cost; sweepd-item"
    assert "give --rebuild" in daemon.cli("shell", 1, 0, "--", "true").stderr
    assert daemon.cli("shell", 1, 0, "--rebuild", "--", "sh", "-c", edit).stdout == "99"
    assert daemon.item_log(daemon.run(text)["id"]) == b"10"
    assert list((daemon.state / "builds").iterdir()) == kept


def test_the_printed_script_needs_no_daemon(ran):
    script = ran.cli("shell", 1, 1, "--print").stdout
    ran.kill()
    env = ran.env | {"TMPDIR": str(ran.folder)}
    done = subprocess.run(["sh", "-c", script], env=env, capture_output=True, text=True, check=True)
    assert (done.stdout, did(ran)) == (PRINTED, ["build", "teardown"])
    wait_for(lambda: is_cleaned_up(ran))


def test_the_printed_script_has_local_submodules_and_is_refused_for_uncommitted_edits(daemon):
    Commits(daemon.folder, "lib").add(7)
    Commits(daemon.folder).add_submodule("../lib", "lib")
    text = "source.git = 'repo'\nscript = 'cat lib/cost'"
    daemon.run(text)
    script = daemon.cli("shell", 1, 0, "--print").stdout
    env = daemon.env | {"TMPDIR": str(daemon.folder)}
    assert subprocess.check_output(["sh", "-c", script], env=env) == b"7"
    daemon.run(text, build="WORKTREE")
    assert "uncommitted edits" in daemon.cli("shell", 2, 0, "--print", status=2).stderr


def test_secrets_and_the_users_folder_are_left_alone(tmp_path):
    port = free_port()
    config = f"""
        http = {{ listen = "127.0.0.1:{port}", token_file = "token" }}
        executors.local.secrets.key = {{ file = "{tmp_path}/key" }}
    """
    text = """
        script = 'import os; print(os.environ.get("KEY"), os.path.exists("data"))'
        shell = ["python3"]
        secrets.KEY = "key"
        steps.setup = 'touch data'
        steps.teardown = 'rm data'
    """
    with Daemon(tmp_path, config, {"SWEEPD_TOKEN": "a-long-token"}) as daemon:
        daemon.write("token", "a-long-token")
        daemon.write("key", "hidden-value")
        assert daemon.start().run(text)["phase"] == "succeeded"
        steps = "sweepd-item; sweepd-setup; sweepd-item; sweepd-teardown"
        done = daemon.cli("shell", 1, 0, "--", "sh", "-c", steps)
        assert done.stdout == "None False\nNone True\n"
        assert "secrets are left unset: KEY" in done.stderr
        assert "setup has not been run" in done.stderr
        url = ("--url", f"http://127.0.0.1:{port}")
        assert "add --print" in daemon.cli(*url, "shell", 1, 0, status=2).stderr
        script = daemon.cli(*url, "shell", 1, 0, "--print").stdout
        assert "# secrets are left unset: KEY" in script
        assert "hidden-value" not in script


def test_a_remote_item_is_reproduced_here(tmp_path):
    text = """
        command = ["sh", "-c", 'cat "$SWEEPD_BUILT/made"; echo "$0"', "${{ word }}"]
        executor = "farm"
        matrix.word = ["a b"]
        steps.build = 'echo made > "$SWEEPD_BUILT/made"'
    """
    with (
        Swarming(tmp_path / "farm") as farm,
        Daemon(tmp_path / "daemon", farm.config_toml("farm")).start() as daemon,
    ):
        assert daemon.run(text)["phase"] == "succeeded"
        done = daemon.cli("shell", 1, 0, "--", "sweepd-item")
        assert done.stdout == daemon.item_log(1).decode() == "made\na b\n"
        assert "ran on the executor farm; this is a local reproduction" in done.stderr
