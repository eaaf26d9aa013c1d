"""Asks a run's strategy for each round, and makes the round's items a chunk at a time."""

import itertools
import json
from collections.abc import Iterator
from dataclasses import dataclass

from sweepd.engine.loop import Engine
from sweepd.engine.runs import steps
from sweepd.engine.runs.cache_lookup import READY, Keys, Lookup
from sweepd.engine.runs.state import LiveRun
from sweepd.engine.runs.task_factory import Form
from sweepd.engine.services.inputs import Inputs
from sweepd.model.base.errors import Refused
from sweepd.model.run.progress import Ending
from sweepd.model.run.sample import Conclusion, Planned, Round
from sweepd.model.run.verdict import minimum_successes
from sweepd.model.sweep.cache_key import Parts, fingerprint
from sweepd.plugin import Pins
from sweepd.store import cache, files, items, publications, retention
from sweepd.store.database import Row, to_json
from sweepd.store.items import NewItem, Standing

CHUNK_ITEMS = 2000
CANCELLED = Standing("cancelled", "cancelled")


@dataclass
class Chunk:
    planned: list[Planned]
    builds: list[str | None]
    to_pin: dict[str, Form]


def is_expanding(run: LiveRun) -> bool:
    return run.progress.expanded < (run.progress.round_size or 0)


def is_asking_the_cache(engine: Engine, run: LiveRun) -> bool:
    return any(engine.workers.is_busy((topic, run.id)) for topic in ("plan", "recheck"))


def needed_successes(run: LiveRun) -> int:
    sweep, total = run.sweep, run.counts.total
    default = int(sweep.tune is not None) if run.strategy.tolerates_failures else total
    needed = minimum_successes(total, sweep.min_successes, sweep.min_success_ratio, default)
    return min(needed, total) if run.definition.is_cut else needed


def shortfall(run: LiveRun) -> str:
    counts, needed = run.counts, needed_successes(run)
    if counts.total < needed:
        return f"it has only {counts.total} items, and {needed} had to succeed"
    unsuccessful = counts.failed or counts.cancelled
    text = (
        f"{unsuccessful} of {counts.total} items {'failed' if counts.failed else 'were cancelled'}"
    )
    return text if needed == counts.total else f"{text}, and {needed} had to succeed"


def advance(engine: Engine, run: LiveRun) -> None:
    progress, counts = run.progress, run.counts
    if not progress.ending and run.sweep.fail_fast and run.definition.kind == "grid":
        still_possible = counts.succeeded + counts.unfinished
        if counts.unfinished and still_possible < needed_successes(run):
            run.fail(f"{shortfall(run)}, so the rest were cancelled (fail_fast)")
    if progress.round_size is not None and not counts.unfinished and not progress.ending:
        progress.round += 1
        progress.round_start, progress.round_size, progress.expanded = counts.total, None, 0
        run.planned = run.chunk = None
    if is_expanding(run) or (progress.round_size is None and not progress.ending):
        if engine.paused and not progress.ending:
            return
        if run.planned is None:
            _plan(engine, run)
        elif run.chunk is None:
            _take_chunk(engine, run, run.planned)
        elif progress.ending or _is_prepared(engine, run, run.chunk):
            _make_items(engine, run, run.chunk)
    _recheck_waiting(engine, run)


def _give_up(run: LiveRun, reason: str) -> None:
    """Items that cannot even be named are not part of the run."""
    progress = run.progress
    run.counts.total -= (progress.round_size or 0) - progress.expanded
    progress.round_size = progress.expanded
    run.fail(reason)


def _plan(engine: Engine, run: LiveRun) -> None:
    number, first, made = run.progress.round, run.progress.round_start, run.progress.expanded

    def work() -> Round | Conclusion:
        so_far = itertools.takewhile(
            lambda s: s.index < first, items.samples(engine.services.reader(), run.id)
        )
        return run.strategy.next_round(number, so_far)

    def done(plan: Round | Conclusion) -> None:
        progress = run.progress
        if isinstance(plan, Round):
            if progress.round_size is None and not progress.ending:
                progress.round_size, progress.together = plan.size, plan.together
                run.counts.total += plan.size
            run.planned = itertools.islice(plan.items, made, None)
        elif is_expanding(run):
            _give_up(run, "the strategy changed its mind after a restart")
        elif not progress.ending:
            _conclude(run, plan)

    engine.workers.start(("plan", run.id), work, done, lambda reason: _give_up(run, reason))


