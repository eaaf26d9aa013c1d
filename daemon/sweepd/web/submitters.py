"""Decides how much of a submitter's environment and folder a run can use.

Items run as the daemon's user. Under the service that is not the user who submitted them.
"""

import os
import re
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from sweepd.engine.runs.machines import has_remote_steps
from sweepd.engine.services.socket_users import OWN_DAEMON, may_write
from sweepd.engine.watch.sweeps_dir import SweepsDir
from sweepd.model.base.errors import Refused
from sweepd.model.base.files import parse_toml
from sweepd.model.run.definition import Definition
from sweepd.model.run.plan import plan_stages
from sweepd.web.endpoints import Call

_OF_AN_ACCOUNT = re.compile(r"HOME|USER|LOGNAME|XDG_\w+_HOME|XDG_RUNTIME_DIR")


def environment(call: Call, offered: Mapping[str, str], path: str = "") -> dict[str, str]:
    """Return the environment for a run of the sweep at `path`. An empty one means the daemon's."""
    if call.engine.fires_triggers and call.engine.reconciler(SweepsDir).holds(path):
        return {}  # as its trigger has it, so that both feed one history and one cache
    if not offered or _other_user(call) is None:
        return dict(offered)
    # Tools keep their caches in the home folder, and the daemon cannot write to the submitter's.
    theirs = {name: value for name, value in offered.items() if not _OF_AN_ACCOUNT.fullmatch(name)}
    return theirs | {
        name: os.environ[name] for name in filter(_OF_AN_ACCOUNT.fullmatch, os.environ)
    }


def check_folder(call: Call, folder: Path, command: str) -> None:
    """Refuse a `time` or `each` that could not do in its folder what its submitter can."""
    user = _other_user(call)
    if user is None or os.access(folder, os.W_OK) or not may_write(user, folder.stat()):
        return
    raise Refused(
        f"the daemon runs commands as its own user, who cannot write to {folder}; "
        f"{OWN_DAEMON}, or run `sweepd {command}` in a folder that it can write to, such as /tmp"
    )


def check_programs(
    call: Call, definition: Definition, env: Mapping[str, str], programs: list[str] | None
) -> None:
    """Refuse a run for which the `PATH` could find other programs than it does for its submitter.

    `programs` are those that it finds for the submitter. Any of them may start any other.
    """
    if _other_user(call) is None or "PATH" not in env or not _runs_here(call, definition):
        return
    fix = f"open it to that user, take its folder off your PATH, or {OWN_DAEMON}"
    if programs is None:
        for folder in filter(_is_closed, env["PATH"].split(os.pathsep)):
            raise Refused(f"the daemon's user cannot enter {folder}, which is on the PATH; {fix}")
    elif closed := [path for path in programs if not os.access(path, os.X_OK)]:
        keys = parse_toml(definition.file.text, definition.file.path)
        named = set(_words_in([keys, definition.variables]))
        for path in closed:
            name = os.path.basename(path)
            if other := shutil.which(name, path=env["PATH"]):
                raise Refused(f"the daemon's user cannot run {path}, and would run {other}; {fix}")
            # A script can carry on without a program that it does not find.
            if name in named:
                raise Refused(f"the daemon's user cannot run {path}; {fix}")


def _runs_here(call: Call, definition: Definition) -> bool:
    steps = definition.sweep.steps
    has_steps = steps.build or steps.setup or steps.teardown
    if has_steps and not has_remote_steps(call.services, definition):
        return True
    executors = (stage.definition.executor for stage in plan_stages(definition).values())
    return not all(call.services.backend(name).executor.remote for name in executors)


def _words_in(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield from re.findall(r"[\w.+/-]+", value)
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _words_in(each)


def _is_closed(folder: str) -> bool:
    try:
        os.stat(os.path.join(folder, os.curdir))
    except OSError as error:
        return isinstance(error, PermissionError)
    return False


def _other_user(call: Call) -> int | None:
    return None if call.caller.user == os.geteuid() else call.caller.user
