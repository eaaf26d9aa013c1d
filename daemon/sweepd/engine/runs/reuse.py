"""Decides whether an item has to run: it may be waiting for another, or have a result already.

A result can come from the cache, or for a retry from the earlier run. A fault of the cache is a
miss. All but `duplicates` runs on a worker.

A machine's speed changes from day to day, and ranks compare the items of one turn. So those items
take earlier results only if one run measured them all.
"""

import contextlib
import dataclasses
import itertools
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from sweepd.analysis.results import TRIAL
from sweepd.engine.runs import side_files
from sweepd.engine.runs.context import StageContext
from sweepd.engine.runs.item_files import NamedFiles
from sweepd.engine.runs.needs import Group
from sweepd.engine.runs.retried import RetriedRuns
from sweepd.engine.runs.tasks import BY_CONTENT, KeyVariation, TaskFactory
from sweepd.engine.services.context import Services
from sweepd.engine.services.inputs import InputScan
from sweepd.model.base.errors import NotFound, ParseError, Refused, SweepdError
from sweepd.model.base.values import Json, Params
from sweepd.model.metrics.measures import built_in_metrics, rules_for
from sweepd.model.metrics.rules import ParsingRules
from sweepd.model.run.definition import Definition, Variant
from sweepd.model.run.sample import Planned, Turn
from sweepd.model.sweep import cache_key
from sweepd.model.sweep.cache_key import Parts
from sweepd.model.sweep.suite import ITERATIONS
from sweepd.store import attempts, cache, files, items
from sweepd.store.cache import Entry
from sweepd.store.database import Database, Row
from sweepd.store.items import ItemStatus, pack_metrics, unpack_metrics

READY = ItemStatus("ready")
CANCELLED = ItemStatus("cancelled", "cancelled")
CHANGED = ItemStatus("ready", "its inputs have changed")
_KEYS_AT_ONCE = 2000


@dataclass(frozen=True)
class Order:
    """A request to `Reuse.decide`: some items, and what a worker must know of their run."""

    planned: list[Planned]
    first_id: int
    """An item's id is this plus its offset."""
    pins: Mapping[str, Json]
    step_failures: Mapping[Variant, str] = field(default_factory=dict)
    is_cancelled: bool = False
    keys: Mapping[int, bytes | None] = field(default_factory=dict)
    """By offset: the keys that were made before. An item that waited for one keeps it."""


@dataclass
class Decision:
    """The answer to an `Order`: a key and a status for each of its items, in their order."""

    keys: list[bytes | None]
    statuses: list[ItemStatus]
    parts: dict[bytes, Parts] = field(default_factory=dict)
    """What the keys were made from, so that a later miss can be explained."""
    warnings: list[str] = field(default_factory=list)


class Reuse(Protocol):
    """Where a stage finds earlier results: in the cache, or for builds among those kept."""

    def decide(self, order: Order) -> Decision:
        """Gives each item its key and its status."""

    def duplicates(self, db: Database, rows: list[Row], in_flight: Container[bytes]) -> set[int]:
        """Inside a pass: the ids of those ready items that should not start after all.

        An item with the same key is running, or has ended since they were decided about.
        """


def with_turns(definition: Definition, planned: Iterable[Planned]) -> Iterable[Planned]:
    """Tells each item of a round its turn, whose items every strategy lists side by side."""
    sweep = definition.sweep
    if not (sweep.ranks and definition.traits.uses_cache and (sweep.cache or definition.retry_of)):
        return planned
    names = definition.space.all_workloads.names

    def turn_of(item: Planned) -> object:
        return item.role, item.repetition, [item.params.get(name) for name in names]

    turns = (Turn(list(group)) for _, group in itertools.groupby(planned, turn_of))
    return (item._replace(turn=turn) for turn in turns for item in turn.items)