def _conclude(run: LiveRun, conclusion: Conclusion) -> None:
    run.progress.answer = conclusion.answer or None
    if conclusion.failure:
        run.fail(conclusion.failure)
    elif run.counts.succeeded < needed_successes(run):
        run.fail(shortfall(run))
    else:
        run.end_as(Ending(phase="succeeded", reason=conclusion.reason))


def _take_chunk(engine: Engine, run: LiveRun, source: Iterator[Planned]) -> None:
    wanted = min(CHUNK_ITEMS, (run.progress.round_size or 0) - run.progress.expanded)

    def work() -> Chunk:
        try:
            planned = list(itertools.islice(source, wanted))
            if not planned:
                raise Refused("the strategy gave fewer items than it promised")
            distinct = planned if run.recipe.varies_in_shape else planned[:1]
            forms = [] if run.stopping.is_set() else [run.recipe.form(p[1], p[3]) for p in distinct]
        except BaseException:
            run.planned = None  # items were taken from it, so it must be planned again
            raise
        to_pin = {key: form for form in forms if (key := form.limits.pin_key) is not None}
        return Chunk(planned, list(dict.fromkeys(item.build for item in planned)), to_pin)

    def done(chunk: Chunk) -> None:
        run.chunk = chunk

    engine.workers.start(("plan", run.id), work, done, lambda reason: _give_up(run, reason))


def _is_prepared(engine: Engine, run: LiveRun, chunk: Chunk) -> bool:
    """Setup comes first, because it may make the inputs, or the image that is to be pinned."""
    if not all([steps.is_set_up(run, name) for name in chunk.builds]):  # noqa: C419 (ask for all)
        return False
    for key, form in chunk.to_pin.items():
        if key not in run.progress.pins:
            _pin(engine, run, key, form)
            return False
    return True


def _pin(engine: Engine, run: LiveRun, key: str, form: Form) -> None:
    backend = engine.services.backend(run.definition.executor)
    name = f"sweepd-{run.label}-p{fingerprint(key)[:8]}"

    def done(pins: Pins) -> None:
        run.progress.pins[key] = {"values": pins.values, "unpinned": pins.unpinned}
        if pins.unpinned and run.sweep.cache:
            run.warn(f"the cache is not used: {pins.unpinned}")

    engine.workers.start(
        ("pin", run.id),
        lambda: backend.call(lambda executor: executor.pin(form.shape, name, run.stopping)),
        done,
        lambda reason: None if run.progress.ending else run.fail(reason),
        pool=f"pins {backend.name}",
    )


def _make_items(engine: Engine, run: LiveRun, chunk: Chunk) -> None:
    progress = run.progress
    first, turn = progress.round_start, progress.round_start + progress.expanded
    broken = {build.name: build.setup_failure for build in progress.builds if build.setup_failure}
    is_ending = progress.ending is not None

    def work() -> tuple[list[NewItem], dict[bytes, Parts]]:
        keys: list[bytes | None] = [None] * len(chunk.planned)
        standings = [CANCELLED if is_ending else READY] * len(keys)
        parts: dict[bytes, Parts] = {}
        if not is_ending:
            if run.sweep.cache and run.strategy.uses_cache:
                keys, standings, parts = _ask_cache(engine, run, chunk.planned, broken)
            if run.definition.retry_of and run.strategy.uses_cache:
                _keep_successes(engine, run.definition.retry_of, first, chunk.planned, standings)
        made = []
        for at, (offset, params, repetition, build, role) in enumerate(chunk.planned):
            failure = None if is_ending else broken.get(build)
            standing = Standing("failed", failure) if failure else standings[at]
            columns = (role, to_json(params), repetition, build, keys[at], standing)
            made.append(NewItem(first + offset, turn + at, *columns))
        return made, parts

    def done(made: tuple[list[NewItem], dict[bytes, Parts]]) -> None:
        new, parts = made
        items.insert(engine.db, run.id, progress.round, new)
        cache.remember_parts(engine.db, parts)
        count_standings(engine, run, [(item.idx, item.standing) for item in new])
        progress.expanded += len(new)
        run.chunk, run.ready_at = None, 0

    engine.workers.start(("plan", run.id), work, done, lambda reason: _give_up(run, reason))


