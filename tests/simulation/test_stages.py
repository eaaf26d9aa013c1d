"""Which items of a graph of stages run, and when."""

import pytest

from sweepd.model.base.errors import Refused
from sweepd.model.run.plan import ALL_IDS
from sweepd.store import items
from tests.support.simulation.world import World


def stage(name, keys=""):
    return f"[stages.{name}]\nscript = '{name}'\n{keys}\n"


N = "matrix.n = [1, 2, 3]\n"
AFTER_A = "needs = ['a']"
CHAIN = f"needs = ['b']\n{stage('a', N)}{stage('b', N + AFTER_A)}"


def ran(world, run):
    """Each execution by its stage and its `n`, as in `a2`."""
    found = world.executions(run)
    return {f"{each.script or 'main'}{each.task.env.get('n', '')}": each for each in found}


def rows(world, run):
    every = items.views(world.db, run, list(items.each(world.db, run, ids=ALL_IDS)))
    return {f"{item['stage']}{item['params'].get('n', '')}": item for item in every}


def is_(task, name):
    return task.env.get("STAGE", "") + task.env.get("n", "") == name


def named(text):
    """Lets the scripted backend tell the stages apart."""
    for name in "abc":
        text = text.replace(f"script = '{name}'", f"script = '{name}'\nenv.STAGE = '{name}'")
    return text


def test_an_item_starts_as_soon_as_the_items_that_it_needs_have_succeeded(tmp_path):
    with World(tmp_path, lambda _, task: {"seconds": 60 if is_(task, "a1") else 1}, 4) as world:
        record = world.wait(world.submit(named(CHAIN)))
        at = ran(world, record["id"])
    assert record["phase"] == "succeeded" and record["counts"]["succeeded"] == 7
    assert [(each["name"], each["phase"]) for each in record["stages"]] == [
        (name, "succeeded") for name in ("a", "b", "main")
    ]
    assert all(at[f"a{n}"].end <= at[f"b{n}"].start <= at["main"].start for n in "123")
    assert at["b3"].end < at["a1"].end <= at["b1"].end <= at["main"].start
    assert [at[f"b{n}"].task.env["SWEEPD_INDEX"] for n in "123"] == ["0", "1", "2"]


def failing(name):
    return lambda _, task: {"outcome": "failed", "reason": "boom"} if is_(task, name) else {}


def test_a_failure_cancels_only_what_needs_it_and_says_why(tmp_path):
    with World(tmp_path, failing("a2")) as world:
        record = world.wait(world.submit(named(CHAIN)))
        assert set(ran(world, record["id"])) == {"a1", "a2", "a3", "b1", "b3"}
        found = rows(world, record["id"])
    assert record["phase"] == "failed"
    assert (
        record["reason"].startswith("stage a: 1 of 3 items failed") and "boom" in record["reason"]
    )
    assert [each["phase"] for each in record["stages"]] == ["failed", "cancelled", "cancelled"]
    assert found["b2"]["reason"] == "it needs item 1 of stage a, which failed"
    assert found["main"]["reason"] == "it needs item 1 of stage b, which was cancelled"


@pytest.mark.parametrize(("minimum", "phase"), [(2, "succeeded"), (3, "failed")])
def test_a_merge_runs_without_an_item_only_if_its_failure_is_allowed(tmp_path, minimum, phase):
    text = named(CHAIN).replace("script = 'a'", f"script = 'a'\nmin_successes = {minimum}")
    with World(tmp_path, failing("a2")) as world:
        record = world.wait(world.submit(text))
        at = ran(world, record["id"])
    assert (record["phase"], "main" in at, "b2" in at) == (phase, phase == "succeeded", False)


def test_a_run_whose_last_stage_got_nothing_does_not_pass(tmp_path):
    text = f"needs = ['a']\n{stage('a', 'min_successes = 0')}"
    with World(tmp_path, failing("a")) as world:
        assert world.wait(world.submit(named(text)))["phase"] == "failed"


