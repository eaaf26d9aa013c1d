"""Finds the trials of earlier runs with which a tuning can begin. It runs on a worker."""

from collections.abc import Generator, Mapping

from sweepd.engine.runs.context import StageContext
from sweepd.engine.runs.pauses import AwaitsItem, AwaitsSteps, Pause, prerequisites_of
from sweepd.engine.runs.reuse import CachedResults, Order
from sweepd.model.base.values import Json, Params, label
from sweepd.model.run.definition import Variant
from sweepd.model.run.sample import Planned, Sample, WarmStarter
from sweepd.store import cache, items
from sweepd.store.items import ItemStatus

MAX_EARLIER_TRIALS = 20_000
_KEYS_AT_ONCE = 2000


def earlier_trials(
    context: StageContext, strategy: WarmStarter, pins: Mapping[str, Json]
) -> Generator[Pause, None, list[Sample]]:
    """Return the trials that the cache can answer, oldest first. A retry takes all of its run's.

    `pins` gains the run's pins during the pauses.
    """
    definition, db = context.definition, context.services.reader()
    if definition.retry_of:
        found = [each.params for each in items.samples(db, definition.retry_of)]
        return [_sample(each, ItemStatus("ready")) for each in _recognised(strategy, found)]
    if not definition.sweep.cache or definition.options.wants_new_results:
        return []
    found = cache.tuned_points(db, definition.file.name, context.run.id, MAX_EARLIER_TRIALS)
    if not (planned := _recognised(strategy, found)):
        return []
    # A key can be made only once the item's build, its setup and its pins are in place. The
    # newest trial shows whether the others' builds are worth asking for.
    newest = planned[-1:]
    yield (ready := prerequisites_of(context, newest))
    [status] = yield from _look_up(context, newest, pins)
    if status.cached:
        names = context.sweep.steps.build_for
        builds = dict.fromkeys(Variant.of(each.build, each.params, names) for each in planned)
        yield AwaitsSteps(list(builds), builds_only=True, may_fail=True)
        yield prerequisites_of(context, planned)._replace(variants=ready.variants)
    statuses = yield from _look_up(context, planned, pins)
    return [_sample(*pair) for pair in zip(planned, statuses, strict=True) if pair[1].cached]


def _recognised(strategy: WarmStarter, points: list[Params]) -> list[Planned]:
    planned = filter(None, map(strategy.as_trial, points))
    return list({label(each.params): each for each in planned}.values())


def _look_up(
    context: StageContext, planned: list[Planned], pins: Mapping[str, Json]
) -> Generator[Pause, None, list[ItemStatus]]:
    statuses: list[ItemStatus] = []
    while some := planned[len(statuses) : len(statuses) + _KEYS_AT_ONCE]:
        found = CachedResults(context).decide(Order(some, 0, pins)).statuses
        awaited = (each.waits_for for each in found if each.waits_for is not None)
        if (item_id := max(awaited, default=-1)) >= 0:
            yield AwaitsItem(item_id)
        else:
            statuses += found
    return statuses


def _sample(item: Planned, status: ItemStatus) -> Sample:
    phase, metrics = items.PHASE_OF_STATE[status.state], items.unpack_metrics(status.metrics)
    return Sample(0, item.params, 0, item.build, item.role, 0, phase, status.cached, metrics)
