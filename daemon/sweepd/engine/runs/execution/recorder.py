"""Stores what a poll found. Result, files and cache entry commit together; retries are decided."""

import json
from collections import Counter

from sweepd.engine.runs.execution.collector import Result
from sweepd.engine.runs.execution.polling import TaskUpdate
from sweepd.engine.runs.live_batch import LiveBatch, TaskStatus
from sweepd.engine.runs.stage import LiveStage
from sweepd.engine.runs.steps.sequence import Steps
from sweepd.engine.runs.suites.packing import BenchmarkEnd
from sweepd.engine.services.clock import backoff_seconds
from sweepd.model.base.errors import Refused
from sweepd.model.run.plan import index_of
from sweepd.model.sweep import cache_key
from sweepd.plugin import Machine, Observation, Task
from sweepd.store import attempts, cache, files, items, kept_builds, machines, steps
from sweepd.store.attempts import Attempt
from sweepd.store.database import Row, to_json
from sweepd.store.items import ItemStatus

FIRST_RETRY_PAUSE_SECONDS, MAX_RETRY_PAUSE_SECONDS = 0.5, 60
# A local batch takes up to this long to start, whatever the number of its jobs.
LOCAL_START_SECONDS = 0.1


class Recorder:
    """For one poll of one batch."""

    def __init__(self, stage: LiveStage, live: LiveBatch, run_steps: Steps) -> None:
        self._stage, self._live, self._steps = stage, live, run_steps
        self._context, self._sweep, self._counts = stage.context, stage.sweep, stage.progress.counts
        self._db, self._state, self._id = stage.scope.db, stage.scope.state, stage.scope.state.id
        self._now = stage.scope.clock.time()
        self._attempts: list[Attempt] = []
        self._files: list[files.File] = []
        self._entries: list[cache.Entry] = []
        self._statuses: list[tuple[int, ItemStatus]] = []
        self._states: dict[str, list[int]] = {"ready": [], "launched": [], "running": []}
        self._outcomes: Counter[str] = Counter()
        self._machines: dict[Machine | None, int] = {}
        self._wall_times: list[float] = []
        self._job_pauses: dict[int, float] = {}

    def record(self, updates: list[TaskUpdate]) -> None:
        db, live = self._db, self._live
        self._machines = machines.numbers(db, (seen.machine for seen, _ in updates))
        closed = []
        for seen, result in updates:
            task = live.batch.tasks[seen.position]
            if seen.state in ("queued", "running"):
                self._under_way(task, seen)
                continue
            if result:
                self._ended(task, seen, result)
            else:
                self._skipped(task)
            if (last := live.statuses.get(seen.position)) and last.running:
                self._counts.running -= 1
            live.close(seen.position)
            closed.append(seen.position)
        attempts.save(db, self._attempts)
        files.insert(db, self._files)
        cache.put(db, self._entries)
        self._stage.set_statuses(self._statuses)
        for state, indexes in self._states.items():
            items.set_state(db, self._id, indexes, state)
        for outcome, count in () if self._stage.step else self._outcomes.items():
            self._context.services.meter.attempts.labels(live.allocation.executor, outcome).inc(
                count
            )
        if self._outcomes.keys() - {"succeeded", "cancelled"}:
            self._steps.suspect_loss()
        if closed:
            self._stage.release_keys(live.allocation.keys[position] for position in closed)
            self._stage.jobs_ended(self._seconds_per_job())

    def _seconds_per_job(self) -> float | None:
        live = self._live
        live.jobs_run += sum(self._outcomes.values())
        turns = max(live.jobs_run / live.allocation.width, 1)
        # Collecting is left out: checking inputs costs each poll the same, however many jobs ended.
        took = live.polled_from - live.created
        if self._wall_times and not self._context.tasks.remote:
            # Counted as the first job's time, the start would keep the next batches small.
            in_commands = turns * sum(self._wall_times) / len(self._wall_times)
            took = min(took, max(took - LOCAL_START_SECONDS, in_commands))
        return took / turns if live.jobs_run and took > 0 else None

    def _under_way(self, task: Task, seen: Observation) -> None:
        running, last = seen.state == "running", self._live.statuses.get(task.position)
        details = (seen.external_id, seen.host, tuple(seen.links))
        if last and (last.running, last.reason, last.details) == (running, seen.reason, details):
            return
        since = last.since if last and last.running == running else self._now
        self._live.statuses[task.position] = TaskStatus(running, seen.reason, since, details)
        self._attempts.append(self._row(task, seen, None))
        if running != bool(last and last.running):
            self._counts.running += 1 if running else -1
            self._states["running" if running else "launched"].append(task.index)

    def _skipped(self, task: Task) -> None:
        if self._live.state.stops.get(self._live.job_of[task.position]) == "expired":
            seen = Observation(position=task.position, state="ended")
            self._ended(task, seen, Result("cancelled", ""))
        else:
            if task.position in self._live.statuses:
                attempts.forget(self._db, [(self._id, task.index, task.attempt)])
            self._states["ready"].append(task.index)
            self._stage.items_became_ready()

    def _ended(self, task: Task, seen: Observation, result: Result) -> None:
        live, progress = self._live, self._state.progress
        stop = live.state.stops.get(live.job_of[task.position])
        if stop == "expired" and result.outcome == "cancelled":
            first = live.batch.jobs[live.job_of[task.position]][0].position
            last = live.statuses.get(task.position) or live.statuses.get(first)
            why = f": {last.reason}" if last and last.reason else ""
            waited = f"not started within {live.batch.shape.queue_timeout:g} s (queue_timeout)"
            result.outcome, result.reason = "expired", waited + why
        self._attempts.append(self._row(task, seen, result))
        self._files += result.files
        for warning in result.warnings:
            self._state.warn(warning)
        self._outcomes[result.outcome] += 1
        if seen.wall_time:
            self._wall_times.append(seen.wall_time)
        if seen.pins is not None and live.allocation.points:
            cache.learn_pins(self._db, self._id, live.allocation.points[task.position], seen.pins)
        attempt = (self._id, task.index, task.attempt)
        if result.outcome == "succeeded":
            status = ItemStatus(
                "succeeded", "", None, False, result.metrics, result.output, *attempt
            )
            if self._stage.step == "build":
                status = status._replace(artifact=self._keep_build(task, result))
            elif not self._stage.step:
                self._keep_for_reuse(task, seen, result)
                progress.flaky += task.attempt > 0
        elif result.outcome == "cancelled" or (
            stop == "cancelled" and self._may_retry(task, result)
        ):
            status = ItemStatus("cancelled", result.reason, None, False, None, None, *attempt)
        elif not self._stage.is_stopping and (row := self._may_retry(task, result)):
            self._retry(task, row, result)
            return
        else:
            key = live.allocation.keys[task.position]
            if key and self._context.definition.options.wants_new_results:
                cache.drop(self._db, key)  # or the next run would pass on what has just failed
            status = ItemStatus(
                "failed", _cause(result), None, False, None, None, *attempt, result.failure
            )
        self._statuses.append((task.index, status))

    def _may_retry(self, task: Task, result: Result) -> Row | None:
        if budget := self._sweep.retry.budget(result.outcome):
            row = items.get(self._db, self._id, task.index)
            spent = Counter(json.loads(row["spent"]))
            if spent[result.outcome] < budget and self._can_grow(row, spent, result):
                return row
        return None

    def _can_grow(self, row: Row, spent: Counter[str], result: Result) -> bool:
        """An item that outgrows its executor fails alone, and not with its whole run."""
        growth = self._sweep.retry.memory_growth(spent + Counter([result.outcome]))
        if growth > 1:
            params, method = json.loads(row["params"]), self._stage.progress.method
            try:
                self._context.tasks.template(params, row["build"], method, growth)
            except Refused as error:
                result.reason += f"; it cannot be tried with more memory: {error}"
                return False
        return True

    def _retry(self, task: Task, row: Row, result: Result) -> None:
        spent = Counter(json.loads(row["spent"]))
        spent[result.outcome] += 1
        pause = backoff_seconds(
            spent[result.outcome], FIRST_RETRY_PAUSE_SECONDS, MAX_RETRY_PAUSE_SECONDS
        )
        if self._live.packed:  # both halves of a pair must be due at once, to share a job again
            pause = self._job_pauses.setdefault(self._live.job_of[task.position], pause)
        items.requeue(self._db, self._id, row["idx"], dict(spent), self._now + pause)
        self._stage.items_became_ready()
        if self._stage.step:
            self._steps.steps_changed(self._stage, [(row["idx"], ItemStatus("ready"))])

    def _keep_build(self, task: Task, result: Result) -> str | None:
        """Returns the name of the folder that it was made in, unless that is the run's own."""
        build = steps.get(self._db, self._id, task.index)
        if build.artifact and result.is_reusable and build.role != steps.PRIVATE:
            kept_builds.keep(self._db, build.artifact, result.build_size, task.attempt)
        return build.artifact

    def _keep_for_reuse(self, task: Task, seen: Observation, result: Result) -> None:
        key = self._live.allocation.keys[task.position]
        assert result.metrics is not None
        if key and result.is_reusable:
            entry = cache.Entry(
                key=key,
                run=self._id,
                idx=task.index,
                attempt=task.attempt,
                created=self._now,
                expires=seen.expires_at,
                parsing=self._context.tasks.parsing.fingerprint,
                has_stored_files=any(file.key for file in result.files),
                metrics=result.metrics,
                output=result.output,
                side_files=result.side_files,
            )
            self._entries.append(entry)
        elif key:
            self._state.warn("inputs changed while items ran, so their results were not cached")
        if self._sweep.previous and not self._context.definition.is_sandboxed:
            row = items.get(self._db, self._id, task.index)
            params, name = json.loads(row["params"]), self._context.definition.cache_name
            previous = {
                "run": self._id,
                "build": row["build"],
                "index": index_of(task.index),
                "params": params,
                "exit_code": seen.exit_code,
                "output": json.loads(result.output or "null"),
                "metrics": [metric.to_json() for metric in items.unpack_metrics(result.metrics)],
                "pins": seen.pins or task.pins,
            }
            identity = cache_key.identity(name, params, row["repetition"])
            cache.set_previous(self._db, identity, previous)

    def _row(self, task: Task, seen: Observation, result: Result | None) -> Attempt:
        took = seen.job_seconds if isinstance(seen, BenchmarkEnd) else seen.wall_time
        began = seen.state == "running" or took is not None
        start, end = seen.measured or (None, None)
        return Attempt(
            run=self._id,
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
            started=self._now - (took or 0) if began else None,
            ended=self._now if result else None,
            measures=to_json(result.measures) if result else None,
            measured_from=start,
            measured_to=end,
            measured_parts=to_json(list(seen.measured_parts)) if seen.measured_parts else None,
            log_incomplete=seen.log_incomplete,
            machine=self._machines.get(seen.machine),
        )


def _cause(result: Result) -> str:
    words = result.outcome.replace("_", " ")
    is_plain = result.outcome == "failed" or result.reason == words
    return result.reason if is_plain else f"{result.outcome}: {result.reason}"
