"""Commands that start, await and stop runs."""

from collections import Counter
from typing import Any

import click

from sweepd.analysis.sheets import printable, text_table
from sweepd.cli.answers import report_answer
from sweepd.cli.arguments import sweep_arguments
from sweepd.cli.common import (
    Session,
    Status,
    caller_env,
    command,
    find_stage,
    has_stages,
    max_time_option,
    note,
    rebuild_option,
    stage_place,
    submission,
    submission_options,
    waiting_options,
    warn,
)
from sweepd.cli.following import (
    OutputPrinter,
    follow,
    leave,
    say_how_it_ended,
    say_what_is_next,
    start,
    status_of,
    wait_out,
)
from sweepd.cli.result_formats import fetch_results, format_results
from sweepd.client._submission import submission_body
from sweepd.client._transport import Transport, segment
from sweepd.model.base.builds import BuildLabel
from sweepd.model.base.errors import Refused
from sweepd.model.base.values import FINAL_PHASES, Json, label
from sweepd.model.run.kinds import TRAITS

ITEMS_TO_PRINT = 1000
CANCEL_SECONDS = 30


def _once(_: click.Context, option: click.Parameter, given: tuple[str, ...]) -> str | None:
    if given[1:]:
        raise Refused(
            f"{option.opts[0]} is given {len(given)} times; to measure each, "
            f"use `sweepd run --builds {','.join(given)}`, or else `sweepd compare`"
        )
    return given[0] if given else None


_build = click.option(
    "--build", metavar="BUILD", multiple=True, callback=_once, help="The version under test."
)
_limit = click.option(
    "--limit", type=click.IntRange(1), metavar="N", help="Only the first N items."
)
_fresh = click.option("--fresh", is_flag=True, help="Ignore and replace cached results.")


@command("run")
@sweep_arguments()
@_build
@click.option(
    "--builds",
    metavar="A..B",
    multiple=True,
    callback=_once,
    help="A run for each commit after A up to B, or for each of A,B,C, unless the history has it.",
)
@click.option(
    "--sample", type=click.IntRange(1), metavar="N", help="With --builds: N of them, spread evenly."
)
@submission_options
@_limit
@_fresh
@rebuild_option
@max_time_option
@click.option("--seed", type=click.IntRange(0), metavar="N", help="For the order of items.")
@waiting_options
def run(session: Session, sweep: str | None, detach: bool, **options: Any) -> Status:
    """Run a sweep file, or a name from sweeps_dir, and print its results. Ctrl-C cancels.

    With no SWEEP, it is the repository's sweepd.toml, or else its benchmark suite.
    """
    if options["builds"] is not None:
        if options["build"]:
            raise Refused(
                "--build cannot stand beside --builds; add it to that list, after a comma"
            )
        return _run_builds(session, submission(session, sweep, **options), detach=detach)
    if options["sample"]:
        raise Refused("--sample picks among builds; add --builds, or use --limit for items")
    started = start(session.client, "/runs", submission(session, sweep, **options))
    return leave(session, started) if detach else wait_and_report(session, started, is_mine=True)


@command("retry")
@click.argument("run")
@click.option("--with", "sweep", type=click.Path(), metavar="SWEEP", help="Run the rest with this.")
@waiting_options
def retry(session: Session, run: str, sweep: str | None, detach: bool) -> Status:
    """Run the same stored sweep again, keeping the successes whose inputs have not changed."""
    earlier = session.client.get(f"/runs/{segment(run)}")
    body: Json = {"env": caller_env(session)} if TRAITS[earlier["kind"]].is_one_off else {}
    if sweep is not None:
        body = submission_body(sweep, {}, is_remote=bool(session.client.url))
    started = start(session.client, f"/runs/{earlier['id']}/retry", body)
    return leave(session, started) if detach else wait_and_report(session, started, is_mine=True)


@command("wait")
@click.argument("run")
def wait(session: Session, run: str) -> Status:
    """Wait for a run, and print its results. Ctrl-C cancels nothing."""
    return wait_and_report(session, session.client.get(f"/runs/{segment(run)}"), is_mine=False)


def wait_and_report(session: Session, started: Json, *, is_mine: bool) -> Status:
    if TRAITS[started["kind"]].has_answer:
        return report_answer(session, follow(session.client, started, cancel_on_interrupt=is_mine))
    prints = started["kind"] == "each" and not session.wants_json
    printer = OutputPrinter(session.client, started["id"]) if prints else None
    ended = wait_out(session.client, started, cancel_on_interrupt=is_mine, watch=printer)
    is_batch = ended["is_batch"]
    if session.wants_json:
        session.show(ended, str)
    counts = find_stage(ended, None)["counts"]
    try:
        if not counts["succeeded"]:
            return Status.FAILED if counts["total"] else status_of(ended)
        if ended["ranks"] or not (session.wants_json or is_batch):
            return _report_results(session, ended) or status_of(ended)
        return status_of(ended)
    finally:
        # Last, so that no table scrolls a failure away.
        say_how_it_ended(session.client, ended, started)
        if is_batch:
            say_what_is_next(session.client, ended)


def _report_results(session: Session, run: Json) -> Status:
    if not run["ranks"] and find_stage(run, None)["counts"]["total"] > ITEMS_TO_PRINT:
        note(f"`sweepd results {run['id']}` shows the figures")
        return Status.DONE
    results, has_best = fetch_results(session, run["id"]), False

    def noting_best(workload: Json) -> Json:
        nonlocal has_best
        has_best |= workload["best"] is not None or bool(workload.get("front"))
        return workload

    table = format_results(results | {"workloads": map(noting_best, results["workloads"])}, "table")
    if not session.wants_json:
        click.echo(table)
    if run["ranks"] and not has_best:
        note("no candidate can be named the best")
        return Status.FAILED
    return Status.DONE


