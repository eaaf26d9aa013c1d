"""Which host of an executor runs what."""

import itertools

import pytest

from tests.support.simulation.world import World, most_at_once

LAB = "executor = 'lab'\n"
AXIS = f"{LAB}ssh.hosts = ['${{{{ host }}}}']\nmatrix.host = ['a', 'b']\n"


def on(host, executions):
    return [each for each in executions if each.host == host]


def test_each_host_fills_its_own_slots_across_runs(world):
    runs = [world.submit(f"{LAB}matrix.n.range = [1, 12]", name) for name in "xy"]
    assert {world.wait(run)["phase"] for run in runs} == {"succeeded"}
    assert [most_at_once(on(host, world.executions())) for host in "ab"] == [2, 2]


def test_exclusive_holds_for_each_host(world):
    crowd = world.submit(f"{LAB}matrix.n.range = [1, 40]", "crowd")
    world.run_until(lambda: world.executions(crowd))
    alone = world.submit(f"{LAB}exclusive = true\nmatrix.n.range = [1, 6]", "alone")
    assert {world.wait(run)["phase"] for run in (crowd, alone)} == {"succeeded"}
    overlaps = [
        one.host == other.host
        for one, other in itertools.product(world.executions(alone), world.executions())
        if one is not other and one.start < other.end and other.start < one.end
    ]
    assert overlaps and not any(overlaps)
    assert world.executions(alone)[0].end < world.executions(crowd)[-1].start


def test_a_sweep_that_picks_a_host_leaves_the_other_to_the_rest(world):
    picky = world.submit(f"{LAB}ssh.hosts = ['b']\npriority = 5\nmatrix.n.range = [1, 40]", "picky")
    world.wait(world.submit(f"{LAB}matrix.n = [1, 2]", "other"))
    assert world.run(picky)["phase"] == "running"
    assert {each.host for each in world.executions(picky)} == {"b"}


@pytest.mark.parametrize("keys", ["", "repetitions = 2\nparallelism = 2\nexclusive = true"])
def test_with_the_host_as_an_axis_all_work_however_many_items_wait_for_the_first(world, keys):
    world.submit(f"{AXIS}matrix.n.range = [1, 1000]\n{keys}")
    world.run_for(8)
    assert all(each.host == each.task.env["host"] for each in world.executions())
    assert all(len(on(host, world.executions())) >= 4 for host in "ab")


def test_a_host_that_is_down_holds_up_only_the_items_that_need_it(world):
    world.backend.hosts_down = {"a"}
    assert world.wait(world.submit(f"{LAB}matrix.n = [1, 2, 3]", "any"))["phase"] == "succeeded"
    run = world.submit(f"{AXIS}matrix.n.range = [1, 210]")
    world.run_until(lambda: world.run(run)["counts"]["succeeded"] == 210)
    world.backend.hosts_down = set()
    assert world.wait(run)["counts"]["succeeded"] == 420


def test_a_pair_stays_on_one_host(world):
    sweep = f"{LAB}parallelism = 4\nrepetitions = 12\ncompare.max_pairs = 12"
    run = world.submit(sweep, mode="compare", base="x", build="y")
    world.wait(run)
    hosts = [item["attempts"][0]["host"] for item in world.items(run)]
    assert hosts[::2] == hosts[1::2] and set(hosts) == {"a", "b"}


@pytest.mark.parametrize("split", [0, 3])
def test_a_pair_that_a_retry_splits_over_two_hosts_is_left_out(tmp_path, split):
    def script(run, task):
        if (task.index, task.attempt) != (2 * split, 0):
            return {}
        world.backend.hosts_down = {"a"}
        return {"outcome": "lost"}

    with World(tmp_path, script) as world:
        sweep = f"{LAB}repetitions = 12\ncompare.max_pairs = 12"
        record = world.wait(world.submit(sweep, mode="compare", base="x", build="y"))
    assert record["phase"] == "succeeded", record["reason"]
    [comparison] = record["answer"]["comparisons"]
    assert comparison["pairs"] == 11
    assert "split them over two hosts: 1" in record["answer"]["notes"][0]


def test_builds_that_ask_for_different_hosts_are_still_compared(world):
    sweep = f"{LAB}ssh.hosts = ['${{{{ build }}}}']\nrepetitions = 6\ncompare.max_pairs = 6"
    record = world.wait(world.submit(sweep, mode="compare", base="a", build="b"))
    assert record["answer"]["comparisons"][0]["pairs"] == 6


def test_quick_items_share_a_job_and_slow_ones_do_not(tmp_path):
    with World(tmp_path, lambda run, task: {"seconds": 0.01 if run == 1 else 5}) as world:
        quick, slow = (world.submit(f"{LAB}matrix.n.range = [1, 24]", name) for name in "xy")
        assert {world.wait(run)["counts"]["succeeded"] for run in (quick, slow)} == {24}
        longest = [max(each.job_size for each in world.executions(run)) for run in (quick, slow)]
    assert longest[0] > 1 and longest[1] == 1
