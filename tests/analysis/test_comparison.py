import itertools
import json
import random
import re
import statistics

import pytest

from sweepd.analysis.kinds.compare import CompareStrategy
from sweepd.analysis.objective import Goal
from sweepd.analysis.paired import PairedTest
from sweepd.model.base.errors import Refused
from sweepd.model.metrics.metric import Metric
from sweepd.model.metrics.rules import MetricRule
from tests.support.samples import play, seconds


def compare(measure, **keys):
    keys = {"points": [{}], "goal": Goal(), "seed": 1, "max_pairs": 50} | keys
    conclusion, _ = play(lambda: CompareStrategy(base="old", head="new", **keys), measure)
    json.dumps(conclusion.answer, allow_nan=False)
    return conclusion.answer | {"failure": conclusion.failure}


def builds(base, head, noise=0.0, seed=0):
    rng = random.Random(seed)
    return lambda item: (head if item.build == "new" else base) * rng.gauss(1, noise)


@pytest.mark.parametrize(
    ("base", "head", "verdict", "change"),
    [
        (100, 105, "worse", 0.05),
        (100, 102, "worse", 0.02),
        (100, 50, "better", -0.5),
        (100, 101, "same", 0.01),
        (100, 100, "same", 0),
        (0, 0, "same", 0),
        (0, 3, "worse", None),
        (3, 0, "better", -1),
        (-10, -5, "worse", 0.5),
        (-5, -10, "better", -1),
        (-100, -99, "same", 0.01),
    ],
)
def test_exact_measurements_get_a_quick_verdict(base, head, verdict, change):
    answer = compare(builds(base, head))
    (found,) = answer["comparisons"]
    assert (answer["verdict"], found["base"], found["head"], found["pairs"]) == (
        verdict,
        base,
        head,
        6,
    )
    assert [found[key] for key in ("change", "low", "high")] == pytest.approx(
        [change] * 3, abs=1e-6
    )


def test_less_is_worse_when_higher_is_better():
    measure = builds(100, 90)
    answer = compare(
        lambda item: [Metric("rate", measure(item), "1/s", "higher")], goal=Goal("rate")
    )
    assert (answer["verdict"], answer["comparisons"][0]["change"]) == ("worse", pytest.approx(-0.1))


def test_a_five_percent_change_is_found_soon_with_an_interval_that_holds_it():
    found = [compare(builds(1, 1.05, 0.03, seed))["comparisons"][0] for seed in range(60)]
    assert {each["verdict"] for each in found} == {"worse"}
    assert statistics.median(each["pairs"] for each in found) <= 12
    assert all(0 < each["low"] <= each["change"] for each in found)
    assert sum(each["low"] <= 0.05 <= each["high"] for each in found) >= 57


@pytest.mark.parametrize("tail", [random.Random.normalvariate, random.Random.lognormvariate])
def test_looking_after_every_pair_raises_few_false_alarms(tail):
    rng, alarms = random.Random(0), 0
    for _ in range(200):
        ratios = [tail(rng, 0, 2) - tail(rng, 0, 2) for _ in range(40)]
        tests = (PairedTest(ratios[:count]) for count in range(1, 41))
        alarms += any(test.shows(1) or test.shows(-1) for test in tests)
    assert alarms <= 10


def test_a_machine_that_slows_with_each_call_is_not_blamed_on_the_head():
    def verdict(seed):
        calls = itertools.count()
        return compare(lambda item: 1.03 ** next(calls), seed=seed, max_pairs=20)["verdict"]

    assert sum(verdict(seed) in ("worse", "better") for seed in range(40)) <= 2


def test_among_200_noisy_metrics_only_the_steady_one_that_worsened_is_flagged():
    rng, steady = random.Random(0), builds(1, 1.05, 0.005)

    def measure(item):
        noisy = [seconds(rng.gauss(1, 0.1), "t", bench=str(n)) for n in range(200)]
        return [*noisy, seconds(steady(item), "t", bench="steady")]

    answer = compare(measure, goal=Goal("t"), max_pairs=25)
    flagged = [c["metric"] for c in answer["comparisons"] if c["verdict"] in ("worse", "better")]
    assert (answer["verdict"], flagged) == ("worse", ["t{bench=steady}"])


def test_only_undecided_points_get_more_pairs():
    noisy = builds(1, 1, 0.2)
    answer = compare(
        lambda item: noisy(item) if item.params["noisy"] else 1,
        points=[{"noisy": False}, {"noisy": True}],
        max_pairs=20,
    )
    found = [(each["verdict"], each["pairs"]) for each in answer["comparisons"]]
    assert (answer["verdict"], found) == ("undecided", [("same", 8), ("undecided", 20)])


