"""Commands that show the daemon's status, and runs with their items, events and results."""

import functools
import itertools
import json
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

import click

from sweepd.analysis.phrases import quantity, seconds_taken
from sweepd.analysis.sheets import STYLES, Style, csv_lines, param_headings, printable, text_table
from sweepd.cli.answers import report_answer, with_answer_so_far
from sweepd.cli.common import (
    Session,
    command,
    find_stage,
    has_stages,
    note,
    phase_option,
    stage_option,
    stage_place,
    warn,
)
from sweepd.cli.following import named_tests, so_far, stage_tally, tally
from sweepd.cli.result_formats import fetch_results, result_chunks
from sweepd.client._transport import segment
from sweepd.model.base.builds import BuildLabel
from sweepd.model.base.errors import Refused
from sweepd.model.base.units import format_quantity
from sweepd.model.base.values import FINAL_PHASES, Json, label
from sweepd.model.run.kinds import TRAITS

MAX_METRIC_COLUMNS = 200
_CSV_COLUMNS = ["repetition", "phase", "cached", "attempts", "reason"]
ROWS_TO_ALIGN = 5000


def _table(
    header: list[str], row: Callable[[Json], list[object]], right: set[int]
) -> Callable[[Iterable[Json]], Iterator[str]]:
    def pieces(entries: Iterable[Json]) -> Iterator[str]:
        rest = iter(entries)
        while some := list(itertools.islice(rest, ROWS_TO_ALIGN)):
            yield text_table(header, [[str(cell) for cell in row(entry)] for entry in some], right)

    return pieces


def _moment(text: str | None) -> str:
    return text[:19].replace("T", " ") + "Z" if text else "-"


def _took(run: Json) -> str:
    return quantity(seconds_taken(run) if run["phase"] in FINAL_PHASES else None, "seconds")


@command("list")
@click.option("--sweep", metavar="NAME", help="Only this sweep's runs.")
@phase_option
@click.option("--limit", type=click.IntRange(1), default=100, help="Most runs; 100 by default.")
def list_runs(session: Session, sweep: str | None, phase: str | None, limit: int) -> None:
    """List runs, newest first."""

    def row(run: Json) -> list[object]:
        when = [_moment(run["created_at"]), _took(run)]
        return [
            run["id"],
            run["sweep"],
            BuildLabel.of(run["build"] or "-", run).short,
            run["phase"],
            *when,
            tally(run),
        ]

    pages = session.client.pages("/runs", sweep=sweep, phase=phase, limit=min(limit, 1000))
    found = list(itertools.islice(pages, limit))
    if not found and not session.wants_json:
        note("no run matches" if sweep or phase else "no runs; start one with `sweepd run SWEEP`")
    session.show_each(
        found, _table(["id", "sweep", "build", "phase", "created", "took", "items"], row, {0})
    )


@command("show")
@click.argument("run")
def show(session: Session, run: str) -> None:
    """Show a run's record."""
    details = None if session.wants_json else 1
    session.show(session.client.get(f"/runs/{segment(run)}", details=details), _record_text)


def _record_text(run: Json) -> str:
    facts = {
        "run": run["id"],
        "sweep": run["sweep"],
        "build": run["build"] and BuildLabel.of(run["build"], run),
        **{name: run[name] for name in ("kind", "executor", "origin", "parent")},
        "by": run["submitted_by"],
        "phase": run["phase"],
        "stopped": (by := run["cancelled_by"]) and f"by {by}",
        "reason": run["reason"],
        "only": " ".join(f"{name}={','.join(kept)}" for name, kept in run["only"].items()),
        "items": run["counts"]["total"] and tally(run),
        "so far": so_far(run),
        "created": _moment(run["created_at"]),
        "took": _took(run),
        "output": run["output_uri"],
        "warnings": "; ".join(run["warnings"]),
    }
    lines = [f"{name:9}{value}" for name, value in facts.items() if value]
    for name, text in run.get("commands", {}).items():
        first, *rest = text.splitlines() or [""]
        lines += [f"command  {f'{name}: ' if has_stages(run) else ''}{first}"] if text else []
        lines += [f"{'':9}{line}" for line in rest]
    for stage in run["stages"] if has_stages(run) else ():
        state = "; ".join(filter(None, [stage_tally(stage), stage["reason"]]))
        lines.append(f"stage    {stage['name']} ({stage_place(stage)}) {stage['phase']}: {state}")
    return "\n".join(map(printable, lines))


