"""The `sweepd` command. A command's module is imported only when it is used."""

import gc
import importlib
import os
import sys
from typing import Any, NamedTuple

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


class _Entry(NamedTuple):
    module: str
    summary: str


# The summaries stand here so that `--help` imports no command.
_GROUPS = {
    "Get an answer": {
        "compare": _Entry("answers", "Say whether one build is slower than another."),
        "bisect": _Entry("answers", "Find the commit that changed a figure."),
        "profile": _Entry("answers", "Show which functions take the time, or have changed."),
        "time": _Entry("one_line", "Find the fastest of some commands."),
        "noise": _Entry("answers", "Show how small a change this machine can detect."),
    },
    "Run work": {
        "init": _Entry("project", "Write the project's benchmark suite to sweepd.toml."),
        "run": _Entry("running", "Run a sweep, and print its results."),
        "each": _Entry("one_line", "Run a command for each line of standard input."),
        "plan": _Entry("running", "List what a run would do, and why."),
        "wait": _Entry("running", "Wait for a run, and print its results."),
        "cancel": _Entry("running", "Stop a run."),
        "retry": _Entry("running", "Run again what did not succeed."),
        "shell": _Entry("shell", "Open a shell where an item ran, with its environment."),
    },
    "Read runs": {
        "list": _Entry("reading", "List runs, newest first."),
        "show": _Entry("reading", "Show a run's record."),
        "results": _Entry("reading", "Show a run's statistics and its answer."),
        "items": _Entry("reading", "List a run's items."),
        "events": _Entry("reading", "List what happened to a run."),
        "logs": _Entry("logs", "Print what items printed."),
        "outputs": _Entry("outputs", "Copy the files that items made."),
        "stacks": _Entry("logs", "Print a profile's stacks for other viewers."),
        "report": _Entry("reading", "Write a run's page as one file."),
        "parse": _Entry("parse", "Try a parser on a log."),
        "reparse": _Entry("parse", "Read a run's stored logs with new rules."),
    },
    "Track results over time": {
        "history": _Entry("history", "Show a sweep's results by build."),
        "changes": _Entry("history", "List the changes found in a sweep's history."),
        "accept": _Entry("history", "Acknowledge the changes at a build."),
        "import": _Entry("history", "Load older results into the history."),
        "export": _Entry("export", "Write runs and their figures to a SQLite file."),
    },
    "Set up and operate": {
        "check": _Entry("service", "Validate the config and sweep files."),
        "doctor": _Entry("doctor", "Try an executor or a forge, and say what is wrong."),
        "status": _Entry("reading", "Show the daemon, and what is waiting and why."),
        "serve": _Entry("service", "Run the daemon in the foreground."),
        "stop": _Entry("service", "End the daemon, and leave its jobs running."),
        "gc": _Entry("maintenance", "Delete old logs, outputs, builds and runs."),
        "forget": _Entry("maintenance", "Delete all that is stored of a sweep."),
        "backup": _Entry("maintenance", "Write a checked copy of the database."),
        "plugins": _Entry("service", "List the installed plugins."),
        "schema": _Entry("service", "Print the JSON Schema of sweep files."),
        "completion": _Entry("service", "Print a shell's completion script."),
    },
}
_MODULE_OF = {name: each.module for group in _GROUPS.values() for name, each in group.items()}
_STATUS = (
    (Unreachable | TryLater, Status.UNREACHABLE),
    (Refused | OSError, Status.BAD_INPUT),
    (ParseError | SweepdError, Status.FAILED),
)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULE_OF)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _MODULE_OF))
        for title, group in _GROUPS.items():
            with formatter.section(title):
                formatter.write_dl(
                    (name.ljust(width), each.summary) for name, each in group.items()
                )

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
    gc.freeze()  # Python's last collections would take a fifth of a short command's time.
    sys.exit(int(status))
