"""Steps when the host goes down with the daemon."""

import pytest

SWEEP = "matrix.n = [1, 2]\nparallelism = 1\nsteps.setup = 'setup'\nsteps.teardown = 'teardown'"


def trace(world):
    every = world.executions(steps=True)
    return " ".join(each.script or f"item{each.task.index}" for each in every)


@pytest.mark.parametrize(
    ("during", "expected"),
    [
        ("setup", "setup setup item0 item1 teardown"),
        ("item1", "setup item0 item1 teardown setup item1 teardown"),
        ("teardown", "setup item0 item1 teardown teardown"),
    ],
)
def test_a_run_carries_on(world, during, expected):
    run = world.submit(SWEEP)
    world.run_until(lambda: trace(world).endswith(during))
    world.backend.cut_power()
    world.restart()
    assert world.wait(run)["phase"] == "succeeded"
    assert trace(world) == expected
    assert not world.backend.batches


def test_a_step_that_is_always_cut_short_fails_the_run_and_is_torn_down(world):
    world.backend.script = lambda run, task: (
        {} if "SWEEPD_RESULTS" in task.env else {"outcome": "infra_failed"}
    )
    assert "setup failed" in world.wait(world.submit(SWEEP))["reason"]
    assert trace(world) == "setup setup setup setup teardown"
