"""A build that looks off is measured at once, and is reported only if the code is to blame."""

import functools

import pytest

from sweepd.engine.history import tracker
from sweepd.engine.history.intake import ImportRequest
from sweepd.engine.history.views import changes_view, history_view
from sweepd.store import checks
from tests.support.commits import Commits

SWEEP = """
source = {{ git = "{git}", branch = "main" }}
metrics.cost = {{ regex = 'cost=(\\S+)', better = "lower" }}
[history]
{history}
"""


class Project:
    """The sweep `bench`, whose work reports a commit's file `cost`, plus the run's weather."""

    def __init__(self, world):
        self.world, self.repo, self.history = world, Commits(world.folder), ""
        self.work = lambda cost: {}
        """Gives the fields in which a task ends otherwise than usual."""
        self._weather = {}
        self._cost = functools.cache(lambda commit: int(self.repo.git("show", f"{commit}:cost")))
        self._inbox = world.add_reporter(events=["worse", "better"])
        world.backend.script = self._script

    def _script(self, run, task):
        cost = self._cost(task.env["SWEEPD_BUILD"])
        return {"log": f"cost={cost + self._weather.get(run, 0)}".encode()} | self.work(cost)

    def measure(self, build, weather=0):
        """The weather stands for the machine. It has cleared by the time that any check runs."""
        self._weather[len(self.world.runs()) + 1] = weather
        text = SWEEP.format(git=self.repo.path, history=self.history)
        return self.world.wait(self.world.submit(text, "bench", build=build))

    def load(self, costs, samples=1):
        rows = "".join(f"{build},cost,{cost}\n" for build, cost in costs.items())
        request = ImportRequest(text=f"build,metric,value\n{rows * samples}")
        return tracker.import_history(self.world.engine, "bench", request)

    def accept(self, build):
        return tracker.accept(self.world.engine, "bench", build)

    def settle(self):
        """Run until every check has ended and every report has been sent."""
        self.world.catch_up()
        while checks.under_way(self.world.db):
            self.world.run_until(lambda: not checks.under_way(self.world.db))
            self.world.catch_up()

    def checks(self):
        """Return the kinds of the runs that checks started, oldest first."""
        self.settle()
        assert all(run["phase"] == "succeeded" for run in self.world.runs())
        return [run["kind"] for run in self.world.runs() if run["kind"] != "grid"]

    def series(self):
        self.settle()
        [series] = history_view(self.world.db, "bench", 100, "cost")["series"]
        return series

    def suspects(self):
        return [each["build"] for each in self.series()["suspects"]]

    def changes(self):
        self.settle()
        return changes_view(self.world.db, "bench")

    def reports(self):
        self.settle()
        return self._inbox.reports

    def reported(self):
        return [report.details["change"] for report in self.reports()]


@pytest.fixture
def project(world):
    return Project(world)


def test_the_branch_decides_what_counts_and_in_what_order(project):
    commits = project.repo.add(1, 2, 3, 4, 5)
    project.repo.git("tag", "v1", commits[1])
    project.repo.git("checkout", "--quiet", "-b", "change")
    (proposed,) = project.repo.add(9)
    project.load({commits[3][:8]: 4})
    project.history = f"reference = '{commits[2]}'"
    for build in (commits[4], proposed, commits[0]):
        project.measure(build)
    assert project.load({"v1": 2, "unknown": 7})["off_branch"] == ["unknown"]
    series = project.series()
    assert [point["build"] for point in series["points"]] == [commits[at] for at in (0, 1, 3, 4)]
    assert series["reference"]["build"] == commits[3]


def test_a_new_step_is_confirmed_and_bisected_before_it_is_reported(world, project):
    costs = [100] * 11 + [150] * 8
    commits = project.repo.add(*costs)
    project.load({commits[at]: costs[at] for at in (0, 2, 4, 6, 8, 13, 16)})
    project.history = "bisect = true"
    project.measure(commits[-1])
    world.run_until(lambda: any(run["kind"] == "bisect" for run in world.runs()))
    world.restart()
    (report,) = project.reports()
    assert f"the culprit is {commits[11][:12]} (20" in report.text
    (change,) = project.changes()
    assert (
        change.items() >= {"build": commits[13], "confirmed": True, "culprit": commits[11]}.items()
    )
    assert project.checks() == ["compare", "bisect"]
    assert project.accept(commits[11][:12])[0]["accepted"]


def test_the_first_bad_build_of_a_young_history_is_reported_once(project):
    commits = project.repo.add(100, 100, 120, 120, 120, 120, 120)
    for commit in commits[:3]:
        project.measure(commit)
    (change,) = project.reported()
    expected = {"build": commits[2], "confirmed": True, "culprit": commits[2], "verdict": "worse"}
    assert change.items() >= expected.items()
    assert change["change"] == pytest.approx(0.2)

    project.load(dict.fromkeys(commits[3:], 120))
    assert [change["build"] for change in project.changes()] == [commits[2]]
    assert (project.checks(), project.suspects(), len(project.reports())) == (["compare"], [], 1)

    project.repo.git("tag", "made-since", commits[2])
    assert [change["build"] for change in project.accept("made-since")] == [commits[2]]


