"""A sweep's results over builds, and the changes in them."""

from typing import Literal

from typing_extensions import TypedDict

from sweepd.api._answers import BuildLabel, MetricTitle, Statistics
from sweepd.api._profiles import Profile
from sweepd.model.base.values import Params


class SeriesTitle(MetricTitle):
    params: Params
    executor: str
    set: dict[str, str]


class Machine(TypedDict):
    cpu: str
    cores: int | None
    kernel: str


class MachineChange(TypedDict):
    before: Machine
    after: Machine


class Suspect(TypedDict):
    build: str
    good: str
    """The build before it."""
    before: float
    after: float
    change: float | None
    verdict: Literal["better", "worse"]
    machine_change: MachineChange | None


class Change(SeriesTitle):
    sweep: str
    build: str
    build_labels: dict[str, BuildLabel]
    kind: Literal["step", "creep"]
    before: float
    after: float
    change: float | None
    verdict: Literal["better", "worse"]
    accepted: bool
    run: int | None
    """The last run of its check."""
    confirmed: bool | None
    culprit: str | None
    profile: Profile | None
    """With only the functions that changed. Of a check's series, the gravest has it."""
    since: str | None
    """For creep: the build from which it is measured."""
    good: str | None
    """For a step: the last build measured before it, if others between them were not measured."""
    suite: bool
    """Whether the whole suite changed there."""
    machine_change: MachineChange | None


class HistoryPoint(Statistics):
    build: str
    runs: list[int]
    machine: Machine | None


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
    suspects: list[Suspect]


class History(TypedDict):
    sweep: str
    limit: int
    series: list[Series]
    build_labels: dict[str, BuildLabel]


class CreatedSeries(SeriesTitle):
    resembles: SeriesTitle | None
    """One that differs only in spelling, by one parameter, or by its executor or `--set`."""


class Imported(TypedDict):
    sweep: str
    values: int
    series: int
    existing: int
    """How many series the sweep had before."""
    created: list[CreatedSeries]
    builds: int
    left_out: list[str]
    """The parts of a tool's history that could not be used, each with the reason."""
    off_branch: list[str]