@command("items")
@click.argument("run")
@stage_option("Only this stage's. Default: those of every stage.")
@phase_option
@click.option("--flaky", is_flag=True, help="Only those that succeeded after a retry.")
@click.option("--format", "style", type=click.Choice(["table", "json", "csv"]), default="table")
def items(
    session: Session, run: str, stage: str | None, phase: str | None, flaky: bool, style: str
) -> None:
    """List a run's items, in index order."""

    def row(item: Json) -> list[object]:
        wall = next((m["value"] for m in item["metrics"] if m["name"] == "wall_time"), None)
        tries = item["attempts"]
        reason = (
            tries[-1]["reason"] if item["phase"] not in FINAL_PHASES and tries else ""
        ) or item["reason"]
        if reason == item["phase"]:
            reason = ""
        if flaky:
            reason = "; ".join(dict.fromkeys(each["reason"] for each in tries[:-1]))
        return [
            *(item[key] for key in stage_column),
            item["index"],
            *(BuildLabel.of(item["build"] or "-", record).short for _ in build_column),
            *(label(item["params"]), item["repetition"]),
            *("cached" if item["cached"] else item["phase"], len(tries)),
            *("-" if wall is None else format_quantity(wall, "seconds"), reason),
        ]

    record = session.client.get(f"/runs/{segment(run)}")
    stage_column = ["stage"] if has_stages(record) else []
    build_column = ["build"] if record["build"] else []
    header = [*stage_column, "index", *build_column, "parameters", "repetition", "phase"]
    header += ["attempts", "wall_time"]
    right = {header.index(name) for name in ("index", "repetition", "attempts", "wall_time")}
    found = session.client.pages(
        f"/runs/{record['id']}/items", stage=stage, phase=phase, flaky=int(flaky)
    )
    session = Session(session.client, session.wants_json or style == "json")
    if style == "csv":
        session.show_each(found, functools.partial(_items_as_csv, record))
        return
    session.show_each(found, _table([*header, "reason"], row, right))
    for build in () if session.wants_json else record["build_labels"]:
        note(f"build: {BuildLabel.of(build, record)}")


def _items_as_csv(run: Json, items: Iterable[Json]) -> Iterator[str]:
    """A CSV row for each item. The columns are known only at the end, so rows wait in a file."""
    leading = ["run", "stage", "index", "build"] if has_stages(run) else ["run", "index", "build"]
    names: dict[str, None] = {}
    titles: dict[str, bool] = {}
    with tempfile.TemporaryFile("w+") as spool:
        for item in items:
            names |= dict.fromkeys(item["params"])
            titles |= {
                _metric_heading(metric): bool(metric["labels"]) for metric in item["metrics"]
            }
            values = {_metric_heading(metric): metric["value"] for metric in item["metrics"]}
            facts = item | {"run": run["id"], "attempts": len(item["attempts"])}
            cells = [[facts[key] for key in keys] for keys in (leading, _CSV_COLUMNS)]
            print(json.dumps([*cells, item["params"], values]), file=spool)
        metrics = sorted(titles, key=titles.__getitem__)[:MAX_METRIC_COLUMNS]
        if left_out := len(titles) - len(metrics):
            warn(f"{left_out} more metrics have no column; --json has them")
        taken = [*leading, *_CSV_COLUMNS]
        headings = [f"metric.{title}" if title in taken else title for title in metrics]
        header = [
            *leading,
            *param_headings(list(names), taken + headings),
            *_CSV_COLUMNS,
            *headings,
        ]
        spool.seek(0)
        rows = (
            [*before, *map(params.get, names), *after, *map(values.get, metrics)]
            for before, after, params, values in map(json.loads, spool)
        )
        yield from csv_lines(header, rows)


def _metric_heading(metric: Json) -> str:
    labels = ",".join(f"{name}={value}" for name, value in metric["labels"].items())
    return f"{metric['name']}{{{labels}}}" if labels else str(metric["name"])


@command("events")
@click.argument("run")
def events(session: Session, run: str) -> None:
    """List a run's history, oldest first."""

    def row(event: Json) -> list[object]:
        reason = event["reason"] or event.get("custom_info", {}).get("status") or ""
        return [_moment(event["occurred_at"]), event["phase"], reason]

    found = session.client.pages(f"/runs/{segment(run)}/events")
    session.show_each(found, _table(["time", "phase", "reason"], row, set()))


