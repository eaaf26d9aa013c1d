"""Where a run stands. All of this is stored, so a restart carries on from it."""

import math
import operator
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

from pydantic import BaseModel, Field

from sweepd.model.base.values import Json
from sweepd.model.run.sample import Interim, Method
from sweepd.model.sweep.keys import MAIN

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

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(*map(operator.add, vars(self).values(), vars(other).values()))

    def to_json(self) -> Json:
        return {"total": self.total, "queued": self.unfinished - self.running, **vars(self)}


class Ending(BaseModel):
    phase: Literal["succeeded", "failed", "cancelled"]
    reason: str


class StageProgress(BaseModel):
    """Where one stage stands for one build. `main` has one, however many builds it compares."""

    name: str = MAIN
    build: str | None = None
    needs: list[str] = Field(default_factory=list)
    executor: str | None = None
    first_id: int = 0
    counts: Counts = Field(default_factory=Counts)
    unmet: int = 0
    """Items that were cancelled because an item that they need did not succeed."""
    round: int = 0
    round_start: int = 0
    """The id of the round's first item."""
    round_size: int | None = None
    """None until the round has been planned."""
    left_running: list[int] = Field(default_factory=list)
    """The items that had not ended when the round was planned. A restart plans it alike."""
    together: int = 1
    method: Method | None = None
    """The round's, if it is not the run's own."""
    expanded: int = 0
    """How many of the round's items have rows."""
    is_expanded: bool = False
    """Every item has a row, and no round is to come."""
    verdict: Ending | None = None

    @property
    def ids(self) -> range:
        return range(self.first_id, self.first_id + self.counts.total)

    @property
    def unmade(self) -> int:
        """How many items of the round have no row yet."""
        return max((self.round_size or 0) - self.expanded, 0)

    @property
    def is_expanding(self) -> bool:
        return self.unmade > 0

    @property
    def has_open_items(self) -> bool:
        """Some items that have a row have not ended."""
        return self.counts.unfinished > self.unmade

    def group_of(self, turn: int) -> int:
        """The number of the group, such as a pair, that the round's item with this turn is in."""
        return (turn - self.round_start) // self.together

    def drop_unmade_items(self) -> None:
        """Items that cannot even be named are not part of the run."""
        self.counts.total -= self.unmade
        self.round_size = self.expanded

    def cancel_unmade_items(self) -> None:
        """The items that have no row are counted as cancelled, and never get one."""
        self.counts.cancelled += self.unmade
        self.round_size = self.expanded

    def for_build(self, build: str | None) -> "StageProgress":
        """The same stage for a further build, whose items follow these."""
        same = self.model_dump(include={"name", "needs", "executor"})
        return StageProgress(**same, build=build, first_id=self.ids.stop, round_start=self.ids.stop)


class Progress(BaseModel):
    ranks: bool = False
    """It has candidates to choose between."""
    is_batch: bool = False
    only: dict[str, list[str]] = Field(default_factory=dict)
    began_at: str | None = None
    """When it left the queue, which is before any step."""
    stages: list[StageProgress] = Field(default_factory=list)
    """Each comes after those that it needs. Those for further builds are added at the end."""
    services: list[str] = Field(default_factory=list)
    """The names of its services, whose items are not counted with those of its stages."""
    interim: Interim | None = None
    interim_start: int = 0
    """How many items `main` had when it was taken."""
    pins: dict[str, Json] = Field(default_factory=dict)
    """By pin key: `values` and `unpinned`."""
    ending: Ending | None = None
    """Once set, nothing new starts, and the run ends so when its obligations are met."""
    is_forced: bool = False
    """Its teardown is to be stopped, or skipped."""
    is_abandoned: bool = False
    """It waits for nothing more from its backend."""
    missing_outputs: str = ""
    """Why a teardown was not given all the items' outputs. If set, the run fails at its end."""
    flaky: int = 0
    """Items that succeeded, but not at their first attempt."""
    answer: Json | None = None
    build_labels: dict[str, Json] = Field(default_factory=dict)
    submitted_by: str | None = None
    cancelled_by: str | None = None
    warnings: list[str] = Field(default_factory=list)

    @property
    def counts(self) -> Counts:
        return sum((stage.counts for stage in self.stages), Counts())

    def counts_of(self, name: str) -> Counts:
        return sum((stage.counts for stage in self.stages if stage.name == name), Counts())

    def ids_of(self, name: str) -> range:
        """The ids of all a stage's items for all its builds, whether or not they have rows."""
        first = min(stage.first_id for stage in self.stages if stage.name == name)
        return range(first, first + self.counts_of(name).total)

    def of(self, name: str, build: str | None) -> StageProgress | None:
        return next((s for s in self.stages if (s.name, s.build) == (name, build)), None)

    def holding(self, item_id: int) -> StageProgress:
        return max((s for s in self.stages if s.first_id <= item_id), key=lambda s: s.ids.stop)

    def current(self, name: str) -> StageProgress:
        return next(stage for stage in reversed(self.stages) if stage.name == name)

    @property
    def shown_by_default(self) -> StageProgress:
        """`main`, or if the run has none, its last stage."""
        stages = self.stages or [StageProgress()]
        return next((stage for stage in stages if stage.name == MAIN), stages[-1])

    def about(self, stage: StageProgress, reason: str) -> str:
        """Puts the stage's name before a reason, if there is more than one."""
        if len(self.stages) == 1:
            return reason
        has_others = any(s.name == stage.name and s is not stage for s in self.stages)
        which = f" for build {stage.build}" if has_others else ""
        return f"stage {stage.name}{which}: {reason}"

    def budget(self) -> Json | None:
        """The interim report, brought up to date with the round's items that have ended."""
        if not (interim := self.interim) or self.ending:
            return None
        counts = self.counts_of(MAIN)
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
