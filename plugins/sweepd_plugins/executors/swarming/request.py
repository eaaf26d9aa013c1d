"""Builds the `NewTask` request for one job: its command, secret bytes, tags and limits."""

import base64
import dataclasses
import json
import math
import shlex
from collections.abc import Mapping, Sequence
from functools import cached_property
from importlib import resources

from sweepd.plugin import (
    Batch,
    ExecutorContext,
    HostSecret,
    Json,
    ProgressChannel,
    Refused,
    Shape,
    Task,
    launcher,
)
from sweepd_plugins.executors.swarming import SwarmingConfig, SwarmingSettings, pins
from sweepd_plugins.executors.swarming.cas import path_in_tree
from sweepd_plugins.executors.swarming.rules import OWN_TAG_PREFIX

MAX_ITEMS_IN_A_JOB = 50
"""Each item takes some 250 of the secret bytes."""

_MAX_SECRET_BYTES = 20480
# The server stores a request in one datastore entity of 1 MiB.
_MAX_COMMAND_BYTES = 900_000
# The server keeps about 100 MiB of stdout, in which the launcher's frames are base64.
_MAX_LOG_BYTES = 64 * 2**20
_BOT_SIDE = resources.files(__package__).joinpath("bot_side.sh").read_text()


def outputs_name(task: Task) -> str:
    return f"{task.position}.tar"


