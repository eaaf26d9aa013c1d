import pytest

from sweepd.model.run.verdict import describe_failures, group_failures, minimum_successes


@pytest.mark.parametrize(
    ("ratio", "size", "needed"),
    [(0.07, 100, 7), (0.55, 100, 55), (0.8, 10, 8), (0.5, 3, 2), (0.0, 5, 0), (1e-7, 5, 1)],
)
def test_the_minimum_is_exact(ratio, size, needed):
    assert minimum_successes(size, None, ratio, default=size) == needed


def test_failures_are_grouped_by_index_range():
    failures = [(0, "a"), (1, "a"), (2, "b"), (3, "a"), (7, "a"), (8, "a")]
    assert describe_failures(group_failures(failures)) == "[0-1, 3, 7-8] a; [2] b"


def test_the_summary_is_bounded_and_loses_no_count():
    causes = group_failures((2 * n, f"reason {n % 500}") for n in range(20_000))
    assert sum(cause.count for cause in causes) == 20_000
    assert len(describe_failures(causes)) < 4000
