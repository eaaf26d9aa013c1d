"""What commands share: options, exit statuses, and how to print."""

import functools
import itertools
import json
import os
import signal
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Any, TypeVar

import click

from sweepd.analysis.sheets import printable
from sweepd.client._submission import submission_body, sweep_file, unwritten_file_body
from sweepd.client._transport import Transport
from sweepd.model.base.errors import NotFound, Refused, suggestion
from sweepd.model.base.projects import PROJECT_FILE, project_file, repository_top
from sweepd.model.base.values import PHASES, Json

F = TypeVar("F", bound=Callable[..., Any])


class Status(IntEnum):
    DONE = 0
    FAILED = 1
    BAD_INPUT = 2
    WORSE = 3
    UNDECIDED = 4
    UNREACHABLE = 5
    INTERRUPTED = 130


@dataclass(frozen=True)
class Session:
    client: Transport
    wants_json: bool

    def show(self, value: Any, as_text: Callable[[Any], str]) -> None:
        """Print a result, as JSON or for people. In JSON, any iterable stands for a list."""
        if self.wants_json:
            # Holding all the pieces of a large result would take ten times the size of its text.
            pieces = json.JSONEncoder(indent=2, default=list).iterencode(value)
            while text := "".join(itertools.islice(pieces, 10_000)):
                sys.stdout.write(text)
            click.echo()
        elif text := as_text(value):
            click.echo(text)

    def show_each(
        self, entries: Iterable[Json], as_text: Callable[[Iterable[Json]], Iterable[str]]
    ) -> None:
        """Print a list that may be too long to hold."""
        for piece in _json_array(entries) if self.wants_json else as_text(entries):
            click.echo(piece)


def _json_array(entries: Iterable[Json]) -> Iterable[str]:
    yield "["
    held = None
    for entry in entries:
        if held:
            yield held + ","
        held = json.dumps(entry)
    yield f"{held}\n]" if held else "]"


def common_options(function: F) -> F:
    options = (
        click.option("--json", "wants_json", is_flag=True, help="Print JSON."),
        click.option("--url", metavar="URL", help="Another host's daemon; needs $SWEEPD_TOKEN."),
        click.option("--config", type=click.Path(path_type=Path), help="The config file."),
    )
    return functools.reduce(lambda wrapped, option: option(wrapped), options, function)


def command(name: str) -> Callable[[Callable[..., int | None]], click.Command]:
    """A command whose function takes a `Session` first, and may return its exit status.

    Put it above the function's own click options. The common ones may also precede its name.
    """

    def make(function: Callable[..., int | None]) -> click.Command:
        @functools.wraps(function)
        def run(wants_json: bool, url: str | None, config: Path | None, **own: Any) -> int | None:
            outer = click.get_current_context().find_root().params
            url = url or outer.get("url") or os.environ.get("SWEEPD_URL")
            client = Transport(config or outer.get("config"), url, warn, note)
            return function(Session(client, wants_json or outer.get("wants_json", False)), **own)

        return click.command(name)(common_options(run))

    return make


def note(text: str) -> None:
    """Print to standard error. Users' text in it cannot steer the terminal."""
    print("\n".join(map(printable, text.split("\n"))), file=sys.stderr, flush=True)


def warn(text: str) -> None:
    note(f"warning: {text}")


def pairs(flag: str, given: Iterable[str]) -> Iterable[tuple[str, str]]:
    for pair in given:
        name, equals, value = pair.partition("=")
        if not (name and equals):
            raise Refused(f"{flag} {pair}: write {flag} name=value")
        yield name, value


def rebuild_option(function: F) -> F:
    text = "Run steps.build even if a kept build would do, and reuse no result."
    return click.option("--rebuild", is_flag=True, default=None, help=text)(function)


def phase_option(function: F) -> F:
    text = "Only those in this phase."
    return click.option("--phase", type=click.Choice(PHASES), help=text)(function)


def stage_option(text: str) -> Callable[[F], F]:
    return click.option("--stage", metavar="NAME", help=text)


def has_stages(record: Json) -> bool:
    """Whether a run or a plan has several stages. A lone stage is never named."""
    return len(record["stages"]) > 1


def find_stage(run: Json, name: str | None) -> Json:
    """The run's stage of this name. With no name it is `main`, or else the last stage."""
    stages: dict[str, Json] = {stage["name"]: stage for stage in run["stages"]}
    if name is None:
        name = "main" if "main" in stages else run["stages"][-1]["name"]
    stages |= {service: {"name": service, "phase": run["phase"]} for service in run["services"]}
    if name not in stages:
        raise NotFound(f"run {run['id']} has no stage {name!r}; {suggestion(name, stages)}")
    return stages[name]


