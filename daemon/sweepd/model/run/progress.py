"""Where a run stands. All of this is stored, so a restart carries on from it."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

from pydantic import BaseModel, Field

from sweepd.model.base.values import Json
from sweepd.model.run.sample import Interim, Method

# The index under which files of the run itself are kept, below that of any step.
WHOLE_RUN = -(2**31)


@dataclass
class Counts:
    total: int = 0
    running: int = 0
    succeeded: int = 0
    failed: int = 0
    cancelled: int = 0
    cached: int = 0

    @property
    def unfinished(self) -> int:
        return self.total - self.succeeded - self.failed - self.cancelled

    def to_json(self) -> Json:
        return {"total": self.total, "queued": self.unfinished - self.running, **vars(self)}


class Ending(BaseModel):
    phase: Literal["succeeded", "failed", "cancelled"]
    reason: str


class Progress(BaseModel):
    ranks: bool = False
    """It has candidates to choose between."""
    is_batch: bool = False
    only: dict[str, list[str]] = Field(default_factory=dict)
    began_at: str | None = None
    """When it left the queue, which is before any step."""
    round: int = 0
    round_start: int = 0
    """The index of the round's first item."""
    round_size: int | None = None
    """None until the round has been planned."""
    together: int = 1
    method: Method | None = None
    """The round's, if it is not the run's own."""
    interim: Interim | None = None
    interim_start: int = 0
    """How many items there were when it was taken."""
    expanded: int = 0
    """How many of the round's items have rows."""
    pins: dict[str, Json] = Field(default_factory=dict)
    """By pin key: `values` and `unpinned`."""
    ending: Ending | None = None
    """Once set, nothing new starts, and the run ends so when its obligations are met."""
    is_forced: bool = False
    """Its teardown is to be stopped, or skipped."""
    is_abandoned: bool = False
    """It waits for nothing more from its backend."""
    flaky: int = 0
    """Items that succeeded, but not at their first attempt."""
    answer: Json | None = None
    build_labels: dict[str, Json] = Field(default_factory=dict)
    submitted_by: str | None = None
    cancelled_by: str | None = None
    warnings: list[str] = Field(default_factory=list)

    def budget(self, counts: Counts) -> Json | None:
        """The interim report, brought up to date with the round's items that have ended."""
        if not (interim := self.interim) or self.ending:
            return None
        ended = counts.total - counts.unfinished - self.interim_start
        more = ended // interim.items_each if interim.items_each else 0
        spent = min(interim.spent + more, interim.budget)
        return {
            "spent": spent,
            "limit": interim.budget,
            "unit": interim.noun,
            "share": min(1, max(spent / max(1, interim.budget), interim.time_share)),
            "so_far": interim.so_far,
        }


def minimum_successes(size: int, count: int | None, ratio: float | None, default: int) -> int:
    if ratio is not None:
        # Through text, because 0.07 * 100 is more than 7 in binary floating point.
        return math.ceil(Fraction(repr(ratio)) * size)
    return default if count is None else count
