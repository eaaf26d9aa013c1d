"""A suite with no sweep file, from a first run to its history, checks, bisect and noise.

Its harness reports the times that a file names, so nothing here depends on the machine.
"""

import json

import pytest

from tests.support import listed_harness
from tests.support.commits import Commits
from tests.support.daemon import Daemon, wait_for
from tests.support.listed_harness import commit_suite

STEADY = {"lex": 0.25, "parse[*]": 0.5, "parse[big]": 0.75}


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    env = {"PYTHONPATH": listed_harness.install(tmp_path_factory.mktemp("plugin"))}
    with Daemon(tmp_path_factory.mktemp("suites"), env=env).start() as daemon:
        yield daemon


class Project(Commits):
    def __init__(self, daemon, name):
        super().__init__(daemon.folder, name)
        self.daemon, self.name = daemon, name

    def cli(self, *arguments, status=0):
        return self.daemon.cli(*arguments, cwd=self.path, status=status)

    def json(self, *arguments, status=0):
        return json.loads(self.cli(*arguments, "--json", status=status).stdout)

    def submit(self, route, more="", **options):
        """Over HTTP, which is quicker than a command."""
        text = f'source.git = "."\nsuite.harness = "listed"\n{more}'
        path = str(self.path / "sweepd.toml")
        return self.daemon.post(route, {"text": text, "path": path, **options})

    def backfill(self, builds, **options):
        """Returns how many builds had to be run."""
        queued = self.submit("/backfills", builds=builds, **options)["builds"]
        return len([self.daemon.wait(each["run"]) for each in queued if each["run"]])

    def times(self):
        every = self.daemon.get(f"/sweeps/{self.name}/history", metric="time")["series"]
        return {s["params"]["benchmark"]: [each["median"] for each in s["points"]] for s in every}

    def changes(self):
        return self.daemon.get(f"/sweeps/{self.name}/changes")

    def benchmarks_of(self, run):
        return {item["params"]["benchmark"] for item in self.daemon.items(run)}


def test_the_found_suite_and_the_written_one_share_their_history_and_builds(daemon):
    project = Project(daemon, "found")
    commit_suite(project, STEADY)
    first = project.cli("run")
    assert "found listed benchmarks in suite" in first.stderr
    assert all(name in first.stdout for name in STEADY) and "250 ms" in first.stdout
    assert "error: main and WORKTREE hold" in project.cli("compare", "main", status=2).stderr
    assert project.json("init")["harness"] == "listed"
    assert "found" not in project.cli("run").stderr
    shown = project.json("history", "found", "--metric", "time", "--only", "benchmark=par*big]")
    [series] = shown["series"]
    assert [len(point["runs"]) for point in series["points"]] == [2]
    assert [each.read_text() for each in daemon.state.glob("caches/*/builds")] == ["built\n"]


def test_a_backfill_takes_todays_benchmarks_and_one_that_comes_or_goes_is_no_change(daemon):
    project = Project(daemon, "filled")
    commit_suite(project, {"lex": 0.25, "old": 9})
    commit_suite(project, {"lex": 0.25, "new": 0.5})
    head = commit_suite(project, {"lex": 0.25, "new": 0.5})
    assert project.backfill("main~2", only={"benchmark": ["l*"]}) == 1
    assert project.backfill("main~2", only={"benchmark": ["l*"]}) == 0
    assert project.backfill("..main") == 3
    assert project.backfill("..main") == 0
    assert project.times() == {"lex": [0.25] * 3, "new": [0.5] * 2}
    commit_suite(project, {"new": 0.5})
    assert project.backfill(f"{head}..") == 1
    assert project.changes() == []
    assert {run["kind"] for run in daemon.get("/runs", sweep="filled")} == {"grid"}


def test_a_check_measures_only_the_suspected_benchmark_and_finds_its_commit(daemon):
    project = Project(daemon, "checked")
    for _ in range(3):
        commit_suite(project, STEADY)
    project.backfill("..main")
    commit_suite(project, STEADY)
    slow, _ = (commit_suite(project, STEADY | {"parse[*]": 0.6}) for _ in range(2))
    project.submit("/runs", "history.bisect = true")
    [change] = wait_for(lambda: [each for each in project.changes() if each["culprit"]])
    assert (change["params"], change["culprit"]) == ({"benchmark": "parse[*]"}, slow)
    checks = [run for run in daemon.get("/runs", sweep="checked") if run["kind"] != "grid"]
    assert [run["kind"] for run in checks] == ["bisect", "compare"]
    assert [project.benchmarks_of(run["id"]) for run in checks] == [{"parse[*]"}] * 2


def test_bisect_and_noise_work_by_benchmark(daemon):
    project = Project(daemon, "asked")
    good = commit_suite(project, STEADY)
    slow, _ = (commit_suite(project, STEADY | {"lex": 0.3, "added": 1}) for _ in range(2))
    assert project.json("bisect", good, "main")["culprit"] == slow
    noise = project.cli("noise").stdout
    assert "benchmark=added" in noise and "a change of 5.0% in every benchmark" in noise
