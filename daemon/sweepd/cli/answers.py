"""The commands that ask a question about builds: compare, bisect, profile and noise."""

from typing import Any

import click

from sweepd.analysis.answers import ANSWER_TYPES, log_below
from sweepd.analysis.sheets import STYLES, Style, markdown_text
from sweepd.cli.arguments import sweep_arguments
from sweepd.cli.common import (
    Session,
    Status,
    command,
    max_time_option,
    rebuild_option,
    submission,
    submission_options,
    waiting_options,
)
from sweepd.cli.following import failing_log, follow, leave, start
from sweepd.model.base.values import Json
from sweepd.model.run.kinds import TRAITS

_metric = click.option("--metric", metavar="METRIC", help="Judge this instead of the objective.")
_max_pairs = click.option("--max-pairs", type=int, metavar="N", help="Instead of the sweep's.")
_min_effect = click.option(
    "--min-effect", metavar="SHARE", help="A smaller change counts as the same: 1% or 0.01."
)
_duet = click.option(
    "--duet/--no-duet", default=None, help="Run each pair at once on one core; judge CPU time."
)
_profile = click.option(
    "--profile/--no-profile", default=None, help="If it is worse, name the functions that changed."
)
_profiler = click.option("--profiler", metavar="NAME", help="Default: one that suits the command.")
_format = click.option("--format", "style", type=click.Choice(STYLES), default="table")


@command("compare")
@sweep_arguments(base="BASE", build="[HEAD]")
@click.option("--merge-base", is_flag=True, help="Use the commit at which HEAD left BASE.")
@_metric
@_min_effect
@click.option("--tolerance", metavar="SHARE", help="Pass what is shown to be no worse than this.")
@click.option(
    "--undecided",
    type=click.Choice(["pass", "fail"]),
    help="What to do if the budget runs out with nothing shown to be worse.",
)
@_max_pairs
@max_time_option
@_duet
@_profile
@_profiler
@submission_options
@rebuild_option
@_format
@waiting_options
def compare(session: Session, style: Style, merge_base: bool, **options: Any) -> Status:
    """Run two builds in pairs until there is a verdict.

    With no SWEEP, it is the repository's sweepd.toml, or else its benchmark suite.
    With no HEAD, BASE is compared with WORKTREE: the files on disk.

    Exit status: 0 same, within or better, 1 failed or nothing measured, 3 worse, 4 undecided.
    """
    return _ask(session, style, mode="compare", merge_base=merge_base or None, **options)


@command("bisect")
@sweep_arguments(base="GOOD", build="BAD")
@_metric
@_min_effect
@_max_pairs
@max_time_option
@_duet
@_profile
@_profiler
@submission_options
@rebuild_option
@waiting_options
def bisect(session: Session, **options: Any) -> Status:
    """Find the commit that changed the objective.

    Exit status: 0 found, 1 failed, 4 no culprit.
    """
    return _ask(session, "table", mode="bisect", **options)


@command("profile")
@sweep_arguments(first="[BUILD]", head="[HEAD]")
@_profiler
@max_time_option
@submission_options
@rebuild_option
@_format
@waiting_options
def profile(
    session: Session, style: Style, first: str | None, head: str | None, **options: Any
) -> Status:
    """Show where a build spends its time, or which functions differ in HEAD.

    Exit status: 0 profiled, 1 failed.
    """
    options |= {"build": first} if head is None else {"base": first, "build": head}
    return _ask(session, style, mode="profile", **options)


@command("noise")
@sweep_arguments()
@click.option("--build", metavar="BUILD", help="The version to run against itself.")
@click.option("--max-pairs", type=int, metavar="N", help="The budget that compare would have.")
@_min_effect
@max_time_option
@submission_options
@rebuild_option
@waiting_options
def noise(session: Session, **options: Any) -> Status:
    """Show how small a change each way of measuring can detect, for this sweep on this machine."""
    return _ask(session, "table", mode="noise", **options)


def _ask(session: Session, style: Style, detach: bool, **options: Any) -> Status:
    started = start(session.client, "/runs", submission(session, **options))
    if detach:
        return leave(session, started)
    try:
        ended = follow(session.client, started, cancel_on_interrupt=True)
    except KeyboardInterrupt:
        if style == "table" and not session.wants_json:
            session.client.disconnect()
            report_answer(session, session.client.get(f"/runs/{started['id']}"))
        raise
    return report_answer(session, ended, style)


def with_answer_so_far(session: Session, run: Json) -> Json:
    """Give a comparison or a bisection that has not concluded the answer that it has so far."""
    if run["answer"] or not TRAITS[run["kind"]].has_two_builds:
        return run
    return dict(session.client.get(f"/runs/{run['id']}", details=1))


def report_answer(session: Session, run: Json, style: Style = "table") -> Status:
    """Print the answer of an ended run, and return its exit status."""
    if run["phase"] == "cancelled":
        run = with_answer_so_far(session, run)
    answer = ANSWER_TYPES[run["kind"]].of(run)
    if session.wants_json or style == "json":
        Session(session.client, wants_json=True).show(answer.json, str)
        return Status(answer.exit_status())
    if not answer.is_empty and (table := answer.table(style)):
        click.echo(table)
    if answer.failure and style == "markdown":
        if answer.is_empty:
            click.echo(f"**failed**\n\n- {markdown_text(answer.failure)}")
        click.echo("\n" + log_below("\n".join(failing_log(session.client, run))))
    return Status(answer.exit_status())
