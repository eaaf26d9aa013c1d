import math
import random

import pytest

from sweepd.analysis.history.tracking import revise
from sweepd.model.history.series import Point


def series(*levels, noise=0.01, seed=0):
    rng = random.Random(seed)
    return [level * rng.gauss(1, noise) for level, count in levels for _ in range(count)]


def found(values, min_effect=0.02):
    points = [Point(str(at), [value], []) for at, value in enumerate(values)]
    return revise(points, [], min_effect).changes


def steps(values):
    return [(int(c.build), round(c.after / c.before - 1, 1)) for c in found(values)]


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
        ([(1, 30), (5, 1), (1, 10), (5, 2), (1, 10), (5, 2)], []),
        ([(1, 30), (2, 2)], []),
        ([(1, 30), (10, 1)], []),
        ([(1, 30), (10, 2), (1, 10)], []),
    ],
)
def test_steps_are_found_where_they_are_and_spikes_are_not(levels, expected, noise):
    seen = steps(series(*levels, noise=noise))
    assert [index for index, _ in seen] == [index for index, _ in expected]
    assert [change for _, change in seen] == pytest.approx([c for _, c in expected], abs=0.11)


def test_spiky_noise_raises_next_to_no_alarms():
    rng = random.Random(0)
    histories = [
        [
            rng.gauss(1, 0.02) * (rng.uniform(1.2, 3) if rng.random() < 0.08 else 1)
            for _ in range(100)
        ]
        for _ in range(150)
    ]
    assert sum(len(steps(each)) for each in histories) <= 4


def test_coarse_values_raise_next_to_no_alarms():
    rng = random.Random(0)
    alarms = sum(len(steps(rng.choices([10, 11], [9, 1], k=100))) for _ in range(500))
    assert alarms / 50 <= 0.3, "per 1,000 points"


def test_a_step_away_from_zero_is_found():
    (step,) = found([0] * 10 + [3] * 10)
    assert (step.build, step.before, step.after) == ("10", 0, 3)


@pytest.mark.parametrize("count", range(6))
def test_too_few_points_hold_nothing(count):
    values = [1.2**n for n in range(count)]
    assert found(values) == []


def test_creep_needs_to_stand_out_from_the_noise():
    creeping = [value * 1.01**n for n, value in enumerate(series((1, 15), noise=0.003))]
    (creep,) = found(creeping)
    assert (creep.kind, creep.after / creep.before) == ("creep", pytest.approx(1.14, abs=0.02))
    assert found(creeping, 0.1) == []
    assert found(series((1, 15), noise=0.05)) == []


@pytest.mark.parametrize("seed", range(5))
def test_a_long_drift_is_one_creep_with_its_total(seed):
    levels = [1] * 40 + [1 + n / 400 for n in range(160)] + [1.4] * 40
    (creep,) = found(series(*((level, 1) for level in levels), seed=seed))
    assert (creep.kind, creep.after / creep.before) == ("creep", pytest.approx(1.4, abs=0.03))


def test_a_staircase_is_not_a_drift():
    assert steps(series((1, 20), (1.1, 20), (1.21, 20), (1.33, 20))) == [
        (20, 0.1),
        (40, 0.1),
        (60, 0.1),
    ]


def test_a_new_mix_of_two_modes_is_no_change_but_a_step_in_both_is():
    rng = random.Random(0)
    slow = [rng.random() < share for share in [0.25] * 100 + [0.75] * 100]
    values = series(*((20 if each else 1, 1) for each in slow))
    assert found(values) == []
    ((index, change),) = steps(values[:100] + [3 * value for value in values[:100]])
    assert (index, change) == (pytest.approx(100, abs=5), pytest.approx(2, abs=0.1))


def test_a_doubling_after_five_noisy_builds_is_found_at_the_fourth_that_follows():
    values = [36.6, 66.7, 64.1, 57.5, 41.1, 130.9, 98.5, 105.4, 93.6, 113.1, 82.2, 79.4, 74.7]
    values += [76.1, 85.5, 123.8, 80.1, 79.4, 79.5, 119.8]
    for end in range(9, 21):
        assert [index for index, _ in steps(values[:end])] == [5], end


@pytest.mark.parametrize("values", [[1e308, 5e-324] * 20, [-1e308] * 20 + [1e308] * 20 + [1e-9]])
@pytest.mark.filterwarnings("error")
def test_extreme_values_give_finite_levels(values):
    assert all(math.isfinite(c.before) and math.isfinite(c.after) for c in found(values))
    assert len(found(values)) == (values[0] < 0)
