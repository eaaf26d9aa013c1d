"""The simulated `local` has 8 GB, and `remote` takes jobs of up to 100 GB."""

import pytest

from sweepd.plugin import Refused
from sweepd_plugins.executors.local.host import usable_memory
from tests.support.simulation.world import World, most_at_once

SIZED = "resources.memory = '${{ size }}GB'\n"


def most_memory(executions):
    return max(
        sum(other.shape.memory for other in executions if other.start <= each.start < other.end)
        for each in executions
    )


def test_each_item_asks_for_its_own_resources(world):
    keys = "resources.cpu = '${{ size }}00m'\nresources.gpu = '${{ size }}'\nmatrix.size = [1, 5]"
    world.wait(world.submit(f"executor = 'remote'\n{SIZED}{keys}"))
    asked = [(each.shape.cpu, each.shape.memory, each.shape.gpu) for each in world.executions()]
    assert asked == [(0.1, 10**9, 1), (0.5, 5 * 10**9, 5)]


def test_memory_is_shared_out_across_runs_and_restarts(tmp_path):
    with World(tmp_path, slots=8) as world:
        small = world.submit("resources.memory = '2GB'\nmatrix.n.range = [1, 60]", "small")
        world.run_for(3)
        large = world.submit(f"{SIZED}matrix.size = [7, 3]", "large")
        world.run_for(1)
        world.restart()
        assert {world.wait(run)["phase"] for run in (small, large)} == {"succeeded"}
        assert (most_memory(world.executions()), most_at_once(world.executions())) == (8e9, 4)
        assert world.executions(large)[-1].end < world.executions(small)[-1].start


def test_an_item_that_asks_for_more_than_there_is_gets_all_of_it(world):
    run = world.wait(world.submit(f"{SIZED}matrix.size = [64, 1, 65]"))
    assert (run["phase"], most_at_once(world.executions())) == ("succeeded", 1)
    assert "is given all of that" in run["warnings"][0]


def test_memory_grows_only_after_out_of_memory_and_only_while_it_can(tmp_path):
    fates = {0: ["out_of_memory", "lost", "out_of_memory"], 1: ["out_of_memory"] * 9, 2: []}

    def script(run, task):
        return {"outcome": [*fates[task.index], "succeeded"][task.attempt]}

    keys = "executor = 'remote'\nretry = { out_of_memory = 5, memory_factor = 3 }\n"
    with World(tmp_path, script) as world:
        run = world.wait(world.submit(f"{keys}resources.memory = '4GB'\nmatrix.n = [0, 1, 2]"))
        given = [
            [each.shape.memory / 1e9 for each in world.executions() if each.task.index == index]
            for index in fates
        ]
        assert given == [[4, 12, 12, 36], [4, 12, 36], [4]]
        assert run["counts"]["succeeded"] == 2 and "at most 100GB" in run["reason"]


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ("resources.memory = 512", 'resources.memory: is 512 bytes.*"512MiB"'),
        ("resources.memory = '4'", 'resources.memory: is 4 bytes.*"4GiB"'),
        ("resources.memory = '${{ n }}'\nmatrix.n = ['1GB', 512]", "gives '512'.*512MiB"),
        ("resources.cpu = '${{ n }}'\nmatrix.n = ['many']", "resources.cpu: .*'many'"),
        ("resources.gpu = '${{ m }}'\nmatrix.n = [1]", "resources.gpu: .* is not a parameter"),
        ("resources.cpu = 0", "resources.cpu: is not a number of CPUs"),
        ("retry = { memory_factor = 2, out_of_memory = 1 }", "nothing to multiply"),
        ("retry.memory_factor = 2\nresources.memory = '1GB'", "retry.out_of_memory = 2"),
    ],
)
def test_a_slip_is_refused_before_anything_runs(world, keys, complaint):
    with pytest.raises(Refused, match=complaint):
        world.submit(keys)


@pytest.mark.parametrize(
    ("line", "file"),
    [("0::/a/b", "a/memory.max"), ("4:memory:/a/b", "memory/a/memory.limit_in_bytes")],
)
def test_a_cgroup_above_the_daemon_limits_its_memory(tmp_path, line, file):
    assert usable_memory(tmp_path) > 10**8
    for name, text in {"proc/self/cgroup": line, f"sys/fs/cgroup/{file}": "5000000\n"}.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    assert usable_memory(tmp_path) == 5_000_000
