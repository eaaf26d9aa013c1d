"""The definition of a retry. Calls here block."""

import contextlib
import dataclasses
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path

from sweepd.engine.services.context import Services
from sweepd.engine.submit import admit, sent_files
from sweepd.model.base.errors import Conflict, Refused
from sweepd.model.base.files import MAX_TOML_BYTES, read_file, read_text
from sweepd.model.base.masking import hide_logins
from sweepd.model.base.values import FINAL_PHASES
from sweepd.model.run.definition import Definition
from sweepd.model.run.plan import plan_stages
from sweepd.store import runs


def as_it_was(services: Services, run: int, env: Mapping[str, str]) -> Definition:
    old = _ended(services, run)
    for stage in plan_stages(old).values():
        services.backend(stage.definition.executor)
    sent_files.use_again(services.state_dir, old.folder)
    again = dataclasses.replace(old, retry_of=run, notices=list(_edits(old, run)))
    return admit.with_caller_env(again, env)


def with_file(
    services: Services, run: int, text: str, path: str, folder: Path | None
) -> Definition:
    """With the options that the run was given, and so with its builds."""
    old = _ended(services, run)
    if old.traits.is_one_off:
        raise Refused(f"run {run} had no sweep file to edit; run `sweepd {old.kind}` again")
    new = admit.prepare(services, text, path, old.options, folder, is_trusted=not old.is_sandboxed)
    if new.sees_host and not old.sees_host:
        raise Refused(f"run {run} needs a sandbox, and executor {new.executor!r} is none")
    notices = list(new.notices)
    before, now = _conditions(old), _conditions(new)
    if new.measures and (edited := [key for key in now if now[key] != before[key]]):
        notices.append(
            f"the results that are kept from run {run} were measured before the change to "
            f"{', '.join(edited)}; `sweepd run` measures all alike"
        )
    return dataclasses.replace(
        new, retry_of=run, is_edited=True, is_worktree=old.is_worktree, notices=notices
    )


def _conditions(definition: Definition) -> dict[str, object]:
    """What a figure depends on, besides its parameters and inputs."""
    sweep = definition.sweep
    keys = ("command", "script", "shell", "env", "image", "resources", "warmup", "discard_output")
    steps = ("build", "setup", "before", "after")
    return {
        **{key: getattr(sweep, key) for key in keys},
        **{f"steps.{key}": getattr(sweep.steps, key) for key in steps},
        "vars": definition.variables,
        "executor": definition.executor,
        "the executor's settings": definition.file.settings,
    }


def _ended(services: Services, run: int) -> Definition:
    definition = runs.definition(services.reader(), run)
    if definition.shell:
        raise Refused(f"run {run} was a shell; open another with `sweepd shell`")
    if runs.get(services.reader(), run)["phase"] not in FINAL_PHASES:
        raise Conflict(f"run {run} is still under way; wait for it, or cancel it")
    return definition


def _edits(old: Definition, run: int) -> Iterator[str]:
    path = Path(old.file.path)
    # A path such as /dev/fd/63 is another file in this process.
    if old.traits.is_one_off or not (path.is_absolute() and path.suffix == ".toml"):
        return
    with contextlib.suppress(Refused):  # one that is gone was not edited for this retry
        text = read_text(path, MAX_TOML_BYTES, read_file)
        if hide_logins(text) != hide_logins(old.file.text):
            yield (
                f"{path} has changed since run {run}, and this retry runs it as it was; "
                f"`sweepd retry {run} --with {shlex.quote(str(path))}` takes the edit"
            )
