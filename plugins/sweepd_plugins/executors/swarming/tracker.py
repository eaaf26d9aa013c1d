"""Follows the tasks of one batch, fetches their output, and says how their items stand."""

import random
import shutil
import threading
import time
from collections.abc import Iterator, Mapping, Set
from pathlib import Path

from sweepd.plugin import (
    Batch,
    JobEnd,
    Link,
    NotFound,
    Observation,
    Outcome,
    Refused,
    Task,
    TryLater,
    launcher,
)
from sweepd_plugins.executors.swarming import SwarmingConfig, pins
from sweepd_plugins.executors.swarming import api as prpc
from sweepd_plugins.executors.swarming.api import (
    Answers,
    CasReference,
    Status,
    TaskResult,
    TasksApi,
    for_each,
)
from sweepd_plugins.executors.swarming.cas import Cas
from sweepd_plugins.executors.swarming.request import as_run_on_a_bot, outputs_name

UNFINISHED = ("PENDING", "RUNNING")

_ENDS: dict[str, tuple[Outcome, str]] = {
    "BOT_DIED": ("infra_failed", "the bot died or stopped answering"),
    "TIMED_OUT": ("timed_out", "Swarming stopped the task for running, or being silent, too long"),
    "EXPIRED": ("expired", "no bot took the task in time"),
    "NO_RESOURCE": (
        "expired",
        "no live bot has the task's dimensions; check swarming.dimensions, or set "
        "swarming.wait_for_capacity",
    ),
    "CANCELED": ("cancelled", "the task was cancelled before it ran"),
    "KILLED": ("cancelled", "the task was cancelled while it ran"),
}


def job_end(result: TaskResult) -> JobEnd:
    # The state comes first: after an abnormal end the exit code and flags mean little.
    if result.state == "COMPLETED":
        return _completed(result)
    if result.state == "CLIENT_ERROR":
        return JobEnd("rejected", f"CLIENT_ERROR: {_missing(result)}")
    if result.state in _ENDS:
        outcome, reason = _ENDS[result.state]
        return JobEnd(outcome, f"{result.state}: {reason}")
    return JobEnd("malformed", f"Swarming's result has no state that sweepd knows: {result.state}")


def _completed(result: TaskResult) -> JobEnd:
    if result.internal_failure:
        return JobEnd("infra_failed", "the bot had an internal failure")
    # This is the launcher's status. The items' own exit codes are in what it printed.
    if result.exit_code or result.failure:
        reason = f"sweepd's launcher exited with {result.exit_code} on bot {result.bot_id}"
        return JobEnd("infra_failed", reason)
    return JobEnd("succeeded")


def _missing(result: TaskResult) -> str:
    missing = [f"CIPD package {each.package_name} {each.version}" for each in result.missing_cipd]
    missing += [f"CAS tree {each.digest} in {each.cas_instance}" for each in result.missing_cas]
    return f"the bot could not fetch {', '.join(missing) or 'the inputs of the task'}"


class TaskStream:
    """One task's stdout and outputs, fetched and read as its items' results."""

    def __init__(
        self, api: TasksApi, cas: Cas, batch: Batch, job: int, task_id: str, folder: Path
    ) -> None:
        self._api, self._cas, self._task_id, self._folder = api, cas, task_id, folder
        self._reader = launcher.JobReader(batch, job, folder, self._retrieve)
        self._reading = threading.Lock()
        self._output_root: CasReference | None = None

    def catch_up(self, ended: bool) -> None:
        with self._reading:
            for chunk in self._api.stdout(self._task_id, self._reader.resume()):
                # NULs stand for a part that the server lacks, and that may yet arrive.
                received, hole, _ = chunk.partition(b"\0")
                self._reader.feed(chunk if ended else received)
                if hole and not ended:
                    return

    def log(self, position: int, offset: int) -> Iterator[bytes]:
        self.catch_up(ended=False)
        return self._reader.log(position, offset)

    def observe(
        self, pending: Set[int], result: TaskResult, end: launcher.JobEnd | None
    ) -> list[Observation]:
        self._output_root = root = result.cas_output_root
        links = [Link("task", self._api.page(self._task_id))]
        if root:
            links.append(Link("outputs", f"cas://{root.cas_instance}/{root.digest}"))
        return self._reader.observe(
            pending, end, external_id=self._task_id, host=result.bot_id, links=links
        )

    def _retrieve(self, task: Task, target: Path) -> bool:
        tree, partial = self._folder / "cas", self._folder / "cas.partial"
        try:
            if self._output_root and not tree.exists():
                shutil.rmtree(partial, ignore_errors=True)
                self._cas.download(self._output_root, partial)
                partial.rename(tree)
            shutil.copyfile(tree / outputs_name(task), target)
        except (NotFound, FileNotFoundError):
            return False
        except Refused as refusal:
            # The work is done, and its outputs can still be had once the config is fixed.
            raise TryLater(str(refusal)) from None
        return True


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
        """Report on the tasks, and tell whether there are more ends than one call takes."""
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
        for_each(_sample(ended, MAX_ENDS) + _sample(followed, _MAX_FOLLOWED) + unknown, examine)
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
        """Report on the job's first item, going by the task's state alone.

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


def _sample(jobs: list[int], most: int) -> list[int]:
    """Pick jobs at random, so that those which keep failing cannot starve the others."""
    return sorted(random.sample(jobs, min(most, len(jobs))))
