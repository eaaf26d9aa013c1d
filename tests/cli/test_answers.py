import csv
import io
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.support.commits import SWEEP, Commits
from tests.support.daemon import Daemon, wait_for

COST = """
[metrics.cost]
regex = 'cost=(\\S+)'
better = "lower"
"""
BY_BUILD = f"""script = 'echo "cost=$SWEEPD_BUILD"'\ncache = true\n{COST}"""
BOWL = f"""
script = 'test $x != 5; echo "cost=$(( (x - 4) * (x - 4) + 10 ))"; echo $x >> calls'
{COST}
[tune]
trials = 20
leaders = 2
leader_runs = 2
space.x = {{ min = 1, max = 12 }}
"""


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("answers")).start() as daemon:
        yield daemon


@pytest.mark.parametrize(
    ("head", "status", "verdict"), [(110, 3, "worse"), (90, 0, "better"), (101, 0, "same")]
)
def test_compare_gives_its_verdict_as_json_and_status(shared, head, status, verdict):
    answer = shared.json(
        "compare", shared.write("by_build.toml", BY_BUILD), 100, head, status=status
    )
    (found,) = answer["comparisons"]
    assert answer["verdict"] == found["verdict"] == verdict
    assert (found["metric"], found["params"], found["base"], found["head"]) == (
        "cost",
        {},
        100,
        head,
    )
    assert found["low"] <= found["change"] == pytest.approx(head / 100 - 1)
    assert shared.get(f"/runs/{answer['run']}")["counts"]["cached"] == 0
    assert shared.http.get("/sweeps/by_build/history").status_code == 404


def test_compare_tells_undecided_from_broken_from_unmeasured(shared):
    brief = shared.write("brief.toml", BY_BUILD + "[compare]\nmax_pairs = 2")
    assert "max_pairs ran out" in shared.cli("compare", brief, 1, 2, status=4).stdout
    assert ": undecided" in shared.cli("compare", brief, 1, 2, "--undecided", "pass").stdout
    gate = ["--tolerance", "5%", "--max-pairs", 6]
    assert shared.json("compare", brief, 100, 104, *gate)["verdict"] == "within"
    assert "the head, oops, failed" in shared.json("compare", brief, 1, "oops", status=1)["failure"]
    unmeasured = shared.cli("compare", brief, 1, 2, "--metric", "absent", status=1)
    assert "nothing was measured" in unmeasured.stdout
    unbuilt = shared.write("unbuilt.toml", BY_BUILD + "[steps]\nsetup = 'false'")
    assert shared.json("compare", unbuilt, 1, 2, status=1)["verdict"] == "undecided"


def test_a_report_shows_everything_though_no_gate_is_set(shared):
    sweep = shared.write(
        "report.toml",
        """
        script = '''
        echo -e "BenchmarkKept-2\\t100\\t$SWEEPD_BUILD ns/op"
        echo -e "BenchmarkOnly$SWEEPD_BUILD-2\\t100\\t5 ns/op"
        echo PASS
        '''
        parser = "go-bench"
        """,
    )
    report = shared.cli("compare", sweep, 100, 150, "--format", "markdown", status=3).stdout
    title, _, header, _, worse, *rest = report.splitlines()
    assert title == "**150 against 100: worse**"
    assert header == "| metric | base | head | change | 95% interval | pairs | verdict |"
    assert worse.endswith("| 100 ns | 150 ns | +50.0% | +50.0% to +50.0% | 6 | worse |")
    assert any("Only100" in row and "| missing |" in row for row in rest)
    assert any("Only150" in row and "| added |" in row for row in rest)
    shown, _, folded = report.partition("<details>")
    assert "not judged" not in shown and "not judged" in folded
    table = shared.cli("compare", sweep, 100, 150, "--format", "csv", status=3).stdout
    assert float(next(csv.DictReader(io.StringIO(table)))["change"]) == pytest.approx(0.5)


def test_pairs_run_in_random_order_after_both_builds_are_set_up(shared):
    text = f"""
        script = 'echo $SWEEPD_BUILD >> {shared.folder}/order'
        repetitions = 12
        steps.setup = 'echo setup >> {shared.folder}/order'
        compare.max_pairs = 12
        """
    shared.run(text, "order", mode="compare", base="a", build="b", seed=1)
    calls = (shared.folder / "order").read_text().split()
    assert calls[:2] == ["setup", "setup"]
    assert set(zip(calls[2::2], calls[3::2], strict=True)) == {("a", "b"), ("b", "a")}


@pytest.mark.parametrize(
    ("arguments", "text", "message"),
    [
        (["bisect", "a", "b"], BY_BUILD, "add [source]"),
        (["compare", "a", "b", "--merge-base"], BY_BUILD, "add [source]"),
        (["compare", "a", "b", "--metric", "a{"], BY_BUILD, "does not name a metric"),
        (
            ["compare", "a", "b"],
            BY_BUILD + "[metrics.other]\nregex = 'x'",
            "name one as `objective`",
        ),
        (["compare", "a", "b"], BOWL, "tune.baseline"),
        (["compare", "a", "b", "--max-time", "soon"], BY_BUILD, "max_time: is not a duration"),
        (["compare", "a", "b", "--min-effect", "5"], BY_BUILD, 'like "5%" or 0.05'),
        (["run", "--max-time", "1m"], BY_BUILD, "add [race] or [tune]"),
        (["compare", "a", "b", "--tolerance", "-5%"], BY_BUILD, "tolerance: is not a share"),
        (["run", "--limit", "3"], BOWL, "use --only"),
        (["run"], BOWL + "tuner = 'gausian-process'", "did you mean 'gaussian-process'"),
        (["run"], BY_BUILD + "[candidates]\nc = [1, 2]\n[race]\nmax_runs = 1", "race.max_runs"),
    ],
)
def test_what_cannot_work_is_refused_before_it_starts(shared, arguments, text, message):
    command, *rest = arguments
    assert message in shared.cli(command, shared.write("bad.toml", text), *rest, status=2).stderr


