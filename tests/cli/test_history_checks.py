"""Checks with real builds, profilers and webhooks. The tests of policy are in tests/simulation."""

import pytest

from tests.support.commits import Commits
from tests.support.daemon import Daemon, wait_for
from tests.support.needs import need_program
from tests.support.profiled import compiled
from tests.support.webhook import Receiver

SWEEP = """
script = '''
{work}
for name in {names}; do echo "$name=$(cat built)"; done
'''
shell = ["sh"]
profiler = "callgrind"
[source]
git = "{folder}/repo"
branch = "main"
[steps]
build = 'echo $(( $(cat cost) + $(cat "{folder}/toolchain" || echo 0) )) >built'
[history]
{history}
"""
METRIC = "[metrics.{0}]\nregex = '{0}=(\\S+)'\nbetter = 'lower'\n"


@pytest.fixture(scope="module")
def hooks():
    with Receiver() as events, Receiver() as chat:
        yield events, chat


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, hooks):
    config = 'http.public_url = "https://sweepd.example"\n' + "".join(
        f'[reporters.{format}]\ntype = "webhook"\nurl = "{hook.url}"\n'
        f'format = "{format}"\nevents = ["worse", "better"]\n'
        for format, hook in zip(("json", "chat"), hooks, strict=True)
    )
    with Daemon(tmp_path_factory.mktemp("checks"), config).start() as daemon:
        yield daemon


class Project:
    def __init__(self, daemon, hooks, folder, name):
        self.daemon, self.hooks, self.name = daemon, hooks, name
        self.repo, self.folder = Commits(folder), folder
        self.history, self.metrics, self.work = "", ["cost"], ""

    def measure(self, build):
        keys = {"folder": self.folder, "names": " ".join(self.metrics), "history": self.history}
        text = SWEEP.format(**keys, work=self.work) + "".join(map(METRIC.format, self.metrics))
        self.daemon.run(text, self.name, build=build)

    def load(self, costs):
        rows = "".join(f"{b},{m},{cost}\n" for b, cost in costs.items() for m in self.metrics)
        text = f"build,metric,value\n{rows}"
        self.daemon.post(f"/sweeps/{self.name}/import", {"text": text})

    def checks(self):
        """The kinds of the runs that checks started, oldest first, once none is under way."""

        def runs():
            self.daemon.get(f"/sweeps/{self.name}/changes")
            return [r for r in self.daemon.get("/runs", sweep=self.name) if r["kind"] != "grid"]

        wait_for(lambda: all(run["phase"] == "succeeded" for run in runs()))
        return [run["kind"] for run in reversed(runs())]

    def suspects(self):
        every = self.daemon.get(f"/sweeps/{self.name}/history", metric="cost")["series"]
        return [each["build"] for series in every for each in series["suspects"]]

    def changes(self):
        return self.daemon.get(f"/sweeps/{self.name}/changes")

    def events(self):
        return [each for each in self.hooks[0].messages if each["sweep"] == self.name]

    def chat(self):
        return [each for each in self.hooks[1].messages if each["text"].startswith(self.name)]


@pytest.fixture
def project(daemon, hooks, tmp_path, request):
    return Project(daemon, hooks, tmp_path, request.node.name[5:40].replace("_", "-"))


def test_one_check_and_one_message_serve_all_the_series_of_a_build(project):
    project.metrics = ["cost", *(f"m{n}" for n in range(11))]
    project.history = "bisect = true"
    commits = project.repo.add(*[100] * 5, *[200] * 3)
    project.repo.git("commit", "--quiet", "--allow-empty", "-m", "Tell @everyone <now>")
    head = project.repo.git("rev-parse", "HEAD")
    project.load(dict.fromkeys(commits[:3], 100))
    project.measure(head)
    (message,) = wait_for(project.chat)
    wait_for(lambda: len(project.events()) == 12)
    assert project.checks() == ["compare", "bisect"]
    assert list(message) == ["text"]
    lines = message["text"].splitlines()
    assert f"12 series got worse at {head[:7]}" in lines[0]
    assert lines[0].endswith(": Tell @\u200beveryone &lt;now&gt;)")
    assert lines[1] == "• cost: 100 to 200, +100.0%"
    assert lines[6] == "• and 7 more"
    assert lines[7].startswith(f"The culprit is {commits[5][:7]}")
    assert ": Cost 200), found by run" in lines[7]
    assert lines[-1] == f"https://sweepd.example/sweeps/{project.name}"
    assert len(project.chat()) == 1


