import random

import pytest

from sweepd.analysis.change_points import find_creep, find_steps


def series(*levels, noise=0.01, seed=0):
    rng = random.Random(seed)
    return [level * rng.gauss(1, noise) for level, count in levels for _ in range(count)]


def steps(values):
    return [(step.index, round(step.change, 1)) for step in find_steps(values, 0.02)]


@pytest.mark.parametrize("noise", [0, 0.005])
@pytest.mark.parametrize(
    ("levels", "expected"),
    [
        ([(1, 50)], []),
        ([(1, 30), (1.1, 30)], [(30, 0.1)]),
        ([(1, 5), (1.2, 5)], [(5, 0.2)]),
        ([(1, 200), (0.8, 3)], [(200, -0.2)]),
        ([(1, 20), (2, 20), (2.2, 20)], [(20, 1), (40, 0.1)]),
        ([(1, 150), (1.25, 12), (1, 150)], [(150, 0.2), (162, -0.2)]),
        ([(1, 10), (2, 5), (3, 5)], [(10, 1), (15, 0.5)]),
        ([(1, 13), (3, 1), (1, 1), (1, 1), (1.2, 3)], [(16, 0.2)]),
        ([(1, 30), (1.01, 30)], []),
        ([(1, 30), (5, 1), (1, 10), (5, 2), (1, 10), (9, 2)], []),
    ],
)
def test_steps_are_found_where_they_are_and_spikes_are_not(levels, expected, noise):
    found = steps(series(*levels, noise=noise))
    assert [index for index, _ in found] == [index for index, _ in expected]
    assert [change for _, change in found] == pytest.approx([c for _, c in expected], abs=0.11)


def test_spiky_noise_raises_next_to_no_alarms():
    rng = random.Random(0)
    histories = [
        [
            rng.gauss(1, 0.02) * (rng.uniform(1.2, 3) if rng.random() < 0.08 else 1)
            for _ in range(100)
        ]
        for _ in range(150)
    ]
    assert sum(len(steps(each)) + bool(find_creep(each, 0.02)) for each in histories) <= 4


def test_coarse_values_raise_next_to_no_alarms():
    rng = random.Random(0)
    alarms = sum(len(steps(rng.choices([10, 11], [9, 1], k=100))) for _ in range(500))
    assert alarms / 50 <= 0.3, "per 1,000 points"


def test_a_step_away_from_zero_has_no_ratio():
    (step,) = find_steps([0] * 10 + [3] * 10, 0.02)
    assert (step.index, step.change) == (10, None)


@pytest.mark.parametrize("count", range(6))
def test_too_few_points_hold_nothing(count):
    values = [2.0**n for n in range(count)]
    assert (find_steps(values), find_creep(values, 0.02)) == ([], None)


def test_creep_needs_to_stand_out_from_the_noise():
    creeping = [value * 1.01**n for n, value in enumerate(series((1, 15), noise=0.003))]
    assert find_creep(creeping, 0.02).change == pytest.approx(0.115, abs=0.01)
    assert find_creep(creeping, 0.1) is None
    assert find_creep(series((1, 15), noise=0.05), 0.02) is None