class CachedResults:
    """Decides about the items of any stage but the builds: by their needs, then by the cache."""

    def __init__(self, context: StageContext) -> None:
        self._context, self._definition = context, context.definition
        self._retried = RetriedRuns(context)

    def duplicates(self, db: Database, rows: list[Row], in_flight: Container[bytes]) -> set[int]:
        keys = [row["key"] for row in rows if row["key"]]
        if not keys or self._definition.options.wants_new_results:
            return set()
        stored = {key: entry.created for key, entry in cache.find(db, keys).items()}
        return {
            row["idx"]
            for row in rows
            if row["key"] in in_flight or stored.get(row["key"], row["seen"]) != row["seen"]
        }

    def decide(self, order: Order) -> Decision:
        decision = self._decide_each(order)
        if self._definition.sweep.ranks:
            self._keep_turns_whole(order, decision.statuses)
        return decision

    def _keep_turns_whole(self, order: Order, statuses: list[ItemStatus]) -> None:
        """A trial needs no rivals: it only guides a tuning, whose leaders are ranked afresh."""
        places: dict[Turn | None, list[int]] = {}
        for at, item in enumerate(order.planned):
            if item.role != TRIAL:
                places.setdefault(item.turn, []).append(at)
        for turn, own in places.items():
            if turn and not turn.is_settled:
                known = {order.planned[at].offset: statuses[at].result_run for at in own}
                turn.source, turn.is_settled = self._sole_source(turn, known, order), True
            # An item that has waited comes back without its turn, which has begun to run by then.
            for at in own:
                statuses[at] = _only_from(turn.source if turn else None, statuses[at])

    def _sole_source(self, turn: Turn, known: dict[int, int | None], order: Order) -> int | None:
        """The run that has results for a whole turn. `known` has those of the order's own part."""
        sources = set(known.values())
        others = (item for item in turn.items if item.offset not in known)
        while len(sources) == 1 and None not in sources:
            if not (some := list(itertools.islice(others, _KEYS_AT_ONCE))):
                return sources.pop()
            found = self._decide_each(dataclasses.replace(order, planned=some))
            sources.update(status.result_run for status in found.statuses)
        return None

    def _decide_each(self, order: Order) -> Decision:
        count = len(order.planned)
        decision = Decision([None] * count, [CANCELLED if order.is_cancelled else READY] * count)
        if order.is_cancelled:
            return decision
        runnable = self._find_runnable(order, decision)
        if self._definition.traits.uses_cache:
            if self._definition.sweep.cache:
                self._ask_cache(order, runnable, decision)
            if self._definition.retry_of:
                _Retry(self._context, self._retried).keep_successes(order, runnable, decision)
        return decision

    def _find_runnable(self, order: Order, decision: Decision) -> dict[int, Parts]:
        """Gives a status to each item that lacks something.

        Returns the others by their places in the order, with the digests of what they are handed.
        """
        context, runnable = self._context, {}
        if not (order.step_failures or context.sweep.is_handed_files):
            return dict.fromkeys(range(len(order.planned)), {})  # noqa: RUF024 - never changed
        groups: dict[object, Group] = {}
        for at, item in enumerate(order.planned):
            if reason := order.step_failures.get(context.tasks.variant(item.params, item.build)):
                decision.statuses[at] = ItemStatus("failed", reason, failure="step")
                continue
            found = context.needs.resolve(item.params, item.build, groups, item.repetition)
            if not isinstance(found, ItemStatus):
                runnable[at] = found.digests
            elif found.state == "cancelled" and self._definition.traits.is_adaptive:
                # To a strategy, this is a build that cannot be measured, and no user's wish.
                decision.statuses[at] = found._replace(state="failed")
            else:
                decision.statuses[at] = found
        return runnable

    def _ask_cache(self, order: Order, runnable: dict[int, Parts], decision: Decision) -> None:
        tasks, services = self._context.tasks, self._context.services
        scan = tasks.scan_inputs(services, afresh=True)
        maker = Keys(tasks, order.pins, scan, is_first_look=True)
        for at, handed in runnable.items():
            offset, params, repetition, build, _, _ = order.planned[at]
            try:
                known = order.keys.get(offset)
                decision.keys[at] = known or maker.of(params, repetition, build, handed)
            except Refused as error:
                decision.statuses[at] = ItemStatus("failed", str(error), failure="input")
        decision.parts = maker.parts
        if not self._definition.options.wants_new_results:
            entries = cache.find(services.reader(), [key for key in decision.keys if key])
            lookup = _Lookup(services, tasks)
            for at, key in enumerate(decision.keys):
                if key in entries:
                    decision.statuses[at] = lookup.status(entries[key])


def _only_from(source: int | None, status: ItemStatus) -> ItemStatus:
    """The status of an item whose turn takes its results from this run, or from none."""
    if status.result_run == source or status.state in ("failed", "cancelled"):
        return status
    if source is None:
        reason = f"the result of run {status.result_run} was not measured beside all its rivals"
        return ItemStatus("ready", reason, status.seen)
    reason = f"its rivals took their results from run {source}, and its own is no longer usable"
    return ItemStatus("failed", f"{reason}; run it again with --fresh", failure="input")