@command("results")
@click.argument("run")
@click.option(
    "--format",
    "style",
    type=click.Choice([*STYLES, "junit"]),
    default="table",
    help="Default: table.",
)
@click.option(
    "--limit", type=click.IntRange(1, 10**6), metavar="N", help="Most points to describe."
)
@stage_option("Default: main, or else the last stage.")
def results(
    session: Session,
    run: str,
    stage: str | None,
    style: Style | Literal["junit"],
    limit: int | None,
) -> None:
    """Show statistics, and the best candidate for each workload."""
    record = session.client.get(f"/runs/{segment(run)}")
    if style == "junit":
        if session.wants_json or limit:
            raise Refused("--format junit gives every item, as XML; drop --json and --limit")
        report = session.client.open("GET", f"/runs/{record['id']}/junit", {"stage": stage})
        sys.stdout.buffer.writelines(session.client.chunks(report))
        return
    if style in ("table", "markdown") and not session.wants_json:
        record = with_answer_so_far(session, record)
    if TRAITS[record["kind"]].has_answer and record["answer"] and stage in (None, "main"):
        report_answer(session, record, style)
        return
    style = "json" if session.wants_json else style
    found = fetch_results(session, record["id"], limit, stage=stage, whole=style == "csv")
    if style != "json":
        found["build_labels"] = record["build_labels"]
    if has_stages(record) and stage is None:
        note(f"these are of stage {find_stage(record, None)['name']}; --stage picks another")
    if record["phase"] != "succeeded":
        standing = "; ".join(filter(None, [tally(record), so_far(record)]))
        note(f"run {record['id']} is {record['phase']}: {standing}")
    for chunk in result_chunks(found, style):
        click.echo(chunk, nl=False)
    click.echo()
    if "tests" in found and style in ("table", "markdown"):
        click.echo("\n" + named_tests(found["tests"], style))


@command("report")
@click.argument("run")
@click.argument("file", metavar="FILE.html", type=click.Path(dir_okay=False, path_type=Path))
def report(session: Session, run: str, file: Path) -> None:
    """Write a run's page as one file that needs no daemon and no network."""
    client = session.client
    record = client.get(f"/runs/{segment(run)}")
    page = client.read(client.open("GET", f"/runs/{record['id']}/report", {}))
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(page)
    except OSError as error:
        raise Refused(f"{file}: cannot write it: {error.strerror}; choose another place") from None
    if record["phase"] not in FINAL_PHASES:
        note(f"run {record['id']} is still {record['phase']}, so the report shows it unfinished")
    written = {"run": record["id"], "path": str(file), "size": len(page)}
    session.show(written, lambda _: f"wrote run {record['id']} to {file}")


@command("status")
def status(session: Session) -> None:
    """Show the daemon, its executors, its watched sweeps, and what is waiting and why."""
    session.show(session.client.get("/status"), lambda found: "\n\n".join(_status_parts(found)))


def _status_parts(found: Json) -> Iterator[str]:
    daemon = found["daemon"]
    lines = [f"sweepd {daemon['version']}, pid {daemon['pid']}, {daemon['config'] or 'no config'}"]
    if daemon["autostarted"]:
        lines.append("a command started it, so it fires no triggers; `sweepd serve` does")
    lines += [f"problem: {problem}" for problem in found["problems"]]
    yield "\n".join(printable(line.replace("\n", "; ")) for line in lines)
    executors = [
        [each["name"], each["type"], each["running"], each["queued"], _executor_state(each)]
        for each in found["executors"]
    ]
    yield _status_table(["executor", "type", "running", "queued", "state"], executors, {2, 3})
    if sweeps := [row for sweep in found["sweeps"] for row in _sweep_rows(sweep)]:
        yield _status_table(["watched", "trigger", "state"], sweeps, set())
    runs = [
        [
            run["id"],
            run["sweep"],
            run["submitted_by"] or "-",
            tally(run),
            run["reason"] or run["phase"],
        ]
        for run in found["runs"]
    ]
    if not runs:
        yield "no run is under way"
        return
    more = f"\n... and {found['omitted_runs']} more" if found["omitted_runs"] else ""
    yield _status_table(["run", "sweep", "by", "items", "state"], runs, {0}) + more


def _status_table(header: list[str], rows: list[list[object]], right: set[int]) -> str:
    cells = ([str(cell).replace("\n", "; ") for cell in row] for row in rows)
    return text_table(header, cells, right)


def _executor_state(executor: Json) -> str:
    states = [executor["error"]] if executor["error"] else []
    if executor["left_over"]:
        states.append(f"batches of ended runs still to be removed: {executor['left_over']}")
    return "; ".join(states) or "no error"


def _sweep_rows(sweep: Json) -> Iterator[list[object]]:
    name = sweep["name"] or sweep["file"]
    if sweep["error"] or not sweep["triggers"]:
        yield [name, "-", f"error: {sweep['error']}" if sweep["error"] else "ready"]
    for trigger in sweep["triggers"]:
        due = trigger["next_poll"] and f"next at {trigger['next_poll'][:19].replace('T', ' ')}Z"
        if due and datetime.fromisoformat(trigger["next_poll"]) <= datetime.now(UTC):
            due = "due, once no run of it is under way"
        state = f"error: {trigger['error']}" if trigger["error"] else due or "armed"
        yield [name, trigger["type"], state]
