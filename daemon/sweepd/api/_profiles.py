"""Where a build spends its time, or where two differ."""

from typing import Literal

from typing_extensions import TypedDict

from sweepd.model.base.values import Params


class ProfiledFunction(TypedDict):
    name: str
    file: str
    """Its source, or else its binary."""
    base: float
    """With `head`, its own cost in one run. With one build they are equal."""
    head: float
    unit: str
    change: float | None
    low: float | None
    """With `high`, an interval for `change`. All functions' intervals hold together at 95%."""
    high: float | None
    significant: bool
    only_in: Literal["base", "head"] | None
    caller: str | None
    """The one through which most of the change, or with one build of the cost, comes."""
    inlined: list[str]
    """Functions that one build inlines here, and whose cost counts as its own in both."""


class MeasuredTime(TypedDict):
    """From the items that ran with no profiler, in seconds."""

    metric: str
    base: float
    change: float | None
    low: float | None
    high: float | None
    cpu_change: float | None


class Profile(TypedDict):
    profiler: str
    unit: str
    builds: list[str | None]
    """One, or the base and the head."""
    params: Params
    pairs: int
    base_total: float | None
    head_total: float | None
    functions: list[ProfiledFunction]
    """Largest change first."""
    measured: MeasuredTime | None
    explained: float | None
    """The share of the measured change that the significant functions add up to."""
    notes: list[str]
    error: str | None
    """Why there is no profile."""
