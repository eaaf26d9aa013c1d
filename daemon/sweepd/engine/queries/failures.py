"""A run's failed items by cause, for the terminal and the pages alike."""

import json
import time
from collections.abc import Iterator

from sweepd import api
from sweepd.engine.services.context import Services
from sweepd.model.base.errors import NotFound, SweepdError
from sweepd.model.run.causes import TAIL_BYTES, Failure, group_failures, last_lines, last_words
from sweepd.model.run.plan import ids_around, index_of
from sweepd.store import attempts, files, items, pages, runs
from sweepd.store.database import Row

MAX_FAILURES_NAMED = 10
TAIL_LINES = 15
_STORAGE_SECONDS = 10


class LogEnds:
    """Reads the ends of a run's logs. Storage that fails or is slow is not asked again."""

    def __init__(
        self, services: Services, run: int, *, reaches_storage: bool, max_logs: int | None = None
    ) -> None:
        """`max_logs` limits how many logs are searched for causes."""
        self._services, self._run, self._max_logs = services, run, max_logs
        self._until = time.monotonic() + _STORAGE_SECONDS if reaches_storage else None
        self._logs_searched = 0
        self.has_skipped = False
        """Some log was not read, to save time."""
        self.error = ""

    def last_words(self, attempt: Row) -> str | None:
        """Return the last words of the step that failed, or None if its log was not read."""
        self._logs_searched += 1
        if self._max_logs is not None and self._logs_searched > self._max_logs:
            self.has_skipped = True
            return None
        tail = self._read(attempt, attempt["measured_from"] or 0, attempt["measured_to"])
        return None if tail is None else last_words(tail)

    def lines(self, item_id: int) -> list[str]:
        """Return the last lines of an item's or a step's log, up to where it failed."""
        if not (attempt := attempts.latest(self._services.reader(), self._run, item_id)):
            return []
        stop = attempt["measured_to"] if attempt["outcome"] == "failed" else None
        return last_lines(self._read(attempt, 0, stop or None) or b"", TAIL_LINES)

    def _read(self, attempt: Row, start: int, stop: int | None) -> bytes | None:
        db = self._services.reader()
        if not (file := files.named(db, self._run, attempt["idx"], attempt["number"], files.LOG)):
            return b""
        if file.key and (self._until is None or time.monotonic() > self._until):
            self.has_skipped = True
            return None
        stop = file.size if stop is None else stop
        start, tail = max(start, stop - TAIL_BYTES), b""
        try:
            for chunk in self._services.blobs.read(file, start):
                if len(tail := tail + chunk) >= stop - start:
                    break
        except (SweepdError, OSError) as error:
            self.error = str(error)
            self._until = self._until if isinstance(error, NotFound) else None
            return None
        return tail[: stop - start]


def causes(
    services: Services, run: int, ends: LogEnds, stage: str | None = None
) -> list[api.Cause]:
    """Those of one stage, or else of each in turn."""
    db = services.reader()
    chosen = [runs.stage(db, run, stage)] if stage else runs.progress(db, run).stages
    ids_by_name = {each.name: ids_around(each.first_id) for each in chosen}
    return [c for name, ids in ids_by_name.items() for c in _causes(services, run, name, ids, ends)]


def _causes(services: Services, run: int, stage: str, ids: range, ends: LogEnds) -> list[api.Cause]:
    db = services.reader()
    words: dict[int, str | None] = {}

    def failures() -> Iterator[Failure]:
        for row in pages.failed_items(db, run, ids):
            index = index_of(row["idx"])
            # Any other outcome is the cause itself, and the log ends wherever it had got to.
            if row["outcome"] == "failed":
                words[index] = ends.last_words(row)
            said = words.get(index) or ""
            yield Failure(index, row["reason"], said, json.loads(row["params"]) if said else None)

    def named(index: int) -> api.FailedItem:
        row = items.get(db, run, ids.start + index)
        if index not in words and (attempt := attempts.latest(db, run, row["idx"])):
            words[index] = ends.last_words(attempt)
        params, said = json.loads(row["params"]), words.get(index) or ""
        return {"index": index, "params": params, "reason": row["reason"], "said": said}

    return [
        {
            "stage": stage,
            "count": len(cause.members),
            "reason": cause.reason,
            "said": cause.said,
            "unread": sum(words.get(index, "") is None for index in cause.members),
            "indexes": cause.indexes(),
            "items": list(map(named, cause.members[:MAX_FAILURES_NAMED])),
            "log": ends.lines(ids.start + cause.members[0]),
        }
        for cause in group_failures(failures())
    ]
