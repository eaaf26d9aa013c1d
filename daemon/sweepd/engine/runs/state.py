"""What is stored of a live run: its phase, its counts and its progress."""

import json
import threading
from datetime import UTC, datetime
from typing import Any

from sweepd.engine.services.clock import Clock
from sweepd.model.base.values import FINAL_PHASES, Phase
from sweepd.model.run.progress import Counts, Ending, Progress, StageProgress
from sweepd.model.run.record import Event, Failure, timestamp
from sweepd.store import runs
from sweepd.store.database import Database, Row, to_json

MAX_WARNINGS = 10


def event_at(now: float, phase: Phase, **fields: Any) -> Event:
    return Event(phase=phase, occurred_at=timestamp(datetime.fromtimestamp(now, UTC)), **fields)


class RunState:
    """For the pass alone. It needs no definition, so even an unreadable run can be ended."""

    def __init__(self, db: Database, clock: Clock, row: Row) -> None:
        record = json.loads(row["record"])
        self._db, self._clock = db, clock
        self.id: int = row["id"]
        self.label = runs.label(row)
        self.created: float = row["created"]
        self.phase: Phase = row["phase"]
        self.progress = Progress.model_validate_json(row["progress"])
        self.stopping = threading.Event()
        """Tells workers that what they are doing is no longer wanted."""
        if self.progress.ending:
            self.stopping.set()
        self._status: str = record["custom_info"].get("status", "")
        self._phase_version: int = record["phase_version"]
        self._saved: str = row["progress"]

    @property
    def has_ended(self) -> bool:
        return self.phase in FINAL_PHASES

    @property
    def counts(self) -> Counts:
        """The sum over its stages, apart from its steps."""
        return self.progress.counts

    def end_as(self, ending: Ending) -> None:
        """The first cause stands, but a later failure spoils a success."""
        current = self.progress.ending
        if current is None or current.phase == "succeeded":
            self.progress.ending = ending
        elif ending.phase == "failed" and ending.reason not in current.reason:
            current.reason += f"; {ending.reason}"
        self.stopping.set()

    def fail(self, reason: str) -> None:
        self.end_as(Ending(phase="failed", reason=reason))

    def fail_stage(self, stage: StageProgress, reason: str) -> None:
        self.fail(self.progress.about(stage, reason))

    def cancel(self, *, force: bool) -> None:
        self.progress.is_forced |= force
        self.progress.ending = Ending(phase="cancelled", reason="cancelled")
        self.stopping.set()

    def warn(self, warning: str) -> None:
        if warning not in self.progress.warnings and len(self.progress.warnings) < MAX_WARNINGS:
            self.progress.warnings.append(warning)

    def shows(self, status: str) -> bool:
        return self.has_ended or status == self._status

    def show_status(self, status: str) -> None:
        """What the run is waiting for."""
        if not self.shows(status):
            self._status = status
            self.announce(self.phase, custom_info={"status": status or None})

    def announce(self, phase: Phase, **fields: Any) -> None:
        self._phase_version = self._phase_version + 1 if phase == self.phase else 0
        self.phase = phase
        now = self._clock.time()
        event = event_at(now, phase, phase_version=self._phase_version, **fields)
        runs.apply_event(self._db, self.id, event, now)
        if phase == "initializing":
            self.progress.began_at = self.progress.began_at or event.occurred_at

    def end(self, **fields: Any) -> None:
        """Give the run the final phase that `end_as` chose."""
        assert self.progress.ending
        phase, reason = (
            self.progress.ending.phase,
            fields.pop("reason", self.progress.ending.reason),
        )
        if phase == "failed":
            fields["error"] = Failure(code="failed", message=reason)
        if self._status:
            fields["custom_info"] = {"status": None}
        self.announce(phase, reason=reason, **fields)

    def save(self) -> None:
        if self.progress.answer:  # It is stored apart, and is too large to hold on to.
            runs.save_answer(self._db, self.id, self.progress.answer)
            self.progress.answer = None
        if (progress := self.progress.model_dump_json()) != self._saved:
            runs.save_progress(self._db, self.id, to_json(vars(self.counts)), progress)
            self._saved = progress
