"""Gathering a stream of samples by workload and candidate."""

import marshal
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from sweepd.analysis.objective import Goal, MetricKey, metric_key, not_measured, with_direction
from sweepd.analysis.summary import median
from sweepd.model.base.errors import Refused
from sweepd.model.base.values import Params
from sweepd.model.metrics.metric import Metric
from sweepd.model.metrics.rules import Selector
from sweepd.model.run.sample import Sample
from sweepd.model.sweep.search import Bounds

MAX_POINTS = 25_000
"""Unless more are asked for, further points are counted and left out."""

RACE, TRIAL, LEADER = "race", "trial", "leader"
BASE, HEAD, PROBE = "base", "head", "probe"
"""The marks that strategies leave in `Sample.role`."""
BASE_IN_TURN, HEAD_IN_TURN = "base in turn", "head in turn"
SIDE_IN_TURN = {BASE_IN_TURN: BASE, HEAD_IN_TURN: HEAD}
"""The roles of the pairs that are timed in turn beside a stand-in for time, with their sides."""


class _PackedValues(Mapping[MetricKey, list[float]]):
    """A tenth of the size of a table of lists, for a workload with very many candidates."""

    __slots__ = ("_packed", "names")

    def __init__(self, names: tuple[MetricKey, ...], values: Iterable[list[float]]) -> None:
        self.names, self._packed = names, marshal.dumps(list(values))

    def __getitem__(self, key: MetricKey) -> list[float]:
        return self.unpacked()[key]

    def __iter__(self) -> Iterator[MetricKey]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)

    def unpacked(self) -> dict[MetricKey, list[float]]:
        return dict(zip(self.names, marshal.loads(self._packed), strict=True))


@dataclass(slots=True)
class Tally:
    """Everything measured at one point."""

    params: Params
    build: str | None = None
    role: str = ""
    succeeded: int = 0
    failed: int = 0
    unfinished: int = 0
    cached: int = 0
    reason: str = ""
    """Why its first failed item failed."""
    values: dict[MetricKey, list[float]] | _PackedValues = field(default_factory=dict)
    turns: list[int] = field(default_factory=list)
    """The repetition of each item that succeeded."""
    objective: Metric | None = None
    """Set by `Tallies.find_objective`."""

    def add(self, sample: Sample, seen: dict[MetricKey, Metric]) -> None:
        """Count the sample, and leave an example of each of its metrics in `seen`."""
        if sample.phase == "succeeded":
            self.succeeded += 1
            self.turns.append(sample.repetition)
            self.cached += sample.cached
            self.values = values = self.all_values()
            for metric in sample.metrics:
                key = metric_key(metric)
                if key in values:
                    values[key].append(metric.value)
                else:
                    values[key] = [metric.value]
                    seen.setdefault(key, metric)
        elif sample.phase == "failed":
            self.failed += 1
            self.reason = self.reason or sample.reason
        else:
            self.unfinished += 1

    def all_values(self) -> dict[MetricKey, list[float]]:
        return self.values if isinstance(self.values, dict) else self.values.unpacked()

    def of(self, metric: Metric) -> list[float]:
        return self.values.get(metric_key(metric), [])

    @property
    def scores(self) -> list[float]:
        return self.of(self.objective) if self.objective else []

    @property
    def costs(self) -> list[float]:
        """The scores, signed so that lower is better."""
        higher = self.objective and self.objective.better == "higher"
        return [-score for score in self.scores] if higher else self.scores

    @property
    def runs(self) -> dict[int, float]:
        """The costs by turn. A point that is listed twice has none to tell its values apart."""
        costs = self.costs
        has_turns = len(set(self.turns)) == len(costs)
        return dict(zip(self.turns, costs, strict=False) if has_turns else enumerate(costs))

    @property
    def can_win(self) -> bool:
        return not self.failed and 0 < self.succeeded <= len(self.scores)


@dataclass(slots=True)
class Workload:
    params: Params
    tallies: dict[tuple[str, str | None, str], Tally] = field(default_factory=dict)
    is_whole: bool = True
    """False if it has more candidates than could be kept."""

    def with_role(self, role: str) -> list[Tally]:
        return [tally for tally in self.tallies.values() if tally.role == role]

    def metrics(self, seen: Mapping[MetricKey, Metric]) -> list[Metric]:
        keys = dict.fromkeys(key for tally in self.tallies.values() for key in tally.values)
        return [seen[key] for key in keys]


