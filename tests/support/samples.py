"""Samples made by hand, and a strategy played against a function in place of an executor."""

import dataclasses

from sweepd.model.metrics.metric import Metric
from sweepd.model.run.sample import Conclusion, Sample


def seconds(value, name="wall_time", **labels):
    return Metric(name, value, "seconds", "lower", labels)


def sample(params, measured, *, role="", build=None, repetition=0, index=0, round=0, cached=False):
    """`measured` is a wall time, a list of metrics, or the reason for a failure."""
    failed = isinstance(measured, str)
    metrics = [] if failed else measured if isinstance(measured, list) else [seconds(measured)]
    phase, reason = ("failed", measured) if failed else ("succeeded", "")
    failure = None
    if failed:
        failure = "step" if reason.startswith("setup failed") else "attempt"
    return Sample(
        index, params, repetition, build, role, round, phase, cached, metrics, reason, failure
    )


def play(make_strategy, measure, watch=lambda plan: None):
    """Returns the conclusion and all samples. A new strategy plans each round, as after a crash.

    Each item takes a second.
    """
    samples = []
    for number in range(10_000):
        plan = make_strategy().next_round(number, iter(samples))
        if isinstance(plan, Conclusion):
            return plan, samples
        watch(plan)
        items, first = list(plan.items), len(samples)
        assert items
        assert sorted(item.offset for item in items) == list(range(plan.size))
        ended = [
            sample(
                item.params,
                measure(item),
                role=item.role,
                build=item.build,
                repetition=item.repetition,
                index=first + item.offset,
                round=number,
            )
            for item in items
        ]
        ended = [
            dataclasses.replace(s, span=(first + n, first + n + 1)) for n, s in enumerate(ended)
        ]
        samples += sorted(ended, key=lambda each: each.index)
    raise AssertionError("the strategy never concluded")
