import dataclasses
import random

import pytest

from sweepd.analysis.kinds.compare import CompareStrategy
from sweepd.analysis.kinds.noise import NoiseStrategy, SuiteNoiseStrategy
from sweepd.analysis.objective import Goal
from sweepd.model.metrics.metric import Metric
from sweepd.model.metrics.rules import MetricRule
from tests.support.samples import play, seconds


def noise(measure, kind=NoiseStrategy, **changes):
    strategy = kind(
        points=[{}],
        build=None,
        goal=Goal(),
        seed=1,
        ruled_out={},
        max_time=None,
        compare_pairs=100,
        compare_time=None,
    )
    return play(lambda: dataclasses.replace(strategy, **changes), measure)


def busy_host(seed=0):
    rng = random.Random(seed)

    def measure(item):
        if item.role.startswith("duet"):
            return [seconds(rng.lognormvariate(0, 0.01), "cpu_time")]
        wall = seconds(rng.lognormvariate(0, 0.15 * item.params.get("shake", 1)))
        counted = [Metric("instructions", 1e9, "count", "lower")] * ("instructions" in item.role)
        return [wall, seconds(rng.lognormvariate(0, 0.06), "cpu_time"), *counted]

    return measure


def by_method(conclusion):
    return {each["method"]: each for each in conclusion.answer["methods"]}


def test_each_way_gets_its_spread_and_the_sharpest_that_is_needed_is_advised():
    conclusion, _ = noise(busy_host())
    found = by_method(conclusion)
    spreads = [found[name]["spread"] for name in ("wall_time", "cpu_time", "duet", "instructions")]
    assert spreads == pytest.approx([0.21, 0.085, 0.014, 0], rel=0.5)
    assert (found["instructions"]["pairs"], found["instructions"]["detectable"]) == (2, 0)
    advice = conclusion.answer["advice"]
    assert "--duet" in advice and "instructions" not in advice


def test_compare_finds_what_is_called_detectable_and_misses_a_third_of_it():
    def is_found(change, seed):
        rng = random.Random(seed)
        strategy = CompareStrategy(
            points=[{}], base="a", head="b", goal=Goal(every_min_effect=0), seed=seed, max_pairs=100
        )
        conclusion, _ = play(
            lambda: strategy,
            lambda item: rng.lognormvariate(0, 0.15) * (1 + change * (item.build == "b")),
        )
        return conclusion.answer["verdict"] == "worse"

    sizes = [by_method(noise(busy_host(n))[0])["wall_time"]["detectable"] for n in range(20)]
    assert sum(is_found(size, n) for n, size in enumerate(sizes)) >= 15
    assert sum(is_found(size / 3, n) for n, size in enumerate(sizes)) <= 8


def test_the_noisiest_workload_speaks_for_all():
    conclusion, _ = noise(busy_host(), points=[{"shake": 0.1}, {"shake": 1}, {"shake": 0.2}])
    assert by_method(conclusion)["wall_time"]["params"] == {"shake": 1}


def test_a_way_that_fails_or_is_ruled_out_is_left_out_with_its_reason():
    measure = busy_host()
    conclusion, samples = noise(
        lambda item: "port in use" if item.role == "duet head" else measure(item),
        ruled_out={"instructions": "no counter"},
    )
    assert list(by_method(conclusion)) == ["wall_time", "cpu_time"]
    assert [note.rpartition(": ")[2] for note in conclusion.answer["notes"]] == [
        "no counter.",
        "port in use.",
    ]
    assert sum(each.role.startswith("duet") for each in samples) == 2
    assert noise(lambda item: "exit code 1")[0].failure


def test_the_sweeps_own_metric_is_what_compare_would_judge():
    measure = busy_host()
    goal = Goal("cost", ["cost"], {"cost": MetricRule()})
    conclusion, _ = noise(lambda item: [*measure(item), seconds(5, "cost")], goal=goal)
    assert by_method(conclusion)["objective"]["metric"] == "cost"
    assert "Judging cost" in conclusion.answer["advice"]
    assert "enough" in conclusion.answer["advice"]


def test_budgets_bound_the_run_and_what_is_detectable():
    conclusion, samples = noise(busy_host(), max_time=40, compare_time=10)
    assert len(samples) <= 40
    wall = by_method(conclusion)["wall_time"]
    assert (wall["budget"], wall["detectable"]) == (5, None)
    assert "max_time ran out" in noise(busy_host(), max_time=3)[0].failure


def test_a_suite_names_its_noisiest_benchmarks_and_a_broken_one_costs_only_itself():
    rng, tried = random.Random(0), []

    def measure(item):
        tried.append(name := item.params["benchmark"])
        if name in ("broken", "skipped"):
            return "exit 1" if name == "broken" else []
        return [seconds(rng.lognormvariate(0, 0.5 if name == "shaky" else 0.005), "time")]

    names = ["broken", "skipped", "shaky", *(f"calm{n}" for n in range(12))]
    points = [{"benchmark": name} for name in names]
    goal = Goal("time", tolerance=0.05)
    conclusion, _ = noise(measure, SuiteNoiseStrategy, points=points, goal=goal)
    answer = conclusion.answer
    assert [each["pairs"] for each in answer["methods"]] == [12] * 10
    assert answer["methods"][0]["params"] == {"benchmark": "shaky"}
    assert "in 12 of 13 benchmarks" in answer["advice"]
    assert conclusion.failure == "failed: benchmark=broken"
    assert tried.count("broken") == tried.count("skipped") == tried.count("shaky") / 2
