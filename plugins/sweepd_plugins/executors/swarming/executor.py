"""The Swarming executor gives each job exactly one task, even when a reply is lost."""

import contextlib
import copy
import shutil
import threading
import time
import uuid
from collections.abc import Collection, Iterator, Mapping, Sequence, Set
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from sweepd.plugin import (
    Batch,
    Executor,
    ExecutorContext,
    Handle,
    JobEnd,
    Json,
    Limits,
    Observation,
    Pins,
    Refused,
    Shape,
    TryLater,
    launcher,
)
from sweepd.plugin._internal import check_secret_names
from sweepd_plugins.executors.swarming import SwarmingConfig, pins, rules
from sweepd_plugins.executors.swarming.api import MAX_IDS, SharedPolls, TasksApi, for_each
from sweepd_plugins.executors.swarming.auth import EMAIL_SCOPE, PUBSUB_SCOPE, Connections, Tokens
from sweepd_plugins.executors.swarming.cas import Cas, InputTrees
from sweepd_plugins.executors.swarming.notifications import Notifications
from sweepd_plugins.executors.swarming.request import (
    BATCH_TAG,
    JOB_TAG,
    MAX_ITEMS_IN_A_JOB,
    Programs,
    check_timeouts,
    new_task,
)
from sweepd_plugins.executors.swarming.tracker import Tracker

_NAMESPACE = uuid.UUID("0b0d3c0e-5f5c-4a0b-9a53-7377656570d0")


@dataclass(kw_only=True)
class TaskIds:
    """The handle, which says which task stands for each job of a batch."""

    version: int = 1
    request_uuid: str
    """The namespace of the jobs' own. It is stored before any of them is sent."""
    prepared_at: float
    task_ids: list[str | None]
    refusals: dict[str, str] = field(default_factory=dict)
    """Why a job has no task, by its number. A job with neither is unconfirmed."""

    @classmethod
    def new(cls, batch: Batch) -> Self:
        return cls(
            request_uuid=str(uuid.uuid5(_NAMESPACE, batch.name)),
            prepared_at=time.time(),
            task_ids=[None] * len(batch.jobs),
        )

    @classmethod
    def of(cls, handle: Handle) -> Self:
        """Copy a handle, so that a call that fails leaves the engine's own as it was."""
        return cls(**copy.deepcopy(handle))

    def handle(self) -> Handle:
        return asdict(self)

    def job_uuid(self, job: int) -> str:
        return str(uuid.uuid5(uuid.UUID(self.request_uuid), str(job)))

    def unconfirmed(self) -> list[int]:
        return [
            job
            for job, task_id in enumerate(self.task_ids)
            if task_id is None and str(job) not in self.refusals
        ]

    def adopt(self, task_ids: dict[int, str]) -> None:
        for job, task_id in task_ids.items():
            self.task_ids[job] = task_id
            self.refusals.pop(str(job), None)


# The server remembers a request_uuid for seven days.
_UUID_TRUSTED_SECONDS = 6 * 86400


