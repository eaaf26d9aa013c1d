"""A check: two builds are compared, to settle whether what the history shows is real."""

from typing import NamedTuple

from pydantic import BaseModel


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
