"""A machine's speed changes from day to day, so no turn may mix results from several runs."""

import pytest

from sweepd.engine.queries.results import results
from sweepd.engine.runs import rounds
from sweepd.engine.submit import admit, retries
from tests.support.simulation.world import World

CACHED = "cache = true\ninputs = ['data']\n"
SETUP = "steps = { setup = 'up', setup_for = ['x'] }\n"
KINDS = {
    "candidates": "repetitions = 3\ncandidates.x = %s",
    "race": "candidates.x = %s\n[race]",
    "order": "candidates.x = %s\nrace.until = 'order'",
    "tune": "tune.space.x = %s",
}


def machine(slowness, failing=None):
    """The smallest `x` is the fastest, on any one day."""

    def script(run, task):
        if failing and task.env.get("x") == failing[0] and task.index == failing[1]:
            return {"outcome": "failed", "exit_code": 1}
        return {"wall_time": slowness * int(task.env.get("x", 1))}

    return script


@pytest.fixture
def world(tmp_path):
    with World(tmp_path, machine(1), slots=4) as world:
        world.write_file("data", "1")
        yield world


def finish(world, text):
    run = world.submit(text)
    world.wait(run, 10**5)
    return run


def best(world, run):
    [workload] = results(world.db, run)["workloads"]
    return workload["best"]["x"]


def hits(world, run):
    return [item["cached"] for item in world.items(run)]


@pytest.mark.parametrize("steps", ["", SETUP])
@pytest.mark.parametrize("kind", KINDS)
def test_a_new_candidate_is_not_ranked_against_timings_from_a_faster_day(world, kind, steps):
    text = CACHED + steps + KINDS[kind]
    finish(world, text % [4, 5])
    assert all(hits(world, finish(world, text % [4, 5])))
    world.backend.script = machine(3)
    assert best(world, finish(world, text % [3, 4])) == 3
    # Both are now in the cache, but 5 is from the faster day.
    assert best(world, finish(world, text % [3, 5])) == 3


def test_a_turn_that_spans_several_chunks_is_judged_as_a_whole(world, monkeypatch):
    monkeypatch.setattr(rounds, "CHUNK_ITEMS", 2)
    text = CACHED + KINDS["candidates"]
    finish(world, text % [4, 5, 6, 7])
    assert all(hits(world, finish(world, text % [4, 5, 6, 7])))
    assert not any(hits(world, finish(world, text % [3, 4, 5, 6, 7])))


def test_whole_turns_stay_in_the_cache_when_repetitions_or_workloads_are_added(world):
    text = CACHED + "repetitions = %d\nmatrix.w = %s\ncandidates.x = %s"
    finish(world, text % (2, [1], [3, 4, 5]))
    items = world.items(finish(world, text % (3, [1, 2], [3, 4])))
    cached = [(item["params"]["w"], item["repetition"]) for item in items if item["cached"]]
    assert sorted(cached) == [(1, 0), (1, 0), (1, 1), (1, 1)]


@pytest.mark.parametrize("cache", ["", CACHED])
def test_a_retry_runs_the_whole_turn_of_a_failed_item_again(world, cache):
    world.backend.script = machine(1, failing=("3", 1))
    first = finish(world, cache + KINDS["candidates"] % [3, 4])
    world.backend.script = machine(3)
    again = retries.as_it_was(world.engine.services, first, {})
    retry = world.call(lambda engine: admit.admit(engine, again, "retry"))
    world.wait(retry, 10**5)
    assert hits(world, retry) == [True, False, True] * 2


def test_an_item_fails_if_its_result_is_lost_after_its_rivals_have_taken_theirs(world):
    text = CACHED + SETUP + "candidates.x = [3, 4]"
    finish(world, text)
    setups = []

    def script(run, task):
        setups.append(task)
        if len(setups) == 2:
            world.write_file("data", "changed by the second setup")
        return {}

    world.backend.script = script
    run = finish(world, text)
    assert world.run(run)["phase"] == "failed"
    [lost] = [item for item in world.items(run) if not item["cached"]]
    assert "its rivals took their results from run 1" in lost["reason"]
