"""The `sweepd` command. A command's module is imported only when it is used."""

import importlib
import os
import sys
from typing import Any

import click

from sweepd.cli.common import Status, common_options, note
from sweepd.model.base.errors import (
    ParseError,
    Refused,
    SweepdError,
    TryLater,
    Unreachable,
    suggestion,
)
from sweepd.version import VERSION

_MODULES = {
    "running": ("run", "plan", "wait", "cancel", "retry"),
    "reading": ("list", "show", "items", "events", "results", "report", "status"),
    "logs": ("logs", "stacks"),
    "outputs": ("outputs",),
    "project": ("init",),
    "one_line": ("time", "each"),
    "shell": ("shell",),
    "parse": ("parse", "reparse"),
    "answers": ("compare", "bisect", "profile", "noise"),
    "history": ("history", "changes", "accept", "import"),
    "service": ("check", "serve", "stop", "plugins", "schema", "completion"),
    "doctor": ("doctor",),
    "maintenance": ("gc", "forget", "backup"),
}
_MODULE_OF = {name: module for module, names in _MODULES.items() for name in names}
_STATUS = (
    (Unreachable | TryLater, Status.UNREACHABLE),
    (Refused | OSError, Status.BAD_INPUT),
    (ParseError | SweepdError, Status.FAILED),
)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULE_OF)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULE_OF:
            if ctx.resilient_parsing:
                return None
            ctx.fail(f"there is no command {cmd_name!r}; {suggestion(cmd_name, _MODULE_OF)}")
        found = vars(importlib.import_module(f"sweepd.cli.{_MODULE_OF[cmd_name]}")).values()
        return next(c for c in found if isinstance(c, click.Command) and c.name == cmd_name)


@click.group("sweepd", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@common_options
@click.version_option(VERSION, message="sweepd %(version)s")
def sweepd(**_: Any) -> None:
    """Run one command over many parameters, on any backend, and say what the numbers mean."""


def main() -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        status = sweepd.main(prog_name="sweepd", standalone_mode=False) or Status.DONE
        sys.stdout.flush()
    except click.ClickException as error:
        error.show()
        status = Status.BAD_INPUT
    except (click.Abort, KeyboardInterrupt):
        status = Status.INTERRUPTED
    except BrokenPipeError:
        os._exit(Status.FAILED)
    except (SweepdError, OSError) as error:
        note(f"error: {error}")
        status = next(status for kinds, status in _STATUS if isinstance(error, kinds))
    sys.exit(int(status))
