"""The estimate of a slice's time without other load, on made-up readings in milliseconds."""

import pytest

from sweepd.plugin import Slice
from sweepd.plugin._driver import estimate
from sweepd.plugin._driver.cores import Cores
from sweepd.plugin._driver.threads import ThreadUsage, Usage


def observed(wall, cpu, *threads, elapsed=None, cores=1, waited=None, unseen=0):
    """Each thread is what it ran and waited, and perhaps how often it woke."""
    usage = Usage(
        {tid: ThreadUsage(*thread) for tid, thread in enumerate(threads)},
        {0: unseen + sum(thread[0] for thread in threads)},
    )
    return estimate.Observed(Slice(wall, 1, cpu, (), waited), elapsed or wall, usage, cores)


@pytest.mark.parametrize(
    ("slices", "seconds"),
    [
        pytest.param([observed(9, 1, (1, 8, 1))], 1, id="a neighbour is left out"),
        pytest.param([observed(5, 1, (1, 0, 0))], 1, id="so is stolen time"),
        pytest.param([observed(9, 1, (1, 5, 1))], 4, id="a sleep counts"),
        pytest.param([observed(5, 1, (1, 0, 0), (0.01, 0, 1))], 5, id="in any thread"),
        pytest.param([observed(9, 1, (1, 8, 1), elapsed=20, waited=5)], 4, id="as the adapter saw"),
        pytest.param([observed(4, 1, (1, 6, 1), elapsed=10)], 4, id="a late start hides no sleep"),
        pytest.param([observed(4, 1, (1, 0), (0.01, 4))], 4, id="nor does a runtime's monitor"),
        pytest.param([observed(9, 5, (4, 5), (1, 4))], 5, id="a collector on the core counts"),
        pytest.param([observed(9, 8, (4, 5), (4, 1), cores=2)], 4, id="two threads at once"),
        pytest.param([observed(9, 8, (4, 1), (4, 0), cores=2)], 8, id="two threads in turn"),
        pytest.param([observed(9, 8, *[(1, 8)] * 8, cores=2)], 4, id="more threads than cores"),
        pytest.param([observed(9, None)], 9, id="wall time where nothing else is known"),
        pytest.param(
            [observed(1, 1, (1, 0))] * 9 + [observed(11, 11, (11, 0))], 2, id="a rare cost counts"
        ),
        pytest.param(
            [observed(2, 1, (1, 0)), observed(2, 1, (1, 0)), observed(6, 1, (1, 9), elapsed=15)],
            2,
            id="a doubtful slice follows the clear ones",
        ),
    ],
)
def test_the_time_without_other_load(slices, seconds):
    assert estimate.time_of(slices) == pytest.approx(seconds)


@pytest.mark.parametrize(
    ("one", "is_parallel"),
    [
        pytest.param(observed(9, 3, (3, 6)), False, id="one thread"),
        pytest.param(observed(9, 3, (3, 6), (0.1, 8)), False, id="with a monitor"),
        pytest.param(observed(8, 8, (4, 0), (4, 0)), False, id="threads in turn"),
        pytest.param(observed(8, 8, (4, 4), (4, 4)), True, id="threads that share a core"),
        pytest.param(observed(8, 8, (1, 0), unseen=7), True, id="threads that have ended"),
    ],
)
def test_parallelism_shows_on_a_busy_core(one, is_parallel):
    assert estimate.is_parallel([one]) == is_parallel


def test_drivers_take_different_cores(tmp_path):
    count = len(Cores(str(tmp_path / "unused")).all)
    drivers = [Cores(str(tmp_path / "locks")) for _ in range(count + 1)]
    assert sorted(driver.own[0] for driver in drivers[:count]) == drivers[0].all
    assert drivers[-1].own[0] in drivers[0].all
