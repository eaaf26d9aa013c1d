"""One Swarming task for each job."""

import shutil
import threading
import time
from collections.abc import Collection, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from pathlib import Path

from sweepd.plugin import (
    Batch,
    Executor,
    ExecutorContext,
    Handle,
    JobEnd,
    Limits,
    Observation,
    Pins,
    Refused,
    Shape,
    TryLater,
    check_secret_names,
    launcher,
)
from sweepd_plugins.executors.swarming import pins, rules
from sweepd_plugins.executors.swarming.config import SwarmingConfig
from sweepd_plugins.executors.swarming.dispatch import Dispatch
from sweepd_plugins.executors.swarming.ledger import Ledger
from sweepd_plugins.executors.swarming.parallel import for_each
from sweepd_plugins.executors.swarming.program import MAX_ITEMS_IN_A_JOB
from sweepd_plugins.executors.swarming.request import check_timeouts
from sweepd_plugins.executors.swarming.services.api import MAX_IDS, TasksApi
from sweepd_plugins.executors.swarming.services.cas import Cas
from sweepd_plugins.executors.swarming.services.connections import Connections
from sweepd_plugins.executors.swarming.services.notifications import Notifications
from sweepd_plugins.executors.swarming.services.polls import SharedPolls
from sweepd_plugins.executors.swarming.services.tokens import EMAIL_SCOPE, PUBSUB_SCOPE, Tokens
from sweepd_plugins.executors.swarming.tracker import Tracker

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
        return Ledger.new(batch).handle()

    def submit(self, batch: Batch, handle: Handle) -> Handle:
        ledger = Ledger.of(handle)
        fields = self._notifications.request_fields(batch.name) if self._notifications else {}
        self._live(batch).dispatch.create(ledger, self._folder(batch) / "inputs", fields)
        self._polls.watch(batch.name, list(filter(None, ledger.task_ids)))
        return ledger.handle()

    def poll(
        self, batch: Batch, handle: Handle, pending: Set[int]
    ) -> tuple[Sequence[Observation], Handle]:
        ledger, live = Ledger.of(handle), self._live(batch)
        jobs = {
            job
            for job, tasks in enumerate(batch.jobs)
            if any(task.position in pending for task in tasks)
        }
        # Only a cancel brings a poll with no finished submit before it.
        if in_doubt := jobs.intersection(ledger.in_doubt()):
            live.dispatch.recall(ledger, in_doubt)
        task_ids = {job: task_id for job in sorted(jobs) if (task_id := ledger.task_ids[job])}
        patience = batch.shape.queue_timeout
        if patience and time.time() - ledger.prepared_at >= patience:
            # The engine may now expire a task for being queued, so that news must be fresh.
            self._polls.outdate_if_queued(batch.name)
        answers = self._polls.poll(batch.name, list(task_ids.values()))
        try:
            found, more = live.tracker.observe(task_ids, answers, pending)
        except OSError as error:
            raise TryLater(f"cannot keep results in {self._folder(batch)}: {error}") from None
        for job in sorted(jobs - task_ids.keys()):
            if refusal := ledger.refusals.get(str(job)):
                found += live.tracker.without_task(job, pending, JobEnd("rejected", refusal))
            elif live.never_found.missing(job):
                end = JobEnd("cancelled", "no task was created")
                found += live.tracker.without_task(job, pending, end)
        if more:
            self._context.wake(batch.name)
        return found, ledger.handle()

    def log(self, batch: Batch, handle: Handle, position: int, offset: int) -> Iterator[bytes]:
        for job, task_id in enumerate(Ledger.of(handle).task_ids):
            if task_id and any(task.position == position for task in batch.jobs[job]):
                yield from self._live(batch).tracker.stream(job, task_id).log(position, offset)

    def cancel(self, batch: Batch, handle: Handle, jobs: Collection[int]) -> Handle:
        task_ids = Ledger.of(handle).task_ids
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
