"""Tuning in the whole engine: idle slots, crashes, rungs and warm starts."""

import itertools
import random
from collections import Counter
from pathlib import Path

import pytest

from sweepd.engine.queries.results import results
from tests.support.simulation.world import Crash, World

SPACE = "space.x = { min = 1, max = 1000 }"
RUNGS = f"outputs = ['saved']\n[tune]\ntrials = 9\nrungs.epochs = [1, 3, 9]\n{SPACE}"
CACHED = "cache = true\ninputs = ['data']\n"


def cost(run, task):
    return {"wall_time": 1 + abs(int(task.env.get("x", 0)) - 300) / 100}


class Training:
    """Goes on from the checkpoint that it is handed, and notes what that said."""

    def __init__(self, folder):
        self._folders = (folder / str(n) for n in itertools.count())
        self.found = {}

    def __call__(self, run, task):
        saved = Path(task.workdir, task.env["SWEEPD_IN"], "main/saved")
        self.found[run, task.index] = saved.read_text() if saved.exists() else None
        (outputs := next(self._folders)).mkdir(parents=True)
        (outputs / "saved").write_text(f"{task.env['x']} after {task.env['epochs']}")
        return cost(run, task) | {"outputs": outputs, "seconds": int(task.env["epochs"])}


@pytest.fixture
def world(tmp_path):
    with World(tmp_path, cost, slots=4) as world:
        world.write_file("data", "1")
        yield world


def trials_of(world, run):
    return [item for item in world.items(run) if item["repetition"] == 0]


def xs(items):
    return [item["params"]["x"] for item in items]


def finish(world, text, **options):
    run = world.submit(text, **options)
    assert world.wait(run, 10**5)["phase"] == "succeeded", world.run(run)["reason"]
    return run


@pytest.mark.parametrize("executor", ["local", "remote"])
def test_no_slot_waits_for_a_straggler(world, executor):
    def script(run, task):
        return cost(run, task) | {"seconds": 50 if task.index % 4 == 1 else 5}

    world.backend.script = script
    run = finish(
        world, f"parallelism = 4\n[tune]\ntrials = 12\nleader_runs = 1\n{SPACE}", executor=executor
    )
    trials = [each for each in world.executions(run) if each.task.index < 12]
    start, end = trials[0].start, trials[-1].start
    busy = sum(min(each.end, end) - each.start for each in trials)
    assert busy / (4 * (end - start)) > 0.9


def test_one_trial_at_a_time_is_repeated_by_its_seed_whatever_restarts(world):
    text = f"[tune]\ntrials = 9\nseed = 3\n{SPACE}"
    first, second = finish(world, text), world.submit(text)
    for count in range(1, 9):
        world.run_until(lambda count=count: world.run(second)["counts"]["total"] > count)
        world.restart()
    world.wait(second)
    assert xs(trials_of(world, second)) == xs(trials_of(world, first))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("steps", ["", "steps = { setup = 'up', setup_for = ['x'] }"])
def test_crashes_lose_and_repeat_no_trial(world, steps, seed):
    chance = random.Random(seed)

    def commit(commit):
        commit()
        if chance.random() < 0.1:
            raise Crash

    world.backend.script = lambda run, task: cost(run, task) | {"seconds": 1 + task.index % 5}
    text = f"parallelism = 3\n{steps}\n[tune]\ntrials = 7\nleader_runs = 2\n{SPACE}"
    run = world.submit(text)
    world.commit = commit
    assert world.wait(run)["phase"] == "succeeded"
    assert len(set(xs(trials_of(world, run)))) == 7
    assert [item["index"] for item in world.items(run)] == list(range(7 + 3 * 2))
    assert {n for (_, index, _), n in world.backend.starts().items() if index >= 0} == {1}


@pytest.mark.parametrize("executor", ["local", "remote"])
def test_a_promoted_trial_finds_its_last_rung_and_a_leader_starts_afresh(world, executor):
    world.backend.script = training = Training(world.folder.parent / f"{world.folder.name}-out")
    run = finish(world, f"parallelism = 2\n{RUNGS}", executor=executor)
    for item in world.items(run):
        x, epochs = item["params"].values()
        is_promoted = epochs > 1 and not item["repetition"]
        assert training.found[run, item["index"]] == (
            f"{x} after {epochs // 3}" if is_promoted else None
        )
    reached = Counter(item["params"]["epochs"] for item in trials_of(world, run))
    assert reached[1] == 9 > reached[3] > reached[9] > 0
    [workload] = results(world.db, run)["workloads"]
    best = min(xs(trials_of(world, run)), key=lambda x: abs(x - 300))
    assert (workload["trials"], workload["best"]) == (9, {"x": best, "epochs": 9})


def test_a_tuning_with_rungs_that_is_run_again_repeats_no_trial(world):
    world.backend.script = Training(world.folder.parent / f"{world.folder.name}-out")
    finish(world, CACHED + RUNGS)
    trials = trials_of(world, finish(world, CACHED + RUNGS))
    assert len(trials) == 9 + 3 + 1 and all(item["cached"] for item in trials)


