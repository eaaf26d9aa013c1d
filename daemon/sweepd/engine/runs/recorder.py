"""Stores what a poll found. Result, files and cache entry commit together; retries are decided."""

import json
import time
from collections import Counter
from typing import NamedTuple

from sweepd.engine.loop import Engine
from sweepd.engine.runs import batch_builder, expansion, steps
from sweepd.engine.runs.collector import Result
from sweepd.engine.runs.state import LiveBatch, LiveRun, Sighting
from sweepd.model.sweep import cache_key
from sweepd.plugin import Observation, Task
from sweepd.store import attempts, cache, files, items
from sweepd.store.attempts import Attempt
from sweepd.store.database import Row, to_json
from sweepd.store.items import Standing

LONGEST_RETRY_PAUSE_SECONDS = 60


class Report(NamedTuple):
    seen: Observation
    result: Result | None
    """For an attempt that ended."""


class Recorder:
    """For one poll of one batch."""

    def __init__(self, engine: Engine, run: LiveRun, live: LiveBatch) -> None:
        self._engine, self._db, self._run, self._live = engine, engine.db, run, live
        self._now = time.time()
        self._attempts: list[Attempt] = []
        self._files: list[files.File] = []
        self._entries: list[cache.Entry] = []
        self._standings: list[tuple[int, Standing]] = []
        self._states: dict[str, list[int]] = {"ready": [], "launched": [], "running": []}
        self._outcomes: Counter[str] = Counter()

    def record(self, reports: list[Report]) -> None:
        db, run, live = self._db, self._run, self._live
        closed = []
        for seen, result in reports:
            task = live.batch.tasks[seen.position]
            if seen.state in ("queued", "running"):
                self._sighted(task, seen)
                continue
            if result:
                self._ended(task, seen, result)
            else:
                self._skipped(task)
            if (last := live.sightings.get(seen.position)) and last.running and task.index >= 0:
                run.counts.running -= 1
            live.close(seen.position)
            closed.append(seen.position)
        attempts.save(db, self._attempts)
        files.insert(db, self._files)
        cache.put(db, self._entries)
        items.set_standings(db, run.id, self._standings)
        for state, indexes in self._states.items():
            items.set_state(db, run.id, indexes, state)
        expansion.count_standings(self._engine, run, self._standings)
        for outcome, count in self._outcomes.items():
            self._engine.services.meter.attempts.labels(live.claim.executor, outcome).inc(count)
        if closed and not live.is_step:
            batch_builder.free_keys(
                self._engine, [live.claim.keys[position] for position in closed]
            )
            run.paused_until = time.monotonic() + run.sweep.pause
            self._learn_pace()

    def _learn_pace(self) -> None:
        live = self._live
        live.jobs_run += sum(self._outcomes.values())
        if live.jobs_run:
            turns = max(live.jobs_run / live.claim.width, 1)
            self._run.seconds_per_job = (self._now - live.created) / turns

    def _sighted(self, task: Task, seen: Observation) -> None:
        running, last = seen.state == "running", self._live.sightings.get(task.position)
        details = (seen.external_id, seen.host, tuple(seen.links))
        if last and (last.running, last.reason, last.details) == (running, seen.reason, details):
            return
        since = last.since if last and last.running == running else self._now
        self._live.sightings[task.position] = Sighting(running, seen.reason, since, details)
        self._attempts.append(self._row(task, seen, None))
        if task.index >= 0 and running != bool(last and last.running):
            self._run.counts.running += 1 if running else -1
            self._states["running" if running else "launched"].append(task.index)

    def _skipped(self, task: Task) -> None:
        if self._live.state.stops.get(self._live.job_of[task.position]) == "expired":
            seen = Observation(position=task.position, state="ended")
            self._ended(task, seen, Result("cancelled", ""))
        elif task.index < 0:
            steps.step_ended(self._run, task.index, "it never began")
        else:
            if task.position in self._live.sightings:
                attempts.forget(self._db, [(self._run.id, task.index, task.attempt)])
            self._states["ready"].append(task.index)
            self._run.ready_at = 0

    def _ended(self, task: Task, seen: Observation, result: Result) -> None:
        run, live = self._run, self._live
        stop = live.state.stops.get(live.job_of[task.position])
        if stop == "expired" and result.outcome == "cancelled":
            first = live.batch.jobs[live.job_of[task.position]][0].position
            last = live.sightings.get(task.position) or live.sightings.get(first)
            why = f": {last.reason}" if last and last.reason else ""
            waited = f"not started within {live.batch.shape.queue_timeout:g} s (queue_timeout)"
            result.outcome, result.reason = "expired", waited + why
        self._attempts.append(self._row(task, seen, result))
        self._files += result.files
        if task.index < 0:
            failure = "" if result.outcome == "succeeded" else result.reason
            steps.step_ended(run, task.index, failure)
            return
        self._outcomes[result.outcome] += 1
        if seen.pins is not None and live.claim.points:
            cache.learn_pins(self._db, run.id, live.claim.points[task.position], seen.pins)
        attempt = (run.id, task.index, task.attempt)
        if result.outcome == "succeeded":
            standing = Standing(
                "succeeded", "", None, False, result.metrics, result.output, *attempt
            )
            self._pass_on(task, seen, result)
            run.progress.flaky += task.attempt > 0
        elif result.outcome == "cancelled" or (
            stop == "cancelled" and self._may_retry(task, result)
        ):
            standing = Standing("cancelled", result.reason, None, False, None, None, *attempt)
        elif not run.progress.ending and (row := self._may_retry(task, result)):
            self._retry(row, result)
            return
        else:
            if run.definition.options.fresh and (key := live.claim.keys[task.position]):
                cache.drop(self._db, key)  # or the next run would pass on what has just failed
            standing = Standing("failed", _cause(result), None, False, None, None, *attempt)
        self._standings.append((task.index, standing))

    def _may_retry(self, task: Task, result: Result) -> Row | None:
        if budget := self._run.sweep.retry.budget(result.outcome):
            row = items.get(self._db, self._run.id, task.index)
            if json.loads(row["spent"]).get(result.outcome, 0) < budget:
                return row
        return None

    def _retry(self, row: Row, result: Result) -> None:
        spent = Counter(json.loads(row["spent"]))
        pause = min(0.5 * 2 ** min(spent[result.outcome], 16), LONGEST_RETRY_PAUSE_SECONDS)
        spent[result.outcome] += 1
        items.requeue(self._db, self._run.id, row["idx"], dict(spent), self._now + pause)
        self._run.ready_at = 0

    def _pass_on(self, task: Task, seen: Observation, result: Result) -> None:
        run, key = self._run, self._live.claim.keys[task.position]
        assert result.metrics is not None
        if key and result.is_reusable:
            entry = cache.Entry(
                key=key,
                run=run.id,
                idx=task.index,
                attempt=task.attempt,
                created=self._now,
                expires=seen.expires_at,
                parsing=run.recipe.parsing.fingerprint,
                has_stored_files=any(file.key for file in result.files),
                metrics=result.metrics,
                output=result.output,
            )
            self._entries.append(entry)
        elif key:
            run.warn("inputs changed while items ran, so their results were not cached")
        if run.sweep.previous:
            row = items.get(self._db, run.id, task.index)
            params = json.loads(row["params"])
            identity = cache_key.identity(run.definition.file.name, params, row["repetition"])
            previous = {
                "run": run.id,
                "build": row["build"],
                "index": task.index,
                "params": params,
                "exit_code": seen.exit_code,
                "output": json.loads(result.output or "null"),
                "metrics": [metric.to_json() for metric in items.unpack_metrics(result.metrics)],
                "pins": seen.pins or task.pins,
            }
            cache.set_previous(self._db, identity, previous)

    def _row(self, task: Task, seen: Observation, result: Result | None) -> Attempt:
        began = seen.state == "running" or seen.wall_time is not None
        start, end = seen.measured or (None, None)
        return Attempt(
            run=self._run.id,
            idx=task.index,
            number=task.attempt,
            batch=self._live.name,
            position=task.position,
            outcome=result.outcome if result else None,
            exit_code=seen.exit_code,
            reason=result.reason if result else seen.reason,
            external_id=seen.external_id,
            host=seen.host,
            links=to_json([vars(link) for link in seen.links]) if seen.links else "[]",
            queued=self._now if seen.state == "queued" else None,
            started=self._now - (seen.wall_time or 0) if began else None,
            ended=self._now if result else None,
            wall_time=seen.wall_time,
            cpu_time=seen.cpu_time,
            max_rss=seen.max_rss,
            measured_from=start,
            measured_to=end,
            log_incomplete=seen.log_incomplete,
        )


def _cause(result: Result) -> str:
    words = result.outcome.replace("_", " ")
    is_plain = result.outcome == "failed" or result.reason == words
    return result.reason if is_plain else f"{result.outcome}: {result.reason}"
