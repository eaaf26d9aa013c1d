"""A sweep's results over builds, and the changes in them."""

from typing import Literal

from typing_extensions import TypedDict

from sweepd.api._answers import MetricTitle, Statistics
from sweepd.model.base.values import Params


class SeriesTitle(MetricTitle):
    params: Params
    executor: str
    set: dict[str, str]


class Change(SeriesTitle):
    sweep: str
    build: str
    kind: Literal["step", "creep"]
    before: float
    after: float
    change: float | None
    verdict: Literal["better", "worse"]
    accepted: bool
    run: int | None
    """The bisect that checks it."""
    confirmed: bool | None
    culprit: str | None


class HistoryPoint(Statistics):
    build: str
    runs: list[int]


class Reference(TypedDict):
    build: str
    median: float
    change: float | None


class Series(SeriesTitle):
    judged: bool
    watched: bool
    points: list[HistoryPoint]
    reference: Reference | None
    changes: list[Change]


class History(TypedDict):
    sweep: str
    limit: int
    series: list[Series]


class Imported(TypedDict):
    sweep: str
    values: int
    series: int
    builds: int
    off_branch: list[str]