class Tallies:
    """Workloads and their candidates, in order of first appearance."""

    def __init__(
        self,
        samples: Iterable[Sample],
        workload_names: Collection[str],
        goal: Goal,
        max_points: int | None = None,
    ) -> None:
        self.seen: dict[MetricKey, Metric] = {}
        self.omitted = 0
        """Samples of the workloads that came after `max_points` was reached."""
        self._names = frozenset(workload_names)
        self._max_points = max_points
        self._points = 0
        self._workloads: dict[str, Workload] = {}
        self._goal = goal
        self._picks: dict[tuple[tuple[MetricKey, ...], ...], list[Metric | None]] = {}
        self._layouts: dict[tuple[MetricKey, ...], tuple[MetricKey, ...]] = {}
        for sample in samples:
            self._add(sample)

    def one_by_one(
        self, samples: Iterable[Sample], count_from: Callable[[int], int] | None = None
    ) -> Iterator[Workload]:
        """For samples that come point by point: give up each workload once it is complete.

        With `count_from`, which counts those from an index on, none is read past the limit.
        """
        last = None
        for sample in samples:
            tally = self._add(sample)
            if tally is None and count_from:
                self.omitted += count_from(sample.index + 1)
                break
            if len(self._workloads) > 1:
                yield self._workloads.pop(next(iter(self._workloads)))
            elif last and last is not tally:
                last.values = _PackedValues(self._layout(last), last.all_values().values())
            last = tally
        yield from self

    def _layout(self, tally: Tally) -> tuple[MetricKey, ...]:
        """The keys of its metrics, as one object for all tallies that have the same."""
        keys = tuple(tally.values)
        return self._layouts.setdefault(keys, keys)

    def __iter__(self) -> Iterator[Workload]:
        return iter(self._workloads.values())

    def get(self, params: Params) -> Workload:
        return self._workloads.get(point_key(params)) or Workload(params)

    def find_objective(self, workload: Workload, *, needed: bool = True) -> Metric | None:
        """Mark the objective in each of the workload's tallies, and return an example of it."""
        measured = [tally for tally in workload.tallies.values() if tally.succeeded]
        keys = tuple(map(self._layout, measured))
        if measured and keys not in self._picks:
            try:
                self._picks[keys] = self._goal.pick([[self.seen[k] for k in each] for each in keys])
            except Refused:
                if needed:
                    raise
                self._picks[keys] = [None] * len(keys)
        picks = self._picks.get(keys, [])
        for tally, metric in zip(measured, picks, strict=True):
            tally.objective = metric
        example = next(filter(None, picks), None)
        return with_direction(example) if example and needed else example

    def _add(self, sample: Sample) -> Tally | None:
        shared: Params = {}
        own: Params = {}
        for name, value in sample.params.items():
            (shared if name in self._names else own)[name] = value
        workload = self._workloads.get(name := point_key(shared))
        if workload is None:
            if self._max_points is not None and self._points >= self._max_points:
                self.omitted += 1
                return None
            workload = self._workloads[name] = Workload(shared)
        tally = workload.tallies.get(key := (point_key(own), sample.build, sample.role))
        if tally is None:
            if self._max_points is not None and len(workload.tallies) >= MAX_POINTS:
                self.omitted += 1
                workload.is_whole = False
                return None
            tally = workload.tallies[key] = Tally(own, sample.build, sample.role)
            self._points += 1
        tally.add(sample, self.seen)
        return tally


def point_key(params: Params) -> str:
    """Unlike the values themselves, this keeps 1, 1.0 and true apart."""
    return repr(sorted(params.items())) if params else ""


def constraint_excess(
    tally: Tally, constraints: Mapping[str, Bounds], metrics: Collection[Metric]
) -> dict[str, float]:
    """How far each constraint's worst median is out of bounds; zero or less means it is kept.

    A constraint that this point did not measure is left out.
    """
    excess = {}
    for name, bounds in constraints.items():
        selector = Selector.parse(name)
        matches = [metric for metric in metrics if selector.matches(metric)]
        if metrics and not matches:
            raise not_measured(f"tune.constraints.{name}", name, metrics)
        if measured := [values for metric in matches if (values := tally.of(metric))]:
            excess[name] = max(bounds.excess(median(values)) for values in measured)
    return excess


def broken_constraints(
    tally: Tally, constraints: Mapping[str, Bounds], metrics: Collection[Metric]
) -> list[str]:
    """Those that a measured point is not shown to keep."""
    if not constraints or not tally.succeeded:
        return []
    excess = constraint_excess(tally, constraints, metrics)
    return [name for name in constraints if excess.get(name, 1) > 0]