def test_gates_and_min_effect_decide_what_counts():
    grown = builds(1, 1.1)

    def verdict(**rule):
        goal = Goal("wall_time", rules={"p99": MetricRule(**rule)})
        answer = compare(lambda item: [seconds(1), seconds(grown(item), "p99")], goal=goal)
        return answer["verdict"], [each["metric"] for each in answer["others"]]

    assert verdict() == ("same", ["p99"])
    assert verdict(gate=True) == ("worse", [])
    assert verdict(gate=True, min_effect=0.2) == ("same", [])


def test_every_benchmark_of_the_primary_metric_is_judged_and_changes_of_cast_are_listed():
    def measure(item):
        new = item.build == "new"
        first = Metric("t", 1, "seconds", "lower", {"b": "first"}, primary=True)
        return [first, seconds(1 + new, "t", b="second"), seconds(1, "t", b=item.build)]

    answer = compare(measure)
    assert answer["verdict"] == "worse"
    assert [(m["metric"], m["base"], m["head"]) for m in answer["added"]] == [("t{b=new}", None, 1)]
    assert [each["metric"] for each in answer["missing"]] == ["t{b=old}"]


@pytest.mark.parametrize("seed", range(4))
def test_a_benchmark_that_is_put_first_does_not_hide_the_old_first(seed):
    def measure(item):
        if item.build == "old":
            return [Metric("time", 1, "seconds", "lower", primary=True)]
        return [Metric("rate", 1, "1/s", "higher", primary=True), seconds(3, "time")]

    assert compare(measure, seed=seed)["verdict"] == "worse"


def test_a_gated_metric_that_vanishes_is_no_pass():
    answer = compare(
        lambda item: [seconds(1), *([seconds(1, "p99")] if item.build == "old" else [])],
        goal=Goal("wall_time", rules={"p99": MetricRule(gate=True)}),
    )
    assert answer["verdict"] == "undecided"


@pytest.mark.parametrize(
    ("measure", "keys", "failure"),
    [
        (
            lambda item: "exit 1" if item.build == "new" else 1,
            {},
            "the head, new, failed",
        ),
        (lambda item: "exit 1", {"allows_failures": True}, "nothing was measured"),
        (lambda item: "setup failed", {"allows_failures": True}, "the base, old, failed"),
        (lambda item: [], {}, "nothing was measured"),
        (lambda item: 1, {"goal": Goal("absent")}, "no pair gave absent"),
        (lambda item: 1, {"points": []}, "nothing was measured"),
    ],
)
def test_nothing_measured_is_never_a_pass(measure, keys, failure):
    answer = compare(measure, **keys)
    assert failure in answer["failure"]
    assert answer["verdict"] == "undecided"


def test_allowed_failures_only_cost_their_pairs():
    answer = compare(lambda item: "exit 1" if item.repetition == 0 else 1, allows_failures=True)
    assert (answer["verdict"], answer["failure"], answer["failed_items"]) == ("same", "", 2)


def test_too_small_a_budget_is_undecided_with_no_interval():
    (found,) = compare(builds(1, 2), max_pairs=3)["comparisons"]
    assert (found["verdict"], found["change"], found["high"]) == ("undecided", 1, None)


def test_a_judged_metric_needs_a_direction():
    with pytest.raises(Refused, match=r"metrics\.size\.better"):
        compare(lambda item: [Metric("size", 1, "bytes", None)], goal=Goal("size"))


def test_time_that_runs_out_is_shared_among_the_workloads():
    answer = compare(builds(1, 1, 0.2), points=[{"w": 1}, {"w": 2}], min_pairs=40, max_time=41)
    assert [each["pairs"] for each in answer["comparisons"]] == [10, 10]
    assert (answer["verdict"], answer["out_of_time"]) == ("undecided", True)
    assert not compare(builds(1, 2), max_time=13)["out_of_time"]


def test_a_workload_that_time_leaves_unmeasured_is_no_pass():
    answer = compare(
        lambda item: "exit 1" if item.params["w"] else 1,
        points=[{"w": 0}, {"w": 1}],
        allows_failures=True,
        max_time=9,
    )
    assert "nothing was measured for w=1" in answer["failure"]


def test_a_change_across_zero_is_a_share_of_the_base():
    (found,) = compare(builds(-5, 5))["comparisons"]
    assert (found["verdict"], found["change"], found["low"]) == ("worse", 2, None)


@pytest.mark.parametrize(
    ("better", "head", "verdict"),
    [
        ("lower", 105, "within"),
        ("lower", 105.1, "worse"),
        ("lower", 90, "better"),
        ("higher", 95, "within"),
        ("higher", 94.9, "worse"),
        ("higher", 101, "within"),
    ],
)
def test_a_tolerance_bounds_only_the_worse_side(better, head, verdict):
    measure = builds(100, head)
    answer = compare(
        lambda item: [Metric("m", measure(item), "count", better)], goal=Goal("m", tolerance=0.05)
    )
    assert (answer["verdict"], answer["passes"]) == (verdict, verdict != "worse")


