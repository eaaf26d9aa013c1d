import pytest

from sweepd.model.run.causes import (
    Failure,
    describe_failures,
    group_failures,
    last_lines,
    last_words,
)
from sweepd.model.run.progress import minimum_successes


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
    causes = group_failures((2 * n, f"reason_{n % 500}") for n in range(20_000))
    assert sum(len(cause.members) for cause in causes) == 20_000
    assert len(describe_failures(causes)) < 4000


def sizes(failures):
    return [len(cause.members) for cause in group_failures(failures)]


def test_numbers_and_parameters_are_set_aside_but_not_exit_codes_or_exceptions():
    over = [Failure(n, f"p99 is {n * 37.5} {'ms' if n % 2 else 's'}, over") for n in range(34)]
    full = [
        Failure(40 + n, "exit code 1", f"/w/7-ab3f/{n}/{name}: disk full", {"file": name})
        for n, name in enumerate("abcdefgh")
    ]
    raised = [Failure(50, "exit code 1", k, {"kind": k}) for k in ("KeyError", "ValueError")]
    assert sizes([*over, *full, *raised, Failure(60, "exit code 2", "KeyError")]) == [
        34,
        8,
        1,
        1,
        1,
    ]


def test_logs_that_all_end_differently_hide_no_other_reason():
    chatter = [Failure(n, "exit code 1", "x" * n) for n in range(100)]
    assert "timed out" in describe_failures(group_failures([*chatter, Failure(100, "timed out")]))


@pytest.mark.parametrize(
    "after",
    [
        "",
        "\n\tat Main.main(Main.java:5)\n\t... 3 more\n",
        "\n    at run (/a.js:1:7)\n\nNode.js v20.1.0\n",
        "\n\ngoroutine 1 [running]:\nmain.main()\n\t/a.go:4 +0x1d\nexit status 2\n",
        "\nmake: *** [Makefile:2: all] Error 1\n",
    ],
)
def test_last_words_are_found_above_a_trace_or_a_sign_off(after):
    assert last_words(f"starting\n\x1b[31mdisk full\x1b[0m{after}".encode()) == "disk full"


def test_a_progress_bar_takes_one_line():
    bar = "".join(f"\r{n}%" for n in range(100))
    assert last_lines(f"start\r\n{bar}\r\nboom\n".encode(), 5) == ["start", "99%", "boom"]
    assert last_lines(b"\n", 5) == []
