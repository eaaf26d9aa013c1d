"""The order of builds, setups and items."""

import itertools

import pytest

from tests.support.simulation.world import World, what

BUILD = "steps.build = 'build'\n"
SETUP = "steps.setup = 'setup'\nsteps.teardown = 'teardown'\n"


def trace(world, run, *names):
    return " ".join(
        what(each) + "".join(f":{each.task.env[name]}" for name in names if name in each.task.env)
        for each in world.executions(run, steps=True)
    )


def overlap(one, other):
    return one.start < other.end and other.start < one.end


def test_a_build_for_each_flag_and_a_setup_around_each_scale(world):
    run = world.submit(
        f"{BUILD}{SETUP}steps.build_for = ['opt']\nsteps.setup_for = ['scale']\n"
        "matrix.opt = ['a', 'b']\nmatrix.scale = [1, 2]"
    )
    assert world.wait(run)["phase"] == "succeeded"
    scale = "setup:a:{0} setup:b:{0} item:a:{0} item:b:{0} teardown:a:{0} teardown:b:{0}"
    assert trace(world, run, "opt", "scale") == (
        f"build:a build:b {scale.format(1)} {scale.format(2)}"
    )


def test_a_round_starts_with_the_setup_that_the_last_one_left(world):
    sweep = f"{SETUP}steps.setup_for = ['scale']\nmatrix.scale = [1, 2]\ncompare.max_pairs = 2"
    run = world.submit(sweep, mode="compare", base="x", build="y")
    world.wait(run)
    setups = [word for word in trace(world, run, "scale").split() if "setup" in word]
    assert setups == ["setup:1"] * 2 + ["setup:2"] * 2 + ["setup:1"] * 2


@pytest.mark.parametrize(
    ("change", "options", "builds"),
    [
        ("", {}, 1),
        ("matrix.n = [1, 2]\nsteps.setup = 'setup'", {}, 1),
        ("", {"rebuild": True}, 2),
        ("", {"build": "v2"}, 2),
        ("env.CC = 'clang'", {}, 2),
        ("vars.flags = '-O3'", {}, 2),
    ],
)
def test_a_build_is_made_again_only_if_it_would_differ(world, change, options, builds):
    world.wait(world.submit(BUILD))
    assert world.wait(world.submit(BUILD + change, **options))["phase"] == "succeeded"
    assert trace(world, None).count("build") == builds


@pytest.mark.parametrize("outcome", ["failed", "timed_out", "cancelled"])
def test_a_build_that_did_not_succeed_is_not_reused_and_its_folder_goes(world, outcome):
    world.backend.script = lambda run, task: {"outcome": outcome} if run == 1 else {}
    assert "build failed" in world.wait(world.submit(BUILD))["reason"]
    assert world.wait(run := world.submit(BUILD))["phase"] == "succeeded"
    assert trace(world, run) == "build item"
    assert len(list((world.folder / "state/builds").iterdir())) == 1


def test_the_builds_that_have_gone_unused_for_longest_go_first(world):
    for build in "abca":
        world.wait(world.submit(BUILD, build=build))
    size = world.db.value("SELECT max(size) FROM workspaces")
    config = world.settings.config
    object.__setattr__(config.retention, "max_builds_size", 2 * size)
    world.restart()
    world.run_for(1)
    assert len(list((world.folder / "state/builds").iterdir())) == 2
    runs = [world.wait(world.submit(BUILD, build=build))["id"] for build in "cab"]
    assert [trace(world, run) for run in runs] == ["item", "item", "build item"]


@pytest.mark.parametrize("is_allowed", [False, True])
def test_builds_and_local_measurements_take_turns(tmp_path, is_allowed):
    with World(tmp_path, lambda run, task: {"seconds": 5 if task.index < 0 else 1}) as world:
        measuring = world.submit("repetitions = 40", "measuring")
        world.run_until(lambda: world.executions(measuring))
        allowed = f"steps.build_while_measuring = {str(is_allowed).lower()}"
        others = [
            world.submit(f"executor = 'remote'\n{BUILD}{allowed}", name, build=name)
            for name in "abc"
        ]
        world.settle()
        builds = [world.executions(run, steps=True)[0] for run in others]
        items = world.executions(measuring)
        assert any(itertools.starmap(overlap, itertools.product(builds, items))) == is_allowed
        assert builds[-1].end < items[-1].start


def test_runs_whose_steps_share_the_sweeps_folder_take_turns(world):
    first, second = (world.submit(f"{SETUP}matrix.n = [1, 2, 3, 4, 5]") for _ in range(2))
    other = world.submit(SETUP, "other")
    world.run_for(3)
    assert "waiting for run 1, whose steps" in world.run(second)["reason"]
    world.settle()
    ran = {run: world.executions(run, steps=True) for run in (first, second, other)}
    assert ran[other][0].start < ran[first][-1].end <= ran[second][0].start