@pytest.mark.parametrize("between", [0, 2])
def test_a_check_profiles_once_and_its_message_names_the_function(project, between):
    need_program("valgrind")
    project.name += str(between)
    program = compiled(project.folder, "-g")
    # Valgrind takes a second to start each process, so the rest of the script is skipped.
    project.work = f'read n <built; [ -z "$SWEEPD_PROFILER" ] || exec {program} "$n"000'
    project.history = "bisect = true\n[compare]\nprofile = true"
    commits = project.repo.add(*[100] * (3 + between), 200)
    project.load(dict.fromkeys(commits[:3], 100))
    project.measure(commits[-1])
    (message,) = wait_for(project.chat)
    assert "\n• inner in program.c: +" in message["text"]
    (change,) = project.changes()
    assert change["profile"]["builds"] == commits[-2:]
    assert [each["name"] for each in change["profile"]["functions"]] == ["inner"]
    runs = project.daemon.get("/runs", sweep=project.name)
    assert [run["id"] for run in runs if "profile" in (run["answer"] or {})] == [change["run"]]
    assert "  inner in program.c: +" in project.daemon.cli("changes", project.name).stdout


def test_a_change_of_toolchain_is_not_blamed_on_a_commit(project):
    commits = project.repo.add(*[100] * 3)
    project.load(dict.fromkeys(commits[:2], 100))
    project.measure(commits[2])
    (project.folder / "toolchain").write_text("50")  # as behind a shim: no key can see it
    (project.repo.path / "README").write_text("Words")
    project.repo.git("add", "README")
    project.measure(project.repo.add(100)[0])
    wait_for(lambda: project.checks() and not project.suspects())
    assert (project.changes(), project.events()) == ([], [])


def test_a_figure_that_one_core_would_rename_is_checked_in_turn(project):
    commits = project.repo.add(100, 100, 100, 500, 500)
    # Go names a benchmark after the number of cores that it may use.
    script = r'printf "goos: linux\nBenchmarkSum-$(nproc)\t10\t$(cat cost) ns/op\nPASS\n"'
    text = f"""
parser = "go-bench"
script = '{script}'
source = {{ git = "{project.repo.path}", branch = "main" }}
history.bisect = true
compare.duet = true
"""
    for commit in [*commits[:2], commits[-1]]:
        project.daemon.run(text, project.name, build=commit)
    (event,) = wait_for(project.events)
    assert event["change"]["culprit"] == commits[3]


def test_a_change_between_sampled_builds_is_a_range(project):
    commits = project.repo.add(*[100] * 4, *[200] * 2)
    project.load(dict.fromkeys(commits[:3], 100))
    project.measure(commits[5])
    (event,) = wait_for(project.events)
    assert event["change"].items() >= {"good": commits[2], "confirmed": True}.items()
    for message in (event, *wait_for(project.chat)):
        assert f"worse between {commits[2][:12]}" in message["text"]
    shown = f"{commits[2][:12]}..{commits[5][:12]}"
    assert shown in project.daemon.cli("changes", project.name).stdout
    assert "accepted" in project.daemon.cli("accept", project.name, shown).stdout


def test_a_run_that_cannot_be_placed_on_its_branch_says_so(project):
    (commit,) = project.repo.add(4242)
    # The branch leaves the repository and its mirror while the run is under way.
    project.work = f"""for mirror in "{project.daemon.state}"/sources/*; do
        git -C "$mirror" update-ref -d refs/heads/main {commit} || true; done
        git -C "{project.repo.path}" branch -m gone"""
    project.measure(commit)
    (run,) = project.daemon.get("/runs", sweep=project.name)
    wait_for(
        lambda: "left out" in str(project.daemon.get(f"/runs/{run['id']}")["warnings"]), seconds=15
    )
