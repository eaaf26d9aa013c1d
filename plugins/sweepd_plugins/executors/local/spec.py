"""Turns a batch into what a supervisor needs: files in its folder, and one JSON value."""

import filecmp
import json
import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

from sweepd.plugin import (
    Batch,
    ExecutorContext,
    Input,
    Json,
    NotFound,
    ObjectStore,
    Refused,
    Shape,
    Storage,
    Task,
    launcher,
    spellings,
)
from sweepd_plugins.executors.local.cores import one_cpu_per_core
from sweepd_plugins.executors.local.counters import instruction_counter
from sweepd_plugins.executors.local.sandbox import HOME, host_view_spec, sandbox_spec
from sweepd_plugins.executors.local.settings import LocalConfig

# Jobs that have not begun by then go back to the engine, so no run holds a slot for long.
LEASE_SECONDS = 2.0


def write_spec(
    batch: Batch,
    folder: Path,
    secrets: Mapping[str, bytes],
    context: ExecutorContext,
    config: LocalConfig,
) -> bytes:
    shape, storage = batch.shape, context.storage
    core_per_slot = config.core_per_slot and not shape.is_step
    cpus = shape.settings.cpu_numbers()
    counts = "instructions" in shape.measures
    needs_cores = shape.duet or core_per_slot
    path = shape.host_env.get("PATH", os.defpath)

    def script_argv(name: str, text: str | None, shell: Sequence[str] = ()) -> list[str] | None:
        if text is None:
            return None
        # Replaced, not rewritten: after a crash, a first supervisor may already be running it.
        (folder / f"{name}.new").write_text(text, encoding="utf-8")
        (folder / f"{name}.new").replace(folder / name)
        return [*(shell or _default_shell(path)), str(folder / name)]

    spec: Json = {
        "name": batch.name,
        "folder": str(folder),
        "width": min(batch.width, len(batch.jobs)),
        "lease": LEASE_SECONDS,
        "script": script_argv("script", shape.script, shape.shell),
        "before": script_argv("before", shape.before),
        "after": script_argv("after", shape.after),
        "warmup": shape.warmup,
        "timeout": shape.timeout,
        "idle_timeout": shape.idle_timeout,
        "grace": shape.grace,
        "log_limit": shape.log_limit,
        "linger": shape.linger,
        "cpus": cpus,
        "cores": one_cpu_per_core(cpus or os.sched_getaffinity(0)) if needs_cores else [],
        "core_per_slot": core_per_slot,
        "duet": shape.duet,
        "notes_delays": "cpu_wait" in shape.measures or "steal" in shape.measures,
        "setsid": shutil.which("setsid") if "max_rss" in shape.measures else None,
        "counting": launcher.counting_command(instruction_counter(shape)) if counts else None,
        "discard_output": shape.discard_output,
        "env": {
            "PATH": path,
            **shape.host_env,
            **{name: os.fsdecode(value) for name, value in secrets.items()},
        },
        "sandbox": None,
        "masked": [each.hex() for each in spellings([*secrets.values(), *context.known_secrets()])],
        "jobs": [[_stage(shape, task, folder, storage) for task in job] for job in batch.jobs],
    }
    scripts = [spec[name][-1] for name in ("script", "before", "after") if spec[name]]
    if config.sandbox:
        spec |= {"sandbox": sandbox_spec(config.grant, shape, scripts), "setsid": None}
        spec["env"]["HOME"] = HOME
    elif shape.sees_host:
        spec |= {"sandbox": host_view_spec(shape, scripts), "setsid": None}
    return json.dumps(spec).encode()


def _stage(shape: Shape, task: Task, folder: Path, storage: Storage) -> Json:
    env = task.env
    if task.previous is not None:
        previous = folder / f"{task.position}.previous.json"
        if not previous.exists():
            previous.with_suffix(".new").write_text(json.dumps(task.previous))
            previous.with_suffix(".new").replace(previous)
        env = {**env, "SWEEPD_PREVIOUS": str(previous)}
    for item in task.inputs:
        if item.uri and isinstance(storage, ObjectStore):
            env = {"SWEEPD_IN": str(folder / f"{task.position}.in"), **env}
            target = Path(env["SWEEPD_IN"], item.name)
            # In a folder that the engine filled, a file of this name may be something else.
            if "SWEEPD_IN" in task.env or not target.exists():
                try:
                    storage.download(item.uri, folder / "download", item.digest)
                    _place_object(item, folder / "download", target)
                except (NotFound, Refused) as error:
                    return {"position": task.position, "refused": str(error)}
    return {
        "position": task.position,
        "argv": task.argv,
        "env": env,
        "workdir": str(task.workdir),
        "executions": shape.executions(task),
    }


def _place_object(item: Input, download: Path, target: Path) -> None:
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(download, target)
    elif not filecmp.cmp(download, target, shallow=False):
        raise Refused(
            f"inputs: {item.uri} and an earlier stage's output would both be "
            f"$SWEEPD_IN/{item.name}; rename one of them"
        )


@cache
def _default_shell(path: str) -> list[str]:
    if bash := shutil.which("bash", path=path):
        return [bash, "-euo", "pipefail"]
    probe = subprocess.run(["/bin/sh", "-c", "set -o pipefail"], capture_output=True, check=False)
    return ["/bin/sh", "-eu"] if probe.returncode else ["/bin/sh", "-euo", "pipefail"]
