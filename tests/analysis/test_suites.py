"""A suite is judged by benchmark, and each benchmark takes only the pairs that it needs."""

import dataclasses
import random
from collections import Counter

import pytest

from sweepd.analysis.answers import Comparison
from sweepd.analysis.kinds.bisect import BisectStrategy
from sweepd.model.metrics.rules import MetricRule
from sweepd.model.run.sample import Duet
from tests.support.samples import seconds
from tests.support.suite_samples import (
    GOAL,
    alike,
    compare_suite,
    figure,
    play_suite,
    suite_strategy,
)

LISTS = ("added", "missing", "edited", "failed", "skipped")


def pairs_of(samples):
    return Counter(each.params["benchmark"] for each in samples if each.role == "base")


def verdicts(answer):
    return {each["params"]["benchmark"]: each["verdict"] for each in answer["comparisons"]}


@pytest.mark.parametrize(
    ("base", "head", "listed", "status", "pairs"),
    [
        ("absent", 1, "added", 0, 1),
        ("skipped", 1, "added", 0, 6),
        ("exit 1", 1, "added", 0, 7),
        (1, "absent", "missing", 4, 1),
        (1, "skipped", "missing", 4, 6),
        ("absent", "absent", "missing", 4, 1),
        ("exit 1", "skipped", "missing", 4, 6),
        ("edited", 1, "edited", 4, 6),
        ("skipped", "skipped", "skipped", 0, 6),
        ("absent", "skipped", "skipped", 0, 1),
        ([], [], "skipped", 0, 6),
        (1, "timed out", "failed", 1, 6),
        ("exit 1", "exit 1", "failed", 1, 6),
        ("absent", "exit 1", "failed", 1, 1),
    ],
)
def test_a_benchmark_that_cannot_be_compared_costs_only_itself(base, head, listed, status, pairs):
    suite, unshared = alike(3) | {"odd": (base, head)}, ["odd"] if "absent" in (base, head) else []
    answer, samples = compare_suite(suite, passes_undecided=True, unshared=unshared)
    named = {key: [each["params"]["benchmark"] for each in answer[key]] for key in LISTS}
    assert named == {key: ["odd"] if key == listed else [] for key in LISTS}
    assert verdicts(answer) == dict.fromkeys(alike(3), "within")
    assert (Comparison(answer).exit_status(), answer["passes"]) == (status, status == 0)
    assert pairs_of(samples)["odd"] == pairs


@pytest.mark.parametrize("flaky_pair", [0, 3])
def test_a_flake_in_the_base_hides_no_slowdown(flaky_pair):
    def flaky(item):
        # The driver repeats a failure for the rest of its job.
        return 2 if item.build == "new" else "exit 1" if flaky_pair <= item.repetition < 6 else 1

    answer, _ = compare_suite(alike(3) | {"flaky": flaky})
    assert (verdicts(answer)["flaky"], answer["added"]) == ("worse", [])


def test_a_base_that_breaks_after_one_pair_is_no_pass():
    def breaking(item):
        return "exit 1" if item.build == "old" and item.repetition else 1

    answer, samples = compare_suite(alike(3) | {"odd": breaking})
    assert not answer["passes"] and pairs_of(samples)["odd"] <= 20


@pytest.mark.parametrize(
    ("results", "status"),
    [
        (("skipped", "skipped"), 1),
        (("exit 1", "exit 1"), 1),
        (([], []), 1),
        (("exit 1", 1), 4),
        (("absent", 1), 4),
        ((1, "absent"), 4),
    ],
)
def test_a_suite_in_which_nothing_was_compared_never_passes(results, status):
    answer, _ = compare_suite({"a": results, "b": results}, passes_undecided=True)
    assert (Comparison(answer).exit_status(), answer["passes"]) == (status, False)


def test_other_figures_are_judged_if_gated_or_if_there_is_no_time():
    def timed(item):
        return [seconds(1, "time"), figure("allocations", 4 if item.build == "new" else 2)]

    suite = {"timed": timed, "tracked": ([figure("value", 5)], [figure("value", 9)])}
    assert verdicts(compare_suite(suite)[0]) == {"timed": "within", "tracked": "worse"}
    gated = dataclasses.replace(GOAL, rules={"allocations": MetricRule(gate=True)})
    answer, _ = compare_suite(suite, goal=gated)
    worse = [each["name"] for each in answer["comparisons"] if each["verdict"] == "worse"]
    assert worse == ["allocations", "value"]


def test_no_guard_stands_over_the_time_of_a_benchmark():
    answer, samples = compare_suite(alike(2), method=Duet())
    assert ({each.role for each in samples}, answer["in_turn"]) == ({"base", "head"}, [])


def test_only_the_slower_benchmark_is_named_and_the_rest_stop_early():
    progress = []
    answer, samples = compare_suite(
        alike(90) | {"slow": (1, 1.1)}, watch=lambda plan: progress.append(plan.interim.so_far)
    )
    assert {n: v for n, v in verdicts(answer).items() if v != "within"} == {"slow": "worse"}
    assert len(samples) / 2 < 7 * 91 and pairs_of(samples)["slow"] <= 20
    assert progress[-1] == "new against old so far: 90 of 91 benchmarks decided"


def test_like_builds_of_many_noisy_benchmarks_pass():
    assert all(compare_suite(alike(100), 0.03, seed)[0]["passes"] for seed in range(5))


@pytest.mark.parametrize(("change", "noise"), [(1.05, 0.02), (1, 0.5)])
def test_a_benchmark_that_the_budget_cannot_decide_is_given_up(change, noise):
    runs = [compare_suite({"a": (1, change), "b": (1, 1)}, noise, seed) for seed in range(9)]
    spent = sorted(pairs_of(samples)["a"] for _, samples in runs)
    assert spent[4] <= 65


def test_a_bisection_finds_the_changed_benchmark_and_then_measures_only_that():
    rng, commits = random.Random(0), [str(number) for number in range(20)]

    def measure(item):
        name = item.params["benchmark"]
        if name == "broken":
            return "exit 1"
        return (1.2 if name == "slow" and int(item.build) >= 13 else 1) * rng.gauss(1, 0.01)

    goal = dataclasses.replace(GOAL, tolerance=None)
    names = [*alike(50), "broken", "slow"]
    ends = suite_strategy(names, base="0", head="19", goal=goal, is_bisection=True)
    found, samples = play_suite(BisectStrategy(ends=ends, commits=commits, max_runs=400), measure)
    assert (found.answer["culprit"], found.answer["params"]) == ("13", {"benchmark": "slow"})
    assert {each.params["benchmark"] for each in samples if each.role == "probe"} == {"slow"}
    assert {pairs_of(samples)[name] for name in alike(50)} == {6}
