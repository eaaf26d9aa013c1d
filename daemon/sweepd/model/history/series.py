"""A sweep's results over builds, the changes found in them, their checks and their acceptance."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from types import MappingProxyType
from typing import Literal, NamedTuple

from pydantic import BaseModel

from sweepd.model.base.builds import BuildLabel
from sweepd.model.base.values import Better, Json, Machine, Params, as_text
from sweepd.model.metrics.rules import Selector

MIN_IN_SUITE = 5
"""With fewer series than this, what they do together says little about the machine."""

_SCOPE_LABELS = {
    *("package", "target", "file", "suite", "group", "mode", "parameters"),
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

    def earlier_forms(self, printed: Mapping[str, str]) -> Iterator["Series"]:
        """How release 0.1 may have labelled it: as `printed`, and with a scope only beside a
        namesake."""
        for labels in filter(None, (self.labels, printed)):
            scopes = [name for name in labels if name.rstrip("_") in _SCOPE_LABELS]
            subsets = [each for n in range(len(scopes) + 1) for each in combinations(scopes, n)]
            # `test` is a scope to one parser, and the benchmark's own name to others.
            for dropped in [*subsets, ("test",)]:
                if (kept := {n: labels[n] for n in labels if n not in dropped}) != self.labels:
                    yield replace(self, labels=kept)

    @cached_property
    def identity(self) -> str:
        """Parameters count as text, since that is all that a CSV knows of them."""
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
    """What most of its samples were measured on."""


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
    """The first at the new level."""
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
    """From that run, with only the functions that changed."""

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


def _key(params: Json, name: str, labels: dict[str, str]) -> str:
    # A duet judges CPU time, where the history has wall time.
    name = "wall_time" if name == "cpu_time" else name
    return repr((sorted((n, as_text(v)) for n, v in params.items()), name, sorted(labels.items())))


class Slowdown(NamedTuple):
    """The size of each metric's move for the worse, as a share. None is one away from zero."""

    sizes: dict[str, float | None]

    @classmethod
    def of(cls, entries: Iterable[Json]) -> "Slowdown":
        """From those of a comparison's entries that show one, at the far end of each interval."""
        sizes: dict[str, float] = {}
        for entry in filter(_shows_worse, entries):
            key = _key(entry["params"], entry["name"], entry["labels"])
            ends = [abs(entry[end]) for end in ("change", "low", "high") if entry[end] is not None]
            sizes[key] = max(sizes.get(key, 0), max(ends, default=math.inf))
        return cls({key: size if math.isfinite(size) else None for key, size in sizes.items()})

    def covers(self, params: Json, name: str, labels: dict[str, str], change: float | None) -> bool:
        """Of a change for the worse."""
        size = self.sizes.get(_key(params, name, labels), 0)
        return size is None or (change is not None and abs(change) <= size * _LEEWAY)

    def covers_entry(self, entry: Json) -> bool:
        return self.covers(entry["params"], entry["name"], entry["labels"], entry["change"])


def _shows_worse(entry: Json) -> bool:
    if entry.get("verdict") == "worse" or None in (entry["low"], entry["high"], entry["better"]):
        return entry.get("verdict") == "worse"
    return bool(entry["low"] > 0 if entry["better"] == "lower" else entry["high"] < 0)


class Doubt(NamedTuple):
    """One series that looks different from some build on."""

    series: int
    before: float
    after: float


class Check(BaseModel):
    id: int | None = None
    sweep: str
    build: str
    """The first that looks different."""
    since: str | None = None
    """For creep: the build from which it is measured."""
    doubts: list[Doubt]
    """The gravest first."""
    good: str = ""
    bad: str = ""
    """The builds that are compared."""
    compare_run: int | None = None
    bisects: int | None = None
    """The series whose culprit is wanted, once the comparison has confirmed it."""
    bisect_run: int | None = None
    seconds: float = 0
