"""A sweep's results over builds, the changes found in them, their checks and their acceptance."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from types import MappingProxyType
from typing import Literal, NamedTuple, TypeAlias

from pydantic import BaseModel

from sweepd.model.base.builds import BuildLabel
from sweepd.model.base.values import Better, Json, Machine, Params, as_text
from sweepd.model.metrics.rules import Selector

MIN_IN_SUITE = 5
"""With fewer series than this, what they do together says little about the machine."""

_SCOPE_LABELS = {
    *("package", "target", "crate", "file", "suite", "group", "mode", "parameters"),
    *("unit", "counter", "measure"),
}


@dataclass(frozen=True, kw_only=True)
class Series:
    """One metric at one point, on one executor and with one `--set`."""

    sweep: str
    executor: str
    settings: dict[str, str]
    params: Params
    name: str
    labels: dict[str, str]
    unit: str
    """Empty for imported values that named none."""
    better: Better | None
    judged: bool = True
    """Whether it is the objective, or gated."""
    watched: bool
    """Whether changes are looked for."""
    min_effect: float

    @property
    def metric(self) -> str:
        return str(Selector(self.name, self.labels))

    def verdict(self, rises: bool) -> Literal["worse", "better"]:
        return "better" if rises == (self.better == "higher") else "worse"

    def with_fewer_labels(self, printed: Mapping[str, str]) -> Iterator["Series"]:
        """Yield the series as it may have been stored before its tool named its scope.

        `printed` holds the labels as the tool's table of results shows them.
        """
        for labels in filter(None, (self.labels, printed)):
            scopes = [name for name in labels if name.rstrip("_") in _SCOPE_LABELS]
            subsets = [each for n in range(len(scopes) + 1) for each in combinations(scopes, n)]
            # `test` is a scope to one parser, and the benchmark's own name to others.
            for dropped in [*subsets, ("test",)]:
                if (kept := {n: labels[n] for n in labels if n not in dropped}) != self.labels:
                    yield replace(self, labels=kept)

    @cached_property
    def identity(self) -> str:
        """The key of the series in its sweep. Parameters count as text, as they do in a CSV."""
        params = {name: as_text(value) for name, value in self.params.items()}
        parts = [self.executor, self.settings, params, self.name, self.labels]
        return json.dumps(parts, sort_keys=True)


class MachineChange(NamedTuple):
    before: Machine
    after: Machine


class Measured(NamedTuple):
    """Values on their way into a series."""

    series: Series
    build: str
    values: list[float]
    machine: Machine | None = None


class Point(NamedTuple):
    build: str
    values: list[float]
    runs: list[int]
    machine: Machine | None = None
    """The machine on which most of the samples were measured."""


@dataclass(frozen=True, kw_only=True)
class Suspect:
    """A build that looks off, but is not yet a change."""

    build: str
    good: str
    """The build before it."""
    before: float
    after: float
    machine_change: MachineChange | None = None
    dismissed: bool = False
    """Measuring showed it to be noise. It is kept, since it tells how far the noise reaches."""


@dataclass(frozen=True, kw_only=True)
class Change:
    build: str
    """The first build at the new level."""
    before: float
    after: float
    kind: Literal["step", "creep"] = "step"
    since: str | None = None
    """For creep: the build from which it is measured."""
    suite: bool = False
    """Whether the series that are measured with it changed there too."""
    machine_change: MachineChange | None = None
    id: int | None = None
    accepted: bool = False
    withdrawn: bool = False
    """Later results explained it away. It is kept, lest it be announced again."""
    announced: bool = False
    run: int | None = None
    """The run that checks and bisects it."""
    confirmed: bool | None = None
    culprit: str | None = None
    profile: Json | None = None
    """The profile that this run took, with only the functions that changed."""

    @property
    def rises(self) -> bool:
        return self.after > self.before


class Found(NamedTuple):
    """A change, with where it was found."""

    series_id: int
    series: Series
    change: Change
    build_labels: Mapping[str, Json] = MappingProxyType({})
    good: str | None = None
    """For a step: the last build measured before it, if others between them were not measured."""

    def label_of(self, build: str) -> BuildLabel:
        return BuildLabel.of(build, self._asdict())

    @property
    def verdict(self) -> Literal["worse", "better"]:
        return self.series.verdict(self.change.rises)


# A second measurement of the same code may come out this much larger than the first's interval.
_LEEWAY = 1.25
# No metric has this name, so to accept that a benchmark is gone accepts no slowdown of it.
_UNCOMPARED = ""


def _key(params: Json, name: str, labels: dict[str, str]) -> str:
    # A duet judges CPU time, where the history has wall time.
    name = "wall_time" if name == "cpu_time" else name
    return repr((sorted((n, as_text(v)) for n, v in params.items()), name, sorted(labels.items())))


class Slowdown(NamedTuple):
    """The size of each metric's move for the worse, as a share. None is one away from zero."""

    sizes: dict[str, float | None]

    @classmethod
    def of(cls, entries: Iterable[Json], uncompared: Iterable[Json] = ()) -> "Slowdown":
        """Take the far end of the interval from each entry of a comparison that got worse.

        `uncompared` holds the benchmarks that are missing or edited, which can be accepted too.
        """
        sizes = {_key(entry["params"], _UNCOMPARED, {}): math.inf for entry in uncompared}
        for entry in filter(_shows_worse, entries):
            key = _key(entry["params"], entry["name"], entry["labels"])
            ends = [abs(entry[end]) for end in ("change", "low", "high") if entry[end] is not None]
            sizes[key] = max(sizes.get(key, 0), max(ends, default=math.inf))
        return cls({key: size if math.isfinite(size) else None for key, size in sizes.items()})

    def covers(self, params: Json, name: str, labels: dict[str, str], change: float | None) -> bool:
        """Say whether a metric's change for the worse is within this slowdown."""
        size = self.sizes.get(_key(params, name, labels), 0)
        return size is None or (change is not None and abs(change) <= size * _LEEWAY)

    def covers_entry(self, entry: Json) -> bool:
        return self.covers(entry["params"], entry["name"], entry["labels"], entry["change"])

    def covers_uncompared(self, entry: Json) -> bool:
        return self.covers(entry["params"], _UNCOMPARED, {}, None)


def _shows_worse(entry: Json) -> bool:
    if entry.get("verdict") == "worse" or None in (entry["low"], entry["high"], entry["better"]):
        return entry.get("verdict") == "worse"
    return bool(entry["low"] > 0 if entry["better"] == "lower" else entry["high"] < 0)


class SuspectedChange(NamedTuple):
    """One series that looks different from some build on."""

    series: int
    before: float
    after: float


CheckStage: TypeAlias = Literal["compare", "bisect"]


class Check(BaseModel):
    """The measuring of one build's suspected changes, with one run for each stage."""

    id: int | None = None
    sweep: str
    build: str
    """The first build that looks different."""
    since: str | None = None
    """For creep: the build from which it is measured."""
    suspected: list[SuspectedChange]
    """What the current stage measures, the most severe first."""
    good: str = ""
    bad: str = ""
    """The builds that are compared."""
    stage: CheckStage = "compare"
    run: int | None = None
    """The run of the current stage, once it has been started."""
    previous_run: int | None = None
    """The run of the stage before."""
    seconds: float = 0