class Dispatch:
    """Creates the tasks of one batch, and finds those of a call whose outcome is unknown."""

    def __init__(
        self, config: SwarmingConfig, context: ExecutorContext, api: TasksApi, batch: Batch
    ) -> None:
        self._config, self._context, self._api, self._batch = config, context, api, batch
        # A submit that fails returns no handle, so this spares the next one the same calls.
        self._created: dict[int, str] = {}

    def create(self, ids: TaskIds, staging: Path, extra_fields: Json) -> None:
        """Give every job a task or a refusal, or raise `TryLater`."""
        programs = Programs(self._batch, self._context, self._config.secrets)
        trees = InputTrees(Cas(self._config), self._context.storage, staging)

        def create_one(job: int) -> None:
            tasks = self._batch.jobs[job]
            try:
                properties = programs.properties(job)
                if self._batch.shape.outputs or any(task.inputs for task in tasks):
                    properties["casInputRoot"] = trees.root(tasks)
                self._send(ids, job, properties, extra_fields)
            except Refused as refusal:
                ids.refusals[str(job)] = str(refusal)

        if time.time() - ids.prepared_at > _UUID_TRUSTED_SECONDS:
            self._search_if_allowed()
        ids.adopt(self._created)
        try:
            for_each(ids.unconfirmed(), create_one)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
        # What is refused now, such as an input that has changed, may have gone through before.
        if ids.refusals:
            self._search_if_allowed()
        ids.adopt(self._created)

    def cancel_unconfirmed(self, ids: TaskIds, jobs: Collection[int]) -> None:
        """Cancel whatever tasks exist for these unconfirmed jobs, and note their ids."""
        try:
            self._search()
        except Refused:
            for_each(set(jobs) - self._created.keys(), lambda job: self._claim(ids, job))
        found = {job: self._created[job] for job in jobs if job in self._created}
        for_each(found.values(), self._api.cancel)
        ids.adopt(found)

    def _claim(self, ids: TaskIds, job: int) -> None:
        # With no right to search, the job's uuid gives its task, or a new one that is harmless.
        with contextlib.suppress(Refused):
            self._send(ids, job, {"command": ["true"]}, {})

    def _send(self, ids: TaskIds, job: int, properties: Json, extra_fields: Json) -> None:
        request = new_task(self._config, self._batch, job, properties) | extra_fields
        self._created[job] = self._api.create(request | {"requestUuid": ids.job_uuid(job)})

    def _search_if_allowed(self) -> None:
        with contextlib.suppress(Refused):
            self._search()

    def _search(self) -> None:
        jobs = {f"{JOB_TAG}{job}": job for job in range(len(self._batch.jobs))}
        for task in self._api.search([f"pool:{self._config.pool}", BATCH_TAG + self._batch.name]):
            for tag in jobs.keys() & set(task.tags):
                self._created.setdefault(jobs[tag], task.task_id)


# For so many poll intervals, a request that may still be on its way is looked for.
_SEARCH_INTERVALS = 6


@dataclass(frozen=True)
class _LiveBatch:
    """What is kept in memory. A new process can do without it."""

    dispatch: Dispatch
    tracker: Tracker
    never_found: launcher.Absences


