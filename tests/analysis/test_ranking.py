import random

import pytest
from scipy.stats import mannwhitneyu

from sweepd.analysis.ranking import Ranking, _rank_sum_p


def ranking(*candidates):
    return Ranking([dict(enumerate(costs)) for costs in candidates])


def test_ranks_see_past_a_spike_in_coarse_data():
    assert ranking([1] * 11 + [90], [1] * 3 + [2] * 9).tied() == []


def test_equal_values_are_tied_in_the_order_given():
    found = ranking([0.3, 0.7, 0.1] * 3, [0.3, 0.7, 0.1] * 3)
    assert (found.order, found.tied()) == ([0, 1], [1])


def test_ranks_say_nothing_of_too_few_values():
    assert 1 in ranking([1.0] * 20, [2.0], [1.0, 900.0]).tied()


def test_a_small_gap_shows_through_a_large_drift():
    rng, speeds = random.Random(0), [1, 3, 2, 7, 4, 1]
    found = ranking(*([cost * each * rng.gauss(1, 0.01) for each in speeds] for cost in (1.1, 1)))
    assert (found.order, found.tied()) == ([1, 0], [])


def test_a_candidate_dropped_while_the_machine_was_fast_does_not_win():
    finalists = [1, 1.01, 5, 5.1, 5, 5.2], [1.1, 1.12, 5.5, 5.5, 5.6, 5.6]
    found = ranking([2, 2.03], *finalists)
    assert (found.order, found.tied()) == ([1, 2, 0], [])


@pytest.mark.parametrize("spread", [3, 1000], ids=["many ties", "few ties"])
def test_the_rank_sum_p_value_is_that_of_scipy(spread):
    chance = random.Random(0)
    for _ in range(50):
        ahead = [0, *chance.choices(range(spread), k=chance.randrange(40))]
        behind = [1, *chance.choices(range(spread + 1), k=chance.randrange(40))]
        expected = mannwhitneyu(ahead, behind, alternative="less", method="asymptotic").pvalue
        assert _rank_sum_p(ahead, behind) == pytest.approx(expected, rel=1e-9)
