"""What is stored of a live run: its phase, its counts and its progress."""

import json
import threading
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from sweepd.model.base.values import FINAL_PHASES, Phase
from sweepd.model.run.progress import Counts, Ending, Progress
from sweepd.model.run.record import Event, Failure, timestamp
from sweepd.store import runs
from sweepd.store.database import Database, Row, to_json
from sweepd.store.items import ItemStatus

MAX_WARNINGS = 10


def event_now(phase: Phase, **fields: Any) -> Event:
    return Event(phase=phase, occurred_at=timestamp(datetime.now(UTC)), **fields)


class RunState:
    """For the pass alone. It needs no definition, so even an unreadable run can be ended."""

    def __init__(self, db: Database, row: Row) -> None:
        record = json.loads(row["record"])
        self._db = db
        self.id: int = row["id"]
        self.label = runs.label(row)
        self.created: float = row["created"]
        self.phase: Phase = row["phase"]
        self.counts = Counts(**json.loads(row["counts"]))
        self.progress = Progress.model_validate_json(row["progress"])
        self.stopping = threading.Event()
        """Tells workers that what they are doing is no longer wanted."""
        if self.progress.ending:
            self.stopping.set()
        self._status: str = record["custom_info"].get("status", "")
        self._phase_version: int = record["phase_version"]
        self._saved = (dict(vars(self.counts)), row["progress"])

    @property
    def has_ended(self) -> bool:
        return self.phase in FINAL_PHASES

    @property
    def is_expanding(self) -> bool:
        """Some items of the round have no row yet."""
        return self.progress.expanded < (self.progress.round_size or 0)

    @property
    def has_open_items(self) -> bool:
        """Some items that have a row have not ended."""
        unmade = (self.progress.round_size or 0) - self.progress.expanded
        return self.counts.unfinished > max(unmade, 0)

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

    def cancel(self, *, force: bool) -> None:
        self.progress.is_forced |= force
        self.progress.ending = Ending(phase="cancelled", reason="cancelled")
        self.stopping.set()

    def warn(self, warning: str) -> None:
        if warning not in self.progress.warnings and len(self.progress.warnings) < MAX_WARNINGS:
            self.progress.warnings.append(warning)

    def count(self, statuses: Iterable[ItemStatus]) -> None:
        """Items have just been stored so."""
        counts = self.counts
        for status in statuses:
            if status.state == "succeeded":
                counts.succeeded += 1
                counts.cached += status.cached
            elif status.state == "failed":
                counts.failed += 1
            elif status.state == "cancelled":
                counts.cancelled += 1

    def drop_unmade_items(self) -> None:
        """Items that cannot even be named are not part of the run."""
        if self.is_expanding:
            self.counts.total -= (self.progress.round_size or 0) - self.progress.expanded
        self.progress.round_size = self.progress.expanded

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
        event = event_now(phase, phase_version=self._phase_version, **fields)
        runs.apply_event(self._db, self.id, event)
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
        counts, progress = vars(self.counts), self.progress.model_dump_json()
        if (counts, progress) != self._saved:
            runs.save_progress(self._db, self.id, to_json(counts), progress)
            self._saved = (dict(counts), progress)
