"""Gives each job exactly one task, and finds the tasks of a call whose outcome is unknown."""

import contextlib
import shutil
import time
from collections.abc import Collection
from pathlib import Path

from sweepd.plugin import Batch, ExecutorContext, Json, Refused
from sweepd_plugins.executors.swarming.config import SwarmingConfig
from sweepd_plugins.executors.swarming.inputs import InputTrees
from sweepd_plugins.executors.swarming.ledger import Ledger
from sweepd_plugins.executors.swarming.parallel import for_each
from sweepd_plugins.executors.swarming.program import Programs
from sweepd_plugins.executors.swarming.request import BATCH_TAG, JOB_TAG, new_task
from sweepd_plugins.executors.swarming.services.api import TasksApi
from sweepd_plugins.executors.swarming.services.cas import Cas

# The server remembers a request_uuid for seven days.
_UUID_TRUSTED_SECONDS = 6 * 86400


class Dispatch:
    """For one batch."""

    def __init__(
        self, config: SwarmingConfig, context: ExecutorContext, api: TasksApi, batch: Batch
    ) -> None:
        self._config, self._context, self._api, self._batch = config, context, api, batch
        # A submit that fails returns no handle, so this spares the next one the same calls.
        self._created: dict[int, str] = {}

    def create(self, ledger: Ledger, staging: Path, extra_fields: Json) -> None:
        """Leaves no job in doubt, or raises `TryLater`."""
        programs = Programs(self._batch, self._context, self._config.secrets)
        trees = InputTrees(Cas(self._config), self._context.storage, staging)

        def create_one(job: int) -> None:
            tasks = self._batch.jobs[job]
            try:
                properties = programs.properties(job)
                if self._batch.shape.outputs or any(task.inputs for task in tasks):
                    properties["casInputRoot"] = trees.root(tasks)
                self._send(ledger, job, properties, extra_fields)
            except Refused as refusal:
                ledger.refusals[str(job)] = str(refusal)

        if time.time() - ledger.prepared_at > _UUID_TRUSTED_SECONDS:
            self._search_if_allowed()
        ledger.adopt(self._created)
        try:
            for_each(ledger.in_doubt(), create_one)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
        # What is refused now, such as an input that has changed, may have gone through before.
        if ledger.refusals:
            self._search_if_allowed()
        ledger.adopt(self._created)

    def recall(self, ledger: Ledger, jobs: Collection[int]) -> None:
        """Cancel whatever tasks exist for these jobs, which are in doubt, and note their ids."""
        try:
            self._search()
        except Refused:
            for_each(set(jobs) - self._created.keys(), lambda job: self._claim(ledger, job))
        found = {job: self._created[job] for job in jobs if job in self._created}
        for_each(found.values(), self._api.cancel)
        ledger.adopt(found)

    def _claim(self, ledger: Ledger, job: int) -> None:
        """With no right to search, the job's uuid gives its task, or a new one that is harmless."""
        with contextlib.suppress(Refused):
            self._send(ledger, job, {"command": ["true"]}, {})

    def _send(self, ledger: Ledger, job: int, properties: Json, extra_fields: Json) -> None:
        request = new_task(self._config, self._batch, job, properties) | extra_fields
        self._created[job] = self._api.create(request | {"requestUuid": ledger.job_uuid(job)})

    def _search_if_allowed(self) -> None:
        with contextlib.suppress(Refused):
            self._search()

    def _search(self) -> None:
        jobs = {f"{JOB_TAG}{job}": job for job in range(len(self._batch.jobs))}
        for task in self._api.search([f"pool:{self._config.pool}", BATCH_TAG + self._batch.name]):
            for tag in jobs.keys() & set(task.tags):
                self._created.setdefault(jobs[tag], task.task_id)
