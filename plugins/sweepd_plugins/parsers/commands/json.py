"""A flat JSON object of your own, or Bencher Metric Format."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from sweepd.plugin import Better, Figure, Log, Metric, ParseError, Parser, quantity
from sweepd_plugins.parsers._figures import (
    apart,
    count,
    named,
    rate,
    seconds,
    spelling,
    with_primary,
)

_MEASURES = {
    "latency": (seconds("latency", "Bencher's measure, read as nanoseconds"), "ns"),
    "throughput": (rate("throughput", "Bencher's measure, in operations a second"), ""),
    "file-size": (Figure("file_size", "bytes", "lower", "Bencher's measure"), ""),
    "build-time": (seconds("build_time", "Bencher's measure"), ""),
}
_OTHER = count("*", None, "Each other key or measure; `[metrics.NAME]` gives unit and direction")
_CONTAINERS = {dict, list}
_ENDS = {"value": "", "lower_value": "_low", "upper_value": "_high"}
_DIRECTIONS: dict[str, Better | None] = {
    "seconds": "lower",
    **dict.fromkeys(("bytes/s", "bits/s", "1/s"), "higher"),
    **dict.fromkeys(("bytes", "ratio"), None),
}


def parse(log: Log) -> Iterator[Metric]:
    latest: list[Metric] = []
    nested = False
    units: dict[str, str] = {}
    for document in log.json():
        values = document.values() if isinstance(document, dict) else [document]
        if _CONTAINERS.isdisjoint(map(type, values)):
            metrics = list(_flat(document, units))
        elif isinstance(document, dict) and all(map(_is_benchmark, values)):
            metrics = apart(_bencher(document))
        else:
            metrics, nested = [], True
        if metrics:
            yield from latest
            latest = metrics
            units |= {metric.name: metric.unit for metric in metrics}
    if nested and not latest:
        raise ParseError(
            "the JSON is neither one flat object nor Bencher Metric Format; "
            "pick figures out of it with [metrics.NAME] json = '...'"
        )
    if latest and math.isnan(latest[0].value):
        raise ParseError(f"the last {latest[0].name} is not a number")
    yield from with_primary(latest)


def _flat(document: dict[str, Any], earlier_units: dict[str, str]) -> Iterator[Metric]:
    for name, value in document.items():
        if name and (metric := _figure(name, value)):
            yield metric
        elif name in earlier_units:
            yield Metric(name, math.nan, earlier_units[name], None)  # so no earlier value stands in


def _figure(name: str, value: Any) -> Metric | None:
    if type(value) in (int, float):
        return Metric(name, *quantity(value), None)
    if isinstance(value, str) and value.lstrip()[:1].isdigit() and ":" not in value:
        with contextlib.suppress(ParseError):
            number, unit = quantity(value)
            # With 1,234 in it, there is no telling what the comma means.
            if unit in _DIRECTIONS and "," not in value:
                return Metric(name, number, unit, _DIRECTIONS[unit])
    return None


def _is_benchmark(measures: Any) -> bool:
    return isinstance(measures, dict) and all(
        isinstance(result, dict) and "value" in result for result in measures.values()
    )


def _bencher(document: dict[str, Any]) -> Iterator[tuple[str, Metric]]:
    for benchmark, measures in document.items():
        for measure, result in measures.items():
            figure, unit = _MEASURES.get(measure.lower(), (named(_OTHER, measure), ""))
            for key, suffix in _ENDS.items():
                if key == "value" or result.get(key) is not None:
                    end = replace(figure, name=figure.name + suffix)
                    labels = {"benchmark": benchmark} | spelling("measure", measure)
                    yield measure, end.of(result[key], unit, labels)


PARSER = Parser(
    name="json",
    parse=parse,
    clues=['":', '" :'],
    figures=[*(figure for figure, _ in _MEASURES.values()), _OTHER],
    description='It reads a flat object such as `{"ops": 1200, "p99": "950 us"}`, in which each '
    "number, and each text that is a number with a unit, is a metric. It also reads "
    "Bencher Metric Format, with the label `benchmark` and the bounds as `NAME_low` "
    "and `NAME_high`. The primary is the first figure of the last object.",
)
