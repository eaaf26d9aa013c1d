from sweepd.analysis.ranking import tied_with


def test_ranks_see_past_a_spike_in_coarse_data():
    """With no correction for equal values p is 0.015, above the level; with it, 0.005."""
    ahead, behind = [1] * 11 + [90], [1] * 4 + [2] * 8
    assert tied_with(0, [ahead, behind]) == []


def test_equal_values_are_tied():
    assert tied_with(0, [[1.0] * 9, [1.0] * 9]) == [1]


def test_ranks_say_nothing_of_too_few_values():
    assert 1 in tied_with(0, [[1.0] * 20, [2.0], [1.0, 900.0]])