@command("cancel")
@click.argument("run")
@click.option("--detach", is_flag=True, help="Do not wait for the backend to confirm.")
@click.option("--force", is_flag=True, help="Stop teardown too, or skip it.")
@click.option("--abandon", is_flag=True, help="End it now, whatever is left on the backend.")
def cancel(session: Session, run: str, detach: bool, force: bool, abandon: bool) -> None:
    """Stop a run. Finished results stay, and teardown still runs."""
    record = session.client.cancel_run(run, force=force, abandon=abandon)
    if not detach and record["phase"] not in FINAL_PHASES:
        record = session.client.wait_for_run(record["id"], CANCEL_SECONDS)
    has_ended = record["phase"] in FINAL_PHASES
    state = record["phase"] if has_ended else record["reason"]
    session.show(record, lambda _: f"run {record['id']}: {state}")
    for warning in record["warnings"]:
        warn(warning)
    if not (has_ended or detach or abandon):
        note(
            f"it has not ended yet, and cancelling goes on; if its backend is gone, "
            f"`sweepd cancel {record['id']} --abandon` ends it at once"
        )


@command("plan")
@sweep_arguments()
@_build
@submission_options
@_limit
@_fresh
def plan(session: Session, sweep: str | None, **options: Any) -> None:
    """List what a run would do: cache hits, and what changed for each miss. Runs nothing."""
    listed = None if session.wants_json else ITEMS_TO_PRINT
    planned = session.client.post("/plan", submission(session, sweep, **options), limit=listed)
    session.show(planned, _plan_text)
    for line in planned["notes"]:
        note(f"note: {line}")


def _plan_text(planned: Json) -> str:
    stage_column = ["stage"] if has_stages(planned) else []
    header = [*stage_column, "index", "parameters", "repetition", "plan", "why"]
    rows = [
        [
            *(item[key] for key in stage_column),
            str(item["index"]),
            label(item["params"]),
            str(item["repetition"]),
            "hit" if item["cached"] else "run",
            item["reason"],
        ]
        for item in planned["items"]
    ]
    lines = [text_table(header, rows, {header.index("index"), header.index("repetition")})]
    if unlisted := planned["counts"]["total"] - len(rows):
        lines.append(f"... and {unlisted} more")
    for stage in planned["stages"] if stage_column else ():
        counts = _plan_counts(stage["counts"]) if stage["counts"]["total"] else "no items yet"
        lines.append(printable(f"stage {stage['name']} ({stage_place(stage)}): {counts}"))
    lines.append(_plan_counts(planned["counts"]))
    return "\n".join(lines)


def _plan_counts(counts: Json) -> str:
    return f"{counts['total']} items: {counts['cached']} cached, {counts['to_run']} to run"


def _run_builds(session: Session, body: Json, *, detach: bool) -> Status:
    client = session.client
    queued = start(client, "/backfills", body, _cancel_all)
    entries = [each for each in queued["builds"] if each["run"]]
    for each in queued["builds"]:
        if each["refusal"]:
            warn(f"{BuildLabel.of(each['build'], queued)} is left out: {each['refusal']}")
    status = Status.FAILED if any(each["refusal"] for each in queued["builds"]) else Status.DONE
    if detach:
        session.show(queued, lambda _: "\n".join(str(each["run"]) for each in entries))
        note(_totals(queued))
        return status
    left = dict.fromkeys(each["run"] for each in entries)

    def cancel_the_rest(*_: object) -> None:
        # The last first, or each would start as the one before it ends.
        while left:
            client.post(f"/runs/{left.popitem()[0]}/cancel")

    try:
        for number, each in enumerate(entries, start=1):
            note(f"==> {number} of {len(entries)}: {BuildLabel.of(each['build'], queued).short}")
            run = client.get(f"/runs/{each['run']}")
            ended = wait_out(client, run, cancel_on_interrupt=True, cancel=cancel_the_rest)
            del left[each["run"]]
            each["phase"] = ended["phase"]
            say_how_it_ended(client, ended, run)
    except KeyboardInterrupt:
        client.disconnect()
        cancel_the_rest()
        note("the backfill is cancelled; the same command takes up from here")
        raise
    session.show(queued, _builds_table)
    note(_totals(queued))
    if entries:
        note(f"`sweepd history {ended['sweep']}` shows the figures")
    return status if all(each["phase"] == "succeeded" for each in entries) else Status.FAILED


def _cancel_all(client: Transport, queued: Json) -> None:
    for each in reversed(queued["builds"]):
        if each["run"]:
            client.post(f"/runs/{each['run']}/cancel")


def _standing(entry: Json) -> str:
    if entry["run"]:
        return str(entry.get("phase", "queued"))
    return "refused" if entry["refusal"] else "already in the history"


def _totals(queued: Json) -> str:
    counts = Counter(map(_standing, queued["builds"]))
    return "builds: " + ", ".join(f"{count} {standing}" for standing, count in counts.items())


def _builds_table(queued: Json) -> str:
    labels = (BuildLabel.of(each["build"], queued) for each in queued["builds"])
    rows = [
        [label.short, str(each["run"] or "-"), _standing(each), label.about]
        for label, each in zip(labels, queued["builds"], strict=True)
    ]
    return text_table(["build", "run", "outcome", "commit"], rows, {1})
