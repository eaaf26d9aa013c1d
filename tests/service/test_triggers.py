import contextlib
import sqlite3
import subprocess
import time
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.daemon import wait_for
from tests.support.service import Service

EVERY_SECOND = '[[triggers]]\ntype = "cron"\nschedule = "* * * * * *"\n'
HELD = "script = 'until [ -e {gate} ]; do sleep 0.05; done'\n"


def ended(service, count):
    def enough():
        runs = [run for run in service.runs() if run["phase"] in ("succeeded", "failed")]
        return len(runs) >= count and runs

    return wait_for(enough, f"{count} runs")


def trigger(service):
    """The only one, once it has been polled."""

    def polled():
        found = [each for entry in service.get("/sweeps") for each in entry["triggers"]]
        return found and found[0]["next_poll"] and found[0]

    return wait_for(polled, "a poll")


def wait_until_stored(service, sweep):
    """A poll shows a moment before it is stored."""
    sql = "SELECT 1 FROM trigger_states WHERE sweep = ?"
    with contextlib.closing(sqlite3.connect(service.state / "sweepd.db")) as db:
        wait_for(lambda: db.execute(sql, (sweep,)).fetchall(), "the trigger's state")


def test_a_sweep_never_overlaps_itself_and_stops_with_its_file(service):
    gate = service.folder / "gate"
    path = service.drop("a", HELD.format(gate=gate) + EVERY_SECOND * 2)
    service.drop("clock", 'command = ["true"]\n' + EVERY_SECOND)
    ended(service, 3)
    [held] = service.runs(sweep="a")
    assert held["origin"].startswith("cron trigger: due at ")
    gate.touch()
    wait_for(lambda: len(service.runs(sweep="a")) > 1, "the next run")

    path.unlink()
    service.get("/sweeps")
    last = service.runs()[-1]["id"]
    wait_for(lambda: service.runs()[-1]["id"] > last + 1, "the other sweep")
    assert service.runs(sweep="a")[-1]["id"] <= last


def test_a_time_missed_while_down_fires_once(tmp_path):
    with Service(tmp_path).start() as service:
        for lead in (2, 10, 60):  # a slow machine needs longer to be down in time
            due = datetime.now(UTC).replace(microsecond=0) + timedelta(seconds=lead)
            name, schedule = f"lead-{lead}", f"{due:%S %M %H} * * *"
            path = service.drop(
                name, 'command = ["true"]\n' + EVERY_SECOND.replace("* * * * * *", schedule)
            )
            trigger(service)
            wait_until_stored(service, name)
            service.kill()
            if datetime.now(UTC) < due:
                break
            path.unlink()
            service.start()
        time.sleep((due - datetime.now(UTC)).total_seconds() + 0.1)
        service.start()
        wait_for(lambda: service.runs(sweep=name), "the missed run")
        service.restart()
        assert trigger(service)["next_poll"] == (due + timedelta(days=1)).isoformat()
        assert len(service.runs(sweep=name)) == 1


def test_a_daemon_that_a_command_started_fires_nothing(tmp_path):
    with Service(tmp_path) as service:
        service.drop("a", 'command = ["sleep", "1.1"]\n' + EVERY_SECOND)
        service.cli("run", "a")
        assert service.get("/sweeps")[0]["triggers"] == []
        assert len(service.runs()) == 1


class Branch:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        self.git("init", "--quiet", "--initial-branch=main")

    def git(self, *arguments):
        author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        return subprocess.check_output(["git", *author, *arguments], cwd=self.folder, text=True)

    def commit(self, content):
        (self.folder / "version").write_text(content)
        self.git("add", "version")
        self.git("commit", "--quiet", "--message", content)
        return self.git("rev-parse", "HEAD").strip()


FOLLOWER = """
    script = 'cat version; until [ -e {gate} ]; do sleep 0.05; done'
    source = {{ git = "../repository", branch = "main" }}
    triggers = [{{ type = "git", interval = "{interval}", backlog = 3 }}]
"""


def test_git_runs_each_commit_once_within_its_backlog(service):
    branch, gate = Branch(service.folder / "repository"), service.folder / "gate"
    commits = [branch.commit(f"v{n}") for n in range(2)]
    service.drop("a", FOLLOWER.format(gate=gate, interval="200ms"))
    wait_for(service.runs, "the head's run")
    commits += [branch.commit(f"v{n}") for n in range(2, 7)]
    service.restart()
    service.drop("a", FOLLOWER.format(gate=gate, interval="100ms"))
    gate.touch()
    ended(service, 4)
    branch.git("reset", "--quiet", "--hard", commits[4])
    rewritten = branch.commit("forced")
    runs = ended(service, 5)
    assert [run["build"] for run in runs] == [commits[1], *commits[4:], rewritten]
    logs = [service.item_log(run["id"]) for run in runs]
    assert logs == [b"v1", b"v4", b"v5", b"v6", b"forced"]


def test_a_failing_trigger_shows_and_recovers(service):
    service.drop("a", FOLLOWER.format(gate="/", interval="1h"))
    assert "git ls-remote failed" in trigger(service)["error"]
    assert service.value("sweepd_trigger_failing", sweep="a", type="git") == 1
    Branch(service.folder / "repository").commit("v0")
    ended(service, 1)
    assert service.value("sweepd_trigger_failing", sweep="a") == 0


def test_files_fire_from_the_first_on_and_while_the_daemon_is_down(service):
    service.drop(
        "a",
        """
        command = ["cat", "${{ file }}"]
        matrix.file = { glob = "../inbox/*.txt" }
        triggers = [{ type = "files", paths = ["../inbox/*.txt"], settle = "100ms" }]
        """,
    )
    trigger(service)
    service.write("inbox/1.txt", "one")
    wait_for(service.runs, "a run sooner than the rescan", 55)
    ended(service, 1)
    service.kill()
    service.write("inbox/2.txt", "two")
    service.start()
    assert [run["counts"]["succeeded"] for run in ended(service, 2)] == [1, 2]


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ('type = "git"', "[source]"),
        ('type = "chron"', "did you mean 'cron'"),
        ('type = "cron", schedule = "daily"', "schedule: is not a schedule"),
    ],
)
def test_check_refuses_a_bad_trigger(tmp_path, keys, complaint):
    with Service(tmp_path) as service:
        service.drop("a", f'command = ["true"]\ntriggers = [{{ {keys} }}]')
        assert complaint in service.cli("check", status=2).stderr
