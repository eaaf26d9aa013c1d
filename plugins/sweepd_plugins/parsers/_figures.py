"""Declaring a parser's figures, and putting the finishing touches to its metrics."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from sweepd.plugin import Better, Figure, Metric, ParseError, quantity

_LATENCY = re.compile(r"(latency|transaction|first_token)_(?:min|mean|max|stddev|p\d.*)")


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
    """Declare the figures `latency_mean`, `latency_p*` and the like."""
    words = {"min": "Least", "max": "Greatest", "mean": "Mean", "stddev": "Standard deviation of"}
    return [
        seconds(f"latency_{statistic}", f"{words.get(statistic, 'Percentiles of')} latency of {of}")
        for statistic in statistics
    ]


def named(figure: Figure, part: str) -> Figure:
    """Return the figure with the `*` in its name filled in."""
    return replace(figure, name=figure.name.replace("*", slug(part)))


def percentile(figure: Figure, printed: str) -> Figure:
    """Name a percentile's figure: `99.90` makes `latency_p*` into `latency_p99_9`."""
    return named(figure, re.sub(r"[.,]0*$|(?<=[.,]\d)0+$|(?<=[.,]\d\d)0+$", "", printed))


def slug(text: str) -> str:
    return re.sub(r"\W+", "_", text.replace("/", "_per_")).strip("_").lower() or "value"


def binary(printed: str) -> str:
    """Respell `MB` as `MiB`, and so on, for tools whose `MB` is 2^20 bytes."""
    return re.sub(r"([kKMGTP])(?=B)", r"\1i", printed)


def with_primary(metrics: Iterable[Metric], *preferred: str) -> list[Metric]:
    """Mark the first metric that has the first of these names to occur, else the very first."""
    metrics = list(metrics)
    names = [metric.name for metric in metrics]
    chosen = next((names.index(name) for name in preferred if name in names), 0)
    return [replace(metric, primary=index == chosen) for index, metric in enumerate(metrics)]


def within(label: str, scope: str, metrics: Iterable[Metric]) -> list[Metric]:
    """Label metrics with their package or the like, even if no other has the same name."""
    if not scope:
        return list(metrics)
    return [
        replace(each, labels={**each.labels, f"{label}_" if label in each.labels else label: scope})
        for each in metrics
    ]


def spelling(label: str, text: str) -> dict[str, str]:
    """Return a label for a name whose `slug` drops something, since `%hit` is not `hit`."""
    return {label: text} if re.search(r"[^\w/ -]", text) else {}


class Namesakes:
    """A counter that numbers benchmarks with one name, for a tool that keeps their order."""

    def __init__(self) -> None:
        self._counts: Counter[frozenset[tuple[str, str]]] = Counter()

    def numbered(self, labels: dict[str, str]) -> dict[str, str]:
        self._counts[key := frozenset(labels.items())] += 1
        return labels | {"nth": str(self._counts[key])} if self._counts[key] > 1 else labels


class Programs:
    """A counter that numbers namesakes by the program that holds them, in the order of its turn.

    A program that runs twice measures the same benchmark again.
    """

    def __init__(self) -> None:
        self._programs: dict[frozenset[tuple[str, str]], dict[object, int]] = {}

    def numbered(self, labels: dict[str, str], program: object) -> dict[str, str]:
        known = self._programs.setdefault(frozenset(labels.items()), {})
        number = known.setdefault(program, len(known) + 1)
        return labels | {"nth": str(number)} if number > 1 else labels


class Owners:
    """A check that no two scopes share a name, for scopes that make poor labels, such as paths."""

    def __init__(self, advice: str, of: str = "benchmarks") -> None:
        self._advice, self._of = advice, of
        self._owners: dict[str, object] = {}

    def note(self, name: str, owner: object) -> None:
        if self._owners.setdefault(name, owner) != owner:
            raise ParseError(f"two {self._of} are called {name!r}; {self._advice}")


def apart(spelt: Iterable[tuple[str, Metric]]) -> list[Metric]:
    """Return the metrics, refusing two whose printed names have the same `slug`."""
    owners, metrics = Owners("their names differ too little, so rename one", "figures"), []
    for printed, metric in spelt:
        owners.note(" ".join([metric.name, *metric.labels.values()]), printed)
        metrics.append(metric)
    return metrics


def cost(figure: Figure, printed: str | float, unit: str, labels: dict[str, str]) -> Metric:
    """Make a time or, if the harness measured something else, a metric named after that unit."""
    value, base = quantity(printed, unit)
    if base == "seconds":
        return Metric(figure.name, value, base, "lower", labels, figure.name == "time")
    name = "_".join(filter(None, [slug(base), figure.name.removeprefix("time").strip("_")]))
    return Metric(name, value, base, "lower", labels, figure.name == "time")


def without_idle_latencies(metrics: Iterable[Metric]) -> list[Metric]:
    # Tools print latencies of zero when they timed nothing, and zero would rank best.
    metrics = list(metrics)

    def family(metric: Metric) -> object:
        found = _LATENCY.fullmatch(metric.name)
        return found and (found[1], frozenset(metric.labels.items()))

    timed = {None} | {family(each) for each in metrics if each.value}
    for each in metrics:
        if each.primary and family(each) not in timed:
            raise ParseError(f"{each.name} is zero: nothing was timed, or too coarsely")
    # Some versions of sysbench and wrk print a percentile of zero beside a true mean.
    averaged = {family(each) for each in metrics if each.value and each.name.endswith("_mean")}

    def is_lost(metric: Metric) -> bool:
        is_rank = bool(re.search(r"_p\d", metric.name))
        return is_rank and not (metric.value or metric.primary) and family(metric) in averaged

    return [each for each in metrics if family(each) in timed and not is_lost(each)]