def stage_place(stage: Json) -> str:
    """Where and when a stage runs, such as `on lab, after split`."""
    after = f", after {', '.join(stage['needs'])}" if stage["needs"] else ""
    return f"on {stage['executor']}{after}"


def item_name(run: Json, stage: str, index: int) -> str:
    if stage in run["services"]:
        return f"start {index} of {stage}"
    return f"item {index} of {stage}" if has_stages(run) else f"item {index}"


def max_time_option(function: F) -> F:
    text = "End with the best answer so far, this long after the first item starts."
    return click.option("--max-time", metavar="DURATION", help=text)(function)


def _treat_term_as_interrupt(context: click.Context, _: object, is_asked: bool) -> None:
    def interrupt(*arguments: Any) -> None:
        # A shell's background job ignores SIGINT, so sending that would do nothing.
        handler = signal.getsignal(signal.SIGINT)
        (handler if callable(handler) else signal.default_int_handler)(*arguments)

    if is_asked:
        signal.signal(signal.SIGTERM, interrupt)


def cancel_on_term_option(function: F) -> F:
    return click.option(
        "--cancel-on-term",
        is_flag=True,
        expose_value=False,
        callback=_treat_term_as_interrupt,
        help="SIGTERM cancels the run, as Ctrl-C does.",
    )(function)


def waiting_options(function: F) -> F:
    """The options of a command that starts a run and follows it. It is passed `detach`."""
    detach = click.option("--detach", is_flag=True, help="Print the run's id, and do not wait.")
    return detach(cancel_on_term_option(function))


def submission_options(function: F) -> F:
    """`--set`, `--only` and `--executor`. Pass them on to `submission` as keywords."""
    options = (
        click.option("--executor", metavar="NAME", help="Instead of the sweep's."),
        click.option("--only", multiple=True, metavar="NAME=VALUE", help="Keep these points."),
        click.option("--set", "set_", multiple=True, metavar="NAME=VALUE", help="Override a var."),
    )
    return functools.reduce(lambda wrapped, option: option(wrapped), options, function)


def caller_env(session: Session) -> dict[str, str]:
    """The caller's environment, for `time` and `each`.

    Another host has no use for it, and is not trusted with it.
    """
    environment = {}
    for name, value in () if session.client.url else os.environb.items():
        try:
            environment[name.decode()] = value.decode()
        except UnicodeDecodeError:
            warn(f"${os.fsdecode(name)} is not UTF-8, so items do not get it")
    return environment


def sweep_text(session: Session, sweep: str) -> Json:
    return sweep_file(Path(sweep), is_remote=bool(session.client.url))


def submission(
    session: Session, sweep: str | None, set_: Iterable[str], only: Iterable[str], **options: object
) -> Json:
    """The body of a request to run or plan a file, a name from `sweeps_dir`, or the project."""
    wanted: dict[str, list[str]] = {}
    for name, value in pairs("--only", only):
        wanted.setdefault(name, []).append(value)
    options |= {"set": dict(pairs("--set", set_)), "only": wanted}
    if sweep is None:
        return _project_submission(session, options | {"named_after_folder": True})
    return submission_body(sweep, options, is_remote=bool(session.client.url))


class NoProjectSweep(Refused):
    """No sweep was named, and the current folder has none to offer."""


def _project_submission(session: Session, options: Json) -> Json:
    """Submits the repository's `sweepd.toml`, or else the text that `init` would write there."""
    top, path = repository_top(Path.cwd()), project_file()
    if os.path.lexists(path):
        return submission_body(path, options, is_remote=bool(session.client.url))
    if not top:
        raise NoProjectSweep(
            f"{Path.cwd()} is in no git repository; name a sweep, or run this inside your project"
        )
    if session.client.url:
        raise NoProjectSweep(
            f"another host's daemon cannot read {top}; run `sweepd init`, and set source.git in "
            f"{PROJECT_FILE} to an address that it can fetch"
        )
    # This loads every plugin, which a command that names its sweep must not wait for.
    from sweepd.engine.submit.finding import find_suite

    try:
        suite = find_suite(top)
    except Refused as error:
        raise NoProjectSweep(str(error)) from None
    note(f"found {suite}; `sweepd init` writes that down")
    return unwritten_file_body(suite.sweep_text, path, options)
