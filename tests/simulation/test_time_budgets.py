import pytest

from sweepd.engine.queries.results import results
from tests.support.simulation.world import World

TUNE = "[tune]\ntrials = 500\nspace.x = { min = 1, max = 1000 }"


@pytest.fixture
def world(tmp_path):
    def script(run, task):
        if task.index < 0:
            return {"seconds": 500}
        return {"seconds": 10, "wall_time": 9 + task.index * 7 % 11 / 10}

    with World(tmp_path, script) as world:
        yield world


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("compare.max_time = '3m'", {"mode": "compare", "base": "a", "build": "b"}),
        ("candidates.c = [1, 2]\n[race]\nmax_runs = 500\nmax_time = '1h'", {"max_time": "3m"}),
        (f"{TUNE}\nmax_time = 180", {}),
    ],
)
def test_a_run_uses_its_time_and_no_more_though_setup_is_slow_and_the_daemon_restarts(
    world, text, options
):
    run = world.submit(f"steps.setup = 'setup'\n{text}", **options)
    world.run_until(lambda: len(world.executions(run)) > 3)
    world.restart()
    assert world.wait(run)["phase"] == "succeeded"
    items = world.executions(run)
    assert 140 < items[-1].end - items[0].start < 190


def test_a_cancelled_tune_gives_its_best_trial(world):
    run = world.submit(TUNE)
    world.run_until(lambda: world.run(run)["counts"]["succeeded"] >= 4)
    world.cancel(run)
    world.wait(run)
    (workload,) = results(world.db, run)["workloads"]
    assert (workload["best"], workload["remeasured"]) == (world.items(run)[0]["params"], False)