@pytest.mark.parametrize(
    ("keys", "executor"),
    [
        ("", "local"),
        ("", "remote"),
        ("steps = { setup = 'up', setup_for = ['x'] }", "local"),
        ("steps = { build = 'make', build_for = ['x'] }", "local"),
        ("needs = ['fetch']\nstages.fetch.command = ['fetch']", "local"),
    ],
)
def test_earlier_trials_that_lie_in_the_new_space_count_and_are_not_run_again(
    world, keys, executor
):
    text = f"{CACHED}{keys}\n[tune]\ntrials = %d\nspace.x = {{ min = %d, max = %d }}"
    earlier = xs(trials_of(world, finish(world, text % (8, 1, 1000), executor=executor)))
    trials = trials_of(world, finish(world, text % (10, 290, 5000), executor=executor))
    kept = [x for x in earlier if x >= 290]
    assert 0 < len(kept) < 8
    assert sorted(xs(item for item in trials if item["cached"])) == sorted(kept)
    assert len(set(xs(trials))) == len(trials) == 10


def test_of_too_many_earlier_trials_the_best_are_kept_beside_a_new_baseline(world):
    earlier = xs(trials_of(world, finish(world, f"{CACHED}[tune]\ntrials = 8\n{SPACE}")))
    run = finish(world, f"{CACHED}[tune]\ntrials = 4\nbaseline.x = 1000\n{SPACE}")
    best = sorted(earlier, key=lambda x: abs(x - 300))[:3]
    assert sorted(xs(trials_of(world, run))) == [*sorted(best), 1000]


@pytest.mark.parametrize("change", ["input", "fresh"])
def test_trials_that_the_cache_cannot_answer_are_not_taken_over(world, change):
    earlier = xs(trials_of(world, finish(world, f"{CACHED}[tune]\ntrials = 4\n{SPACE}")))
    if change == "input":
        world.write_file("data", "22")
    run = finish(world, f"{CACHED}[tune]\ntrials = 4\nseed = 9\n{SPACE}", fresh=change == "fresh")
    assert not set(earlier) & set(xs(trials_of(world, run)))


def test_a_cached_tuning_with_a_time_limit_still_gives_each_leader_all_its_runs(world):
    text = f"{CACHED}[tune]\ntrials = 4\nmax_time = '1h'\n{SPACE}"
    finish(world, text)
    [workload] = results(world.db, finish(world, text))["workloads"]
    assert [each["samples"] for each in workload["candidates"]] == [5] * 3


def leaders_of(world, run):
    return [item for item in world.items(run) if item["repetition"]]


@pytest.mark.parametrize("steps", ["", "steps = { setup = 'up', setup_for = ['x'] }"])
def test_each_turn_of_leaders_is_from_one_earlier_run_or_measured_afresh(world, steps):
    def search(values, runs=2):
        run = finish(world, f"{CACHED}{steps}\n[tune]\nleader_runs = {runs}\nspace.x = {values}")
        [workload] = results(world.db, run)["workloads"]
        return {item["cached"] for item in leaders_of(world, run)}, workload["best"]["x"]

    assert search([400, 500, 600]) == ({False}, 400)
    assert search([400, 500, 600]) == ({True}, 400)
    world.backend.script = lambda run, task: {"wall_time": 3 * cost(run, task)["wall_time"]}
    assert search([300, 400, 500]) == ({False}, 300)
    # Each of these is now in the cache, but 600 is from the faster days.
    assert search([400, 500, 600]) == ({False}, 400)
    # Only the added turn is new.
    assert search([400, 500, 600], runs=3) == ({True, False}, 400)


def test_a_new_workload_leaves_the_leaders_of_the_others_in_the_cache(world):
    text = f"{CACHED}matrix.w = %s\n[tune]\nleader_runs = 2\nspace.x = [1, 2]"
    finish(world, text % [1])
    leaders = leaders_of(world, finish(world, text % [1, 2]))
    assert {(item["params"]["w"], item["cached"]) for item in leaders} == {(1, True), (2, False)}


def test_a_tuning_says_so_when_earlier_trials_leave_no_room_to_try_a_wider_space(world):
    text = f"{CACHED}[tune]\ntrials = %d\nspace.x = {{ min = 1, max = %d }}"
    runs = [finish(world, text % each) for each in [(3, 99), (3, 999), (4, 999)]]
    assert ["raise it" in world.run(run)["reason"] for run in runs] == [False, True, False]


@pytest.mark.parametrize("seed", range(2))
def test_crashes_between_rungs_lose_no_checkpoint_and_repeat_no_item(world, seed):
    chance = random.Random(seed)

    def commit(commit):
        commit()
        if chance.random() < 0.1:
            raise Crash

    world.backend.script = training = Training(world.folder.parent / f"{world.folder.name}-out")
    run = world.submit(f"{CACHED}parallelism = 3\n{RUNGS}\nleader_runs = 2")
    world.commit = commit
    assert world.wait(run, 10**5)["phase"] == "succeeded"
    for item in trials_of(world, run):
        x, epochs = item["params"].values()
        wanted = f"{x} after {epochs // 3}" if epochs > 1 else None
        assert training.found[run, item["index"]] == wanted
    assert [item["params"]["epochs"] for item in leaders_of(world, run)] == [9] * 6
    assert {n for (_, index, _), n in world.backend.starts().items() if index >= 0} == {1}
