"""Deletes the logs and outputs of old runs. Records and measurements stay.

Cache entries go first, then the content, then the rows' claim to it. So a crash at any point
leaves no entry dangling and no content forgotten, and the next round finishes the work.
"""

import functools
import logging
import threading
import time
from collections.abc import Iterator, Sequence

from sweepd.engine.loop import Duty, Engine
from sweepd.engine.runs import expansion
from sweepd.model.base.values import Json
from sweepd.model.config.retention import Retention
from sweepd.store import retention
from sweepd.store.retention import Holding

log = logging.getLogger(__name__)

KEY = "retention"
INTERVAL_SECONDS = 3600
INTERVAL_WHILE_PAUSED_SECONDS = 60
FILES_AT_ONCE = 500

_one_at_a_time = threading.Lock()


def collect_garbage(engine: Engine, policy: Retention, *, dry_run: bool = False) -> Json:
    """Blocks, so not inside a pass."""
    with _one_at_a_time:
        holdings = retention.holdings(engine.services.reader())
        size, oldest = sum(holding.size for holding in holdings), _oldest_allowed(policy)
        deleted = {"runs": 0, "files": 0, "bytes": 0, "spared_runs": 0}
        for holding in holdings:
            too_large = policy.max_size is not None and size - deleted["bytes"] > policy.max_size
            if not too_large and holding.last_used >= oldest:
                break
            is_recent = holding.recency <= policy.keep_runs
            is_spared = is_recent or retention.is_in_use(engine.services.reader(), holding)
            if is_spared or not (dry_run or _delete(engine, holding)):
                deleted["spared_runs"] += 1
            else:
                deleted["runs"] += 1
                deleted["files"] += holding.files
                deleted["bytes"] += holding.size
        return deleted | {"kept_bytes": size - deleted["bytes"], "dry_run": dry_run}


def _oldest_allowed(policy: Retention) -> float:
    return 0 if policy.max_age is None else time.time() - policy.max_age


def _delete(engine: Engine, holding: Holding) -> bool:
    if not engine.call(lambda: _withdraw_from_cache(engine, holding)):
        return False
    for files in _kept_files(engine, holding.run):
        for _, key in files:
            if key:
                engine.services.blobs.storage.delete(key)
        engine.call(functools.partial(retention.mark_deleted, engine.db, [row for row, _ in files]))
    return True


def _kept_files(engine: Engine, run: int) -> Iterator[Sequence[tuple[int, str | None]]]:
    while files := retention.kept_files(engine.services.reader(), run, FILES_AT_ONCE):
        yield files


def _withdraw_from_cache(engine: Engine, holding: Holding) -> bool:
    # A lookup on a worker may hold an entry of this run, and not have recorded its loan yet.
    is_looking = any(
        expansion.is_asking_the_cache(engine, run)
        for run in engine.runs.values()
        if run.definition.file.name == holding.sweep
    )
    if is_looking or retention.is_in_use(engine.db, holding):
        return False
    retention.drop_cache_entries(engine.db, holding.run)
    return True


class Retainer(Duty):
    """Applies the config's `[retention]` from time to time."""

    def __init__(self, engine: Engine) -> None:
        super().__init__(engine)
        self._last: float | None = None

    def settings_changed(self) -> None:
        self._last = None

    def advance(self) -> None:
        engine, policy = self.engine, self.engine.services.settings.config.retention
        interval = INTERVAL_WHILE_PAUSED_SECONDS if engine.paused else INTERVAL_SECONDS
        is_due = self._last is None or time.monotonic() > self._last + interval
        if is_due and policy.has_limits:
            engine.workers.start(KEY, lambda: collect_garbage(engine, policy), self._done)

    def _done(self, deleted: Json) -> None:
        self._last = time.monotonic()
        if deleted["runs"]:
            log.info("retention deleted %(files)d files of %(runs)d runs", deleted)