class SwarmingExecutor(Executor):
    def __init__(self, config: SwarmingConfig, context: ExecutorContext) -> None:
        self._config, self._context = config, context
        self.poll_interval = config.poll_interval
        connections = Connections()
        self._api = TasksApi(config.server, Tokens(config, connections, EMAIL_SCOPE))
        self._polls = SharedPolls(self._api)
        self._notifications = config.pubsub and Notifications(
            config.pubsub, context, Tokens(config, connections, PUBSUB_SCOPE), self._polls
        )
        self._lock = threading.Lock()
        self._batches: dict[str, _LiveBatch] = {}

    def check(self, shape: Shape) -> Limits:
        config = self._config
        check_secret_names(shape.secrets, config.secrets, self._context.name)
        rules.check_settings(shape.settings)
        check_timeouts(shape)
        if shape.has_inputs or shape.outputs:
            Cas(config).require_instance()
        learns_pins = pins.learns_pins(shape.settings)
        return Limits(
            max_jobs=MAX_IDS,
            # Pins belong to an item, and a task can obey only one set of them.
            max_tasks_per_job=1 if learns_pins else MAX_ITEMS_IN_A_JOB,
            isolates=True,
            fingerprint=f"{config.server} {config.pool} {config.realm} {config.service_account}",
            pin_key=pins.refs(shape.settings) or None,
            learns_pins=learns_pins,
            offers=launcher.OFFERS,
        )

    def pin(self, shape: Shape, name: str, stop: threading.Event) -> Pins:
        refs = pins.refs(shape.settings)
        fix = "give a tag or an instance id in swarming.cipd_packages"
        return Pins({}, unpinned=refs and f"a CIPD ref can move ({refs}); {fix}")

    def secret_values(self, shape: Shape) -> Sequence[bytes]:
        return [self._config.secrets[name].read() for name in shape.secrets.values()]

    def prepare(self, batch: Batch) -> Handle:
        return TaskIds.new(batch).handle()

    def submit(self, batch: Batch, handle: Handle) -> Handle:
        ids = TaskIds.of(handle)
        fields = self._notifications.request_fields(batch.name) if self._notifications else {}
        self._live(batch).dispatch.create(ids, self._folder(batch) / "inputs", fields)
        self._polls.watch(batch.name, list(filter(None, ids.task_ids)))
        return ids.handle()

    def poll(
        self, batch: Batch, handle: Handle, pending: Set[int]
    ) -> tuple[Sequence[Observation], Handle]:
        ids, live = TaskIds.of(handle), self._live(batch)
        jobs = {
            job
            for job, tasks in enumerate(batch.jobs)
            if any(task.position in pending for task in tasks)
        }
        # Only a cancel brings a poll with no finished submit before it.
        if unconfirmed := jobs.intersection(ids.unconfirmed()):
            live.dispatch.cancel_unconfirmed(ids, unconfirmed)
        task_ids = {job: task_id for job in sorted(jobs) if (task_id := ids.task_ids[job])}
        patience = batch.shape.queue_timeout
        if patience and time.time() - ids.prepared_at >= patience:
            # The engine may now expire a task for being queued, so that news must be fresh.
            self._polls.outdate_if_queued(batch.name)
        answers = self._polls.poll(batch.name, list(task_ids.values()))
        try:
            found, more = live.tracker.observe(task_ids, answers, pending)
        except OSError as error:
            raise TryLater(f"cannot keep results in {self._folder(batch)}: {error}") from None
        for job in sorted(jobs - task_ids.keys()):
            if refusal := ids.refusals.get(str(job)):
                found += live.tracker.without_task(job, pending, JobEnd("rejected", refusal))
            elif live.never_found.missing(job):
                end = JobEnd("cancelled", "no task was created")
                found += live.tracker.without_task(job, pending, end)
        if more:
            self._context.wake(batch.name)
        return found, ids.handle()

    def log(self, batch: Batch, handle: Handle, position: int, offset: int) -> Iterator[bytes]:
        for job, task_id in enumerate(TaskIds.of(handle).task_ids):
            if task_id and any(task.position == position for task in batch.jobs[job]):
                yield from self._live(batch).tracker.stream(job, task_id).log(position, offset)

    def cancel(self, batch: Batch, handle: Handle, jobs: Collection[int]) -> Handle:
        task_ids = TaskIds.of(handle).task_ids
        # The last first, or the bots that are freed would take the tasks that are still queued.
        doomed = filter(None, (task_ids[job] for job in sorted(jobs, reverse=True)))
        for_each(doomed, self._api.cancel)
        self._polls.outdate(batch.name)
        return handle

    def release(self, batch: Batch, handle: Handle) -> None:
        self._polls.forget(batch.name)
        self._batches.pop(batch.name, None)
        try:
            shutil.rmtree(self._folder(batch))
        except FileNotFoundError:
            pass
        except OSError as error:
            raise TryLater(f"cannot remove {error.filename}: {error.strerror}") from None

    def watch(self, stop: threading.Event) -> None:
        if self._notifications:
            self._notifications.pull_until(stop)

    def notify(self, headers: Mapping[str, str], body: bytes) -> None:
        if not self._notifications:
            raise Refused(f"executor {self._context.name!r} has no `pubsub` in the config")
        self._notifications.take_push(body)

    def _folder(self, batch: Batch) -> Path:
        return self._context.scratch / batch.name

    def _live(self, batch: Batch) -> _LiveBatch:
        with self._lock:
            if batch.name not in self._batches:
                self._batches[batch.name] = _LiveBatch(
                    Dispatch(self._config, self._context, self._api, batch),
                    Tracker(self._config, self._api, batch, self._folder(batch)),
                    launcher.Absences(_SEARCH_INTERVALS * self.poll_interval),
                )
            return self._batches[batch.name]
