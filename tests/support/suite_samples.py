"""A comparison of a made-up suite, played against a function in place of a harness."""

import dataclasses
import random

from sweepd.analysis.kinds.compare import CompareStrategy
from sweepd.analysis.objective import Goal
from sweepd.model.metrics.metric import Metric
from tests.support.samples import play, seconds

GOAL = Goal("time", tolerance=0.05, is_suite=True, default_min_effect=0.05)


class _Reported:
    """Gives a strategy its samples as the driver reports benchmarks that were not measured."""

    def __init__(self, strategy):
        self._strategy = strategy

    def next_round(self, number, samples):
        def reported(sample):
            if sample.reason not in ("absent", "skipped", "edited"):
                return sample
            changes = {"phase": "succeeded", "reason": "", "failure": None}
            return dataclasses.replace(sample, measures={sample.reason: 1}, **changes)

        return self._strategy.next_round(number, map(reported, samples))


def suite_strategy(names, **keys):
    keys = {"base": "old", "head": "new", "goal": GOAL, "seed": 1, "max_pairs": 100} | keys
    return CompareStrategy(points=[{"benchmark": name} for name in names], **keys)


def play_suite(strategy, measure, watch=lambda plan: None):
    """`measure` gives a time, a list of metrics, a status such as "absent", or a failure."""

    def measured(item):
        result = measure(item)
        return [seconds(result, "time")] if isinstance(result, float | int) else result

    return play(lambda: _Reported(strategy), measured, watch)


def compare_suite(benchmarks, noise=0.01, seed=0, watch=lambda plan: None, **keys):
    """Each benchmark is a pair of results, for the base and the head, or a function of the item."""
    rng = random.Random(seed)

    def measure(item):
        given = benchmarks[item.params["benchmark"]]
        result = given(item) if callable(given) else given[item.build == "new"]
        is_time = isinstance(result, float | int)
        return result * rng.lognormvariate(0, noise) if is_time else result

    conclusion, samples = play_suite(suite_strategy(benchmarks, **keys), measure, watch)
    answer = conclusion.answer | {"failure": conclusion.failure or None, "build_labels": {}}
    return answer, samples


def alike(count):
    return {f"test_{number}": (0.001, 0.001) for number in range(count)}


def figure(name, value, unit="count"):
    return Metric(name, value, unit, "lower")