@pytest.mark.parametrize("is_accepted", [False, True])
def test_a_culprit_that_outlives_a_force_push_is_no_news_again(project, is_accepted):
    project.history = "bisect = true"
    *good, culprit, head = project.repo.add(100, 100, 100, 200, 200)
    project.load(dict.fromkeys(good, 100))
    project.measure(head)
    assert project.reports()
    if is_accepted:
        project.accept(head)
    project.repo.git("reset", "--quiet", "--hard", culprit)
    project.measure(culprit)
    assert len(project.checks()) == 3 and project.changes()
    project.measure(project.repo.add(400)[0])
    assert [change["after"] for change in project.reported()] == [200, 400]
    first = project.changes()[0]
    assert (first["build"], first["accepted"]) == (culprit, is_accepted)


def test_a_build_that_only_looked_off_is_dismissed_and_teaches_the_noise(project):
    commits = project.repo.add(*[100] * 8)
    project.load(dict.fromkeys(commits[:4], 100))
    project.measure(commits[4], weather=30)
    assert project.checks() and not project.suspects()
    project.measure(commits[5])
    project.measure(commits[6], weather=28)
    assert (project.suspects(), project.checks(), project.changes()) == ([], ["compare"], [])
    assert not project.reports()


def test_a_suspect_whose_check_failed_does_not_hide_the_next_slow_build(world, project):
    commits = project.repo.add(99, 99, 99, 130, 260)
    project.work = lambda cost: {"outcome": "failed", "exit_code": 1} if cost == 99 else {}
    project.load(dict.fromkeys(commits[:3], 99))
    project.measure(commits[3])
    assert project.suspects() == [commits[3]]
    assert world.runs()[-1]["phase"] == "failed"
    project.measure(commits[4])
    (change,) = project.reported()
    assert change.items() >= {"culprit": commits[4], "before": 130, "after": 260}.items()


@pytest.mark.parametrize("cost", [100, 170])
def test_a_check_settles_no_step_beyond_the_builds_that_it_compared(world, project, cost):
    *good, suspect, slow = project.repo.add(*[100] * 4, cost, 1400)
    project.load(dict.fromkeys(good, 100))
    project.measure(suspect, weather=170 - cost)
    world.run_until(lambda: len(world.runs()) == 2)
    project.load({slow: 1400}, samples=3)  # so clear that the search needs no second build
    world.catch_up()
    assert world.runs()[1]["phase"] == "running"
    assert [change["build"] for change in changes_view(world.db, "bench")] == [slow]
    culprits = [slow] if cost == 100 else [suspect, slow]
    found = [(each["build"], each["confirmed"], each["culprit"]) for each in project.changes()]
    assert found == [(each, True, each) for each in culprits]
    assert len(project.reports()) == len(culprits)


def test_when_the_time_for_checks_is_spent_changes_are_still_reported(world, project):
    project.history = "confirm = true\nmax_check_time = '0.001s'"
    commits = project.repo.add(*[100] * 6, *[200] * 6, *[400] * 6)
    project.load(dict.fromkeys(commits[:6], 100))
    project.measure(commits[6])
    assert project.checks()
    project.load(dict.fromkeys(commits[7:12], 200) | dict.fromkeys(commits[12:], 400))
    _, second = project.reported()
    assert second.items() >= {"build": commits[12], "run": None}.items()
    assert project.checks() == ["compare"]

    world.skip(86400)
    project.measure(project.repo.add(800)[0])
    assert project.checks() == ["compare", "compare"]


def test_a_real_step_just_after_a_dismissed_spike_is_found(project):
    project.history = "bisect = true"
    commits = project.repo.add(*[100] * 13, *[130] * 3)
    project.load(dict.fromkeys(commits[:12], 100))
    project.measure(commits[12], weather=30)
    assert project.checks() and not project.suspects()
    project.load(dict.fromkeys(commits[13:], 130))
    (change,) = project.reported()
    assert change["culprit"] == commits[13]


@pytest.mark.parametrize("is_real", [False, True])
def test_creep_is_checked_too(project, is_real):
    seen = [1000] * 10 + [1000 + 10 * n for n in range(1, 21)] + [1200] * 12
    commits = project.repo.add(*(seen if is_real else [1000] * len(seen)))
    project.measure(commits[0])
    project.load(dict(zip(commits[1:], seen[1:], strict=True)))
    (change,) = [each for each in project.changes() if each["run"]]
    assert (change["kind"], change["confirmed"], change["culprit"]) == ("creep", is_real, None)
