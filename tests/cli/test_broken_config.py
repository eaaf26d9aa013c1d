import shutil

import pytest

from tests.support.daemon import Daemon

GOOD = "state_dir = 'state'\n"
FAULTS = {
    GOOD + "[http": "not valid TOML",
    GOOD + "idle_exot = 5": "idle_exot: unknown key",
    GOOD + "idle_exit = 'soon'": "idle_exit: is not a duration",
    "state_dir = 'state": "not valid TOML",
    "state_dir = 5": "state_dir: must be text",
    "statedir = 'state'": "statedir: unknown key",
    None: "cannot read it",
}


def at_home(folder, by_variable=False):
    homes = {f"XDG_{name}_HOME": str(folder / name.lower()) for name in ("CACHE", "CONFIG")}
    daemon = Daemon(folder, GOOD, homes | {"XDG_STATE_HOME": str(folder / "default")})
    if not by_variable:
        del daemon.env["SWEEPD_STATE_DIR"]
    return daemon


@pytest.mark.parametrize(("served", "by_variable"), [(True, False), (False, False), (False, True)])
def test_commands_warn_and_reach_the_running_daemon(tmp_path, served, by_variable):
    with at_home(tmp_path, by_variable) as daemon:
        if served:
            daemon.start()
        sweep = daemon.write("s.toml", "command = ['sleep', '600']")
        daemon.cli("run", sweep, "--detach")
        pid = daemon.pid()
        for text, words in list(FAULTS.items())[-2 if by_variable else 0 :]:
            daemon.config.unlink() if text is None else daemon.configure(text)
            listed = daemon.cli("list")
            assert "0 of 1 succeeded" in listed.stdout, text
            assert listed.stderr.startswith("warning: ") and words in listed.stderr, text
        assert daemon.cli("cancel", 1).stdout == "run 1: cancelled\n"
        daemon.cli("run", sweep, "--detach", status=0 if served else 2)
        assert (daemon.pid(), len(daemon.get("/runs"))) == (pid, 2 if served else 1)
        if served:
            daemon.cli("cancel", 2)
        assert daemon.cli("stop").stdout == "stopped\n"
        assert "cannot read it" in daemon.cli("list", status=2).stderr


def test_another_user_finds_the_folder_in_the_file_but_never_a_strangers_daemon(tmp_path):
    with at_home(tmp_path).start() as daemon:
        shutil.rmtree(tmp_path / "cache")
        daemon.configure(GOOD + "[http")
        daemon.cli("list")
        other = daemon.write("other.toml", GOOD + "[http")
        daemon.cli("stop", "--config", other, status=2)
        daemon.env["SWEEPD_STATE_DIR"] = str(daemon.state)
        daemon.cli("stop", "--config", "mistyped.toml", status=2)
        assert daemon.pid()
