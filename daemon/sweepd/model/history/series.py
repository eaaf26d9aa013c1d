"""A sweep's results over builds, and the changes found in them."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from types import MappingProxyType
from typing import Literal, NamedTuple

from sweepd.model.base.builds import BuildLabel
from sweepd.model.base.machine import Machine
from sweepd.model.base.values import Better, Json, Params, as_text
from sweepd.model.metrics.rules import Selector

FEWEST_IN_SUITE = 5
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