def test_every_push_of_a_slow_branch_fails_against_its_merge_base(daemon):
    repo = Commits(daemon.folder)
    (fork,) = repo.add(100)
    repo.git("checkout", "--quiet", "-b", "change")
    pushes = repo.add(120, 120)
    repo.git("checkout", "--quiet", "main")
    repo.add(130)
    sweep = daemon.write("bench.toml", SWEEP)
    for push in pushes:
        answer = daemon.json("compare", sweep, "main", push, "--merge-base", status=3)
        assert (answer["base"], answer["comparisons"][0]["change"]) == (fork, pytest.approx(0.2))


def test_bisect_skips_what_does_not_build_and_never_guesses(daemon):
    commits = Commits(daemon.folder).add(100, 100, "broken", "broken", "broken", 100, 130, 130)
    sweep = daemon.write("bench.toml", SWEEP)
    answer = daemon.json("bisect", sweep, commits[0], "main")
    assert (answer["culprit"], answer["change"]) == (commits[6], pytest.approx(0.3))
    assert set(answer["skipped"]) <= set(commits[2:5])
    assert answer["skipped"]
    assert f"{commits[6]} is the culprit" in daemon.cli("wait", answer["run"]).stdout
    assert daemon.json("bisect", sweep, commits[0], commits[5], status=4)["culprit"] is None
    assert daemon.json("bisect", sweep, commits[2], "main", status=1)["culprit"] is None


def test_a_race_spends_its_runs_on_the_leaders(shared):
    text = f"""
        script = 'echo "cost=$(( c * 100 + SWEEPD_REPETITION % 3 ))"'
        candidates.c = [9, 2, 1, 7, 8]
        race.max_runs = 30
        {COST}"""
    printed = shared.cli("run", shared.write("race.toml", text)).stdout
    assert "Best: c=1 (lower cost is better)\n" in printed
    runs = Counter(item["params"]["c"] for item in shared.items("last"))
    assert runs[9] == 1 < runs[1]
    assert runs.total() < 30


def test_tuning_resumes_after_a_crash_as_if_nothing_had_happened(daemon):
    calm = [item["params"] for item in daemon.items(daemon.run(BOWL)["id"])]
    calls = daemon.folder / "calls"
    calls.unlink()
    run = daemon.submit(BOWL)
    for count in (3, 8):
        wait_for(lambda count=count: calls.exists() and len(calls.read_text().split()) >= count)
        daemon.restart()
    assert daemon.wait(run)["phase"] == "succeeded"
    assert [item["params"] for item in daemon.items(run)] == calm
    assert len(calls.read_text().split()) == 11 + 4
    (workload,) = daemon.get(f"/runs/{run}/results")["workloads"]
    assert (workload["best"], workload["trials"]) == ({"x": 4}, 12)
    assert [(c["median"], c["samples"]) for c in workload["candidates"]] == [(10, 2), (11, 2)]
    rows = csv.DictReader(io.StringIO(daemon.cli("results", run, "--format", "csv").stdout))
    trials = {row["x"]: row["cost.median"] for row in rows if row["standing"] == "trial"}
    assert (len(trials), trials["6"], trials["5"]) == (12, "14.0", "")
    assert "Best after 12 trials: x=4" in daemon.cli("results", run).stdout


def test_the_example_plugin_installs_passes_its_contract_and_tunes(tmp_path):
    source, target = Path(__file__).parents[2] / "contrib" / "sweepd-optuna", tmp_path / "site"
    python = [sys.executable, "-m"]
    install = ["uv", "pip", "install", "--offline", "--no-cache", "--no-deps"]
    subprocess.run(
        [*python, *install, "--python", sys.executable, "--target", target, source], check=True
    )
    env = {"PYTHONPATH": str(target)}
    contract = ["pytest", "-q", "-p", "no:cacheprovider", "--import-mode=importlib", source]
    subprocess.run([*python, *contract], env=os.environ | env, check=True)
    with Daemon(tmp_path / "daemon", env=env).start() as daemon:
        run = daemon.run(BOWL + "tuner = 'optuna'")
        assert daemon.get(f"/runs/{run['id']}/results")["workloads"][0]["best"] == {"x": 4}


def test_noise_tries_each_way_that_applies_and_leaves_no_history(shared):
    sweep = shared.write("steady.toml", "command = ['true']\nmetrics.instructions = {}")
    answer = shared.json("noise", sweep, "--build", "v1")
    found = {each["method"]: each for each in answer["methods"]}
    assert {"wall_time", "cpu_time", "duet"} <= found.keys()
    assert "instructions" in found or "No instructions" in " ".join(answer["notes"])
    assert found["duet"]["metric"] == "cpu_time" and found["duet"]["detectable"] > 0
    assert shared.http.get("/sweeps/steady/history").status_code == 404
    assert "detectable" in shared.cli("results", answer["run"]).stdout
    assert ">detectable<" in shared.http.get(f"http://localhost/runs/{answer['run']}").text
    locked = shared.write("locked.toml", "command = ['false']\nlocks = ['port']")
    assert shared.json("noise", locked, status=1)["methods"] == []
