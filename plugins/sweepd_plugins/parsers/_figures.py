"""Declaring a parser's figures, and putting the finishing touches to its metrics."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from sweepd.plugin import Better, Figure, Metric


def by_name(*figures: Figure) -> dict[str, Figure]:
    return {figure.name: figure for figure in figures}


def seconds(name: str, meaning: str) -> Figure:
    return Figure(name, "seconds", "lower", meaning)


def rate(name: str, meaning: str) -> Figure:
    return Figure(name, "1/s", "higher", meaning)


def bandwidth(name: str, meaning: str) -> Figure:
    return Figure(name, "bytes/s", "higher", meaning)


def count(name: str, better: Better | None, meaning: str) -> Figure:
    return Figure(name, "count", better, meaning)


def latencies(of: str, *statistics: str) -> list[Figure]:
    """`latency_mean`, `latency_p*` and the like."""
    words = {"min": "Least", "max": "Greatest", "mean": "Mean", "stddev": "Standard deviation of"}
    return [
        seconds(f"latency_{statistic}", f"{words.get(statistic, 'Percentiles of')} latency of {of}")
        for statistic in statistics
    ]


def named(figure: Figure, part: str) -> Figure:
    """The figure with the `*` in its name filled in."""
    return replace(figure, name=figure.name.replace("*", slug(part)))


def percentile(figure: Figure, printed: str) -> Figure:
    """`99.90` makes `latency_p*` into `latency_p99_9`."""
    return named(figure, re.sub(r"[.,]0*$|(?<=[.,]\d)0+$|(?<=[.,]\d\d)0+$", "", printed))


def slug(text: str) -> str:
    return re.sub(r"\W+", "_", text.replace("/", "_per_")).strip("_").lower() or "value"


def binary(printed: str) -> str:
    """For tools whose `MB` is 2^20 bytes."""
    return re.sub(r"([kKMGTP])(?=B)", r"\1i", printed)


def with_primary(metrics: Iterable[Metric], *preferred: str) -> list[Metric]:
    """Mark the first metric that has the first of these names to occur, else the very first."""
    metrics = list(metrics)
    names = [metric.name for metric in metrics]
    chosen = next((names.index(name) for name in preferred if name in names), 0)
    return [replace(metric, primary=index == chosen) for index, metric in enumerate(metrics)]


def told_apart(label: str, scoped: Iterable[tuple[str, Metric]]) -> list[Metric]:
    """Add each metric's scope, such as its package, as a label where two would be one without."""
    keyed = [((each.name, *each.labels.items()), scope, each) for scope, each in scoped]
    scopes = defaultdict(set)
    for key, scope, _ in keyed:
        scopes[key].add(scope)
    return [
        replace(metric, labels={**metric.labels, label: scope}) if len(scopes[key]) > 1 else metric
        for key, scope, metric in keyed
    ]
