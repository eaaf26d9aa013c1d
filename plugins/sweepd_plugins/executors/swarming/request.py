"""Words one job as a `NewTask` request."""

import math
from collections.abc import Sequence

from sweepd.plugin import Batch, Json, Refused, Shape, Task, launcher
from sweepd_plugins.executors.swarming import pins
from sweepd_plugins.executors.swarming.config import SwarmingConfig
from sweepd_plugins.executors.swarming.rules import OWN_TAG_PREFIX
from sweepd_plugins.executors.swarming.settings import SwarmingSettings

BATCH_TAG = f"{OWN_TAG_PREFIX}batch:"
JOB_TAG = f"{OWN_TAG_PREFIX}job:"

_SHORTEST = 30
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
    """`properties` holds the command, and what else depends on more than the sweep's settings."""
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
    return most if seconds is None else min(max(math.ceil(seconds), _SHORTEST), most)


def _timeouts(shape: Shape, items: int) -> Json:
    """Backstops. The launcher enforces the sweep's own limits, item by item, however short."""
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
