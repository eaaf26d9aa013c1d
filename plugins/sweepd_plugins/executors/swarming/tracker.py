"""Follows the tasks of one batch, and says how their items stand."""

import random
import threading
import time
from collections.abc import Mapping, Set
from pathlib import Path

from sweepd.plugin import Batch, JobEnd, Link, Observation, TryLater, launcher
from sweepd_plugins.executors.swarming import pins
from sweepd_plugins.executors.swarming.config import SwarmingConfig
from sweepd_plugins.executors.swarming.parallel import for_each
from sweepd_plugins.executors.swarming.program import as_run_on_a_bot
from sweepd_plugins.executors.swarming.services import prpc
from sweepd_plugins.executors.swarming.services.api import TasksApi
from sweepd_plugins.executors.swarming.services.cas import Cas
from sweepd_plugins.executors.swarming.services.messages import Status, TaskResult
from sweepd_plugins.executors.swarming.services.polls import Answers
from sweepd_plugins.executors.swarming.states import UNFINISHED, job_end
from sweepd_plugins.executors.swarming.stream import TaskStream

MAX_ENDS = 200
_MAX_FOLLOWED = 16


class Tracker:
    def __init__(self, config: SwarmingConfig, api: TasksApi, batch: Batch, folder: Path) -> None:
        self._config, self._api, self._folder = config, api, folder
        self._batch = as_run_on_a_bot(batch)
        self._absences = launcher.Absences(config.poll_interval)
        self._lock = threading.Lock()
        self._streams: dict[int, TaskStream] = {}

    def stream(self, job: int, task_id: str) -> TaskStream:
        with self._lock:
            if job not in self._streams:
                cas, folder = Cas(self._config), self._folder / str(job)
                self._streams[job] = TaskStream(self._api, cas, self._batch, job, task_id, folder)
            return self._streams[job]

    def without_task(self, job: int, pending: Set[int], end: JobEnd) -> list[Observation]:
        return launcher.JobReader(self._batch, job, self._folder / str(job)).observe(pending, end)

    def observe(
        self, task_ids: Mapping[int, str], answers: Answers, pending: Set[int]
    ) -> tuple[list[Observation], bool]:
        """Also tells whether there are more ends than one call takes."""
        results = {job: answers[task_id] for job, task_id in task_ids.items()}
        known = {job: each for job, each in results.items() if isinstance(each, TaskResult)}
        ended = [job for job, result in known.items() if result.state not in UNFINISHED]
        # Only stdout can tell when the later items of a job begin.
        followed = [
            job
            for job, result in known.items()
            if result.state == "RUNNING" and len(self._batch.jobs[job]) > 1
        ]
        found: dict[int, list[Observation]] = {}
        troubles: dict[int, TryLater] = {}

        def examine(job: int) -> None:
            # One task's trouble must not hold up the rest, but an outage need be met only once.
            if not any(isinstance(each, prpc.Outage) for each in troubles.copy().values()):
                try:
                    found[job] = self._examine(job, task_ids[job], results[job], pending)
                except TryLater as trouble:
                    troubles[job] = trouble

        unknown = sorted(results.keys() - known.keys())
        for_each(_some(ended, MAX_ENDS) + _some(followed, _MAX_FOLLOWED) + unknown, examine)
        if troubles and not any(found.values()) and len(ended) == len(known):
            raise next(iter(troubles.values()))
        for job, result in known.items():
            self._absences.found(job)
            if not found.get(job) and self._batch.jobs[job][0].position in pending:
                found[job] = self._unread(job, task_ids[job], result, troubles.get(job))
        observations = [observation for job in sorted(found) for observation in found[job]]
        return observations, len(ended) > MAX_ENDS and not troubles

    def _unread(
        self, job: int, task_id: str, result: TaskResult, trouble: TryLater | None
    ) -> list[Observation]:
        """How the job's first item stands, going by the task's state alone.

        One whose end has yet to be fetched must not go on looking queued, or it would be expired.
        """
        queued = result.state == "PENDING"
        observation = Observation(
            position=self._batch.jobs[job][0].position,
            state="queued" if queued else "running",
            reason="waiting for a bot" if queued else str(trouble or ""),
            external_id=task_id,
            host=result.bot_id,
            links=[Link("task", self._api.page(task_id))],
        )
        return [observation] if result.state in UNFINISHED or result.bot_id else []

    def _examine(
        self, job: int, task_id: str, result: TaskResult | Status, pending: Set[int]
    ) -> list[Observation]:
        stream = self.stream(job, task_id)
        if isinstance(result, Status):
            if result.code != prpc.NOT_FOUND:
                raise TryLater(f"cannot read task {task_id}: code {result.code}: {result.message}")
            lost = JobEnd("lost", f"Swarming does not know task {task_id}")
            return (
                stream.observe(pending, TaskResult(), lost) if self._absences.missing(job) else []
            )
        if result.state in UNFINISHED:
            stream.catch_up(ended=False)
            return stream.observe(pending, result, None)
        end, settings = job_end(result), self._batch.shape.settings
        if end.outcome == "expired":
            unseen = pins.why_no_bot(settings, self._config.pool, self._batch.jobs[job][0].pins)
            end = JobEnd("expired", end.reason + unseen)
        if end.outcome == "malformed":
            # A state that we do not know may be one in which the task still runs.
            self._api.cancel(task_id)
        elif result.bot_id or end.outcome == "succeeded":
            stream.catch_up(ended=True)
        found = stream.observe(pending, result, end)
        learnt = pins.learn(settings, self._config.pool, result)
        completed = result.completed_ts.timestamp() if result.completed_ts else time.time()
        for observation in found:
            observation.pins = learnt
            if result.cas_output_root:
                observation.expires_at = completed + self._config.cas.retention
        return found


def _some(jobs: list[int], most: int) -> list[int]:
    """Picked at random, so that jobs which keep failing cannot starve the others."""
    return sorted(random.sample(jobs, min(most, len(jobs))))