def _ask_cache(
    engine: Engine, run: LiveRun, planned: list[Planned], broken: dict[str | None, str]
) -> tuple[list[bytes | None], list[Standing], dict[bytes, Parts]]:
    maker = Keys(run.recipe, run.progress.pins, Inputs(engine.services.blobs.storage, hashes=True))
    keys: list[bytes | None] = []
    missing: dict[int, str] = {}
    for at, (_, params, repetition, build, _) in enumerate(planned):
        try:
            keys.append(None if build in broken else maker.of(params, repetition, build))
        except Refused as error:
            keys.append(None)
            missing[at] = str(error)
    fresh = run.definition.options.fresh
    standings = [READY] * len(keys) if fresh else Lookup(engine, run.recipe).standings(keys)
    for at, reason in missing.items():
        standings[at] = Standing("failed", reason)
    return keys, standings, maker.parts


def _keep_successes(
    engine: Engine, old_run: int, first: int, planned: list[Planned], standings: list[Standing]
) -> None:
    old = items.among(engine.services.reader(), old_run, [first + item.offset for item in planned])
    for at, item in enumerate(planned):
        row = old.get(first + item.offset)
        if row and row["state"] == "succeeded":
            was = (json.loads(row["params"]), row["repetition"], row["build"], row["role"])
            if was == item[1:] and _still_has_files(engine, row):
                kept = (row[column] for column in Standing._fields[4:])
                standings[at] = Standing("succeeded", "", None, True, *kept)


def _still_has_files(engine: Engine, row: Row) -> bool:
    kept = files.of_attempt(engine.services.reader(), *items.result_attempt(row))
    return all(engine.services.blobs.is_whole(file) for file in kept.values())


def count_standings(engine: Engine, run: LiveRun, standings: list[tuple[int, Standing]]) -> None:
    """Keep the run's counters and obligations in step with items that have just been stored."""
    counts, hits, successes = run.counts, 0, []
    for index, standing in standings:
        if standing.state == "succeeded":
            successes.append(index)
            hits += standing.cached
        elif standing.state == "failed":
            counts.failed += 1
        elif standing.state == "cancelled":
            counts.cancelled += 1
    counts.succeeded += len(successes)
    counts.cached += hits
    engine.services.meter.cache_hits.inc(hits)
    if hits:
        retention.note_loans(engine.db, run.id, (each.result_run for _, each in standings))
    if run.sweep.publish:
        publications.owe(engine.db, run.id, successes)


def _recheck_waiting(engine: Engine, run: LiveRun) -> None:
    """An item that waited for another with its key is now a hit, or must run after all."""
    key = ("recheck", run.id)
    if run.recheck_after is None or run.progress.ending or not engine.workers.is_free(key):
        return
    rows = items.waiting(engine.db, run.id, run.recheck_after, CHUNK_ITEMS)
    if run.recheck_after < 0:
        run.has_waiting = bool(rows)
    run.recheck_after = rows[-1]["turn"] if len(rows) == CHUNK_ITEMS else None
    free = [row for row in rows if row["key"] not in engine.keys_in_flight]

    def work() -> list[Standing]:
        try:
            return Lookup(engine, run.recipe).standings([row["key"] for row in free])
        except BaseException:
            run.recheck_after = -1
            raise

    def done(found: list[Standing]) -> None:
        if not run.progress.ending:
            standings = [(row["idx"], each) for row, each in zip(free, found, strict=True)]
            items.set_standings(engine.db, run.id, standings)
            count_standings(engine, run, standings)
            run.ready_at = 0

    if free:
        engine.workers.start(key, work, done)
    elif run.recheck_after is not None:
        engine.wake()
