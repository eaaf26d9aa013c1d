"""On a worker: from planned items to rows, with cache hits already succeeded."""

from collections.abc import Mapping
from dataclasses import dataclass

from sweepd.engine.runs.context import RunContext
from sweepd.engine.runs.items.cache_lookup import READY, Keys, Lookup
from sweepd.engine.runs.items.retried_items import CHANGED, EarlierRun
from sweepd.model.base.errors import Refused
from sweepd.model.base.values import Json, Params
from sweepd.model.run.sample import Planned
from sweepd.model.run.steps import Variant
from sweepd.model.sweep.cache_key import Parts
from sweepd.store import items
from sweepd.store.database import to_json
from sweepd.store.items import ItemStatus, NewItem

CANCELLED = ItemStatus("cancelled", "cancelled")


@dataclass(frozen=True)
class ItemOrder:
    """A chunk of a round, and how the run stood when its rows were asked for."""

    planned: list[Planned]
    first_index: int
    first_turn: int
    pins: Mapping[str, Json]
    step_failures: Mapping[Variant, str]
    is_cancelled: bool


def make_items(context: RunContext, order: ItemOrder) -> tuple[list[NewItem], dict[bytes, Parts]]:
    """The rows, and the parts of their cache keys."""
    keys: list[bytes | None] = [None] * len(order.planned)
    statuses = [CANCELLED if order.is_cancelled else READY] * len(keys)
    parts: dict[bytes, Parts] = {}
    if context.definition.traits.uses_cache and not order.is_cancelled:
        if context.sweep.cache:
            keys, statuses, parts = _ask_cache(context, order)
        if old_run := context.definition.retry_of:
            _keep_successes(EarlierRun(context, old_run), order, keys, statuses)
    made = []
    for at, (offset, params, repetition, build, role) in enumerate(order.planned):
        failure = None if order.is_cancelled else _step_failure(context, order, params, build)
        status = ItemStatus("failed", failure) if failure else statuses[at]
        locks = items.pack_locks(context.tasks.lane(params, build))
        columns = (role, to_json(params), repetition, build, keys[at], locks, status)
        made.append(NewItem(order.first_index + offset, order.first_turn + at, *columns))
    return made, parts


def _step_failure(
    context: RunContext, order: ItemOrder, params: Params, build: str | None
) -> str | None:
    failures = order.step_failures
    return failures.get(context.tasks.variant(params, build)) if failures else None


def _ask_cache(
    context: RunContext, order: ItemOrder
) -> tuple[list[bytes | None], list[ItemStatus], dict[bytes, Parts]]:
    scan = context.tasks.scan_inputs(context.services, afresh=True)
    maker = Keys(context.tasks, order.pins, scan, is_first_look=True)
    keys: list[bytes | None] = []
    missing: dict[int, str] = {}
    for at, (_, params, repetition, build, _) in enumerate(order.planned):
        try:
            is_broken = _step_failure(context, order, params, build)
            keys.append(None if is_broken else maker.of(params, repetition, build))
        except Refused as error:
            keys.append(None)
            missing[at] = str(error)
    if context.definition.options.wants_new_results:
        statuses = [READY] * len(keys)
    else:
        statuses = Lookup(context.services, context.tasks).statuses(keys)
    for at, reason in missing.items():
        statuses[at] = ItemStatus("failed", reason)
    return keys, statuses, maker.parts


def _keep_successes(
    earlier: EarlierRun, order: ItemOrder, keys: list[bytes | None], statuses: list[ItemStatus]
) -> None:
    for at, row in enumerate(earlier.successes(order.planned, order.first_index)):
        status = earlier.status(row, order.planned[at], keys[at]) if row else None
        # The cache may have a result for the inputs as they are now.
        if status is CHANGED and statuses[at].state == "ready":
            statuses[at] = statuses[at]._replace(reason=CHANGED.reason)
        elif status and status is not CHANGED:
            statuses[at] = status