def test_an_item_that_agrees_with_no_earlier_one_fails(world):
    run = world.submit(f"needs = ['a']\nmatrix.n = [3, 4]\n{stage('a', N)}")
    assert world.wait(run)["phase"] == "failed"
    assert rows(world, run)["main4"]["reason"] == "stage a, which it needs, has no item with n=4"


def test_each_stage_has_its_own_executor_and_inherits_the_rest(world):
    text = "vars.v = 'x'\nenv.TOP = '${{ n }}'\nmatrix.n = [1]\n" + stage(
        "a", "executor = 'remote'"
    )
    record = world.wait(world.submit(text))
    assert {each["name"]: each["executor"] for each in record["stages"]} == {
        "main": "local",
        "a": "remote",
    }
    env = ran(world, record["id"])["a"].task.env
    assert env["v"] == "x" and "TOP" not in env


def test_a_comparison_runs_what_main_needs_for_each_build_and_nothing_else(world):
    after = stage("c", "needs = ['main']")
    text = f"needs = ['b']\ncompare.max_pairs = 2\n{stage('a')}{stage('b', AFTER_A)}"
    run = world.submit(text + after, mode="compare", base="x", build="y")
    world.wait(run)
    order = [(e.script, e.task.env["SWEEPD_BUILD"]) for e in world.executions(run)]
    assert sorted(order[:4]) == [("a", "x"), ("a", "y"), ("b", "x"), ("b", "y")]
    assert {script for script, _ in order[4:]} == {None} and len(order) >= 8


def test_a_comparison_fails_if_a_stage_fails_for_one_build(tmp_path):
    def script(run, task):
        return {"outcome": "failed"} if is_(task, "a") and task.env["SWEEPD_BUILD"] == "x" else {}

    with World(tmp_path, script) as world:
        run = world.submit(
            named(f"needs = ['a']\n{stage('a')}"), mode="compare", base="x", build="y"
        )
        record = world.wait(run)
    assert record["phase"] == "failed" and "stage a for build x" in record["reason"]


def test_a_measured_stage_never_runs_beside_another_of_its_run(world):
    run = world.submit(f"repetitions = 3\n{stage('a', N)}")
    world.wait(run)
    measured = [each for each in world.executions(run) if each.script is None]
    others = [each for each in world.executions(run) if each.script]
    assert not any(m.start < o.end and o.start < m.end for m in measured for o in others)


def test_a_cancel_ends_every_stage(tmp_path):
    with World(tmp_path, lambda *_: {"seconds": 100}) as world:
        run = world.submit(CHAIN)
        world.run_for(5)
        world.cancel(run)
        record = world.wait(run)
    assert record["counts"]["cancelled"] == record["counts"]["total"] == 7
    assert {each["phase"] for each in record["stages"]} == {"cancelled"}


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (stage("a", "needs = ['b']") + stage("b", "needs = ['a']"), "stages: form a circle"),
        (stage("a", "matrix.f = {glob = '*', after = 'a'}"), "a needs a"),
        (
            stage("split") + stage("a", "needs = ['splt']"),
            "stages.a.needs: there is no stage 'splt'",
        ),
        (
            stage("a", "matrix.f = {glob = '*', after = 'b'}"),
            "stages.a.matrix.f.after: there is no",
        ),
        (stage("main"), "stages.main: is the name of the top-level command"),
        ("steps.build = 'make'\n" + stage("build"), "taken by steps.build"),
        (stage("a", N) + stage("b", "matrix.n = {glob = '*', after = 'a'}"), "has a parameter n"),
        (stage("a", "vars.n = 'x'\n" + N), "stages.a.vars.n: the name n is taken"),
        (stage("a", "executor = 'nowhere'"), "stages.a.executor:"),
        (stage("a", "timout = 1"), "stages.a.timout: unknown key; did you mean"),
        ("[stages.a]\nmatrix.n = [1]", "stages.a.command: is required"),
    ],
)
def test_a_faulty_graph_is_refused_before_anything_runs(world, text, said):
    with pytest.raises(Refused, match=r"sweep\.toml") as refusal:
        world.submit(text)
    assert said in str(refusal.value)
