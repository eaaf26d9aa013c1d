"""Keeps the mirrors of `[source]` repositories compact, and drops those that nothing uses."""

import logging
from collections.abc import Collection
from pathlib import Path

from sweepd.engine.services.context import Services
from sweepd.engine.services.source import Repository
from sweepd.engine.services.source.mirror import mirrors
from sweepd.model.base.errors import SweepdError
from sweepd.store import runs
from sweepd.store.upkeep import old_runs

log = logging.getLogger(__name__)

# A submission uses its mirror before there is a run to show for it.
GRACE_SECONDS = 3600


def tidy_mirrors(
    services: Services,
    oldest: float,
    dropped_runs: Collection[int],
    *,
    dry_run: bool,
    has_room: bool,
) -> tuple[int, int]:
    """How many were compacted, and how many dropped for having had no use since `oldest`."""
    oldest = min(oldest, services.clock.time() - GRACE_SECONDS)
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


def with_snapshots(services: Services) -> set[Path]:
    """The mirrors that hold a stored run's `WORKTREE` build, which cannot be fetched again."""
    db, found = services.reader(), set()
    for run in old_runs.with_builds(db):
        try:
            definition = runs.definition(db, run)
        except (SweepdError, ValueError) as error:
            log.warning("every mirror is backed up, since run %d may need any: %s", run, error)
            return {mirror.path for mirror in mirrors(services.state_dir)}
        if definition.is_worktree and (origin := definition.sweep.source):
            found.add(Repository(origin, definition.folder, services.state_dir).mirror.path)
    return found


def _without_runs(services: Services, idle: set[Path], dropped: Collection[int]) -> set[Path]:
    """A stored run may be retried, and only its mirror may still have its commit."""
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
