import random

import pytest

from sweepd.analysis.kinds.race import RaceStrategy
from sweepd.analysis.kinds.tune import TuneStrategy
from sweepd.analysis.objective import Goal
from sweepd.analysis.results import build_results
from sweepd.cli.result_formats import format_results
from sweepd.model.base.errors import Refused
from sweepd.model.metrics.metric import Metric
from sweepd.model.sweep.search import Tune
from tests.support.samples import play, sample

GOAL = Goal().aimed_at(["accuracy", "size"])
MODELS = {"tiny": (70, 1), "fair": (80, 5), "bloated": (75, 9), "huge": (95, 20), "poor": (60, 5)}


def metrics(accuracy, size):
    return [Metric("accuracy", accuracy, "", "higher"), Metric("size", size, "bytes", "lower")]


def noisy(models, seed=0):
    rng = random.Random(seed)
    return lambda name: metrics(models[name][0] * rng.gauss(1, 0.01), models[name][1])


def results(samples, **options):
    keys = {"objective": "accuracy", "other_objectives": ["size"], "needs_objective": True}
    return build_results(samples, workload_names=(), declared=(), **keys | options)


def repeated(models, turns, seed=0):
    measure = noisy(models, seed)
    return [sample({"m": m}, measure(m), repetition=n) for n in range(turns) for m in models]


def names(found, key):
    return [each["m"] for each in found["workloads"][0][key]]


def test_the_front_holds_those_that_no_other_beats_on_both():
    found = results(repeated(MODELS, 5))
    assert (names(found, "front"), names(found, "tied")) == (["huge", "fair", "tiny"], [])
    assert found["workloads"][0]["best"] is None
    table = format_results(found, "table")
    assert "Front: 3 candidates that no other beats on higher accuracy and lower size" in table
    rows = [row.split() for row in table.splitlines() if row.endswith("front")]
    assert [row[0] for row in rows] == ["huge", "fair", "tiny"]


def test_noise_seldom_puts_either_of_two_twins_off_the_front():
    models = MODELS | {"twin": MODELS["fair"]}
    every = [results(repeated(models, 5, seed)) for seed in range(40)]
    assert sum(sorted(names(found, "tied")) == ["fair", "twin"] for found in every) >= 38
    assert all(set(names(found, "tied")) <= set(names(found, "front")) for found in every)


def test_single_samples_give_the_apparent_front_and_say_that_they_are_too_few():
    found = results(repeated(MODELS, 1))
    assert names(found, "front") == names(found, "tied") == ["huge", "fair", "tiny"]
    assert "set `repetitions`" in format_results(found, "table")


def test_a_candidate_that_fails_or_lacks_an_objective_is_not_on_the_front():
    odd = [sample({"m": "mute"}, metrics(99, 0)[:1]), sample({"m": "broken"}, "exit 1")]
    found = results(repeated(MODELS, 3) + odd)
    assert names(found, "front") == ["huge", "fair", "tiny"]
    assert "mute" in format_results(found, "table")


def test_an_objective_that_nothing_measured_is_named():
    with pytest.raises(Refused, match="no item measured 'sise'; did you mean 'size'"):
        results(repeated(MODELS, 1), other_objectives=["sise"])


def test_a_race_drops_the_beaten_and_ends_when_the_front_is_clear():
    models, field = MODELS | {"twin": MODELS["fair"]}, [{"m": name} for name in MODELS]
    measure = noisy(models)

    def race(field):
        keys = {"workload_names": (), "build": None, "goal": GOAL, "seed": 1, "max_runs": 100}
        strategy = RaceStrategy(fields=[({}, field)], **keys)
        return play(lambda: strategy, lambda item: measure(item.params["m"]))[1]

    samples = race(field)
    assert len(samples) < 40
    assert names(results(samples), "front") == ["huge", "fair", "tiny"]
    samples = race([*field, {"m": "twin"}])
    assert 90 < len(samples) <= 100
    assert sum(each.params["m"] == "poor" for each in samples) < 8


def test_a_tunings_whole_front_is_measured_afresh_and_a_lucky_trial_falls_off():
    def measure(item):
        x = item.params["x"]
        is_good = x % 2 == 0 or (x == 5 and item.role == "trial")
        return metrics(x if is_good else 0.5, x)

    tune = Tune(space={"x": {"min": 2, "max": 11}})
    keys = {"workloads": [{}], "workload_names": (), "build": None, "goal": GOAL, "tune": tune}
    strategy = TuneStrategy(**keys, suggest=lambda study: study.random_new_point())
    _, samples = play(lambda: strategy, measure)
    [workload] = results(samples, tune=tune)["workloads"]
    assert sorted(each["params"]["x"] for each in workload["candidates"]) == [2, 4, 5, 6, 8, 10]
    assert [each["x"] for each in workload["front"]] == [10, 8, 6, 4, 2]
    [early] = results(samples[:10], tune=tune)["workloads"]
    assert ({"x": 5} in early["front"], early["remeasured"]) == (True, False)
