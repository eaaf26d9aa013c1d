"""Conditions, fronts, rungs and warm starts, through a real daemon and its commands."""

import pytest

from sweepd.engine.reports.result_gauges import result_gauges
from sweepd.engine.services.plugins import installed_plugins
from sweepd.engine.submit.validate import read_sweep
from sweepd.plugin import Refused, TunerType
from tests.support.daemon import Daemon

pytestmark = pytest.mark.xdist_group("tuning")

METRICS = """
metrics.error = { regex = 'error=(\\S+)', better = "lower" }
metrics.size = { regex = 'size=(\\S+)', better = "lower" }
"""
MODEL = f"""
script = '''
echo "$kind ${{depth-unset}} $epochs $(cat "$SWEEPD_IN/main/saved" 2>/dev/null || echo new)" >> log
echo "$epochs" > "$SWEEPD_OUT/saved"
echo "error=$((100 / ${{depth:-1}} + 9 / epochs)) size=${{depth:-1}}"
'''
outputs = ["saved"]
objective = ["error", "size"]
cache = true
inputs = ["data"]
parallelism = 2
{METRICS}
[tune]
trials = 9
leader_runs = 2
rungs.epochs = [1, 3]
space.kind = ["line", "tree"]
space.depth = {{ min = 2, max = %d, when = {{ kind = "tree" }} }}
"""


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("tuning")).start() as started:
        yield started


def test_all_of_them_work_together(daemon):
    daemon.write("data", "")
    daemon.write("model.toml", MODEL % 4)
    assert "Front after 4 trials" in daemon.cli("run", "model.toml").stdout
    lines = (daemon.folder / "log").read_text().splitlines()
    assert {line for line in lines if " 1 " in line} == {
        "line unset 1 new",
        *(f"tree {depth} 1 new" for depth in (2, 3, 4)),
    }
    assert {line.split(maxsplit=2)[2] for line in lines} == {"1 new", "3 1", "3 new"}
    (daemon.folder / "log").unlink()
    run = daemon.run(MODEL % 5, "model")["id"]
    lines = (daemon.folder / "log").read_text().splitlines()
    assert [line for line in lines if line.endswith(" 1 new")] == ["tree 5 1 new"]
    [workload] = daemon.get(f"/runs/{run}/results")["workloads"]
    assert workload["front"]
    assert all(("depth" in each) == (each["kind"] == "tree") for each in workload["front"])


def test_a_retry_runs_only_the_trials_that_failed(daemon):
    text = """
    script = '[ -e fixed ] || ! mkdir once'
    parallelism = 2
    tune = { trials = 4, leaders = 1, leader_runs = 1, space.x = { min = 1, max = 999 } }
    min_successes = 5
    """
    first = daemon.run(text, "flaky")
    assert first["phase"] == "failed"
    daemon.write("fixed", "")
    retry = daemon.wait(daemon.post(f"/runs/{first['id']}/retry")["id"])
    before, after = (daemon.items(run["id"])[:4] for run in (first, retry))
    assert {item["params"]["x"]: item["cached"] for item in after} == {
        item["params"]["x"]: item["phase"] == "succeeded" for item in before
    }


def test_a_comparison_judges_every_objective_at_the_baseline_and_the_last_rung(daemon):
    daemon.write(
        "both.toml",
        f"""
        script = 'echo "error=$((epochs + x)) size=$SWEEPD_BUILD"; [ -d "$SWEEPD_IN" ]'
        objective = ["error", "size"]
        {METRICS}
        tune = {{ space.x = [1, 2], baseline.x = 2, rungs.epochs = [1, 5] }}
        """,
    )
    judged = daemon.json("compare", "both.toml", 10, 20, status=3)["comparisons"]
    assert [(each["metric"], each["base"]) for each in judged] == [("error", 7), ("size", 10)]


def test_a_service_can_be_run_for_a_conditional_parameter_beside_rungs(daemon):
    text = """
    script = 'echo "${depth-unset} $SWEEPD_DB_PORT"'
    services.db = { script = "sleep 600", ready = "true", for = ["depth"] }
    [tune]
    leaders = 1
    leader_runs = 1
    rungs.epochs = [1, 2]
    space.kind = ["line", "tree"]
    space.depth = { values = [3], when = { kind = "tree" } }
    """
    record = daemon.run(text, "served")
    assert (record["phase"], record["counts"]["failed"]) == ("succeeded", 0), record["reason"]


