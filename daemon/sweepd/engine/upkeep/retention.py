"""Applies `[retention]`: old runs lose their files, and older ones go altogether. History stays.

Cache entries and kept builds go first, then the content, then the rows that name it. So a crash at
any point leaves no entry dangling and no content forgotten, and the next round finishes the work.
Each step inside a pass is small, so that runs are not held up.
"""

import functools
import logging
import threading
from collections.abc import Collection, Sequence
from pathlib import Path

from sweepd.engine.loop import Engine, Reconciler
from sweepd.engine.runs.lifecycle import Runs
from sweepd.engine.services.context import Services
from sweepd.engine.services.source import Repository
from sweepd.engine.services.source.mirror import mirrors
from sweepd.engine.upkeep import sweep_caches
from sweepd.engine.upkeep.kept_builds import builds_in_the_way, make_room, remove_retired
from sweepd.model.base.errors import SweepdError
from sweepd.model.base.values import Json
from sweepd.model.config.keys import Retention
from sweepd.store import kept_builds, runs
from sweepd.store.upkeep import old_runs, retention
from sweepd.store.upkeep.retention import Holding

log = logging.getLogger(__name__)

KEY = "retention"
INTERVAL_SECONDS = 3600
INTERVAL_WHILE_PAUSED_SECONDS = 60
FILES_AT_ONCE = 500
ROWS_AT_ONCE = 2000
# A submission uses its mirror before there is a run to show for it.
MIRROR_GRACE_SECONDS = 3600

one_at_a_time = threading.Lock()
"""The lock that is held while files are deleted or mirrors are repacked."""


def collect_garbage(engine: Engine, policy: Retention, *, dry_run: bool = False) -> Json:
    """Delete what is beyond the policy's limits, and count it. It blocks, so use a worker."""
    with one_at_a_time:
        db, now = engine.services.reader(), engine.services.clock.time()
        holdings, makers = retention.holdings(db), kept_builds.makers(db)
        oldest_run = 0 if policy.max_run_age is None else now - policy.max_run_age
        dropped, spared = _drop_runs(engine, oldest_run, policy.keep_runs, dry_run)
        if not dry_run:
            _delete_remains(engine)

        emptied = [holding for holding in holdings if holding.run in dropped]
        others = [holding for holding in holdings if holding.run not in dropped]
        size = sum(holding.size for holding in others)
        oldest = 0 if policy.max_age is None else now - policy.max_age
        for holding in others:
            too_large = policy.max_size is not None and size > policy.max_size
            if not too_large and holding.last_used >= oldest:
                break
            is_spared = holding.recency <= policy.keep_runs or retention.is_in_use(db, holding)
            if is_spared or not (dry_run or _delete(engine, holding)):
                spared.add(holding.run)
            else:
                emptied.append(holding)
                size -= holding.size
        if not dry_run:
            retention.shrink_file(db)

        without_files = dropped | {holding.run for holding in emptied}
        builds = {name for name, maker in makers.items() if maker in without_files}
        builds.update(builds_in_the_way(engine.services, db) if dry_run else make_room(engine))

        compacted_mirrors, dropped_mirrors = _tidy_mirrors(
            engine.services, oldest_run, dropped, dry_run=dry_run, has_room=not engine.paused
        )
        return {
            "runs": len(emptied),
            "files": sum(holding.files for holding in emptied),
            "bytes": sum(holding.size for holding in emptied),
            "spared_runs": len(spared),
            "kept_bytes": size,
            "dropped_runs": len(dropped),
            "dropped_builds": len(builds),
            "dropped_caches": sweep_caches.prune(engine, policy.max_run_age, dry_run=dry_run),
            "compacted_mirrors": compacted_mirrors,
            "dropped_mirrors": dropped_mirrors,
            "dry_run": dry_run,
        }


def _drop_runs(
    engine: Engine, oldest: float, keep_runs: int, dry_run: bool
) -> tuple[set[int], set[int]]:
    """Drop the runs that ended before `oldest`. Return those dropped, and those spared."""
    db = engine.services.reader()
    old = old_runs.ended_before(db, oldest)
    allowed = {run.id for run in old if run.recency > keep_runs}
    roots = [run.id for run in old if run.id in allowed and run.parent is None]
    dropped = _drop_groups(engine, roots, allowed, dry_run)
    return dropped, {run.id for run in old} - dropped


def drop_runs(engine: Engine, ids: Sequence[int], *, dry_run: bool) -> set[int]:
    """Drop those of the runs that nothing needs, whatever their age, and return them. It blocks."""
    with one_at_a_time:
        dropped = _drop_groups(engine, ids, set(ids), dry_run)
        if not dry_run:
            _delete_remains(engine)
            remove_retired(engine)
        return dropped


def _drop_groups(
    engine: Engine, roots: Sequence[int], allowed: set[int], dry_run: bool
) -> set[int]:
    dropped: set[int] = set()
    for run in roots:
        if run in dropped:
            continue
        group = old_runs.droppable_group(engine.services.reader(), run, allowed)
        step = functools.partial(_drop_group, engine, run, allowed)
        while group and not dry_run:
            group, is_dropped = engine.call(step)
            if is_dropped:
                break
        dropped.update(group)
    return dropped


