"""From a shape to the flags of sbatch."""

import math

from sweepd.plugin import Shape
from sweepd_plugins.executors.slurm.config import SlurmConfig, SlurmSettings

# For the prolog, and for copying inputs and outputs, which no timeout of the sweep covers.
_SPARE_SECONDS = 300
_SPARE_SECONDS_PER_TASK = 5


def placement(config: SlurmConfig, settings: SlurmSettings) -> list[str]:
    keys = ("partition", "account", "qos", "constraint")
    values = {key: getattr(settings, key) or getattr(config, key) for key in keys}
    return [f"--{key}={value}" for key, value in values.items() if value]


def job_flags(config: SlurmConfig, shape: Shape, tasks: int) -> list[str]:
    settings: SlurmSettings = shape.settings
    # The engine retries. Each job's script sends its own output where it belongs.
    flags = ["--no-requeue", "--chdir=/", "--output=/dev/null", "--export=ALL", "--nodes=1"]
    flags += placement(config, settings)
    if shape.cpu:
        flags.append(f"--cpus-per-task={math.ceil(shape.cpu)}")
    if shape.memory:
        flags.append(f"--mem={math.ceil(shape.memory / 2**20)}M")
    if shape.gpu:
        kind = f"{settings.gpu_type}:" if settings.gpu_type else ""
        flags.append(f"--gres=gpu:{kind}{shape.gpu}")
    if shape.exclusive:
        flags.append("--exclusive")
    if seconds := settings.time or _time_needed(shape, tasks):
        flags.append(f"--time={math.ceil(seconds / 60)}")
    return [*flags, *config.options, *settings.options]


def _time_needed(shape: Shape, tasks: int) -> float | None:
    if shape.timeout is None:
        return None
    steps = 1 + shape.warmup + (shape.before is not None) + (shape.after is not None)
    each = steps * (shape.timeout + shape.grace) + _SPARE_SECONDS_PER_TASK
    return tasks * each + _SPARE_SECONDS
