"""Who runs when."""

import itertools

import pytest

from tests.support.simulation.world import World, most_at_once


@pytest.mark.parametrize(
    ("keys", "width"),
    [
        ("matrix.n = [1, 2, 3]\nparallelism = 1", 1),
        ("candidates.n = [1, 2, 3]", 1),
        ("repetitions = 3", 1),
        ("matrix.n = [1, 2, 3]\nlocks = ['disk']", 1),
        ("matrix.n = [1, 2, 3]", 2),
        ("matrix.n = [1, 2, 3]\nlocks = ['disk-${{ n }}']", 2),
    ],
)
def test_how_many_run_at_once(world, keys, width):
    world.wait(world.submit(keys))
    assert (len(world.executions()), most_at_once(world.executions())) == (3, width)


def test_slots_and_locks_hold_across_runs(world):
    locked = [world.submit("locks = ['db']", name) for name in "ab"]
    free = [world.submit("matrix.n = [1, 2]", name) for name in "cd"]
    assert {world.wait(run)["phase"] for run in locked + free} == {"succeeded"}
    assert most_at_once(world.executions()) == 2
    assert most_at_once([each for each in world.executions() if each.run in locked]) == 1


@pytest.mark.parametrize(
    "keys",
    [
        "locks = ['${{ host }}']",
        "locks = ['${{ host }}', '${{ host }}/${{ n }}']",
        "locks = ['${{ host }}']\nrepetitions = 2\nparallelism = 3",
    ],
)
def test_every_host_works_however_many_items_wait_for_the_first(tmp_path, keys):
    with World(tmp_path, slots=4) as world:
        world.submit(f"{keys}\nmatrix.host = ['a', 'ab', 'c']\nmatrix.n.range = [1, 1000]")
        world.run_for(5)
        for host in ("a", "ab", "c"):
            own = [each for each in world.executions() if each.task.env["host"] == host]
            assert len(own) >= 3 and most_at_once(own) == 1


def test_nothing_runs_beside_an_exclusive_item(world):
    crowd = world.submit("matrix.n.range = [1, 12]", "crowd")
    alone = world.submit("exclusive = true\nmatrix.n = [1, 2, 3]", "alone")
    world.run_until(lambda: world.executions(alone))
    late = world.submit("steps.setup = 'make'", "late")
    assert {world.wait(run)["phase"] for run in (crowd, alone, late)} == {"succeeded"}
    assert len(world.executions(alone)) == 3
    for one, other in itertools.product(world.executions(alone), world.executions(steps=True)):
        assert one is other or one.end <= other.start or other.end <= one.start


def test_higher_priority_goes_first(tmp_path):
    with World(tmp_path, lambda run, task: {"seconds": 10}) as world:
        hog = world.submit("exclusive = true", "hog")
        world.run_until(lambda: world.executions(hog))
        runs = {world.submit(f"priority = {n}\nlocks = ['one']", f"p{n}"): n for n in (1, 3, 2)}
        world.settle()
        assert [runs[each.run] for each in world.executions()[1:]] == [3, 2, 1]


def test_pause_is_a_wait_between_jobs(world):
    world.wait(world.submit("pause = '40s'\nrepetitions = 3"))
    gaps = [later.start - one.end for one, later in itertools.pairwise(world.executions())]
    assert len(gaps) == 2 and all(40 <= gap < 42 for gap in gaps)


@pytest.mark.parametrize(
    ("first", "second", "reason"),
    [
        ("matrix.n = [1, 2]", "", "waiting for its turn on the executor local"),
        ("", "exclusive = true", "waiting for its turn on the executor local"),
        ("exclusive = true", "steps.setup = 'x'", "waiting for an exclusive item"),
        ("locks = ['db']", "locks = ['db']", "waiting for the lock db, which run 1 holds"),
        ("cache = true", "cache = true", "waiting for the same items in another run"),
    ],
)
def test_a_waiting_run_says_why(tmp_path, first, second, reason):
    with World(tmp_path, lambda run, task: {"seconds": 100}) as world:
        world.submit(first)
        world.run_for(1)
        run = world.submit(second)
        world.run_for(5)
        assert reason in world.run(run)["reason"]
        assert world.wait(run)["phase"] == "succeeded"
