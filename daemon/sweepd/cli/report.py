"""The command that saves a run's page."""

from pathlib import Path

import click

from sweepd.cli.common import Session, command, note
from sweepd.client._transport import segment
from sweepd.model.base.errors import Refused
from sweepd.model.base.values import FINAL_PHASES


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
