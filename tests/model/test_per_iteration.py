"""The profile of one iteration, from a short and a long execution."""

import pytest

from sweepd.model.metrics.per_iteration import joined, per_iteration
from sweepd.model.metrics.profile import Frame, Profile


def profile(costs, resolution=0.0):
    stacks = {tuple(Frame(name, "") for name in key.split()): cost for key, cost in costs.items()}
    return Profile(stacks, resolution=resolution)


def test_counts_cancel_exactly():
    short = profile({"main setup": 9000, "main copy": 520, "main bench": 14})
    long = profile({"main setup": 8999, "main copy": 1520, "main bench": 714})
    expected = profile({"main copy": 10, "main bench": 7})
    assert per_iteration(short, long, (2, 102)).stacks == expected.stacks


def test_counts_cancel_though_their_callers_differ():
    short = profile({"thread1 setup": 9000, "bench": 14})
    long = profile({"thread2 setup": 9000, "bench": 714})
    assert per_iteration(short, long, (2, 102)).stacks == profile({"bench": 7}).stacks


def test_a_start_up_cancels_though_its_samples_fall_on_other_stacks():
    short = profile({f"main import a{n}": 1 for n in range(100)}, resolution=1)
    start_up = {f"main import b{n}": 1 for n in range(130)}
    long = profile(start_up | {"main bench hot": 200, "main bench rare": 1}, resolution=1)
    net = per_iteration(short, long, (2, 102))
    assert net.stacks == profile({"main bench hot": 2, "main bench rare": 0.01}).stacks
    assert net.resolution == 0.01


def test_a_slow_benchmark_keeps_the_cost_of_its_further_iterations():
    short = profile({"main setup": 500, "main bench": 2000}, resolution=1)
    long = profile({"main setup": 550, "main bench": 4000}, resolution=1)
    assert list(per_iteration(short, long, (2, 4)).stacks.values()) == [pytest.approx(1000)]


def test_processes_are_added_up():
    both = joined([profile({"a": 1, "b": 2}), profile({"b": 3}, resolution=1)])
    assert (both.stacks, both.resolution) == (profile({"a": 1, "b": 5}).stacks, 1)