def _drop_group(engine: Engine, run: int, allowed: set[int]) -> tuple[dict[int, str], bool]:
    """Take one small step, inside a pass, towards dropping a run and those tied to it.

    Return that group, which is empty if it must stay, and whether it has now gone.
    """
    group = old_runs.droppable_group(engine.db, run, allowed)
    if not group or _is_asking_the_cache(engine, set(group.values())):
        return {}, False
    if old_runs.delete_cache_entries(engine.db, group, ROWS_AT_ONCE):
        return group, False
    kept_builds.retire_those_of(engine.db, group)
    old_runs.drop(engine.db, group)
    return group, True


def _delete_remains(engine: Engine) -> None:
    """Delete the files and rows of runs that this round, or an interrupted one, dropped."""
    db = engine.services.reader()
    if not (dropped := old_runs.with_remains(db)):
        return
    for rows in old_runs.unused_shared_rows(db, ROWS_AT_ONCE):
        engine.call(functools.partial(old_runs.delete_shared_rows, engine.db, rows))
    for run in dropped:
        _delete_files(engine, run)
        while engine.call(functools.partial(old_runs.delete_remains, engine.db, run, ROWS_AT_ONCE)):
            pass


def _delete(engine: Engine, holding: Holding) -> bool:
    if not engine.call(lambda: _withdraw_from_cache(engine, holding)):
        return False
    _delete_files(engine, holding.run)
    return True


def _delete_files(engine: Engine, run: int) -> None:
    while files := retention.kept_files(engine.services.reader(), run, FILES_AT_ONCE):
        for _, key in files:
            if key:
                engine.services.blobs.storage.delete(key)
        engine.call(functools.partial(retention.mark_deleted, engine.db, [row for row, _ in files]))


def _withdraw_from_cache(engine: Engine, holding: Holding) -> bool:
    if _is_asking_the_cache(engine, {holding.sweep}) or retention.is_in_use(engine.db, holding):
        return False
    retention.drop_cache_entries(engine.db, holding.run)
    kept_builds.retire_those_of(engine.db, [holding.run])
    return True


def _is_asking_the_cache(engine: Engine, sweeps: Collection[str]) -> bool:
    """A lookup on a worker may hold an old run's entry, and not have recorded its loan yet."""
    return any(
        run.is_asking_the_cache()
        for run in engine.reconciler(Runs).live()
        if run.definition.file.name in sweeps
    )


def _tidy_mirrors(
    services: Services,
    oldest: float,
    dropped_runs: Collection[int],
    *,
    dry_run: bool,
    has_room: bool,
) -> tuple[int, int]:
    """Compact the git mirrors, and drop those unused since `oldest`. Return both counts."""
    oldest = min(oldest, services.clock.time() - MIRROR_GRACE_SECONDS)
    every = mirrors(services.state_dir)
    idle = {mirror.path for mirror in every if mirror.last_used() < oldest}
    unused = _without_runs(services, idle, dropped_runs)
    if dry_run:
        return 0, len(unused)
    compacted = dropped = 0
    for mirror in every:
        try:
            if mirror.path in unused:
                dropped += mirror.drop(oldest, services.blobs.scratch)
            elif has_room:
                compacted += mirror.compact()
        except (SweepdError, OSError) as error:
            log.warning("the mirror %s was left as it is: %s", mirror.path, error)
    return compacted, dropped


def _without_runs(services: Services, idle: set[Path], dropped: Collection[int]) -> set[Path]:
    """Find the idle mirrors that no stored run names, and so no retry can need."""
    db, unused = services.reader(), set(idle)
    for run in old_runs.with_builds(db) if unused else ():
        if run in dropped:
            continue
        try:
            definition = runs.definition(db, run)
        except (SweepdError, ValueError) as error:
            log.warning("no mirror is dropped, since run %d may use any: %s", run, error)
            return set()
        if origin := definition.sweep.source:
            unused.discard(Repository(origin, definition.folder, services.state_dir).mirror.path)
            if not unused:
                break
    return unused


class Retainer(Reconciler):
    """Applies the config's `[retention]` from time to time."""

    def __init__(self, engine: Engine) -> None:
        super().__init__(engine)
        self._last: float | None = None

    def settings_changed(self) -> None:
        self._last = None

    def advance(self) -> None:
        engine, policy = self.engine, self.engine.services.settings.config.retention
        interval = INTERVAL_WHILE_PAUSED_SECONDS if engine.paused else INTERVAL_SECONDS
        is_due = self._last is None or self.services.clock.monotonic() > self._last + interval
        if is_due and policy.has_limits:
            self.workers.start(KEY, lambda: collect_garbage(engine, policy), self._done)

    def _done(self, deleted: Json) -> None:
        self._last = self.services.clock.monotonic()
        if deleted["runs"]:
            log.info("retention deleted %(files)d files of %(runs)d runs", deleted)
        if deleted["dropped_runs"] or deleted["dropped_mirrors"]:
            log.info(
                "retention dropped %(dropped_runs)d runs, %(dropped_mirrors)d mirrors", deleted
            )
