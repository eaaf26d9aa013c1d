import dataclasses
import json
import random
import subprocess
import sys

import pytest
from scipy.stats import binom

from sweepd.analysis.results import build_results
from sweepd.analysis.summary import summarise
from sweepd.cli.result_formats import format_results
from sweepd.model.base.errors import Refused
from sweepd.model.metrics.metric import Metric
from sweepd.model.sweep.search import Tune
from tests.support.samples import sample, seconds


def results(samples, **options):
    defaults = {"workload_names": ["file"], "objective": None, "declared": []}
    return build_results(iter(samples), **defaults | {"needs_objective": True} | options)


def ranked(**values):
    samples = [sample({"c": name}, value) for name, each in values.items() for value in each]
    workload = results(samples)["workloads"][0]
    return workload["best"] and workload["best"]["c"], [each["c"] for each in workload["tied"]]


def test_each_workload_has_its_own_best_and_exact_ties():
    sizes = {"a": {1: 900, 6: 811, 9: 811}, "b": {1: 5, 6: 7, 9: 9}}
    samples = [
        sample({"file": file, "level": level}, [Metric("size", size, "bytes", "lower"), seconds(1)])
        for file, levels in sizes.items()
        for level, size in levels.items()
        for _ in range(5)
    ]
    found = results(samples, declared=["size"])
    assert (found["objective"], found["unit"], found["better"]) == ("size", "bytes", "lower")
    assert [(w["params"], w["best"], w["tied"]) for w in found["workloads"]] == [
        ({"file": "a"}, {"level": 6}, [{"level": 9}]),
        ({"file": "b"}, {"level": 1}, []),
    ]
    expected = {"samples": 5, "failed": 0, "median": 811, "mean": 811, "low": 811, "high": 811}
    assert found["workloads"][0]["candidates"][2].items() >= expected.items()


def test_a_lucky_first_run_does_not_win():
    assert (
        ranked(lucky=[1, 20, 20.1, 20.2, 20.3], steady=[17, 17.1, 17.2, 17.3, 17.4])[0] == "steady"
    )


def test_a_spike_does_not_hide_a_clear_winner():
    assert ranked(a=[1, 1.1, 1.2, 1, 1.1, 1, 1.05, 1.1, 1, 30], b=[2, 2.1] * 5) == ("a", [])


def test_a_candidate_with_a_failed_repetition_cannot_win():
    assert ranked(fast=[1, 1, "exit 1"], slow=[2, 2, 2]) == ("slow", [])
    assert ranked(only=["exit 1"]) == (None, [])


def test_single_samples_tell_nothing_apart():
    assert ranked(a=[1], b=[2]) == ("a", ["b"])


def test_higher_can_be_better():
    samples = [sample({"c": v}, [Metric("rate", v, "1/s", "higher")]) for v in (1, 3, 2)]
    assert results(samples, declared=["rate"])["workloads"][0]["best"] == {"c": 3}


def test_identical_candidates_under_drift_are_tied():
    rng = random.Random(1)
    turns = [rng.sample([1.01**at, 1.01 ** (at + 1)], 2) for at in range(0, 20, 2)]
    assert ranked(a=[a for a, _ in turns], b=[b for _, b in turns])[1]


@pytest.mark.parametrize("repetitions", [2, 3, 5, 20])
def test_equal_candidates_are_rarely_told_apart(repetitions):
    rng = random.Random(repetitions)
    draws = [[[rng.gauss(1, 0.05) for _ in range(repetitions)] for _ in "ab"] for _ in range(400)]
    assert sum(not ranked(a=a, b=b)[1] for a, b in draws) <= 20


@pytest.mark.parametrize("count", [2, 3, 5])
def test_small_intervals_cover_the_truth_95_times_in_100(count):
    rng = random.Random(count)
    found = [summarise([rng.gauss(10, 1) for _ in range(count)]) for _ in range(2000)]
    assert 0.93 < sum(each["low"] <= 10 <= each["high"] for each in found) / 2000 < 0.97


@pytest.mark.parametrize("count", [6, 9, 30, 200, 201, 5000])
def test_larger_intervals_are_the_tightest_order_statistics(count):
    outside = summarise(range(count))["low"]
    assert binom.cdf(outside, count, 0.5) <= 0.025 < binom.cdf(outside + 2, count, 0.5)


def test_the_default_objective_is_the_declared_then_the_primary_then_wall_time():
    primary = Metric("iops", 5, "1/s", "higher", primary=True)
    samples = [sample({}, [seconds(1), primary, seconds(2, "own")])]
    assert results(samples, declared=["own"])["objective"] == "own"
    assert results(samples)["objective"] == "iops"
    assert results([sample({}, 1)])["objective"] == "wall_time"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"declared": ["t"]}, "objective = 't{job=rd}'"),
        ({"objective": "wall_tim"}, "did you mean 'wall_time'"),
        ({"objective": "size"}, "metrics.size.better"),
    ],
)
def test_an_unclear_objective_is_refused_only_when_needed(options, message):
    metrics = [seconds(1), seconds(1, "t", job="rd"), seconds(2, "t", job="wr")]
    samples = [sample({}, [*metrics, Metric("size", 1, "bytes", None)])]
    with pytest.raises(Refused, match=message):
        results(samples, **options)
    assert results(samples, needs_objective=False, **options)["workloads"][0]["candidates"]


