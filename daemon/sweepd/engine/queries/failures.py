"""A run's failed items by cause, for the terminal and the pages alike."""

import json
import time
from collections.abc import Iterator

from sweepd import api
from sweepd.engine.services.context import Services
from sweepd.model.base.errors import NotFound, SweepdError
from sweepd.model.run.causes import TAIL_BYTES, Failure, group_failures, last_lines, last_words
from sweepd.model.run.plan import ids_around, index_of
from sweepd.store import attempts, files, items, runs

MAX_FAILURES_READ = 1000
MAX_FAILURES_NAMED = 10
TAIL_LINES = 15
_STORAGE_SECONDS = 10


class LogEnds:
    """Reads the ends of a run's logs. Storage that fails or is slow is not asked again."""

    def __init__(self, services: Services, run: int, *, reaches_storage: bool) -> None:
        self._services, self._run = services, run
        self._until = time.monotonic() + _STORAGE_SECONDS if reaches_storage else None
        self.has_skipped = False
        """Some log lies in storage, and was not read."""
        self.error = ""

    def of(self, index: int) -> bytes:
        """Of an item's or a step's latest attempt."""
        db = self._services.reader()
        attempt = attempts.latest(db, self._run, index)
        file = attempt and files.named(db, self._run, index, attempt["number"], files.LOG)
        if not file:
            return b""
        if file.key and (self._until is None or time.monotonic() > self._until):
            self.has_skipped = True
            return b""
        try:
            return b"".join(self._services.blobs.read(file, max(0, file.size - TAIL_BYTES)))
        except (SweepdError, OSError) as error:
            self.error = f"cannot read the log: {error}"
            self._until = self._until if isinstance(error, NotFound) else None
            return b""

    def lines(self, index: int) -> list[str]:
        return last_lines(self.of(index), TAIL_LINES)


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
    words: dict[int, str] = {}

    def said(index: int) -> str:
        if index not in words:
            words[index] = last_words(ends.of(ids.start + index))
        return words[index]

    def failures() -> Iterator[Failure]:
        for count, row in enumerate(items.each(db, run, "failed", ids)):
            index = index_of(row["idx"])
            attempt = count < MAX_FAILURES_READ and attempts.latest(db, run, row["idx"])
            # Any other outcome is the cause itself, and the log ends wherever it had got to.
            if attempt and attempt["outcome"] == "failed":
                yield Failure(index, row["reason"], said(index), json.loads(row["params"]))
            else:
                yield Failure(index, row["reason"])

    def named(index: int) -> api.FailedItem:
        row = items.get(db, run, ids.start + index)
        params = json.loads(row["params"])
        return {"index": index, "params": params, "reason": row["reason"], "said": said(index)}

    return [
        {
            "stage": stage,
            "count": len(cause.members),
            "reason": cause.reason,
            "said": cause.said,
            "indexes": cause.indexes(),
            "items": list(map(named, cause.members[:MAX_FAILURES_NAMED])),
            "log": ends.lines(ids.start + cause.members[0]),
        }
        for cause in group_failures(failures())
    ]
