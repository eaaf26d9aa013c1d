"""Triggers with real alarms and folder watches. tests/simulation has their rules."""

import pytest

from tests.support.daemon import wait_for
from tests.support.service import Service

EVERY_SECOND = '[[triggers]]\ntype = "cron"\nschedule = "* * * * * *"\n'


def trigger(service):
    """The only one, once it has been polled."""

    def polled():
        found = [each for entry in service.get("/sweeps") for each in entry["triggers"]]
        return found and found[0]["next_poll"] and found[0]

    return wait_for(polled, "a poll")


def test_a_daemon_that_a_command_started_fires_nothing(tmp_path):
    with Service(tmp_path) as service:
        service.drop("a", 'command = ["sleep", "1.1"]\n' + EVERY_SECOND)
        service.cli("run", "a")
        assert service.get("/sweeps")[0]["triggers"] == []
        assert len(service.runs()) == 1


def test_a_real_alarm_fires_a_schedule_again_and_again(service):
    service.drop("a", 'command = ["true"]\n' + EVERY_SECOND)
    assert all(run["origin"].startswith("cron trigger: due at ") for run in service.ended_runs(2))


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
    # Written in place, the file could settle while still empty, and so fire twice.
    (service.folder / "inbox").mkdir()
    service.write("whole", "one").replace(service.folder / "inbox/1.txt")
    wait_for(service.runs, "a run sooner than the rescan", 55)
    service.ended_runs(1)
    service.kill()
    service.write("inbox/2.txt", "two")
    service.start()
    assert [run["counts"]["succeeded"] for run in service.ended_runs(2)] == [1, 2]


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