class Keys:
    """Makes cache keys from one look at the inputs."""

    def __init__(
        self,
        tasks: TaskFactory,
        pins: Mapping[str, Json],
        scan: InputScan,
        *,
        is_first_look: bool = False,
    ) -> None:
        """A later look only checks the keys that the first one made."""
        self._named = NamedFiles(tasks.files, is_first_look=is_first_look)
        self._tasks, self._pins, self._scan = tasks, pins, scan
        self._digests: dict[KeyVariation, bytes | None] = {}
        self.parts: dict[bytes, Parts] = {}

    def of(self, params: Params, repetition: int, build: str | None, handed: Parts) -> bytes | None:
        """None if something movable is not pinned. Raises `Refused` if an input is missing."""
        if (digest := self.second_half(params, build, handed)) is None:
            return None
        return cache_key.identity(self._tasks.definition.cache_name, params, repetition) + digest

    def second_half(self, params: Params, build: str | None, handed: Parts) -> bytes | None:
        """The digest of all that the item reads. A key's first half says which item it is."""
        variation = self._tasks.key_variation(params, build, self._named)
        if variation not in self._digests:
            self._digests[variation] = self._digest(params, variation)
        if (digest := self._digests[variation]) and handed:
            parts = self.parts[digest] | {f"needs.{name}": each for name, each in handed.items()}
            digest = cache_key.digest(parts)
            self.parts[digest] = parts
        return digest

    def _digest(self, params: Params, variation: KeyVariation) -> bytes | None:
        pin_key = self._tasks.template(params, variation.build).limits.pin_key
        pins: Json | None = {"values": {}} if pin_key is None else self._pins.get(pin_key)
        if pins is None or pins.get("unpinned"):
            return None
        parts = self._tasks.key_parts(params, variation, pins["values"], self._scan, self._named)
        digest = cache_key.digest(parts)
        self.parts[digest] = parts
        return digest


class _Lookup:
    """Judges the cache entries of one chunk of items."""

    def __init__(self, services: Services, tasks: TaskFactory) -> None:
        assert tasks.sweep.cache
        self._services, self._rules = services, tasks.parsing
        self._now = services.clock.time()
        self._oldest = self._now - (tasks.sweep.cache.max_age or self._now)
        self._outage = ""
        self._needs_max_rss = "max_rss" in tasks.definition.named_metrics and not tasks.remote

    def status(self, entry: Entry) -> ItemStatus:
        """A hit, or `ready` with the reason why the entry cannot be used."""
        metrics = entry.metrics
        fault = self._fault(entry)
        if not fault and entry.parsing != self._rules.fingerprint:
            try:
                metrics = parse_again(self._services, self._rules, *entry[1:4])
            except (SweepdError, OSError) as error:
                fault = f"gives no result with these parser settings: {error}"
        # A small max_rss is measured only on request.
        if not fault and self._needs_max_rss:
            has_it = any(metric.name == "max_rss" for metric in unpack_metrics(metrics))
            fault = "" if has_it else "has no max_rss"
        if fault:
            return ItemStatus("ready", f"the result of run {entry.run} {fault}", entry.created)
        return ItemStatus("succeeded", "", entry.created, True, metrics, entry.output, *entry[1:4])

    def _fault(self, entry: Entry) -> str:
        if entry.created < self._oldest:
            return "is older than cache.max_age"
        if entry.expires is not None and entry.expires < self._now:
            return "has expired on its backend"
        if entry.side_files and (fault := side_files.fault_in(entry.side_files)):
            return fault
        if entry.has_stored_files and not self._outage:
            try:
                for file in files.of_attempt(self._services.reader(), *entry[1:4]).values():
                    if not self._services.blobs.is_whole(file):
                        return f"has lost its {file.name}: it is gone or damaged"
            except (SweepdError, OSError) as error:
                self._outage = f"cannot be checked: {error}"
        return self._outage if entry.has_stored_files else ""


