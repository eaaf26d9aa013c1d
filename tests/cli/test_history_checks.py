"""A build that looks off is measured at once, and is reported only if the code is to blame."""

import pytest

from tests.support.commits import Commits
from tests.support.daemon import Daemon, wait_for
from tests.support.needs import need_program
from tests.support.profiled import compiled
from tests.support.webhook import Receiver

# The weather stands for the machine: it adds to the cost of whichever build a run measures.
SWEEP = """
script = '''
{work}
weather=$(cat "{folder}/weather$SWEEPD_RUN" || echo 0)
for name in {names}; do echo "$name=$(( $(cat built) + weather ))"; done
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

    def measure(self, build, weather=0):
        """The weather has cleared by the time that any check runs."""
        (self.folder / f"weather{self._next_run()}").write_text(str(weather))
        keys = {"folder": self.folder, "names": " ".join(self.metrics), "history": self.history}
        text = SWEEP.format(**keys, work=self.work) + "".join(map(METRIC.format, self.metrics))
        self.daemon.run(text, self.name, build=build)

    def _next_run(self):
        return max((run["id"] for run in self.daemon.get("/runs")), default=0) + 1

    def load(self, costs, samples=1):
        rows = "".join(f"{b},{m},{cost}\n" for b, cost in costs.items() for m in self.metrics)
        text = f"build,metric,value\n{rows * samples}"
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


def test_the_first_bad_build_of_a_young_history_is_reported_once(project):
    commits = project.repo.add(100, 100, 120, 120, 120, 120, 120)
    for commit in commits[:3]:
        project.measure(commit)
    (event,) = wait_for(project.events)
    expected = {"build": commits[2], "confirmed": True, "culprit": commits[2], "verdict": "worse"}
    assert event["change"].items() >= expected.items()
    assert event["change"]["change"] == pytest.approx(0.2)

    project.load(dict.fromkeys(commits[3:], 120))
    assert [change["build"] for change in project.changes()] == [commits[2]]
    assert (project.checks(), project.suspects(), len(project.events())) == (["compare"], [], 1)

    project.repo.git("tag", "made-since", commits[2])
    accepted = project.daemon.post(f"/sweeps/{project.name}/accept", {"build": "made-since"})
    assert [change["build"] for change in accepted] == [commits[2]]


@pytest.mark.parametrize("is_accepted", [False, True])
def test_a_culprit_that_outlives_a_force_push_is_no_news_again(project, is_accepted):
    project.name += f"-{is_accepted}"
    project.history = "bisect = true"
    *good, culprit, head = project.repo.add(100, 100, 100, 200, 200)
    project.load(dict.fromkeys(good, 100))
    project.measure(head)
    wait_for(project.events)
    if is_accepted:
        project.daemon.post(f"/sweeps/{project.name}/accept", {"build": head})
    project.repo.git("reset", "--quiet", "--hard", culprit)
    project.measure(culprit)
    wait_for(lambda: len(project.checks()) == 3 and project.changes())
    project.measure(project.repo.add(400)[0])  # reports keep their order, so this one comes last
    wait_for(lambda: project.events()[-1]["change"]["after"] == 400)
    assert len(project.events()) == 2
    first = project.changes()[0]
    assert (first["build"], first["accepted"]) == (culprit, is_accepted)


def test_a_build_that_only_looked_off_is_dismissed_and_teaches_the_noise(project):
    commits = project.repo.add(*[100] * 8)
    project.load(dict.fromkeys(commits[:4], 100))
    project.measure(commits[4], weather=30)
    wait_for(lambda: project.checks() and not project.suspects())
    project.measure(commits[5])
    project.measure(commits[6], weather=28)
    assert (project.suspects(), project.checks(), project.changes()) == ([], ["compare"], [])
    assert not project.events()


def test_a_suspect_whose_check_failed_does_not_hide_the_next_slow_build(project):
    commits = project.repo.add(99, 99, 99, 130, 260)
    project.work = '[ "$(cat built)" != 99 ] || exit 1'
    project.load(dict.fromkeys(commits[:3], 99))
    project.measure(commits[3])
    wait_for(lambda: project.daemon.get("/runs", sweep=project.name, phase="failed"))
    assert project.suspects() == [commits[3]]
    project.measure(commits[4])
    (event,) = wait_for(project.events)
    assert event["change"].items() >= {"culprit": commits[4], "before": 130, "after": 260}.items()


@pytest.mark.parametrize("cost", [100, 170])
def test_a_check_settles_no_step_beyond_the_builds_that_it_compared(project, cost):
    project.name += f"-{cost}"
    *good, suspect, slow = project.repo.add(*[100] * 4, cost, 1400)
    gate = project.folder / "gate"
    project.work = f'[ -e "{project.folder}/weather$SWEEPD_RUN" ] || '
    project.work += f'until [ -e "{gate}" ]; do sleep 0.05; done'
    project.load(dict.fromkeys(good, 100))
    project.measure(suspect, weather=170 - cost)
    wait_for(lambda: len(project.daemon.get("/runs", sweep=project.name)) == 2, "the check")
    project.load({slow: 1400}, samples=3)  # so clear that the search needs no second build
    meanwhile = project.changes()
    gate.touch()
    assert [change["build"] for change in meanwhile] == [slow]
    wait_for(lambda: any(each["run"] for each in project.changes() if each["build"] == slow))
    culprits = [slow] if cost == 100 else [suspect, slow]
    found = [(each["build"], each["confirmed"], each["culprit"]) for each in project.changes()]
    assert found == [(each, True, each) for each in culprits]
    wait_for(lambda: len(project.events()) == len(culprits), "the reports")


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


def test_when_the_time_for_checks_is_spent_changes_are_still_reported(project):
    project.history = "confirm = true\nmax_check_time = '0.001s'"
    commits = project.repo.add(*[100] * 6, *[200] * 6, *[400] * 6)
    project.load(dict.fromkeys(commits[:6], 100))
    project.measure(commits[6])
    wait_for(project.checks)
    project.load(dict.fromkeys(commits[7:12], 200) | dict.fromkeys(commits[12:], 400))
    wait_for(lambda: len(project.events()) == 2)
    assert project.events()[1]["change"].items() >= {"build": commits[12], "run": None}.items()
    assert project.checks() == ["compare"]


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


def test_a_real_step_just_after_a_dismissed_spike_is_found(project):
    project.history = "bisect = true"
    commits = project.repo.add(*[100] * 13, *[130] * 3)
    project.load(dict.fromkeys(commits[:12], 100))
    project.measure(commits[12], weather=30)
    wait_for(lambda: project.checks() and not project.suspects())
    project.load(dict.fromkeys(commits[13:], 130))
    (event,) = wait_for(project.events)
    assert event["change"]["culprit"] == commits[13]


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


@pytest.mark.parametrize("is_real", [False, True])
def test_creep_is_checked_too(project, is_real):
    project.name += f"-{is_real}"
    seen = [1000] * 10 + [1000 + 10 * n for n in range(1, 21)] + [1200] * 12
    commits = project.repo.add(*(seen if is_real else [1000] * len(seen)))
    project.measure(commits[0])
    project.load(dict(zip(commits[1:], seen[1:], strict=True)))
    (change,) = wait_for(lambda: [each for each in project.changes() if each["run"]])
    assert (change["kind"], change["confirmed"], change["culprit"]) == ("creep", is_real, None)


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
