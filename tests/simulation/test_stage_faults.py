"""Corners of the graph of stages in which a run could hang, spin or pass on too little."""

import itertools
import os
import subprocess

import pytest

from sweepd.model.run.plan import ALL_IDS
from sweepd.store import items, steps
from tests.support.simulation.world import what


@pytest.fixture
def writing(tmp_path_factory):
    """Gives the fields of an attempt's end that has left outputs with these names."""

    def fields(*names):
        folder = tmp_path_factory.mktemp("outputs")
        for name in names:
            (folder / name).write_text(name)
        return {"outputs": folder}

    return fields


@pytest.fixture
def commits(world):
    """Four commits in the repository `repo` beside the sweep, oldest first."""
    repository = world.folder / "repo"
    repository.mkdir()

    def git(*arguments):
        command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        return subprocess.check_output([*command, *arguments], cwd=repository, text=True)

    git("init", "-q")
    for number in range(4):
        (repository / "file").write_text(str(number))
        git("add", "file")
        git("commit", "-qm", str(number))
    return git("rev-list", "--reverse", "HEAD").split()


def items_of(world, run, stage):
    every = items.views(world.db, run, list(items.each(world.db, run, ids=ALL_IDS)))
    return [item for item in every if item["stage"] == stage]


def test_remote_items_do_not_wait_for_a_fuller_batch_across_setups(world):
    run = world.submit(
        "executor = 'remote'\nmatrix.scale = [1, 2]\n"
        "steps.setup = 'setup'\nsteps.teardown = 'teardown'\nsteps.setup_for = ['scale']"
    )
    assert world.wait(run)["phase"] == "succeeded"
    done = [what(each) for each in world.executions(run, steps=True)]
    assert done == ["setup", "item", "teardown"] * 2


SPLIT_AND_MERGE = """
needs = ['work']
matrix.shard = ['x', 'y']
[stages.split]
command = ['split']
matrix.n = [1, 2]
outputs = ['*']
min_successes = {minimum}
[stages.work]
command = ['process']
matrix.n = [1, 2]
matrix.shard = {{ glob = '*', after = 'split' }}
"""


@pytest.mark.parametrize(("minimum", "merges"), [(2, "cancelled"), (1, "succeeded")])
def test_items_that_could_not_be_named_are_missed_by_a_merge(world, writing, minimum, merges):
    def script(run, task):
        if task.argv[0] != "split":
            return {}
        return writing("x", "y") if task.env["n"] == "1" else {"outcome": "failed"}

    world.backend.script = script
    world.wait(run := world.submit(SPLIT_AND_MERGE.format(minimum=minimum)))
    assert [item["phase"] for item in items_of(world, run, "main")] == [merges] * 2


def test_an_axis_that_waits_for_a_verdict_sleeps_though_another_stage_has_failed(world, writing):
    def script(run, task):
        if task.argv[0] == "broken" or (task.env.get("m"), task.env.get("n")) == ("1", "1"):
            return {"outcome": "failed"}
        return writing("x") | {"seconds": 20 if task.env.get("m") == "2" else 1}

    world.backend.script = script
    run = world.submit(
        "needs = ['broken']\nmatrix.m = [1, 2]\nmatrix.f = { glob = '*', after = 'a' }\n"
        "[stages.broken]\ncommand = ['broken']\n"
        "[stages.a]\ncommand = ['a']\nmatrix.m = [1, 2]\nmatrix.n = [1, 2]\n"
        "outputs = ['*']\nmin_successes = 1"
    )
    passes = itertools.count()
    world.commit = lambda commit: (next(passes), commit())[1]
    assert world.wait(run)["phase"] == "failed"
    assert next(passes) < 500


def test_a_stand_in_for_the_rows_of_a_csv_does_not_move_the_files_of_the_others(world, writing):
    found = []

    def script(run, task):
        if task.argv[0] == "work":
            found.append(os.listdir(f"{task.env['SWEEPD_IN']}/each"))
        fields = writing("result")
        (fields["outputs"] / "rows.csv").write_text("size,shape\n1,x\n")
        is_broken = task.argv[0] == "split" and task.env["n"] == "2"
        return {"outcome": "failed"} if is_broken else fields

    world.backend.script = script
    run = world.submit(
        "needs = ['each']\nmatrix.n = [1]\nmatrix.size = [1]\nmatrix.shape = ['x']\n"
        "[stages.split]\ncommand = ['split']\nmatrix.n = [1, 2]\n"
        "outputs = ['*']\nmin_successes = 1\n"
        "[stages.each]\ncommand = ['each']\nmatrix.n = [1, 2]\noutputs = ['result']\n"
        "matrix.row = { csv = 'rows.csv', after = 'split' }"
    )
    assert world.wait(run)["phase"] == "succeeded"
    assert len(found) == 1 and "result" in found[0]


def test_a_stage_with_no_items_for_one_build_reads_its_axis_again_for_the_other(world, writing):
    def script(run, task):
        is_full = task.argv[0] == "list" and task.env["SWEEPD_BUILD"] == "base"
        return writing("case") if is_full else writing("other")

    world.backend.script = script
    run = world.submit(
        "needs = ['each']\ncompare.max_pairs = 2\n"
        "[stages.list]\ncommand = ['list']\noutputs = ['*']\n"
        "[stages.each]\ncommand = ['each']\nallow_empty = true\n"
        "matrix.f = { glob = 'case*', after = 'list' }",
        mode="compare",
        base="base",
        build="head",
    )
    world.wait(run)
    made = [(item["build"], item["params"]) for item in items_of(world, run, "each")]
    assert made == [("base", {"f": "case"})]


def test_a_missed_item_of_a_further_build_is_named_by_the_index_that_users_see(world):
    world.backend.script = lambda run, task: (
        {"outcome": "failed"} if (task.argv[0], task.env["SWEEPD_BUILD"]) == ("a", "base") else {}
    )
    text = "needs = ['a']\n[stages.a]\ncommand = ['a']"
    world.wait(run := world.submit(text, mode="compare", base="base", build="head"))
    [failed] = [item["index"] for item in items_of(world, run, "a") if item["phase"] == "failed"]
    reasons = {item["reason"] for item in items_of(world, run, "main") if item["build"] == "base"}
    assert failed == 1 and reasons == {"it needs item 1 of stage a, which failed"}


def test_a_bisection_starts_no_item_whose_lost_setup_cannot_be_done_again(world, commits):
    text = "source.git = 'repo'\nsteps.setup = 'setup'\nmatrix.n = [1, 2]\nparallelism = 1"
    run = world.submit(text, mode="bisect", base=commits[0], build=commits[-1])
    world.run_until(lambda: world.executions(run))
    world.backend.script = lambda run, task: {"outcome": "failed"} if task.index < 0 else {}
    world.backend.cut_power()
    cut_at = world.clock.time()
    world.restart()
    record = world.wait(run)
    assert not [each for each in world.executions(run) if each.start > cut_at]
    assert record["phase"] == "failed" and "setup failed" in record["reason"]


def test_a_checkout_that_was_under_way_at_an_upgrade_runs_no_script(world, commits):
    run = world.submit("source.git = 'repo'", build=commits[0])
    world.run_until(lambda: steps.of_run(world.db, run))
    # This is what the migration makes of every build that had yet to start.
    world.write("UPDATE items SET state = 'waiting', held_since = NULL WHERE idx < 0")
    assert world.wait(run)["phase"] == "succeeded"
    assert [each.task.index for each in world.executions(run, steps=True)] == [0]
