"""How many series a run may add to its sweep's history, and the warning for one that has more."""

from collections import defaultdict
from collections.abc import Iterator

from sweepd.analysis.objective import MetricKey, metric_key
from sweepd.analysis.results import point_key
from sweepd.model.run.definition import Definition
from sweepd.model.run.plan import plan_stages
from sweepd.model.run.progress import Counts
from sweepd.model.sweep.keys import MAIN
from sweepd.store import history, items
from sweepd.store.database import Database

MAX_SERIES = 100_000
MAX_SERIES_OF_A_BATCH = 5000
"""The limit for a one-time batch job, which has only the figures that every item has."""


def max_series(definition: Definition) -> int:
    if (stated := definition.sweep.history.max_series) is not None:
        return stated
    return MAX_SERIES if _wants_history(definition) else MAX_SERIES_OF_A_BATCH


def _wants_history(definition: Definition) -> bool:
    settings = definition.sweep.history
    if settings.max_series is not None:
        return settings.max_series > 0
    sweep = definition.sweep
    is_tracked = definition.options.build or sweep.triggers or settings.confirm or settings.bisect
    return not definition.is_batch or bool(is_tracked)


def enters_history(definition: Definition) -> bool:
    if definition.sweep.needs and definition.traits.enters_history:
        return not plan_stages(definition)[MAIN].is_partial
    return definition.traits.enters_history


def has_new_figures(definition: Definition, counts: Counts) -> bool:
    return enters_history(definition) and counts.succeeded > counts.cached


def is_plainly_too_wide(definition: Definition, counts: Counts) -> bool:
    """Every point of a grid has a series or more, so a large one need not even be read."""
    points = (counts.succeeded - counts.cached) // definition.sweep.repetitions
    return (1 if definition.traits.is_adaptive else points) > max_series(definition)


def history_warnings(
    db: Database, run: int, definition: Definition, counts: Counts
) -> Iterator[str]:
    """This reads the run's items, so it is not for a pass."""
    limit = max_series(definition)
    if not limit or definition.is_worktree or not has_new_figures(definition, counts):
        return
    # A batch job that never had a history is told why by `sweepd history`, and not after each run.
    if not (_wants_history(definition) or history.definition(db, definition.file.name)):
        return
    if is_plainly_too_wide(definition, counts) or _has_more_series(db, run, limit):
        yield (
            f"this run is left out of the history, so no change in it will be found: it has more "
            f"than {limit:,} series; raise history.max_series, or set it to 0 to keep no history"
        )


def _has_more_series(db: Database, run: int, limit: int) -> bool:
    metrics_at: defaultdict[str, set[MetricKey]] = defaultdict(set)
    count = 0
    for sample in items.samples(db, run):
        if sample.phase == "succeeded" and not sample.cached:
            seen = metrics_at[point_key(sample.params)]
            new = set(map(metric_key, sample.metrics)) - seen
            seen |= new
            count += len(new)
            if count > limit:
                return True
    return False