def parse_again(services: Services, rules: ParsingRules, run: int, index: int, number: int) -> str:
    """A stored attempt's metrics under other rules, packed. Raises `ParseError` if it has none."""
    db = services.reader()
    if (attempt := attempts.get(db, run, index, number)) is None:
        raise NotFound(f"run {run} no longer has that attempt")
    if attempts.measures(attempt).get(ITERATIONS) is not None:
        raise NotFound("a benchmark's figures come from its harness, and are not in its log")
    kept = files.of_attempt(db, run, index, number)
    with contextlib.ExitStack() as stack:
        wanted = [files.OUTPUTS + name for name in rules.files]
        if rules.reads_log:
            wanted.append(files.LOG)
        if missing := [name for name in wanted if name not in kept and name != files.LOG]:
            raise ParseError(f"{missing[0]} was not kept")
        content = {
            name: kept[name].data or stack.enter_context(services.blobs.on_disk(kept[name]))
            for name in wanted
            if name in kept
        }
        span = attempt["measured_from"], attempt["measured_to"]
        measures = attempts.measures(attempt)
        metrics = services.extractor.extract(
            rules_for(rules, measures),
            log=content.pop(files.LOG, b""),
            span=None if span[0] is None else span,
            parts=attempts.measured_parts(attempt),
            log_incomplete=bool(attempt["log_incomplete"]),
            files={name.removeprefix(files.OUTPUTS): data for name, data in content.items()},
            built_in=built_in_metrics(measures),
        )
    return pack_metrics(metrics)


class _Retry:
    """Judges the earlier runs' successes, for one chunk of a retry's items."""

    def __init__(self, context: StageContext, retried: RetriedRuns) -> None:
        self._context, self._retried, self._db = context, retried, context.services.reader()
        storage = context.services.blobs.storage
        self._scans = {hashes: InputScan(storage, hashes=hashes) for hashes in (False, True)}

    def keep_successes(self, order: Order, runnable: dict[int, Parts], decision: Decision) -> None:
        planned = [order.planned[at] for at in runnable]
        rows = self._retried.successes(planned, order.first_id)
        for (at, handed), item, row in zip(runnable.items(), planned, rows, strict=True):
            status = self._status(row, item, handed) if row else None
            if status is None:
                continue
            if status is not CHANGED:
                decision.statuses[at] = status._replace(seen=decision.statuses[at].seen)
            elif decision.statuses[at].state == "ready":  # else the cache has the new result
                decision.statuses[at] = decision.statuses[at]._replace(reason=CHANGED.reason)
                if not handed:
                    warning = "items that had succeeded run again, as their inputs have changed"
                    decision.warnings = [warning]

    def _status(self, row: Row, item: Planned, handed: Parts) -> ItemStatus | None:
        """The success again, or `CHANGED`, or None if it is no longer of use."""
        services, attempt = self._context.services, items.result_attempt(row)
        if self._has_other_build(row, item) or self._has_other_inputs(row, item, handed):
            return CHANGED
        if not all(map(services.blobs.is_whole, files.of_attempt(self._db, *attempt).values())):
            return None
        metrics, rules = row["metrics"], self._context.tasks.parsing
        if rules.fingerprint != self._retried.definition(row["run"]).sweep.parsing.fingerprint:
            try:
                metrics = parse_again(services, rules, *attempt)
            except (SweepdError, OSError):
                return None
        return ItemStatus("succeeded", "", None, True, metrics, row["output"], *attempt)

    def _has_other_build(self, row: Row, item: Planned) -> bool:
        """Figures from two makings of a build must not be set side by side."""
        context = self._context
        if not context.sweep.steps.build or context.definition.is_batch:
            return False
        variant = Variant.of(item.build, item.params, context.sweep.steps.build_for)
        then = self._retried.kept_builds(row["run"]).get(variant)
        return then is not None and then != context.run.folders.kept_name(variant)

    def _has_other_inputs(self, row: Row, item: Planned, handed: Parts) -> bool:
        """An input that is gone has not changed: its item may have used it up."""
        if not (handed or self._retried.definition(row["run"]).sweep.inputs):
            return False
        run, item_id, _ = items.result_attempt(row)
        if not (mark := row["inputs"] or items.get(self._db, run, item_id)["inputs"]):
            return bool(handed)
        scan, tasks = self._scans[mark.startswith(BY_CONTENT)], self._context.tasks
        if mark.partition(" ")[2] != tasks.handed_mark(handed):
            return True
        with contextlib.suppress(Refused):
            maker = self._retried.definition(run)
            now = tasks.inputs_mark(maker, item.params, item.build, scan, handed)
            return bool(mark != now)
        return False
