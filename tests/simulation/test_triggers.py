"""When the triggers of watched sweeps start runs."""

from datetime import timedelta

import pytest

from tests.support.commits import Commits

EVERY_SECOND = '[[triggers]]\ntype = "cron"\nschedule = "* * * * * *"\n'
FOLLOWER = """
    command = ["slow"]
    source = {{ git = "../repo", branch = "main" }}
    triggers = [{{ type = "git", interval = "{interval}", backlog = 3 }}]
"""


@pytest.fixture
def script():
    def run_command(run, task):
        cost = task.workdir / "cost"
        log = cost.read_bytes() if cost.exists() else b""
        return {"seconds": 10 if task.argv[0] == "slow" else 0.1, "log": log}

    return run_command


def trigger(service):
    [only] = [each for entry in service.get("/sweeps") for each in entry["triggers"]]
    return only


def test_a_sweep_never_overlaps_itself_and_stops_with_its_file(service):
    path = service.drop("a", 'command = ["slow"]\n' + EVERY_SECOND * 2)
    service.drop("clock", 'command = ["true"]\n' + EVERY_SECOND)
    service.ended_runs(3)
    [held] = service.runs(sweep="a")
    assert held["origin"].startswith("cron trigger: due at ")
    service.world.run_until(lambda: len(service.world.runs("a")) > 1)

    service.remove(path)
    last = service.runs()[-1]["id"]
    service.world.run_for(15)
    assert service.runs()[-1]["id"] > last + 1
    assert service.runs(sweep="a")[-1]["id"] <= last


@pytest.mark.parametrize("days_down", [0, 3])
def test_times_missed_while_down_fire_once(service, days_down):
    clock = service.world.clock
    due = clock.utc_now().replace(second=0, microsecond=0) + timedelta(hours=1)
    schedule = EVERY_SECOND.replace("* * * * * *", f"{due:%M %H} * * *")
    service.drop("a", 'command = ["true"]\n' + schedule)
    assert trigger(service)["next_poll"] == due.isoformat()
    clock.sleep(days_down * 86400 + 7200)
    assert len(service.restart().runs()) == 1
    service.restart().world.run_for(60)
    assert trigger(service)["next_poll"] == (due + timedelta(days=days_down + 1)).isoformat()
    assert len(service.runs()) == 1


def test_git_runs_each_commit_once_within_its_backlog(service):
    branch = Commits(service.folder)
    commits = branch.add("v0", "v1")
    service.drop("a", FOLLOWER.format(interval="2m"))
    assert service.runs()
    commits += branch.add(*(f"v{n}" for n in range(2, 7)))
    service.restart()
    service.drop("a", FOLLOWER.format(interval="1m"))
    service.ended_runs(4)
    branch.git("reset", "--quiet", "--hard", commits[4])
    [rewritten] = branch.add("forced")
    runs = service.ended_runs(5)
    assert [run["build"] for run in runs] == [commits[1], *commits[4:], rewritten]
    logs = [service.item_log(run["id"]) for run in runs]
    assert logs == [b"v1", b"v4", b"v5", b"v6", b"forced"]


def test_a_failing_trigger_shows_and_recovers(service):
    service.drop("a", FOLLOWER.format(interval="1h"))
    assert "git ls-remote failed" in trigger(service)["error"]
    assert service.value("sweepd_trigger_failing", sweep="a", type="git") == 1
    Commits(service.folder).add("v0")
    service.ended_runs(1)
    assert service.value("sweepd_trigger_failing", sweep="a") == 0


def test_files_fire_once_they_have_settled_and_only_for_new_content(service):
    files = 'triggers = [{ type = "files", paths = ["../inbox"], settle = "5s" }]'
    service.write("inbox/a", "first")
    service.drop("a", f'command = ["true"]\n{files}')
    service.world.catch_up()
    for content in ("half", "half written"):
        service.write("inbox/a", content)
        service.world.skip(0)
        service.world.skip(4)
        assert service.runs() == []
    service.world.skip(1)
    assert [run["origin"] for run in service.runs()] == ["files trigger: files changed"]
    service.write("inbox/a", "half written")
    service.world.run_for(120)
    assert len(service.runs()) == 1
