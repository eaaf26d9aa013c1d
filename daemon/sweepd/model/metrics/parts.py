"""The figures of a log that several processes printed, such as the pods of one item."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from sweepd.model.base.errors import ParseError
from sweepd.model.metrics.metric import Metric
from sweepd.model.metrics.picking import Pick
from sweepd.model.metrics.rules import MetricRule, Selector

# The processes run side by side, so none of them is `first` or `last`.
_COMBINING_PICKS = ("min", "max", "mean", "sum")


class LogPart(NamedTuple):
    """The bytes of an attempt's log that one of several processes printed."""

    start: int
    end: int
    labels: dict[str, str]
    """Added to its figures. They should be the same in every attempt, so that these compare."""
    host: str = ""

    def __str__(self) -> str:
        return ", ".join(f"{name} {value}" for name, value in self.labels.items())


def join_parts(
    found: Iterable[tuple[LogPart, Metric]], rules: Mapping[str, MetricRule]
) -> list[Metric]:
    """Label each figure with its part, or combine the parts' figures if its `pick` asks that."""
    apart: list[Metric] = []
    combined: dict[Selector, tuple[Metric, Pick]] = {}
    for part, metric in found:
        rule = rules.get(metric.name)
        if rule and rule.pick in _COMBINING_PICKS:
            key = Selector(metric.name, metric.labels)
            _, picked = combined.setdefault(key, (metric, Pick(rule.pick)))
            picked.add(metric.value, metric.unit)
        else:
            labels = {**metric.labels, **part.labels}
            printed = {**metric.printed, **part.labels} if metric.printed else {}
            apart.append(replace(metric, labels=labels, printed=printed, host=part.host))
    return [_combined(key, *each) for key, each in combined.items()] + apart


def _combined(key: Selector, first: Metric, picked: Pick) -> Metric:
    try:
        value, unit = picked.result()
    except ParseError as error:
        raise ParseError(f"metric {key}: {error}") from None
    return replace(first, value=value, unit=unit)
