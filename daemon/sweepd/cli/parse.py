"""`parse` and `reparse`."""

import shutil
import tempfile
from pathlib import Path

import click

from sweepd.analysis.sheets import text_table
from sweepd.cli.common import Session, Status, command, note, sweep_text
from sweepd.client._transport import segment
from sweepd.model.base.units import format_quantity
from sweepd.model.base.values import Json


@command("parse")
@click.argument("parser")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, allow_dash=True))
def parse(session: Session, parser: str, file: str) -> None:
    """Try a parser on a log, or on standard input with `-`. Needs no daemon."""
    from sweepd.engine.services.extraction.reading import run_parser
    from sweepd.engine.services.plugins import installed_plugins
    from sweepd.model.metrics.log import Log

    chosen = installed_plugins().parsers.get(parser)
    if file != "-" and Path(file).is_file():
        metrics = run_parser(chosen, Log(Path(file)), {})
    else:
        # A parser may read its log more than once, which a pipe does not allow.
        with click.open_file(file, "rb") as pipe, tempfile.NamedTemporaryFile() as copy:
            shutil.copyfileobj(pipe, copy)
            copy.flush()
            metrics = run_parser(chosen, Log(Path(copy.name)), {})
    session.show([metric.to_json() for metric in metrics], _metrics_text)


def _metrics_text(metrics: list[Json]) -> str:
    from sweepd.model.metrics.rules import Selector

    rows = [
        [
            str(Selector(metric["name"], metric["labels"])),
            format_quantity(metric["value"], metric["unit"]),
            metric["better"] or "",
            "primary" if metric["primary"] else "",
        ]
        for metric in metrics
    ]
    return text_table(["metric", "value", "better", ""], rows, right=[1])


@command("reparse")
@click.argument("run")
@click.argument("sweep")
def reparse(session: Session, run: str, sweep: str) -> Status:
    """Apply a sweep file's parser and [metrics] to a run's stored logs. Runs nothing."""
    outcome = session.client.post(f"/runs/{segment(run)}/reparse", sweep_text(session, sweep))
    session.show(
        outcome, "run {run}: {parsed} parsed, {invalid} invalid, {changed} changed".format_map
    )
    if outcome["reason"]:
        note(outcome["reason"])
    return Status.DONE if outcome["parsed"] and not outcome["invalid"] else Status.FAILED
