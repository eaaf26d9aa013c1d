"""Reads the arguments of a command that takes a sweep, which may be left out, and then builds."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import click

from sweepd.cli.common import NoProjectSweep, Session
from sweepd.model.base.errors import Refused, suggestion
from sweepd.model.base.projects import PROJECT_FILE, project_file, repository_top

Function: TypeAlias = Callable[..., int | None]


def sweep_arguments(**builds: str) -> Callable[[Function], Function]:
    """Gives a command the arguments `[SWEEP]` and `builds`, which maps keywords to their usage.

    A usage in brackets is optional. The keyword `sweep` is None if the user named no sweep.
    """
    required = [usage for usage in builds.values() if not usage.startswith("[")]

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def run(session: Session, arguments: tuple[str, ...], **options: Any) -> int | None:
            has_sweep = len(arguments) > len(builds) or (
                bool(arguments) and _is_sweep(session, arguments[0], len(arguments) > len(required))
            )
            sweep, typed = (arguments[0], arguments[1:]) if has_sweep else (None, arguments)
            if missing := required[len(typed) :]:
                click.get_current_context().fail(f"Missing argument '{missing[0]}'.")
            if extra := typed[len(builds) :]:
                click.get_current_context().fail(f"Got unexpected extra argument ({extra[0]})")
            options |= dict.fromkeys(builds) | dict(zip(builds, typed, strict=False))
            try:
                return function(session, sweep=sweep, **options)
            except NoProjectSweep as error:
                if len(typed) <= len(required):
                    raise
                hint = f"; {suggestion(typed[0], names)}" if (names := _watched(session)) else ""
                raise Refused(
                    f"{error}\n{typed[0]!r} was taken for a build, since it is no file and no "
                    f"watched sweep{hint}"
                ) from None
            except Refused as error:
                # The daemon blames a sweep's file, and a suite that was found has none.
                if sweep or os.path.lexists(path := project_file()):
                    raise
                raise Refused(str(error).replace(f"{path}: ", "")) from None

        usage = " ".join(["[SWEEP]", *builds.values()])
        return click.argument("arguments", nargs=-1, type=click.Path(), metavar=usage)(run)

    return decorate


def _is_sweep(session: Session, first: str, leaves_enough: bool) -> bool:
    """Tells whether a first argument is the sweep. Otherwise it is a build, such as `main`."""
    if first.endswith(".toml"):
        return True
    # A compiled program that is called `main` must not get in the way of `sweepd compare main`.
    if leaves_enough and os.path.exists(first) and not os.path.isdir(first):
        return True
    if not (repository_top(Path.cwd()) or os.path.lexists(PROJECT_FILE)):
        return leaves_enough  # no other sweep could be meant, so the daemon need not be asked
    return first in _watched(session)


def _watched(session: Session) -> list[str]:
    """Lists the watched sweeps. A file that does not load goes by its stem."""
    return [each["name"] or Path(each["file"]).stem for each in session.client.get("/sweeps")]