def test_candidates_may_label_their_objective_differently_but_not_name_it_differently():
    def run(c, name):
        return sample({"c": c}, [Metric(name, c, "seconds", "lower", {"command": f"x {c}"}, True)])

    assert results([run(2, "mean"), run(1, "mean")])["workloads"][0]["best"] == {"c": 1}
    with pytest.raises(Refused, match="several metrics could rank"):
        results([run(2, "read"), run(1, "write")])


def test_a_lone_metric_needs_no_direction_to_be_summarised():
    samples = [sample({}, [Metric("rows", 7, "count", None)])]
    found = results(samples, declared=["rows"], needs_objective=False)
    assert (found["objective"], found["workloads"][0]["candidates"][0]["median"]) == ("rows", 7)


def test_unfinished_and_cached_items_are_counted_apart():
    queued = dataclasses.replace(sample({}, []), phase="queued")
    found = results([queued, sample({}, 1, cached=True)])["workloads"][0]["candidates"][0]
    assert (found["samples"], found["unfinished"], found["cached"]) == (1, 1, 1)
    assert results([queued])["workloads"][0]["best"] is None


def test_values_that_python_calls_equal_stay_apart():
    samples = [sample({"c": value}, 1) for value in (1, 1.0, True)]
    assert len(results(samples)["workloads"][0]["candidates"]) == 3


def test_extreme_values_still_make_valid_json():
    samples = [sample({"c": c}, v) for c in "ab" for v in (1e308, -1e308, 0, 5e-324)]
    json.dumps(results(samples), allow_nan=False)


def test_workloads_beyond_the_limit_are_counted():
    found = results([sample({"file": n % 5}, 1) for n in range(10)], max_points=3)
    assert [w["candidates"][0]["samples"] for w in found["workloads"]] == [2, 2, 2]
    assert found["omitted_items"] == 4


def test_a_workload_with_too_many_candidates_names_no_best(monkeypatch):
    monkeypatch.setattr("sweepd.analysis.results.MAX_POINTS", 3)
    found = results([sample({"c": c}, 9 - c) for c in range(5)])
    assert (found["workloads"][0]["best"], found["omitted_items"]) == (None, 2)


def test_one_run_far_behind_a_noisy_leader_is_no_tie():
    assert ranked(a=[20, 30, 40, 25, 35, 30] * 3, b=[130]) == ("a", [])


def test_an_interval_of_times_does_not_reach_below_zero():
    assert summarise([1, 2])["low"] > 0 > summarise([-1, 2])["low"]


def test_a_noisy_candidate_far_behind_is_no_tie():
    assert ranked(a=[6564, 6815, 7394], b=[128000, 99902, 227556]) == ("a", [])


def test_metrics_that_the_sweep_names_come_first():
    samples = [sample({}, [seconds(1, "a"), seconds(1, "b"), seconds(1, "p99")])]
    (candidate,) = results(samples, objective="a", declared=["p99"])["workloads"][0]["candidates"]
    assert [each["name"] for each in candidate["metrics"]] == ["p99", "a", "b"]


def test_a_tuned_score_comes_from_fresh_runs_that_keep_the_constraints():
    def run(x, time, p99, role):
        return sample({"x": x}, [seconds(time), seconds(p99, "p99")], role=role)

    tune = Tune(space={"x": [1, 2, 3]}, constraints={"p99": {"max": 0.02}})
    samples = [run(1, 0.1, 0.01, "trial"), run(2, 0.5, 0.01, "trial"), run(3, 9, 0.01, "trial")]
    samples += [run(1, 1, 0.03, "leader"), run(2, 2, 0.01, "leader")]
    (workload,) = results(samples, tune=tune)["workloads"]
    assert (workload["best"], workload["trials"]) == ({"x": 2}, 3)
    assert [(c["median"], c["violates"]) for c in workload["candidates"]] == [(1, ["p99"]), (2, [])]
    assert [each["best_so_far"] for each in workload["progress"]] == [0.1, 0.1, 0.1]


def test_results_and_their_formats_import_nothing_heavy():
    code = (
        "import sys, sweepd.cli.result_formats; assert 'pydantic' not in sys.modules;"
        "import sweepd.analysis.results; assert 'numpy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_best_trial_stands_in_until_every_leader_has_run():
    def best(*leaders):
        trials = [sample({"x": x}, x, role="trial") for x in (3, 1, 2)]
        (found,) = results([*trials, *leaders], tune=Tune(space={"x": [1, 2, 3]}))["workloads"]
        return found["best"]["x"], found["remeasured"]

    cancelled = dataclasses.replace(sample({"x": 2}, [], role="leader"), phase="cancelled")
    assert best() == (1, False)
    assert best(sample({"x": 3}, 3, role="leader"), cancelled) == (1, False)
    assert best(sample({"x": 1}, "exit 1", role="leader"), cancelled) == (2, False)
    assert best(sample({"x": 3}, 3, role="leader")) == (3, True)


def test_a_field_that_is_all_tied_has_no_best_in_any_wording():
    found = results([sample({"c": c}, c) for c in (1, 2)])
    assert found["workloads"][0]["all_tied"]
    table = format_results(found, "table")
    assert "No best: the data cannot tell c=1 from c=2" in table
    assert (table.count("tied"), table.count("best")) == (2, 1)
