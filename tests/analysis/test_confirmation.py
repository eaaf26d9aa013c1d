import pytest

from sweepd.analysis.history.tracking import judge


def compared(change, low, high, verdict=None):
    known = {"base": 100, "head": 100 * (1 + change), "change": change, "low": low, "high": high}
    return known | ({"verdict": verdict} if verdict else {})


@pytest.mark.parametrize(
    ("after", "measured", "finding"),
    [
        (120, compared(0.2, 0.15, 0.25, "worse"), "confirmed"),
        (80, compared(-0.2, -0.25, -0.15, "better"), "confirmed"),
        (120, compared(0.2, 0.15, 0.25), "confirmed"),
        (120, compared(0.0, -0.01, 0.01, "same"), "dismissed"),
        (120, compared(0.01, -0.03, 0.04, "within"), "dismissed"),
        (120, compared(-0.2, -0.25, -0.15, "better"), "dismissed"),
        (200, compared(0.02, -0.1, 0.15, "undecided"), "dismissed"),
        (120, compared(0.05, -0.1, 0.3, "undecided"), "open"),
        (120, compared(0.2, None, None, "undecided"), "open"),
        (200, compared(0.04, 0.03, 0.05, "worse"), "open"),
    ],
)
def test_what_a_comparison_says_of_a_rise_from_100(after, measured, finding):
    assert judge(100, after, measured, min_effect=0.02) == finding


def test_a_change_that_the_gate_tolerates_is_still_a_change():
    assert judge(100, 104, compared(0.04, 0.035, 0.045, "within"), min_effect=0.02) == "confirmed"
