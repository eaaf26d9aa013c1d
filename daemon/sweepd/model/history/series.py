"""A sweep's results over builds, and the changes found in them."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from sweepd.model.base.values import Better, Params, as_text
from sweepd.model.metrics.rules import Selector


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

    @cached_property
    def identity(self) -> str:
        """Parameters count as text, since that is all that a CSV knows of them."""
        params = {name: as_text(value) for name, value in self.params.items()}
        parts = [self.executor, self.settings, params, self.name, self.labels]
        return json.dumps(parts, sort_keys=True)


class Measured(NamedTuple):
    """Values on their way into a series."""

    series: Series
    build: str
    values: list[float]


class Point(NamedTuple):
    build: str
    values: list[float]
    runs: list[int]


@dataclass(frozen=True, kw_only=True)
class Change:
    build: str
    """The first at the new level."""
    before: float
    after: float
    kind: Literal["step", "creep"] = "step"
    id: int | None = None
    accepted: bool = False
    withdrawn: bool = False
    """Later results explained it away. It is kept, lest it be announced again."""
    announced: bool = False
    run: int | None = None
    """The run that checks and bisects it."""
    confirmed: bool | None = None
    culprit: str | None = None

    @property
    def rises(self) -> bool:
        return self.after > self.before


class Found(NamedTuple):
    """A change, with where it was found."""

    series_id: int
    series: Series
    change: Change

    @property
    def verdict(self) -> Literal["worse", "better"]:
        return "better" if self.change.rises == (self.series.better == "higher") else "worse"
