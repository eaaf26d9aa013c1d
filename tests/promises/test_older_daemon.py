"""Today's commands refuse a release's daemon, but for what an upgrade needs."""

import contextlib
import sqlite3
import sys

from tests.promises.versions import AnyVersion


def test_an_older_daemon_is_refused_but_can_be_backed_up_and_stopped(release, tmp_path):
    with AnyVersion(tmp_path) as daemon:
        daemon.python = release.python
        daemon.start()
        daemon.python = sys.executable
        (tmp_path / "sweep.toml").write_text("script = 'true'")
        refused = daemon.cli("run", "sweep.toml", status=2)
        assert "is older than this client" in refused.stderr
        assert daemon.get("/runs") == []
        daemon.cli("backup", "copy.db")
        with contextlib.closing(sqlite3.connect(tmp_path / "copy.db")) as copy:
            assert copy.execute("SELECT count(*) FROM runs").fetchone() == (0,)
        assert daemon.cli("stop").stdout == "stopped\n"


def test_a_backup_does_not_replace_an_older_daemon_that_a_command_started(release, tmp_path):
    with AnyVersion(tmp_path) as daemon:
        daemon.python = release.python
        daemon.cli("list")
        old, daemon.python = daemon.pid(), sys.executable
        daemon.cli("backup", "copy.db")
        assert daemon.pid() == old
        daemon.cli("list")
        assert daemon.pid() not in (old, None)