def test_a_gate_passes_many_noisy_metrics_and_stops_at_one_that_fails():
    def gate(slowdown, **keys):
        rng = random.Random(0)

        def measure(item):
            costs = [slowdown if item.build == "new" else 1, *[1] * 29]
            return [seconds(c * rng.gauss(1, 0.04), "t", b=str(n)) for n, c in enumerate(costs)]

        return compare(measure, goal=Goal("t", tolerance=0.05), max_pairs=100, **keys)

    passed, failed = gate(1), gate(1.5, passes_undecided=True)
    assert (passed["verdict"], failed["verdict"], failed["passes"]) == ("within", "worse", False)
    assert all(each["high"] <= 0.05 for each in passed["comparisons"])
    assert failed["comparisons"][0]["pairs"] < 15 < passed["comparisons"][0]["pairs"]
    stopped, whole = gate(1.5), gate(1.5, stops_at_worse=False)
    assert (stopped["rest_passes"], whole["rest_passes"], whole["passes"]) == (False, True, False)


@pytest.mark.parametrize(("head", "error"), [(1.0501, "within"), (1.0499, "worse")])
def test_a_gate_keeps_its_error_rates_at_the_very_tolerance(head, error):
    goal = Goal(tolerance=0.05)
    found = [compare(builds(1, head, 0.03, seed), goal=goal, max_pairs=25) for seed in range(80)]
    assert sum(each["verdict"] == error for each in found) <= 4


def test_a_judged_benchmark_that_vanishes_fails_even_a_gate_that_passes_the_undecided():
    def measure(item):
        return [seconds(1, "t", b=name) for name in ("kept", item.build)]

    answer = compare(measure, goal=Goal("t", tolerance=0.05), passes_undecided=True)
    assert (answer["verdict"], answer["passes"]) == ("undecided", False)
    assert answer["notes"] == ["No pass: the head no longer gives t{b=old}."]


@pytest.mark.parametrize(("head", "verdict"), [(1.005, "worse"), (1, "same"), (0.9, "better")])
def test_two_agreeing_pairs_decide_an_exact_metric(head, verdict):
    goal = Goal(rules={"wall_time": MetricRule(exact=True, min_effect=0.002)})
    (found,) = compare(builds(1, head, 0.00005), goal=goal)["comparisons"]
    assert (found["verdict"], found["pairs"]) == (verdict, 2)
    assert found["low"] < head - 1 < found["high"]


def test_a_noisy_metric_is_not_believed_to_be_exact():
    goal = Goal(rules={"wall_time": MetricRule(exact=True)})
    answers = [compare(builds(1, 1, 0.05, seed), goal=goal, max_pairs=4) for seed in range(40)]
    assert {each["verdict"] for each in answers} == {"undecided"}
    assert any("Not exact" in note for note in answers[0]["notes"])


def test_more_instructions_in_the_same_time_are_pointed_out():
    count = builds(1000, 1100)
    answer = compare(
        lambda item: [seconds(1), Metric("instructions", count(item), "count", "lower")],
        goal=Goal("wall_time", rules={"instructions": MetricRule(gate=True)}),
    )
    assert answer["notes"] == ["More instructions, same time: wall_time."]


def test_medians_that_contradict_the_verdict_are_explained():
    base = [1.0] * 10 + [9.0] * 11
    head = [1.03 * each for each in base[:-1]] + [1.0]
    answer = compare(
        lambda item: (head if item.build == "new" else base)[item.repetition], min_pairs=21
    )
    assert answer["verdict"] == "worse"
    assert "wall_time (-88.6%, not +3.0%)" in answer["notes"][0]


def test_the_way_out_of_undecided_leads_to_a_verdict():
    lacking, tolerance, _ = compare(builds(1, 1, 0.04), max_pairs=40)["notes"]
    pairs = int(re.search(r"--max-pairs (\d+)", lacking)[1])
    assert compare(builds(1, 1, 0.04), max_pairs=pairs)["verdict"] == "same"
    goal = Goal(tolerance=int(re.search(r"--tolerance (\d+)%", tolerance)[1]) / 100)
    assert compare(builds(1, 1, 0.04), max_pairs=40, goal=goal)["verdict"] == "within"


def test_a_steadier_metric_is_offered_in_place_of_wall_time():
    wall = builds(1, 1, 0.2)
    answer = compare(lambda item: [seconds(wall(item)), seconds(0.1, "cpu_time")], max_pairs=20)
    assert any("is same; --metric cpu_time" in note for note in answer["notes"])


@pytest.mark.parametrize(("broken", "side"), [("old", "base"), ("new", "head"), (None, None)])
def test_the_answer_says_which_build_failed(broken, side):
    assert compare(lambda item: "exit 1" if item.build == broken else 1)["failed_build"] == side