KINDS = "tune.space.kind = ['line', 'tree']\n"
DEPTH = KINDS + "tune.space.depth = { min = 1, max = 9, when = { %s } }\n"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (DEPTH % "knd = 'tree'", "space.depth.when.knd is not in the space; did you mean 'kind'"),
        (DEPTH % "kind = 'tre'", "space.depth.when.kind can never be 'tre'; did you mean 'tree'"),
        (DEPTH % "kind = []", "tune.space.depth.when.kind: "),
        (DEPTH % "depth = 2", "space.depth.when goes round in a circle"),
        (DEPTH % "x = 1" + "tune.space.x = { min = 0.0, max = 2.0 }", "when.x is continuous"),
        (DEPTH % "kind = 'tree'" + "env.D = '${{ depth }}'", "env: depth has a `when`"),
        (DEPTH % "kind = 'tree'" + "tune.baseline.kind = 'tree'", "no value for 'depth'"),
        (KINDS + "tune.space.a = { values = [1], wen = 1 }", "wen: unknown key; did you mean"),
        (KINDS + "tune.space.a = { values = [1], min = 1 }", "has both `values` and `min`"),
        (
            DEPTH % "kind = 'tree'"
            + "tune.space.a = { values = [1], when = { depth = 2, kind = 'line' } }",
            "space.a.when can never hold, as its conditions disagree about kind",
        ),
        (KINDS + "tune.rungs.epochs = [1, 9, 3]", "rungs.epochs must rise"),
        (KINDS + "tune.rungs.epochs = [3]", "give two or more"),
        (KINDS + "tune.rungs = { a = [1, 2], b = [1, 2] }", "rungs takes one parameter"),
        (KINDS + "tune.rungs.kind = [1, 2]", "rungs.kind is in the space too"),
        (KINDS + "tune.rungs.n = [1, 2]\nmatrix.n = [1]", "the name n is taken by matrix.n"),
        (KINDS + "objective = []", "objective: must name a metric"),
        (KINDS + "objective = ['wall_time', 'wall_time']", "objective: lists a metric twice"),
        (KINDS + "objective = ['wall_time', 'cpu_tme']", "there is no metric 'cpu_tme'"),
        (KINDS + "objective = ['wall_time', 'n']\nmetrics.n.regex = '(.)'", "metrics.n.better"),
        (
            "candidates.c = [1, 2]\nobjective = ['wall_time', 'cpu_time']\nrace.until = 'order'",
            'race.until: "order" needs one objective',
        ),
    ],
)
def test_a_fault_is_refused_before_anything_runs(daemon, text, said):
    daemon.write("bad.toml", f"command = ['true']\n{text}")
    refusal = daemon.cli("run", "bad.toml", status=2).stderr
    assert said in refusal and "bad.toml" in refusal
    assert not daemon.get("/runs", sweep="bad")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (DEPTH % "kind = 'tree'", "cannot search a space that has `when`"),
        (KINDS + "objective = ['wall_time', 'cpu_time']", "cannot trade off several objectives"),
    ],
)
def test_a_tuner_is_not_given_what_it_does_not_take(monkeypatch, text, said):
    plain = TunerType(name="plain", suggest=lambda study: study.random_new_point())
    monkeypatch.setitem(installed_plugins().tuners.items, "plain", plain)
    with pytest.raises(Refused, match=f"old.toml: tune.tuner: 'plain' {said}"):
        read_sweep(f"command = ['true']\ntune.tuner = 'plain'\n{text}", "old.toml")


def test_a_retry_measures_all_leaders_again_if_one_failed(daemon):
    text = """
    script = '[ -e mended ] || [ "$x $SWEEPD_REPETITION" != "2 1" ]'
    tune = { leader_runs = 1, space.x = [1, 2] }
    min_successes = 4
    """
    first = daemon.run(text, "uneven")
    assert (first["phase"], first["counts"]["failed"]) == ("failed", 1)
    daemon.write("mended", "")
    retry = daemon.wait(daemon.post(f"/runs/{first['id']}/retry")["id"])
    assert [item["cached"] for item in daemon.items(retry["id"])] == [True, True, False, False]


TIMES = r"""
script = 'echo a=1; echo "b=${x:-$SWEEPD_BUILD}"'
metrics.t = { regex = '(?P<name>\w)=(\S+)', better = "lower" }
"""


def test_a_comparison_does_not_pass_with_an_objective_that_nothing_measures(daemon):
    daemon.write("slip.toml", TIMES + "objective = ['t{name=a}', 't{name=c}']")
    said = daemon.cli("compare", "slip.toml", 1, 2, status=1)
    assert "no item measured 't{name=c}'" in said.stdout + said.stderr


def test_objectives_that_differ_only_by_label_are_all_said_to_rank(daemon):
    text = TIMES + "objective = ['t{name=a}', 't{name=b}']\ncandidates.x = [1, 2]"
    daemon.write("labels.toml", text)
    table = daemon.cli("run", "labels.toml").stdout
    assert "t{name=a} and lower t{name=b} together" in table and "Only" not in table


@pytest.mark.parametrize("flag", ["--set", "--only"])
def test_a_tuned_parameter_cannot_be_fixed_by_a_flag(daemon, flag):
    daemon.write("fixed.toml", f"command = ['true']\n{KINDS}")
    assert "under [tune]" in daemon.cli("run", "fixed.toml", flag, "kind=tree", status=2).stderr


def test_the_gauges_of_a_front_have_every_objective(daemon):
    text = TIMES + "objective = ['t{name=a}', 't{name=b}']\ncandidates.x = [1, 2]"
    results = daemon.get(f"/runs/{daemon.run(text, 'gauged')['id']}/results")
    gauges = result_gauges("gauged", "local", {}, results)
    best = {(g.labels["x"], g.labels["name"]) for g in gauges if g.name == "sweepd_best"}
    assert best == {("1", "a"), ("1", "b")}
