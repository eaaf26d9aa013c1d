"""Ending a run without hearing from its backend. This works on the store alone."""

from sweepd.engine.runs.state import RunState
from sweepd.store import attempts, batches, items, publications
from sweepd.store.database import Database

MAX_NAMES = 20
REASON = "abandoned: its backend did not confirm that it stopped"


def abandon_jobs(db: Database, state: RunState, now: float, *, with_steps: bool) -> None:
    """The batches pass to `Leftovers`, and stop holding slots and locks."""
    left: dict[str, list[str]] = {}
    for name, executor, is_step in batches.outline(db, state.id):
        if with_steps or not is_step:
            batches.abandon(db, name, now)
            attempts.cancel_open(db, state.id, name, REASON, now)
            left.setdefault(executor, []).append(name)
    for executor, names in left.items():
        more = f" and {len(names) - MAX_NAMES} more" * (len(names) > MAX_NAMES)
        state.progress.warnings.append(
            f"jobs named {', '.join(names[:MAX_NAMES])}{more} may be left on the executor "
            f"{executor}; sweepd removes them if it can reach them within a week"
        )
    state.counts.cancelled += items.cancel_launched(db, state.id, REASON)
    state.counts.running = 0
    state.progress.is_abandoned = True


def end_at_once(db: Database, state: RunState) -> None:
    if state.has_ended:
        return
    state.drop_unmade_items()
    state.counts.cancelled += items.cancel_unlaunched(db, state.id, limit=-1)
    publications.abandon(db, state.id)
    state.end()
