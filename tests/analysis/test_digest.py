"""A comparison with many rows shows its news, within 100 columns, and counts the rest."""

import json
import random

import pytest

from sweepd.analysis.answers import Comparison
from sweepd.analysis.digest import Digest
from sweepd.analysis.kinds.compare import CompareStrategy
from sweepd.analysis.objective import Goal
from sweepd.analysis.phrases import bounds, told_apart
from tests.support.samples import play, seconds
from tests.support.suite_samples import alike, compare_suite, figure

LONG = "tests/benchmarks/test_codec.py::TestRoundTrip::test_both[{}-" + "with-a-schema-" * 5 + "]"


@pytest.fixture(scope="module")
def mixed():
    def slow(item):
        is_head = item.build == "new"
        return [seconds(1.3 if is_head else 1, "time"), figure("allocations", 10 + 10 * is_head)]

    odd = {"fast": (2, 1), "gone": (1, "absent"), "hang": (1, "timed out"), "new": ("absent", 1)}
    like_named = {LONG.format("json"): slow, LONG.format("yaml"): (1, 1)}
    return Comparison(compare_suite(alike(87) | odd | like_named)[0])


def test_the_terminal_has_only_the_news(mixed):
    text = mixed.table("table")
    assert max(map(len, text.splitlines())) <= 100 and len(text.splitlines()) < 25
    assert f"\n{LONG.format('json').split('::')[-1]}\n" in text and "yaml" not in text
    assert "\n88 others within 5%.\n" in text and "test_0" not in text
    assert "Failed in the head (timed out): hang." in text
    assert "(allocations) +100.0%" in " ".join(text.split())


def test_a_comment_folds_the_rest_away(mixed):
    shown, folded = mixed.comment().split("<details>")
    assert shown.count("\n| ") == 2 + 5 and "88 others within 5%." in shown
    assert "| test_0 |" in folded


def test_a_list_of_runs_carries_the_verdict_and_the_news(mixed):
    brief = Comparison.abridged(mixed.json)
    assert len(json.dumps(brief)) < 3000
    assert [each["verdict"] for each in brief["comparisons"]] == ["worse", "better"]
    assert (brief["verdict"], len(brief["failed"]), brief["omitted"]) == ("worse", 1, 89)


def test_what_is_undecided_is_explained_and_is_in_no_headline():
    rng = random.Random(0)
    suite = alike(20) | {"noisy": lambda item: rng.lognormvariate(0, 1), "edge": (1, 1.05)}
    answer, _ = compare_suite(suite)
    text = " ".join(Comparison(answer).table("table").split())
    assert "noisy is too noisy" in text and "edge got worse, by about as much as the tol" in text
    assert Digest(answer).headline() == "Undecided: 2 still open, 20 passed"


def test_many_workloads_of_a_plain_command_are_counted_too():
    points = [{"size": size, "input": "corpus/" * 12} for size in range(30)]
    keys = {"base": "a", "head": "b", "goal": Goal(), "seed": 1, "max_pairs": 50}
    found, _ = play(
        lambda: CompareStrategy(points=points, **keys),
        lambda item: 2 if (item.build, item.params["size"]) == ("b", 7) else 1,
    )
    text = Comparison(found.answer).table("table")
    assert "size=7 " in text and "size=8 " not in text and "29 others within 2%." in text
    assert max(map(len, text.splitlines())) <= 100


@pytest.mark.parametrize(
    ("low", "high", "said"),
    [
        (-1, 1.6, ""),
        (-1, None, ""),
        (-1, 0.03, "at most +3.0%"),
        (-0.02, None, "at least -2.0%"),
        (-1, -0.2, "at most -20.0%"),
        (-1, -1, "-100.0% to -100.0%"),
        (0.7, 1.6, "+70.0% to +160.0%"),
        (-0.1, 0.1, "-10.0% to +10.0%"),
    ],
)
def test_an_end_that_says_nothing_is_not_shown(low, high, said):
    assert bounds(low, high) == said


def test_a_test_keeps_as_much_of_its_path_as_tells_it_apart():
    names = [f"tests/benchmarks/test_codec.py::{end}" for end in ("A::go", "B::go", "B::run[x::y]")]
    digest = Digest(compare_suite(dict.fromkeys(names, (1, 1)))[0])
    assert list(map(digest.title, digest.entries)) == ["A::go", "B::go", "run[x::y]"]


def test_long_names_keep_what_tells_them_apart():
    names = [LONG.format(kind) for kind in ("json", "yaml")] + ["x" * 90 + end for end in "ab"]
    short = told_apart(names, 60)
    assert len(set(short.values())) == 4 and max(map(len, short.values())) <= 60
    assert "json" in short[names[0]]
