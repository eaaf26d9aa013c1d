import itertools
import json
import random

import pytest

from sweepd.analysis.kinds.bisect import BisectStrategy
from sweepd.analysis.kinds.compare import CompareStrategy
from sweepd.analysis.objective import Goal
from tests.support.samples import play


def bisect(measure, last=32, points=({},), max_runs=200, **keys):
    """`measure` takes the commit's number, and the item's parameters."""
    commits = [str(at) for at in range(last + 1)]
    ends = CompareStrategy(
        points=points,
        base="0",
        head=str(last),
        goal=Goal(),
        seed=1,
        max_pairs=40,
        gates=False,
        **keys,
    )
    conclusion, samples = play(
        lambda: BisectStrategy(ends=ends, commits=commits, max_runs=max_runs),
        lambda item: measure(int(item.build), **item.params),
    )
    json.dumps(conclusion.answer, allow_nan=False)
    return conclusion.answer | vars(conclusion) | {"runs": len(samples)}


@pytest.mark.parametrize(
    ("last", "culprit"), [(1, 1), (2, 1), (2, 2), (32, 1), (32, 32), (5000, 77)]
)
@pytest.mark.parametrize(("before", "after"), [(100, 110), (100, 80), (0, 5), (5, 0)])
def test_an_exact_step_is_found_wherever_it_is(last, culprit, before, after):
    found = bisect(lambda at: after if at >= culprit else before, last)
    assert found["culprit"] == str(culprit)
    assert found["change"] == (pytest.approx(after / before - 1, abs=1e-6) if before else None)
    assert found["verdict"] == ("worse" if after > before else "better")
    assert found["runs"] <= 50


@pytest.mark.parametrize("seed", range(6))
def test_noise_spikes_and_drift_do_not_mislead(seed):
    rng, calls = random.Random(seed), itertools.count()

    def measure(at):
        spike = 3 if rng.random() < 0.03 else 1
        return (1 + 0.08 * (at >= 5 * seed + 2)) * rng.gauss(1, 0.03) * spike * 1.002 ** next(calls)

    assert bisect(measure)["culprit"] == str(5 * seed + 2)


@pytest.mark.parametrize("noise", [0, 0.05])
def test_ends_that_do_not_differ_have_no_culprit(noise):
    rng = random.Random(0)
    found = bisect(lambda at: rng.gauss(2 if 5 < at < 20 else 1, noise))
    assert (found["culprit"], found["failure"], found["probes"]) == (None, "", [])
    assert "the two ends" in found["reason"]


def test_commits_that_do_not_build_are_skipped():
    found = bisect(lambda at: "setup failed: exit 2" if 8 <= at <= 24 else 1 + (at >= 27))
    assert found["culprit"] == "27"
    assert found["skipped"]


@pytest.mark.parametrize("reason", ["setup failed: exit 2", "exit 1"])
def test_a_step_among_broken_commits_gives_suspects_not_a_guess(reason):
    found = bisect(lambda at: reason if at in (10, 11) else 1 + (at >= 11))
    assert (found["culprit"], found["suspects"]) == (None, ["10", "11", "12"])


def test_one_flake_does_not_rule_a_commit_out():
    flakes = {11: "exit 1"}
    assert bisect(lambda at: flakes.pop(at, 1 + (at >= 11)))["culprit"] == "11"


def test_a_broken_end_fails_the_run():
    assert "the head, 32, failed" in bisect(lambda at: "setup failed" if at else 1)["failure"]


def test_a_gradual_change_has_no_culprit():
    found = bisect(lambda at: 1.005**at, max_runs=60)
    assert found["culprit"] is None
    assert "gradual" in found["reason"]
    assert found["runs"] <= 12 + 60


def test_of_two_steps_one_is_named_with_its_own_size():
    found = bisect(lambda at: 1.1 ** (at >= 7) * 1.3 ** (at >= 22))
    assert (found["culprit"], round(found["change"], 3)) in [("7", 0.1), ("22", 0.3)]


def test_the_workload_that_changed_is_the_one_searched():
    found = bisect(lambda at, w: 1 + (w == "b" and at >= 9), points=[{"w": "a"}, {"w": "b"}])
    assert (found["culprit"], found["params"]) == ("9", {"w": "b"})


def test_time_that_runs_out_leaves_suspects_and_no_culprit():
    found = bisect(lambda at: 100 + 10 * (at >= 20), max_time=18)
    assert (found["culprit"], found["runs"]) == (None, 18)
    assert "20" in found["suspects"] and len(found["suspects"]) < 32
    assert "max_time" in found["reason"]


def test_each_round_says_how_the_search_stands():
    ends = CompareStrategy(points=[{}], base="0", head="32", goal=Goal(), seed=1, max_pairs=40)
    strategy = BisectStrategy(ends=ends, commits=list(map(str, range(33))), max_runs=200)
    rounds = []
    play(lambda: strategy, lambda item: 110 if int(item.build) >= 9 else 100, rounds.append)
    second, last = rounds[1].interim, rounds[-1].interim
    assert (second.spent, second.budget) == (1, 40)
    assert second.so_far == "32 against 0 so far: wall_time +10.0%, undecided"
    assert last.budget == 200 and last.so_far.endswith("the likeliest, at 99%, is 9")


@pytest.mark.parametrize("broken", [(), (9, 10)])
def test_the_conclusion_lists_every_build_that_its_answer_names(broken):
    found = bisect(lambda at: "exit 1" if at in broken else 1 + (at >= 10))
    probed = [probe["build"] for probe in found["probes"]]
    named = {found["culprit"], *found["suspects"], *found["skipped"], *probed} - {None}
    assert set(found["builds"]) == named and "10" in named