def as_run_on_a_bot(batch: Batch) -> Batch:
    """Drop the image, and cap each log so that it cannot crowd later results out of stdout."""
    limit = min(batch.shape.log_limit, _MAX_LOG_BYTES // max(map(len, batch.jobs)))
    shape = dataclasses.replace(batch.shape, image=None, log_limit=limit)
    return dataclasses.replace(batch, shape=shape)


class Programs:
    """The command and secret bytes for each job of a batch."""

    def __init__(
        self, batch: Batch, context: ExecutorContext, secrets: Mapping[str, HostSecret]
    ) -> None:
        self._batch, self._context, self._secrets = as_run_on_a_bot(batch), context, secrets
        self._turns = {task.position: n for job in batch.jobs for n, task in enumerate(job, 1)}

    def properties(self, job: int) -> Json:
        secret_bytes = base64.b64encode(self._secret_bytes(job)).decode()
        return {"command": self._command(job), "secretBytes": secret_bytes}

    def _command(self, job: int) -> Sequence[str]:
        shape = self._batch.shape
        reports = self._progress(self._batch.jobs[job][0])
        transport = launcher.Transport(
            fetch=lambda task, file: launcher.copy_from(path_in_tree(file)),
            prelude=_BOT_SIDE,
            on_task=self._task_steps,
            files=self._files,
            masked=["SWEEPD_PROGRESS_TOKEN"] if reports else [],
        )
        if shape.outputs:
            transport = dataclasses.replace(
                transport, send=lambda task: launcher.copy_to(outputs_name(task)), inline_limit=0
            )
        script = launcher.script(self._batch, transport, [job])
        command = launcher.inline_command(
            script, job, "${ISOLATED_OUTDIR}" if shape.outputs else ""
        )
        if sum(map(len, command)) > _MAX_COMMAND_BYTES:
            raise Refused(
                "the script, arguments, environment and input names of one job are too large for "
                "a Swarming task; lower items_per_job, or move large values into `inputs`"
            )
        return command

    def _secret_bytes(self, job: int) -> bytes:
        """Return the secrets as compact JSON, in the order of keys that `bot_side.sh` relies on."""
        content = {
            "sweep": self._batch.shape.sweep,
            "run": self._batch.run,
            "attempts": [self._identity(task) for task in self._batch.jobs[job]],
            "secrets": self._encoded_secrets,
        }
        encoded = json.dumps(content, separators=(",", ":")).encode()
        if len(encoded) > _MAX_SECRET_BYTES:
            raise Refused(
                f"secrets: with the job's tokens they take {len(encoded)} bytes, and Swarming "
                f"carries {_MAX_SECRET_BYTES}; use fewer or smaller ones, or lower items_per_job"
            )
        return encoded

    @cached_property
    def _encoded_secrets(self) -> dict[str, str]:
        return {
            variable: base64.b64encode(self._secrets[name].read()).decode()
            for variable, name in self._batch.shape.secrets.items()
        }

    def _progress(self, task: Task) -> ProgressChannel | None:
        return self._context.progress(self._batch.name, task.position)

    def _identity(self, task: Task) -> Json:
        identity: Json = {"item": task.item_index, "attempt": task.attempt}
        if channel := self._progress(task):
            identity |= {"progress_url": channel.url, "progress_token": channel.token}
        return identity

    def _task_steps(self, task: Task) -> str:
        secrets, channel = self._batch.shape.secrets, self._progress(task)
        steps = ['swarming_link "$sw_start" "$PWD"']
        if secrets or channel:
            steps.append("swarming_read_secret_bytes")
        steps += [f"swarming_export_secret {variable}" for variable in secrets]
        if channel:
            steps.append(f"export SWEEPD_PROGRESS_URL={shlex.quote(channel.url)}")
            steps.append(f"swarming_export_progress_token {self._turns[task.position]}")
        return " && ".join(steps)

    def _files(self, task: Task) -> dict[str, str]:
        if task.previous is None:
            return {}
        description = {
            "sweep": self._batch.shape.sweep,
            "run": self._batch.run,
            "item": task.item_index,
            "attempt": task.attempt,
            "values": dict(task.values),
            "pins": task.pins,
        }
        return {"SWEEPD_DESCRIPTION": json.dumps(description)}


BATCH_TAG = f"{OWN_TAG_PREFIX}batch:"
JOB_TAG = f"{OWN_TAG_PREFIX}job:"

_MIN_SECONDS = 30
_MAX_RUN = 601140
_MAX_WAIT = 604800
_MAX_GRACE = 3600
# A task is silent while packages, inputs and outputs are moved.
_TRANSFER_SECONDS = 600


def check_timeouts(shape: Shape) -> None:
    for key, seconds, most in (
        ("timeout", shape.timeout, _MAX_RUN),
        ("idle_timeout", shape.idle_timeout, _MAX_RUN),
        ("queue_timeout", shape.queue_timeout, _MAX_WAIT),
        ("grace", shape.grace, _MAX_GRACE),
    ):
        if seconds and seconds > most:
            raise Refused(f"{key}: Swarming allows at most {most} seconds; lower it")


def new_task(config: SwarmingConfig, batch: Batch, job: int, properties: Json) -> Json:
    """Build a request. `properties` holds the command, and all that the settings do not decide."""
    shape, tasks = batch.shape, batch.jobs[job]
    settings: SwarmingSettings = shape.settings
    first = tasks[0]
    others = f" and {len(tasks) - 1} more" if len(tasks) > 1 else ""
    request = {
        "name": f"{settings.name_prefix}{shape.sweep}, run {batch.run}, "
        f"item {first.item_index}{others}, attempt {first.attempt}",
        "priority": settings.priority,
        "tags": _tags(batch, job),
        "realm": config.realm,
        "serviceAccount": config.service_account,
        "taskSlices": [
            {
                "expirationSecs": _clamp(shape.queue_timeout, _MAX_WAIT),
                "waitForCapacity": settings.wait_for_capacity,
                "properties": properties
                | _timeouts(shape, len(tasks))
                | _bot_needs(settings, config.pool, first),
            }
        ],
    }
    return {key: value for key, value in request.items() if value is not None}


def _tags(batch: Batch, job: int) -> Sequence[str]:
    # A search reads `|` as "or", so a value that held one could never be found.
    sweep = batch.shape.sweep.replace("|", "_").encode()[:256].decode(errors="ignore").strip()
    own = [f"sweep:{sweep}", f"run:{batch.run}"]
    for task in batch.jobs[job]:
        own += [f"item:{task.item_index}", f"attempt:{task.attempt}"]
    tags = [OWN_TAG_PREFIX + tag for tag in own] + [BATCH_TAG + batch.name, f"{JOB_TAG}{job}"]
    return sorted({*tags, *batch.shape.settings.tags})


def _clamp(seconds: float | None, most: int) -> int:
    return most if seconds is None else min(max(math.ceil(seconds), _MIN_SECONDS), most)


def _timeouts(shape: Shape, items: int) -> Json:
    """Return backstop limits. The launcher enforces the sweep's own, item by item."""
    stop_time = launcher.stop_time(shape)
    timeouts = {
        "executionTimeoutSecs": _clamp(launcher.job_deadline(shape, items), _MAX_RUN),
        # To a bot, a grace of 0 means waiting for ever.
        "gracePeriodSecs": min(max(math.ceil(stop_time), 1), _MAX_GRACE),
    }
    if shape.idle_timeout:
        silence = shape.idle_timeout + stop_time + _TRANSFER_SECONDS
        timeouts["ioTimeoutSecs"] = _clamp(silence, _MAX_RUN)
    return timeouts


def _bot_needs(settings: SwarmingSettings, pool: str, task: Task) -> Json:
    dimensions = pins.bound_dimensions(settings, pool, task.pins)
    needs: Json = {
        "dimensions": [
            {"key": key, "value": value}
            for key, values in sorted(dimensions.items())
            for value in sorted(values)
        ],
        "caches": [{"name": name, "path": path} for name, path in sorted(settings.caches.items())],
    }
    if packages := pins.bound_packages(settings, pool, task.pins):
        needs["cipdInput"] = {
            "server": settings.cipd_server or "",
            "packages": [
                {"packageName": package.name, "version": package.version, "path": package.path}
                for package in sorted(packages, key=lambda package: (package.path, package.name))
            ],
        }
    return needs
